"""Evaluation, other tasks, the support's fit, and longer or warm runs."""

import csv
import json
import re
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from kit import KINDS, assert_same_run, curve, name_of, needs_minatar, short, status, stop_at, train_with, weights

import es_c51
import mwg


def rows(path):
    return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(path.read_text().splitlines())]


@pytest.mark.parametrize(
    "script, flags", [*((script, {}) for script in KINDS), (es_c51, {"env_id": "probes:Careless-v0"})], ids=name_of
)
def test_evaluation_leaves_training_bit_identical(script, flags, tmp_path):
    args = short(script, tmp_path, **flags)
    every, end = args.total_timesteps // 2 - 9, args.total_timesteps
    plain = script.train(args)
    evaluated = script.train(replace(args, eval_frequency=every, eval_episodes=2, eval_epsilon=0.1, eval_max_steps=4))
    assert (plain / "episodes.csv").read_text() == (evaluated / "episodes.csv").read_text()
    torch.testing.assert_close(weights(plain), weights(evaluated), rtol=0, atol=0)
    episodes = rows(evaluated / "eval.csv")
    assert [(row["step"], row["cut_off"]) for row in episodes] == [
        (s, 1) for s in (every, 2 * every, end) for _ in "12"
    ]
    assert [value for _, value in curve(evaluated, "eval/episodic_return")] == pytest.approx(
        [row["return"] for row in episodes]
    )


def test_evaluation_is_greedy_but_for_its_epsilon(tmp_path):
    args = short(es_c51, tmp_path, env_id="probes:Offset-v0", v_min=-1, v_max=1, n_atoms=3, learning_rate=0.01)
    args = replace(args, eval_frequency=2000, eval_episodes=40, eval_max_steps=1, end_tau=1.0)
    greedy, random = (rows(es_c51.train(replace(args, eval_epsilon=each)) / "eval.csv") for each in (0.0, 1.0))
    assert greedy == [{"step": 2000, "return": 1, "length": 1, "cut_off": 0}] * 40
    assert {row["return"] for row in random} == {-1, 0, 1}


@pytest.mark.parametrize("step", [900, 2000])
def test_a_stop_during_an_evaluation_doesnt_wait_for_it(step, tmp_path, monkeypatch):
    args, choose, calls = short(es_c51, tmp_path, eval_frequency=900), es_c51.greedy_action, []
    unbroken = es_c51.train(args)

    def interrupted(*arguments):
        calls.append(signal.raise_signal(signal.SIGTERM))
        return choose(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="75"):
        train_with(es_c51, args, {step: lambda run: patch.setattr(es_c51, "greedy_action", interrupted)})
    resumed = es_c51.train(replace(args, resume=True))
    assert len(calls) == 1 and resumed != unbroken
    assert_same_run(unbroken, resumed)
    assert curve(unbroken, "eval/episodic_return") == curve(resumed, "eval/episodic_return")


def test_env_kwargs_and_a_time_limit_reach_the_environment_and_are_saved(tmp_path):
    flags = ["--env-id", "FrozenLake-v1", "--env-kwargs", '{"desc": ["SF", "FF"]}', "--max-episode-steps", "7"]
    folder = es_c51.train(es_c51.parse_args([*flags, "--total-timesteps", "7e1", "--log-dir", str(tmp_path)]))
    assert [row["length"] for row in rows(folder / "episodes.csv")] == [7] * 10
    learning = json.loads((folder / "config.json").read_text())["learning"]
    assert (learning["env_kwargs"], learning["max_episode_steps"]) == ({"desc": ["SF", "FF"]}, 7)


def test_a_task_without_a_time_limit_explains_its_lack_of_episodes(tmp_path, capsys):
    args = short(mwg, tmp_path, env_id="CliffWalking-v1", total_timesteps=12)
    (note,) = status(mwg.train(args))["notes"]
    assert "--max-episode-steps" in note and capsys.readouterr().out.count(note) == 1
    assert status(mwg.train(replace(args, max_episode_steps=5)))["notes"] == []


@needs_minatar
def test_minatar_gets_a_convolution_and_a_video(tmp_path):
    folder = es_c51.train(short(es_c51, tmp_path, env_id="MinAtar/Breakout-v1", total_timesteps=30, capture_video=True))
    assert weights(folder)["conv.weight"].shape == (16, 4, 3, 3) and (folder / "videos" / "episode-0.mp4").exists()


@pytest.mark.parametrize(
    "flags, verdict, low, high",
    [
        ({"env_id": "FrozenLake-v1"}, "too coarse", 0, 1),
        ({"env_id": "probes:Rich-v0", "gamma": 0.9}, "too narrow", 0, 500),
        ({"env_id": "CartPole-v1", "v_min": -3, "v_max": 3}, "too narrow", 0, 8),
    ],
)
def test_a_support_that_doesnt_fit_is_named_once_with_one_that_does(flags, verdict, low, high, tmp_path, capsys):
    args = short(es_c51, tmp_path, total_timesteps=6000, train_frequency=20, **flags)
    folder = es_c51.train(args)
    (note,) = status(folder)["notes"]
    assert verdict in note and capsys.readouterr().out.count("warning") == 1
    v_min, v_max = map(float, re.search(r"--v-min (\S+) --v-max (\S+)", note).groups())
    assert v_min <= low and high <= v_max < 10 * high
    assert (curve(folder, "charts/clipped_mass")[-1][1] > 0.02) == (verdict == "too narrow")
    assert status(es_c51.train(replace(args, v_min=v_min, v_max=v_max)))["notes"] == []


def test_the_default_support_fits_cartpole(tmp_path):
    folder = es_c51.train(short(es_c51, tmp_path, total_timesteps=6000, train_frequency=20))
    assert status(folder)["notes"] == [] and {value for _, value in curve(folder, "charts/clipped_mass")} == {0}


@pytest.mark.parametrize("script", KINDS, ids=name_of)
def test_a_longer_run_equals_an_unbroken_one(script, tmp_path):
    args = short(script, tmp_path / "longer", buffer_size=5000, resume=True, keep_checkpoint=True, eval_frequency=150)
    args = replace(
        args, eval_episodes=1, eval_max_steps=9, **({"tau_fraction": 2.0} if "c51" in script.__name__ else {})
    )
    extra = args.total_timesteps // 4
    level = torch.load(script.train(args) / "model.pt")["level"]
    script.train(replace(args, extra_timesteps=extra // 2))
    stop_at(script, replace(args, extra_timesteps=extra), args.total_timesteps + extra - 5)
    with pytest.raises(script.UsageError, match="raise --extra-timesteps"):
        script.train(args)
    longer = script.train(replace(args, extra_timesteps=extra))
    assert_same_run(longer, script.train(replace(args, extra_timesteps=extra, log_dir=str(tmp_path / "unbroken"))))
    assert torch.load(longer / "model.pt")["level"] == level and status(longer)["step"] == args.total_timesteps + extra
    assert json.loads((longer / "config.json").read_text())["args"]["extra_timesteps"] == extra


def test_a_run_without_its_checkpoint_cant_go_on_but_can_start_another(tmp_path):
    args = short(es_c51, tmp_path, resume=True)
    source = es_c51.train(args)
    with pytest.raises(es_c51.UsageError, match=r"--keep-checkpoint.*--init-from"):
        es_c51.train(replace(args, extra_timesteps=10))
    with pytest.raises(es_c51.UsageError, match=r"doesn't fit.*head"):
        es_c51.train(replace(args, init_from=str(source), n_atoms=5))
    assert len(es_c51.namesakes(args)) == 1

    warm, learnt = replace(args, init_from=str(source), total_timesteps=100), weights(source)
    train = {1: lambda run: torch.testing.assert_close(run.agent.target.state_dict(), learnt, rtol=0, atol=0)}
    train_with(es_c51, replace(warm, seed=2), train)
    stop_at(es_c51, warm, 50)
    shutil.rmtree(source)  # a resume has no need of it
    folder = es_c51.train(warm)
    torch.testing.assert_close(weights(folder), learnt, rtol=0, atol=0)
    assert json.loads((folder / "config.json").read_text())["learning"]["init_from"] == str(source)
