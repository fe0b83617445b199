"""CleanRL's folders, written with the writer that CleanRL uses."""

import pytest
from torch.utils.tensorboard import SummaryWriter

RETURN = "charts/episodic_return"


def launch(folder, steps, value=1.0, *, purge_step=None, new_style=False, **settings):
    args = {"exp_name": "c51", "env_id": "ALE/Pong-v5", "seed": 1, "total_timesteps": 1000, "cuda": True} | settings
    before = set(folder.glob("*"))
    with SummaryWriter(folder, purge_step=purge_step) as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n" + "\n".join(f"|{k}|{v}|" for k, v in args.items()))
        for step in steps:
            writer.add_scalar(RETURN, value, step, new_style=new_style)
        writer.add_scalar("eval/episodic_return", 99, 0)
    [file] = set(folder.glob("*")) - before
    return file.rename(folder / f"events.out.tfevents.{len(before)}")


def test_every_episode_is_read(tmp_path, load):
    launch(tmp_path, range(1, 25_001), total_timesteps=25_000)
    [run] = load()[0].runs
    assert (run.algorithm, run.env_id, run.seed, run.measures["score"]) == ("c51", "ALE/Pong-v5", 1, 1)
    assert run.series["score"].steps.tolist() == list(range(1, 25_001))


def test_scalars_written_as_tensors_are_read(tmp_path, load):
    launch(tmp_path, [1000], 2.5, new_style=True)
    assert load()[0].scores["score"].tolist() == [2.5]


@pytest.mark.parametrize(("purge_step", "kept"), [(100, [50]), (None, [50, 100])])
def test_each_episode_counts_once_after_a_restart(tmp_path, load, purge_step, kept):
    launch(tmp_path, [50, 100, 150])
    launch(tmp_path, [120, 1000], 2.0, purge_step=purge_step)
    steps, returns = load()[0].runs[0].series["score"]
    assert (steps.tolist(), returns.tolist()) == ([*kept, 120, 1000], [1] * len(kept) + [2, 2])


def test_the_last_step_says_whether_a_run_finished(tmp_path, load):
    launch(tmp_path / "done", [900])
    launch(tmp_path / "killed", [800], seed=2)
    study, _ = load()
    assert study.scores["steps"].tolist() == [1000]
    assert study.left_out == [(str(tmp_path / "killed"), "unfinished at step 800; --unfinished takes it in")]


def test_only_learning_settings_split_a_name(tmp_path, load):
    launch(tmp_path / "a", [1000], gamma=0.9, batch_size=1)
    launch(tmp_path / "b", [1000], gamma=0.9, batch_size=1, seed=2, cuda=False)
    launch(tmp_path / "c", [1000], gamma=0.5, batch_size=2)
    assert load()[0].scores["algorithm"].tolist() == ["c51 (gamma=0.5)", "c51 (gamma=0.9)", "c51 (gamma=0.9)"]


def test_a_record_cut_short_loses_only_itself(tmp_path, load):
    file = launch(tmp_path, [500, 1000])
    file.write_bytes(file.read_bytes()[:-5])
    assert load()[0].runs[0].series["score"].steps.tolist() == [500, 1000]


@pytest.mark.parametrize("place", ["length", "value"])
def test_a_flipped_bit_is_damage(tmp_path, load, place):
    launch(tmp_path / "good", [1000])
    file = launch(tmp_path / "bad", [1000], seed=2)
    data = bytearray(file.read_bytes())
    data[3 if place == "length" else data.index(RETURN.encode()) + len(RETURN) + 2] ^= 1
    file.write_bytes(data)
    [(source, reason)] = load()[0].left_out
    assert source == str(file.parent) and "checksum" in reason


def test_other_events_are_named(tmp_path, load):
    launch(tmp_path / "good", [1000])
    with SummaryWriter(tmp_path / "other") as writer:
        writer.add_scalar(RETURN, 1, 1)
    assert "no hyperparameters text" in load()[0].left_out[0][1]
