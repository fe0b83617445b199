"""The scripts as a user meets them."""

import csv
import hashlib
import itertools
import json
import os
import pty
import re
import sys
import termios
import time
from pathlib import Path
from unittest.mock import MagicMock

import imageio
import pytest
import torch
from kit import SCRIPTS, assert_same_run, curve, events, launch, name_of, only_run, short, status, weights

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
    assert re.search(r"cpu, .* frames? a step, replay [\d.]+[kM]B", out.splitlines()[0]) and out.count("\n") <= 4

    folder = only_run(tmp_path / "runs")
    assert re.fullmatch(rf"{env_id.replace('/', '-')}__{copy.stem}__3__\d+", folder.name)
    config = json.loads((folder / "config.json").read_text())
    assert config["script_sha256"] == hashlib.sha256(copy.read_bytes()).hexdigest()
    assert (config["args"]["env_id"], config["versions"]["torch"]) == (env_id, torch.__version__)
    assert torch.load(folder / "model.pt", weights_only=True)["args"] == config["args"]
    assert (status(folder)["state"], status(folder)["step"]) == ("finished", steps)

    own = (
        {"charts/epsilon", "charts/return_deviation", "charts/weight_entropy"}
        if script is mwg_atari
        else {"charts/tau"}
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
    "script, env_id", [(es_c51, "CartPole-v1"), (es_c51_atari, "Qbert-v0"), (mwg_atari, "Qbert-v0")], ids=name_of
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
    monkeypatch.setattr(script.Agent, "metrics", lambda agent: {})
    assert_same_run(watched, script.train(short(script, tmp_path)))


def test_track_starts_and_ends_a_wandb_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    folder = es_c51.train(short(es_c51, tmp_path, total_timesteps=10, track=True))
    options = wandb.init.call_args.kwargs
    assert (options["name"], options["sync_tensorboard"], options["config"]["seed"]) == (folder.name, True, 1)
    wandb.init.return_value.__exit__.assert_called_once()


def test_every_timed_out_episode_is_logged_once(tmp_path):
    folder = es_c51.train(short(es_c51, tmp_path, env_id="Acrobot-v1", total_timesteps=1200, learning_starts=1100))
    steps, lengths = zip(*curve(folder, "charts/episodic_length"), strict=True)
    assert list(steps) == list(itertools.accumulate(lengths)) and 500 in lengths and 1200 - steps[-1] < 500


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1", "MountainCar-v0", "probes:Offset-v0"])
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
        with pytest.raises(SystemExit) as stop:
            script.main()
        out, err = capfd.readouterr()
        assert (stop.value.code, out, err.count("\n")) == (2, "", 1) and not (tmp_path / "runs").exists()
        return err

    return refusal


@pytest.mark.parametrize(
    "script, flags, cause",
    [
        (es_c51, "--env-id cartpol-v1", "the nearest is CartPole-v1"),
        (es_c51_atari, "--env-id PheonixNoFrameskip-v4", "the nearest is PhoenixNoFrameskip-v4"),
        (es_c51, "--env-id Pendulum-v1", "continuous actions"),
        (es_c51, "--env-id probes:Picture-v0", "no flat observation"),
        (es_c51, "--env-id absent:Thing-v0", "No module named 'absent'"),
        (es_c51, "--env-id LunarLander-v3", "Box2D"),
        (es_c51, "--env-id ALE/Pong-v5", "use es_c51_atari.py"),
        (mwg_atari, "--env-id CartPole-v1", "use es_c51.py"),
        (es_c51, "--gamma 1.5", "--gamma must be from 0 to 1"),
        (es_c51, "--learning-rate nan", "--learning-rate must be a finite"),
        (es_c51, "--v-max inf", "--v-max must be a finite"),
        (es_c51, "--v-min 200", "must be below --v-max"),
        (es_c51, "--end-tau 0", "--end-tau"),
        (es_c51, "--n-atoms 1", "--n-atoms"),
        (es_c51, "--seed -1", "--seed"),
        (es_c51, "--gama 0.9", "--gamma"),
        (es_c51, "--batch-size many", "--batch-size"),
        (es_c51, "--exploration greedy", "softmax"),
        (es_c51, "--log-dir /dev/null/runs", "can't write a run in /dev/null/runs"),
        (mwg_atari, "--beta 0", "--beta"),
        (mwg_atari, "--preset authors --n-components 8", "7 or less"),
        (es_c51_atari, "--buffer-size 9000000000 --total-timesteps 9000000000", "lower --buffer-size"),
    ],
    ids=name_of,
)
def test_bad_input_gets_one_line_and_no_folder(refusal, script, flags, cause):
    assert cause in refusal(script, flags)


def test_a_slurm_jobs_memory_limit_counts(refusal, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4000")
    assert "has 4.2 GB" in refusal(es_c51_atari, "")


@pytest.mark.parametrize("flag, package", [("--track", "wandb"), ("--capture-video", "imageio")])
def test_a_missing_extra_is_refused_at_the_start(refusal, monkeypatch, flag, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert re.search(f"{flag} needs .* pip install '?{package}", refusal(es_c51, flag))


def test_a_build_without_kernels_for_the_gpu_is_named_with_its_cure(refusal, monkeypatch):
    def no_kernel(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", no_kernel)
    for name, answer in {"is_available": True, "get_device_capability": (6, 0), "get_device_name": "P100"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    assert re.search(r"no kernels for the P100.*pip install torch==2.13.0\+cu126", refusal(es_c51, ""))
