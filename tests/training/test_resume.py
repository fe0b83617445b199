import errno
import itertools
import os
import pty
import resource
import shlex
import signal
import subprocess
import time
from dataclasses import replace

import pytest
import torch
from kit import (
    KINDS,
    Crash,
    assert_same_run,
    crash,
    launch,
    name_of,
    needs_minatar,
    only_run,
    short,
    status,
    stop_at,
    train_with,
)

import es_c51
import es_c51_atari
import mwg
import mwg_atari
import ql_c51
import ql_c51_atari


@pytest.mark.parametrize(
    "script, flags",
    [
        (es_c51, {"exploration": "adaptive"}),
        (ql_c51, {"env_id": "FrozenLake-v1", "exploration": "epsilon"}),
        (es_c51_atari, {"env_id": "QbertNoFrameskip-v4", "exploration": "adaptive", "total_timesteps": 440}),
        (ql_c51_atari, {"env_id": "Qbert-v0"}),
        (mwg_atari, {"mid_e_step": 220, "eval_frequency": 112, "eval_episodes": 1, "eval_max_steps": 30}),
        (mwg, {"n_step": 3, "priorities": True, "double_q": True, "reward_transform": "sqrt"}),
        (es_c51, {"env_id": "probes:Careless-v0", "n_step": 3, "eval_frequency": 601}),
        *(
            pytest.param(script, {"env_id": f"MinAtar/{game}-v1", "max_episode_steps": 500}, marks=needs_minatar)
            for script, game in zip(
                itertools.cycle([es_c51, mwg]), ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"]
            )
        ),
    ],
    ids=name_of,
)
def test_stops_and_a_crash_change_nothing(script, flags, tmp_path, capsys):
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
    assert not (only_run(args.log_dir) / "checkpoint").exists() and "not exact" not in capsys.readouterr().out


def wait_for_checkpoint(log_dir, beyond, process):
    while not [path for path in log_dir.glob("*/status.json") if status(path.parent)["checkpoint_step"] > beyond]:
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


@pytest.mark.parametrize(
    "script, flags, signals",
    [
        (es_c51, "--total-timesteps 12000 --learning-starts 100", ["SIGKILL", "SIGHUP", "SIGUSR1", "SIGINT"]),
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
        words = f"{flags} --checkpoint-minutes 0.002" + " --resume" * bool(number)
        # A run keeps an ignored SIGHUP ignored, and would inherit one from tests that run under nohup.
        process = launch(script, words, tmp_path, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
        wait_for_checkpoint(tmp_path / "runs", reached, process)
        process.send_signal(getattr(signal, name))
        out, err = process.communicate()
        assert (process.returncode, err) == (-9 if name == "SIGKILL" else 75, "")
        reached = status(only_run(tmp_path / "runs"))["checkpoint_step"]
    subprocess.run(shlex.split(out.partition("Continue with: ")[2]), cwd=tmp_path, check=True)
    assert_same_run(unbroken, only_run(tmp_path / "runs"))


def test_a_stop_before_the_first_step(tmp_path, monkeypatch):
    args = short(es_c51, tmp_path / "broken", resume=True)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="75"):
        patch.setattr(es_c51, "say", lambda line: signal.raise_signal(signal.SIGTERM))
        es_c51.train(args)
    assert_same_run(es_c51.train(args), es_c51.train(short(es_c51, tmp_path / "unbroken")))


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
    for name in ("checkpoint/state.pt", "checkpoint/100.pt", "episodes.csv"):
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


@pytest.mark.parametrize("victim", ["0.pt", "state.pt"])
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


@pytest.mark.parametrize("script", KINDS, ids=name_of)
def test_a_weight_that_is_not_finite_names_its_step_and_spares_the_checkpoint(script, tmp_path):
    args = short(script, tmp_path, resume=True, learning_starts=180)
    folder = stop_at(script, args, 200)
    with pytest.raises(SystemExit, match=f"not finite, at step 201 of {args.env_id};"):
        train_with(
            script,
            replace(args, checkpoint_minutes=1e-9),
            {201: lambda run: next(run.agent.target.parameters()).data.fill_(torch.nan)},
        )
    assert (status(folder)["state"], status(folder)["checkpoint_step"]) == ("failed", 200)
    assert status(script.train(args))["state"] == "finished"


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(SystemExit, match="the loss is nan, at step 1,000"):
        train_with(mwg, short(mwg, tmp_path), {999: lambda run: run.replay.ring.reward.fill(torch.nan)})


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGUSR2", "SIGXCPU"])
def test_each_signal_that_ends_a_job_saves(name, tmp_path):
    previous = signal.signal(number := getattr(signal, name), signal.SIG_DFL)
    with pytest.raises(SystemExit, match="75"):
        train_with(es_c51, short(es_c51, tmp_path), {70: lambda run: signal.raise_signal(number)})
    assert status(only_run(tmp_path))["checkpoint_step"] == 70 and signal.signal(number, previous) == signal.SIG_DFL


def test_nohup_still_works(tmp_path):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    args = short(es_c51, tmp_path, total_timesteps=100)
    folder = train_with(es_c51, args, {70: lambda run: signal.raise_signal(signal.SIGHUP)})
    signal.signal(signal.SIGHUP, previous)
    assert status(folder)["state"] == "finished"


def test_a_closed_terminal_saves_the_run(tmp_path):
    ours, theirs = pty.openpty()
    process = launch(
        es_c51,
        "--checkpoint-minutes 0.002 --compile off",
        tmp_path,
        stdout=theirs,
        stderr=theirs,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    wait_for_checkpoint(tmp_path / "runs", 50, process)
    os.close(ours)
    process.send_signal(signal.SIGHUP)
    assert process.wait() == 75 and status(only_run(tmp_path / "runs"))["state"] == "stopped"


def test_a_closed_stdout_doesnt_fail_the_run(tmp_path):
    process = launch(es_c51, "--total-timesteps 3000 --learning-starts 100", tmp_path)
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait(), status(only_run(tmp_path / "runs"))["state"]) == ("", 0, "finished")


def test_a_disk_that_fills_under_the_event_writer_gives_one_line(tmp_path):
    args = es_c51.parse_args(
        [*(flags := "--total-timesteps 9000 --buffer-size 9 --resume").split(), "--log-dir", str(tmp_path / "runs")]
    )
    folder = stop_at(es_c51, args, 100)

    def limit():  # Python ignores SIGXFSZ, so a write past this fails as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    process = launch(es_c51, flags, tmp_path, preexec_fn=limit)
    err = process.communicate()[1]
    assert (process.returncode, err.count("\n")) == (1, 1) and "File too large" in err
    assert es_c51.train(args) == folder and status(folder)["step"] == 9000


def test_lost_metrics_are_written_again(tmp_path):
    args = short(es_c51, tmp_path, resume=True)
    (stop_at(es_c51, args, 1500) / "metrics.csv").unlink()
    assert [line[:4] for line in (es_c51.train(args) / "metrics.csv").read_text().split()] == ["step", "1000", "2000"]
