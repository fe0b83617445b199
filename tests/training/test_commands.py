"""The scripts as a user meets them."""

import csv
import hashlib
import itertools
import json
import os
import pty
import re
import subprocess
import sys
import termios
import time
import warnings
from pathlib import Path
from unittest.mock import MagicMock, call

import imageio
import pytest
import torch
from kit import (
    SCRIPTS,
    assert_same_run,
    curve,
    events,
    launch,
    name_of,
    only_run,
    short,
    status,
    stop_at,
    train_with,
    weights,
)

import es_c51
import es_c51_atari
import mwg_atari

TAGS = {"charts/episodic_return", "charts/episodic_length", "charts/SPS", "losses/loss", "losses/q_values"}
TAGS |= {"charts/policy_entropy", "charts/action_gap", "charts/policy_churn"}


@pytest.mark.parametrize("script", SCRIPTS, ids=name_of)
def test_a_copied_script_trains_alone_and_writes_its_folder(script, tmp_path):
    copy = tmp_path / Path(script.__file__).name
    copy.write_bytes(Path(script.__file__).read_bytes())
    env_id, steps = ("ALE/Breakout-v5", 400) if script.ATARI else ("CartPole-v1", 3000)
    flags = f"--env_id {env_id} --total-timesteps {steps} --learning_starts 290 --batch-size 4 --seed 3 --no-cuda"
    process = launch(type("Copy", (), {"__file__": copy}), flags, tmp_path)
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    assert re.search(r"cpu, .* frames? a step, from step 0", out.splitlines()[0]) and out.count("\n") <= 4

    folder = only_run(tmp_path / "runs")
    assert re.fullmatch(rf"{env_id.replace('/', '-')}__{copy.stem}__3__\d+", folder.name)
    config = json.loads((folder / "config.json").read_text())
    assert config["script_sha256"] == hashlib.sha256(copy.read_bytes()).hexdigest()
    assert (config["args"]["env_id"], config["versions"]["torch"]) == (env_id, torch.__version__)
    assert torch.load(folder / "model.pt", weights_only=True)["args"] == config["args"]
    assert (status(folder)["state"], status(folder)["step"]) == ("finished", steps)

    own = (
        {"charts/epsilon", "charts/return_deviation", "charts/weight_entropy"}
        if script.ALGORITHM == "MWG"
        else {"charts/tau", "charts/clipped_mass"}
    )
    assert set(events(folder).Tags()["scalars"]) == TAGS | own
    text = events(folder).Tensors("hyperparameters/text_summary")[0].tensor_proto.string_val[0].decode()
    assert text.startswith("|param|value|\n|-|-|\n") and f"\n|env_id|{env_id}|\n" in text
    assert [step for step, _ in curve(folder, "losses/loss")] == ([300, 400] if script.ATARI else [1000, 2000, 3000])
    rows = list(csv.DictReader((folder / "episodes.csv").read_text().splitlines()))
    assert [(int(row["step"]), float(row["return"])) for row in rows] == curve(folder, "charts/episodic_return")


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    assert launch(es_c51, "--total-timesteps 12000 --no-cuda", tmp_path, stdout=theirs, stderr=theirs).wait() == 0
    assert re.search(r"12000/12000 \[\d+:\d+<\d+:\d+, .*step/s, return \d", os.read(ours, 10**5).decode())


@pytest.mark.parametrize(
    "script, env_id", [(es_c51, "probes:Careless-v0"), (es_c51_atari, "Qbert-v0"), (mwg_atari, "Qbert-v0")], ids=name_of
)
def test_a_seed_repeats_and_another_differs(script, env_id, tmp_path):
    first, again, other = (script.train(short(script, tmp_path, env_id=env_id, seed=seed)) for seed in (1, 1, 2))
    assert_same_run(first, again)
    assert first != again and (first / "episodes.csv").read_text() != (other / "episodes.csv").read_text()


def test_launches_in_the_same_second_get_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1.8e9)
    folders = [es_c51.train(short(es_c51, tmp_path, total_timesteps=10, exp_name="a/../b|c*")) for _ in range(2)]
    assert [folder.name for folder in folders] == [f"CartPole-v1__a-..-b-c-__1__180000000{n}" for n in (0, 1)]


@pytest.mark.parametrize("script", [es_c51, mwg_atari], ids=name_of)
def test_diagnostics_and_videos_dont_alter_the_run(script, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    watched = script.train(short(script, tmp_path, capture_video=True))
    with imageio.get_reader(watched / "videos" / "episode-0.mp4") as video:
        assert video.count_frames() == curve(watched, "charts/episodic_return")[0][0] + 1
    monkeypatch.setattr(script, "policy_metrics", lambda *_: {})
    assert_same_run(watched, script.train(short(script, tmp_path)))


def test_track_starts_and_ends_a_wandb_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    folder = es_c51.train(short(es_c51, tmp_path, total_timesteps=10, track=True))
    options = wandb.init.call_args.kwargs
    assert (options["name"], options["sync_tensorboard"], options["config"]["seed"]) == (folder.name, True, 1)
    assert wandb.init.return_value.mock_calls == [call.finish(exit_code=0)]

    wandb.reset_mock()
    stop_at(es_c51, short(es_c51, tmp_path, track=True), 5)
    assert wandb.init.return_value.mock_calls == [call.mark_preempting(), call.finish(exit_code=1)]
    wandb.reset_mock()
    with pytest.raises(ZeroDivisionError):
        train_with(es_c51, short(es_c51, tmp_path, track=True), {5: lambda run: 1 / 0})
    assert wandb.init.return_value.mock_calls == [call.finish(exit_code=1)]


def test_every_timed_out_episode_is_logged_once(tmp_path):
    folder = es_c51.train(short(es_c51, tmp_path, env_id="Acrobot-v1", total_timesteps=1200, learning_starts=1100))
    steps, lengths = zip(*curve(folder, "charts/episodic_length"), strict=True)
    assert list(steps) == list(itertools.accumulate(lengths)) and 500 in lengths and 1200 - steps[-1] < 500


@pytest.mark.parametrize(
    "env_id",
    ["FrozenLake-v1", "Blackjack-v1", "MountainCar-v0", "probes:Offset-v0", "probes:Picture-v0", "probes:Nested-v0"],
)
def test_other_discrete_environments_train(env_id, tmp_path):
    folder = es_c51.train(short(es_c51, tmp_path, env_id=env_id, total_timesteps=1000))
    assert len(curve(folder, "losses/loss")) == 1 and len(curve(folder, "charts/episodic_return")) >= 5


@pytest.mark.parametrize(
    "flags",
    [
        {"preset": "authors"},
        {"n_components": 3, "beta": 1.0},
        {"acting": "exact-mean", "learning_samples": "quantiles"},
    ],
)
def test_mwgs_presets_and_ablations_train(flags, tmp_path):
    args = short(mwg_atari, tmp_path, total_timesteps=100, learning_starts=92, start_e=0.8, **flags)
    folder = mwg_atari.train(args)
    assert curve(folder, "losses/loss")[0][1] > 0 and all(each.isfinite().all() for each in weights(folder).values())


@pytest.fixture
def refusal(tmp_path, monkeypatch, capfd):
    def refusal(script, flags):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["script", *flags.split()])
        monkeypatch.setattr(script.gc, "freeze", lambda: None)
        monkeypatch.setattr("threading.excepthook", script.threading.excepthook)  # so that it is put back
        with pytest.raises(SystemExit) as stop:
            script.main()
        out, err = capfd.readouterr()
        assert (stop.value.code, out, err.count("\n")) == (2, "", 1) and not list(tmp_path.glob("runs/*"))
        return err

    return refusal


@pytest.mark.parametrize(
    "script, flags, cause",
    [
        (es_c51, "--env-id cartpol-v1", "CartPole"),
        (es_c51_atari, "--env-id PheonixNoFrameskip-v4", "Did you mean: `PhoenixNoFrameskip`"),
        (es_c51, "--env-id Pendulum-v1", "needs discrete actions"),
        (es_c51, "--env-id probes:Ragged-v0", "can't flatten"),
        (es_c51, "--env-id absent:Thing-v0", "No module named 'absent'"),
        (es_c51, "--env-id LunarLander-v3", "Box2D"),
        (es_c51, "--env-id ALE/Pong-v5", "_atari.py"),
        (mwg_atari, "--env-id CartPole-v1", "needs es_c51.py"),
        (es_c51, "--gamma 1.5", "--gamma must be from 0 to 1"),
        (es_c51, "--learning-rate nan", "--learning-rate must be from"),
        (es_c51, "--v-max inf", "--v-max must be from"),
        (es_c51, "--v-min 200", "must be below --v-max"),
        (es_c51, "--end-tau 0", "--end-tau"),
        (es_c51, "--n-atoms 1", "--n-atoms"),
        (es_c51, "--seed -1", "--seed"),
        (es_c51, "--batch-size 1000000000", "--batch-size must be from 1 to 10,000"),
        (es_c51, "--n-atoms 1000000000", "--n-atoms must be from 2 to 10,000"),
        (mwg_atari, "--n-samples 1e9", "--n-samples must be"),
        (es_c51, "--num-envs 4", "one environment"),
        (es_c51, "--upload-model", "uploads nothing"),
        (es_c51, '--env-kwargs {"slippery":1}', "slippery"),
        (es_c51, "--env-kwargs [1]", "--env-kwargs must be a JSON object"),
        (es_c51, "--init-from nowhere", "nowhere/model.pt is missing"),
        (es_c51, "--log-dir /dev/null/runs", "can't write a run in /dev/null/runs"),
        (mwg_atari, "--beta 0", "--beta"),
        (mwg_atari, "--preset authors --n-components 8", "7 or less"),
        (es_c51_atari, "--buffer-size 1e8 --total-timesteps 1e8 --batch-size 1e4", "lower --buffer-size"),
    ],
    ids=name_of,
)
def test_bad_input_gets_one_line_and_no_folder(refusal, script, flags, cause):
    assert cause in refusal(script, flags)


def test_a_slurm_jobs_memory_limit_counts(refusal, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2000")
    assert "has 2.1 GB" in refusal(es_c51_atari, "")


@pytest.mark.parametrize(
    "flag, module",
    [("--track", "wandb"), ("--capture-video", "imageio"), ("--env-id MinAtar/Breakout-v1", "minatar.gym")],
)
def test_a_missing_extra_is_refused_at_the_start(refusal, monkeypatch, flag, module):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(es_c51.gym.registry, "MinAtar/Breakout-v1", raising=False)
    assert re.search(f"pip install '?{module.split('.')[0]}", refusal(es_c51, flag))


def test_a_build_without_kernels_for_the_gpu_is_named_with_its_cure(refusal, monkeypatch):
    def no_kernel(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert re.search(r"no kernel image.*pip install torch==2.14.1\+cu126", refusal(es_c51_atari, ""))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that can't reach a GPU")
@pytest.mark.parametrize("sign", ["warning", "nvml", "slurm"])
def test_a_gpu_that_torch_cant_reach_stops_the_run_unless_it_wasnt_asked_for(sign, refusal, monkeypatch, tmp_path):
    def too_old():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    if sign == "slurm":
        monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    else:
        monkeypatch.setattr(
            torch.cuda, *(("is_available", too_old) if sign == "warning" else ("device_count", lambda: 1))
        )
    assert "cu126" in refusal(es_c51_atari, "") and "cu126" in refusal(es_c51, "--cuda")
    assert status(es_c51.train(es_c51.Args(total_timesteps=9)))["state"] == "finished"


@pytest.mark.parametrize(
    "flags, cause", [("--gama 0.9", "--gamma"), ("--batch-size 1.5", "whole"), ("--seed 1,5", "--seed")]
)
def test_a_flag_that_cant_be_read_is_named(flags, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        es_c51.parse_args(flags.split())
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("text", ["1000000", "1e6", "1E+06", "1,000,000", "1_000_000", "1000000.0", "0.1e7"])
def test_a_whole_number_is_taken_however_it_is_written(text):
    assert mwg_atari.parse_args(["--total-timesteps", text, "--num-envs", "1"]).total_timesteps == 10**6


@pytest.mark.parametrize(
    "flags, warning",
    [
        ({"learning_starts": 11}, "no update will happen"),
        ({"end_e": 0.1}, "--end-e has no effect when --exploration is softmax"),
        ({"end_tau": 0.1, "exploration": "adaptive"}, "--end-tau has no effect"),
        ({"eval_episodes": 3}, "--eval-episodes has no effect"),
        ({"end_e": 0.1, "exploration": "epsilon"}, None),
    ],
)
def test_settings_that_do_nothing_are_named_at_the_start(flags, warning, tmp_path, capsys):
    es_c51.prepare(short(es_c51, tmp_path, **{"total_timesteps": 15, "learning_starts": 9} | flags))
    out = capsys.readouterr().out
    assert warning in out and out.count("\n") == 1 if warning else out == ""


@pytest.mark.parametrize("part", ["reward", "observation"])
def test_a_value_that_is_not_finite_names_the_environment_and_the_step(part, tmp_path):
    with pytest.raises(SystemExit, match=f"the {part} is not finite, at step 3 of probes:Broken-v0"):
        es_c51.train(short(es_c51, tmp_path, env_id="probes:Broken-v0", env_kwargs={"part": part}))


def test_a_classic_script_runs_without_ale_and_with_the_signals_of_windows(tmp_path):
    program = """
import enum, signal, sys
sys.modules["ale_py"] = None
signal.Signals = enum.IntEnum("Signals", {"SIGINT": 2, "SIGTERM": 15})
del signal.SIGUSR1, signal.SIGHUP
import mwg
mwg.main()
"""
    command = [sys.executable, "-c", program, "--total-timesteps", "50", "--log-dir", tmp_path]
    subprocess.run(command, cwd=Path(es_c51.__file__).parent, check=True)
    assert status(only_run(tmp_path))["state"] == "finished"
