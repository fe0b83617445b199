import errno
import os
import shlex
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import filelock
import pytest
import torch
from kit import SCRIPTS, assert_same_run, launch, name_of, only_run, short, status, stop_at, train_with

import es_c51
import es_c51_atari
import mwg_atari
import ql_c51
import ql_c51_atari


class Crash(BaseException):
    """Like kill -9, it leaves the status at `running` and the logs ahead of the checkpoint."""


def crash(run):
    raise Crash


@pytest.mark.parametrize(
    "script, flags",
    [
        (es_c51, {"exploration": "adaptive"}),
        (ql_c51, {"env_id": "FrozenLake-v1", "exploration": "epsilon"}),
        (es_c51_atari, {"env_id": "QbertNoFrameskip-v4", "exploration": "adaptive", "total_timesteps": 440}),
        (ql_c51_atari, {"env_id": "Qbert-v0"}),
        (mwg_atari, {"mid_e_step": 220}),
    ],
    ids=name_of,
)
def test_stops_and_a_crash_change_nothing(script, flags, tmp_path):
    unbroken = script.train(short(script, tmp_path / "unbroken", **flags))
    args = short(script, tmp_path / "broken", resume=True, **flags)
    with pytest.raises(Crash):  # before any checkpoint
        train_with(script, args, {60: crash})
    for share in (0.3, 0.7, 0.77):
        stop_at(script, args, int(share * args.total_timesteps) + 1)
    with pytest.raises(Crash):
        train_with(script, args, {args.total_timesteps - 1: crash})
    assert script.train(args) == only_run(args.log_dir)
    assert_same_run(unbroken, only_run(args.log_dir))
    assert not (only_run(args.log_dir) / "checkpoint").exists()


def wait_for_checkpoint(log_dir, beyond, process):
    while not [path for path in log_dir.glob("*/status.json") if status(path.parent)["checkpoint_step"] > beyond]:
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


@pytest.mark.parametrize(
    "script, flags, signals",
    [
        (es_c51, "--total-timesteps 12000 --learning-starts 100", ["SIGKILL", "SIGUSR1", "SIGINT"]),
        (
            mwg_atari,
            "--env-id Qbert-v0 --total-timesteps 400 --learning-starts 50 --batch-size 4",
            ["SIGKILL", "SIGTERM"],
        ),
    ],
    ids=name_of,
)
def test_real_signals_and_the_printed_command(script, flags, signals, tmp_path):
    flags += " --no-cuda --threads 1 --buffer-size 200"
    unbroken = script.train(script.parse_args([*flags.split(), "--log-dir", str(tmp_path / "unbroken")]))
    reached = 50
    for number, name in enumerate(signals):
        process = launch(script, f"{flags} --checkpoint-minutes 0.002" + " --resume" * bool(number), tmp_path)
        wait_for_checkpoint(tmp_path / "runs", reached, process)
        process.send_signal(getattr(signal, name))
        out, err = process.communicate()
        assert (process.returncode, err) == (-9 if name == "SIGKILL" else 75, "")
        reached = status(only_run(tmp_path / "runs"))["checkpoint_step"]
    subprocess.run(shlex.split(out.partition("Continue with: ")[2]), cwd=tmp_path, check=True)
    assert_same_run(unbroken, only_run(tmp_path / "runs"))


def test_which_run_a_command_takes(tmp_path, capsys):
    args = short(es_c51, tmp_path, total_timesteps=600)
    older, newer = stop_at(es_c51, args, 100), stop_at(es_c51, args, 200)
    assert older != newer  # without --resume, a launch is a new run
    resume = replace(args, resume=True, checkpoint_minutes=3.0, save_model=False)
    for other in ({"gamma": 0.9}, {"seed": 2}, {"exp_name": "other"}, {"total_timesteps": 700}):
        assert es_c51.find_run(replace(resume, **other)) is None
    assert [es_c51.train(resume), es_c51.train(resume)] == [newer, older]

    before = {path: path.stat().st_mtime_ns for path in newer.glob("*.*")}
    assert es_c51.train(resume) == newer and "nothing to do" in capsys.readouterr().out
    assert {path: path.stat().st_mtime_ns for path in newer.glob("*.*")} == before


def test_two_processes_never_write_one_run(tmp_path):
    args = short(es_c51, tmp_path, resume=True)
    with (
        filelock.FileLock(stop_at(es_c51, args, 100) / "lock"),
        pytest.raises(es_c51.UsageError, match="another process"),
    ):
        es_c51.train(args)


def test_a_stop_before_the_first_step(tmp_path, monkeypatch):
    args = short(es_c51, tmp_path / "broken", resume=True)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="75"):
        patch.setattr(es_c51, "say", lambda line: signal.raise_signal(signal.SIGTERM))
        es_c51.train(args)
    assert_same_run(es_c51.train(args), es_c51.train(short(es_c51, tmp_path / "unbroken")))


def test_a_stored_run_of_format_1_still_resumes(tmp_path):
    """The folder was written by the first release. Never regenerate it: later formats must read or migrate it."""
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path, dirs_exist_ok=True)
    stored = (only_run(tmp_path) / "episodes.csv").read_text()
    flags = "--total-timesteps 400 --learning-starts 100 --buffer-size 150 --n-atoms 3 --no-cuda --resume"
    folder = es_c51.train(es_c51.parse_args([*flags.split(), "--log-dir", str(tmp_path)]))
    assert folder == only_run(tmp_path) and status(folder)["step"] == 400
    assert (folder / "episodes.csv").read_text().startswith(stored)


def test_only_running_time_counts(tmp_path, monkeypatch):
    args, clock = short(es_c51, tmp_path, resume=True), time.monotonic
    first = status(stop_at(es_c51, args, 1900))["seconds"]
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 5000)
    assert first < status(es_c51.train(args))["seconds"] < 1000


def test_a_changed_script_and_an_unrepeatable_environment_are_reported(tmp_path, monkeypatch, capsys):
    args = short(es_c51, tmp_path, env_id="probes:Drifting-v0", total_timesteps=100, resume=True)
    stop_at(es_c51, args, 50)
    monkeypatch.setattr(es_c51, "SCRIPT_SHA256", "edited")
    es_c51.train(args)
    out = capsys.readouterr().out
    assert "es_c51.py has changed" in out and "not exact" in out


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


def test_a_damaged_checkpoint_is_named_and_left_alone(tmp_path):
    args = short(es_c51_atari, tmp_path, resume=True)
    folder = stop_at(es_c51_atari, args, 100)
    for name in ("checkpoint/state.pt", "checkpoint/100.zst", "episodes.csv"):
        path, whole = folder / name, (folder / name).read_bytes()
        damages = [lambda path: os.truncate(path, 10), os.unlink, *([flip] if name != "episodes.csv" else [])]
        for damage in damages:
            damage(path)
            with pytest.raises(es_c51_atari.UsageError, match=f"damaged.*{path.name}|{path.name}.*damaged"):
                es_c51_atari.train(args)
            assert status(folder)["step"] == 100
            path.write_bytes(whole)
    assert es_c51_atari.train(args) == only_run(tmp_path)


def test_a_checkpoint_never_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    args = short(es_c51, tmp_path, resume=True)
    torch.save(Trap(), stop_at(es_c51, args, 100) / "checkpoint" / "state.pt")
    with pytest.raises(es_c51.UsageError, match="damaged"):
        es_c51.train(args)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("victim", [".zst", "state.pt"])
def test_a_full_disk_during_a_save_spares_the_last_checkpoint(victim, tmp_path):
    unbroken = mwg_atari.train(short(mwg_atari, tmp_path / "unbroken"))
    args, fsync = short(mwg_atari, tmp_path / "broken", resume=True), os.fsync
    folder = stop_at(mwg_atari, args, 220)

    def full(descriptor):
        if list(folder.glob(f"checkpoint/*{victim}.partial")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match=r"No space left.*from step 220"):
        patch.setattr(os, "fsync", full)
        train_with(mwg_atari, args, {300: lambda run: signal.raise_signal(signal.SIGTERM)})
    assert_same_run(unbroken, mwg_atari.train(args))


@pytest.mark.parametrize("script", SCRIPTS[::2], ids=name_of)
def test_a_non_finite_loss_names_its_step_and_spares_the_checkpoint(script, tmp_path):
    args = short(script, tmp_path, resume=True, learning_starts=180)
    folder = stop_at(script, args, 200)
    with pytest.raises(SystemExit, match=f"the loss is nan, at step {200 + args.train_frequency};"):
        train_with(
            script,
            replace(args, checkpoint_minutes=1e-9),
            {201: lambda run: next(run.agent.target.parameters()).fill_(torch.nan)},
        )
    assert (status(folder)["state"], status(folder)["checkpoint_step"]) == ("failed", 200)
    assert status(script.train(args))["state"] == "finished"
