"""CleanRL's folders, written with the writer that CleanRL uses."""

import pytest
from synthetic_runs import write_run
from torch.utils.tensorboard import SummaryWriter

import analysis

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
    assert load().rows("algorithm", "env_id", "seed", "score") == [["c51", "ALE/Pong-v5", 1, 1]]
    assert analysis.load(tmp_path).episodes["step"].tolist() == list(range(1, 25_001))


def test_scalars_written_as_tensors_are_read(tmp_path, load):
    launch(tmp_path, [1000], 2.5, new_style=True)
    assert load().scores["score"].tolist() == [2.5]


@pytest.mark.parametrize(("purge_step", "kept"), [(100, [50]), (None, [50, 100])])
def test_each_episode_counts_once_after_a_restart(tmp_path, purge_step, kept):
    launch(tmp_path, [50, 100, 150])
    launch(tmp_path, [120, 1000], 2.0, purge_step=purge_step)
    steps, returns = analysis.load(tmp_path).episodes[["step", "return"]].to_numpy().T
    assert (steps.tolist(), returns.tolist()) == ([*kept, 120, 1000], [1] * len(kept) + [2, 2])


def test_the_last_step_says_whether_a_run_finished(tmp_path, load):
    launch(tmp_path / "done", [900])
    launch(tmp_path / "killed", [800], seed=2)
    study = load()
    assert study.scores["steps"].tolist() == [1000]
    assert study.left_out == [(str(tmp_path / "killed"), "unfinished at step 800; --unfinished takes it in")]


def test_only_learning_settings_split_a_name(tmp_path, load):
    launch(tmp_path / "a", [1000], gamma=0.9, batch_size=1)
    launch(tmp_path / "b", [1000], gamma=0.9, batch_size=1, seed=2, cuda=False)
    launch(tmp_path / "c", [1000], gamma=0.5, batch_size=2)
    assert load().scores["algorithm"].tolist() == ["c51 (gamma=0.5)", "c51 (gamma=0.9)", "c51 (gamma=0.9)"]


def test_a_record_cut_short_loses_only_itself(tmp_path):
    file = launch(tmp_path, [500, 1000])
    file.write_bytes(file.read_bytes()[:-5])
    assert analysis.load(tmp_path).episodes["step"].tolist() == [500, 1000]


@pytest.mark.parametrize("place", ["length", "value"])
def test_a_flipped_bit_is_damage(tmp_path, load, place):
    launch(tmp_path / "good", [1000])
    file = launch(tmp_path / "bad", [1000], seed=2)
    data = bytearray(file.read_bytes())
    data[3 if place == "length" else data.index(RETURN.encode()) + len(RETURN) + 2] ^= 1
    file.write_bytes(data)
    [(source, reason)] = load().left_out
    assert source == str(file.parent) and "checksum" in reason


def test_other_events_are_named(tmp_path, load):
    launch(tmp_path / "good", [1000])
    with SummaryWriter(tmp_path / "other") as writer:
        writer.add_scalar(RETURN, 1, 1)
    assert "no hyperparameters text" in load().left_out[0][1]


@pytest.mark.parametrize("other", [{"seed": 2}, {"env_id": "ALE/Alien-v5"}, {"gamma": 0.5}, {"total_timesteps": 1001}])
def test_two_runs_in_one_folder_stay_two(tmp_path, load, other):
    launch(tmp_path, [500, 1000], 1.0)
    launch(tmp_path, [500, 1000], 2.0, **other)
    assert sorted(load().scores["score"]) == [1, 2]


def test_a_run_that_goes_on_for_longer_stays_one(tmp_path, load):
    launch(tmp_path, [500, 1000], 1.0)
    launch(tmp_path, [1500, 2000], 3.0, total_timesteps=2000)
    assert load(last=1).rows("score", "steps") == [[2, 2000]]


def test_events_that_could_be_either_run_s_are_refused_with_both_names(tmp_path, load):
    launch(tmp_path / "good", [1000], seed=3)
    mixed = b"".join(launch(tmp_path / "one file", [1000], seed=seed).read_bytes() for seed in (1, 2))
    (tmp_path / "one file" / "events.out.tfevents.0").write_bytes(mixed)
    for seed in (1, 2):
        launch(tmp_path / "unnamed", [500], seed=seed)
    with SummaryWriter(tmp_path / "unnamed") as writer:
        writer.add_scalar(RETURN, 1, 1000)
    reasons = [reason for _, reason in load().left_out]
    assert len(reasons) == 2 and all("seed 1" in reason and "seed 2" in reason for reason in reasons)


def test_the_final_evaluation_is_at_the_final_step(tmp_path, load):
    launch(tmp_path, [1000])
    assert load(score="eval").rows("score", "to_step") == [[99, 1000]]


def test_a_fork_s_own_episodes_file_does_not_make_its_folder_ours(tmp_path, load):
    launch(tmp_path, [1000])
    (tmp_path / "episodes.csv").write_text("step,return,length\n1000,7,1\n")
    study = load()
    assert study.rows("score") == [[1]] and study.left_out[0][1].startswith("foreign")


@pytest.mark.parametrize("lost", [0, 1, 10, 20])
def test_format_1_s_events_tell_that_episodes_csv_has_lost_rows(tmp_path, load, lost):
    write_run(tmp_path, env_id="CliffWalking-v1", seed=2)
    run = write_run(tmp_path, env_id="CliffWalking-v1", format=1)
    launch(run, range(100, 2001, 100))
    rows = (run / "episodes.csv").read_text().splitlines(keepends=True)
    (run / "episodes.csv").write_text("".join(rows[: len(rows) - lost]))
    assert ["cut short" in reason and "the events at 2,000" in reason for _, reason in load().left_out] == [True] * (
        lost > 0
    )
