"""What the release of format 1 left with its users still works."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from kit import name_of, only_run, short, status, stop_at, train_with, weights

import es_c51
import mwg_atari
import ql_c51
from analysis.play.loader import load_script
from scripts import upgrade
from scripts.study.cli import main as sweep

RELEASED = Path(__file__).parents[1] / "released"


def released(script, folder, name=None):
    own = Path(script.__file__).name
    return load_script(Path(shutil.copy(RELEASED / f"{own}.txt", folder / (name or own))), ())


def test_a_stored_run_names_its_upgrade_and_then_resumes(tmp_path, capsys):
    shutil.copytree(RELEASED / "format_1", tmp_path, dirs_exist_ok=True)
    stored = (only_run(tmp_path) / "episodes.csv").read_text()
    flags = "--total-timesteps 400 --learning-starts 100 --buffer-size 150 --n-atoms 3 --no-cuda --resume"
    args = es_c51.parse_args([*flags.split(), "--log-dir", str(tmp_path)])
    with pytest.raises(es_c51.UsageError, match=r"scripts/upgrade\.py"):
        es_c51.train(args)
    assert [upgrade.main([str(tmp_path)]) for _ in range(2)] == [0, 0]
    assert capsys.readouterr().out.count(": upgraded") == 1
    folder = es_c51.train(args)
    assert folder == only_run(tmp_path) and status(folder)["step"] == 400
    assert (folder / "episodes.csv").read_text().startswith(stored) and "not exact" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "script, flags",
    [
        (ql_c51, {"exploration": "adaptive"}),
        (mwg_atari, {}),
        (mwg_atari, {"buffer_size": 9000, "env_id": "ALE/Pong-v5"}),  # its time-outs wrap a ring that then grows
    ],
    ids=name_of,
)
def test_a_stopped_run_keeps_its_whole_state(script, flags, tmp_path, monkeypatch):
    monkeypatch.setitem(gym.spec("ALE/Pong-v5").kwargs, "max_num_frames_per_episode", 20)
    old, seen = released(script, tmp_path), {}
    args = short(old, tmp_path / "runs", resume=True, **flags)
    step = args.total_timesteps - 20

    def look(run):
        seen[run.args.__module__ == old.__name__] = run
        raise KeyboardInterrupt

    folder = stop_at(old, args, step)
    with pytest.raises(KeyboardInterrupt):
        train_with(old, args, {step + 1: look})
    assert upgrade.main([str(tmp_path / "runs")]) == 0 and not list(folder.rglob("*.zst"))
    with pytest.raises(KeyboardInterrupt):
        train_with(script, script.Args(**asdict(args)), {step + 1: look})
    before, after = seen[True], seen[False]

    np.testing.assert_equal((after.env.obs, after.agent.level), (before.env.obs, before.agent.level))
    assert after.rng.random() == before.rng.random() and after.env.episode.score == before.env.episode.score
    if script.ATARI:
        positions = np.array(before.replay.usable())
        slots, moved = (
            positions % before.replay.size,
            (positions - before.replay.count + after.replay.count) % after.replay.size,
        )
        np.testing.assert_equal(after.replay.transitions(moved), before.replay.transitions(slots))
        np.testing.assert_equal(
            *(run.replay.tree.levels[0].take(each) for run, each in ((after, moved), (before, slots)))
        )
    batches = [run.replay.sample(4, run.rng) for run in (before, after)]
    if before.replay.count == after.replay.count:  # or else the ring has grown, and its slots have moved
        np.testing.assert_equal(*batches)

    extras = script.draw_noise(args, after.rng) if script.ATARI else [after.agent.level]
    with torch.no_grad():
        before.agent.learner.start(batches[0], *extras)
        before.agent.learner.finish()
    after.parts["backward"](batches[0], *extras)
    after.parts["optimizer"].step()
    for name in ("online", "target"):
        torch.testing.assert_close(
            *(getattr(run.agent, name).state_dict() for run in (before, after)), atol=2e-7, rtol=0
        )

    rows = (folder / "metrics.csv").read_text().count("\n")
    assert script.train(script.Args(**asdict(args))) == folder
    assert weights(folder).keys() == before.agent.online.state_dict().keys()
    assert (folder / "metrics.csv").read_text().count("\n") >= rows > 1


def test_an_upgrade_that_fails_loses_nothing(tmp_path, monkeypatch, capsys):
    old = released(mwg_atari, tmp_path)
    folder = stop_at(old, short(old, tmp_path / "runs"), 100)
    before, swap = {path: path.read_bytes() for path in folder.rglob("*.*")}, Path.replace

    def full(draft, path):
        if path.name == "state.pt":
            raise OSError("No space left on device")
        swap(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        assert upgrade.main([str(folder)]) == 2
    assert "No space" in capsys.readouterr().err and all(path.read_bytes() == data for path, data in before.items())
    assert upgrade.upgrade(folder) == "upgraded"


def test_a_finished_run_that_was_marked_as_failed_is_mended(tmp_path):
    old = released(ql_c51, tmp_path)
    folder = old.train(args := short(old, tmp_path / "runs", total_timesteps=50))
    (folder / "status.json").write_text(json.dumps(status(folder) | {"state": "failed", "error": "Broken pipe"}))
    learnt = (folder / "model.pt").read_bytes()
    assert ql_c51.train(ql_c51.Args(**asdict(replace(args, resume=True)))) == folder
    assert upgrade.main([str(tmp_path)]) == 0 and status(folder)["state"] == "finished"
    assert (folder / "model.pt").read_bytes() == learnt


def test_a_sweep_upgrades_our_runs_and_leaves_a_released_fork_to_itself(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scripts = released(ql_c51, tmp_path), released(ql_c51, tmp_path, "mine.py")
    folders = [stop_at(each, each.Args(total_timesteps=300, log_dir="runs/grid", cuda=False), 100) for each in scripts]
    assert upgrade.upgrade(folders[1], forks=False).startswith("left alone")
    Path("grid.toml").write_text(
        'scripts = ["ql_c51", "mine.py"]\nenvs = ["CartPole-v1"]\nseeds = [1]\nflags.total_timesteps = 3e2'
    )
    assert sweep(["run", "grid.toml"]) == 0 and capsys.readouterr().err.endswith(": 2 finished\n")
    assert [torch.load(folder / "model.pt")["format"] for folder in folders] == [2, 1]
    assert all("from step 100" in log.read_text() for log in Path("runs/grid/sweep/logs").glob("*.log"))
