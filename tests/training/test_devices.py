"""The fast paths do what plain torch does, or give way to it."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import simulated_graphs
import torch
from kit import (
    KINDS,
    SCRIPTS,
    assert_same_run,
    launch,
    name_of,
    needs_minatar,
    only_run,
    short,
    status,
    stop_at,
    weights,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import es_c51
import es_c51_atari
import mwg
import mwg_atari

CASES = [(script, {}) for script in SCRIPTS] + [
    (es_c51, {"exploration": "epsilon", "prob_clamp": 1e-5}),
    pytest.param(mwg, {"env_id": "MinAtar/Breakout-v1", "priorities": True}, marks=needs_minatar),
    (mwg_atari, {"preset": "authors", "learning_samples": "quantiles"}),
]


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert {each.device.type for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)} <= {"meta"}, kernel
        assert not any(name in str(kernel) for name in ("scatter_add", "index_add", "index_put", "rand")), kernel
        return kernel(*args, **(kwargs or {}))


@pytest.mark.parametrize("script, flags", CASES, ids=name_of)
def test_acting_and_the_gradient_can_be_captured(script, flags, tmp_path):
    """Meta tensors have no values, so reading one back, or a shape that depends on one, fails."""
    args, rng = short(script, tmp_path, **flags), np.random.default_rng(0)
    env = script.make_env(args)
    agent, replay = script.Agent(args, env).to("meta"), script.Replay(args, env.obs)
    for step in range(8):
        replay.add(env.obs, step % 2, env.step(step % 2))
    backward, mixture = script.Accelerated(agent.loss, args), script.ALGORITHM == "MWG"
    backward.device = "meta"
    tensors = backward.tensors(
        (replay.sample(4, rng), *(script.draw_noise(replace(args, batch_size=4), rng) if mixture else [0.5]))
    )
    obs, *noise = backward.tensors(
        (env.obs, np.zeros((env.n_actions, 9), np.float32), np.zeros(env.n_actions, np.float32))
    )
    with OneDevice():
        for q, *_ in [agent.values(obs), agent.values(obs, *noise)] if mixture else [agent.pi(obs, tensors[1])]:
            assert q.shape == (env.n_actions,)
        gradients = backward.plain(tensors)[3:]
    assert [each.stride() for each in gradients] == [each.stride() for each in backward.weights]
    assert set(backward.weights) == set(agent.online.parameters())


@pytest.mark.parametrize("script", KINDS, ids=name_of)
def test_simulated_graphs_equal_plain_python(script, tmp_path, monkeypatch, capsys):
    """Capture leaves no extra step or draw behind, and tau keeps changing after it."""
    args = short(script, tmp_path, **({"mid_e_step": 220} if script is mwg_atari else {}))
    plain = script.train(args)
    simulated_graphs.simulate(script, monkeypatch)
    assert_same_run(plain, script.train(replace(args, compile="on")))
    assert simulated_graphs.Graph.replays > 100 and "warning" not in capsys.readouterr().out


def failing(graph):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    "name, fault, reason", [("graph", failing, "not permitted"), ("replay", lambda graph: None, "other results")]
)
def test_a_failed_capture_or_a_wrong_replay_changes_nothing(name, fault, reason, tmp_path, monkeypatch, capsys):
    plain = es_c51.train(short(es_c51, tmp_path))
    simulated_graphs.simulate(es_c51, monkeypatch)
    monkeypatch.setattr(torch.cuda if name == "graph" else simulated_graphs.Graph, name, fault)
    assert_same_run(plain, es_c51.train(short(es_c51, tmp_path, compile="on")))
    assert capsys.readouterr().out.count(reason) == 2  # once for acting, and once for the gradient


def test_a_wrong_gradient_under_a_right_loss_is_caught_within_100_calls(tmp_path, monkeypatch, capsys):
    calls = []

    def spoilt(trace):
        def replay():
            results = trace()
            if len(results) > 2:
                calls.append(len(calls))
                results[-1] *= 2 if len(calls) > 10 else 1
            return results

        return replay

    monkeypatch.setattr(es_c51, "compile_for_cpu", spoilt)
    es_c51.train(short(es_c51, tmp_path, compile="on"))
    assert len(calls) <= 100 and capsys.readouterr().out.count("loss goes on more slowly") == 1


@pytest.mark.parametrize("script", [es_c51, mwg_atari], ids=name_of)
def test_compiled_runs_match_plain_python_and_resume_exactly(script, tmp_path, capsys):
    flags = (
        {"total_timesteps": 300, "learning_starts": 280, "mid_e_step": 280, "batch_size": 16} if script.ATARI else {}
    )
    args = short(script, tmp_path / "compiled", compile="on", resume=True, **flags)
    compiled, plain = script.train(args), script.train(replace(args, compile="off", resume=False))
    torch.testing.assert_close(weights(compiled), weights(plain), atol=2e-5, rtol=0)
    assert "warning" not in capsys.readouterr().out

    broken = replace(args, log_dir=str(tmp_path / "broken"))
    stop_at(script, broken, args.total_timesteps - 15)
    assert_same_run(compiled, script.train(broken))
    out = capsys.readouterr().out
    assert "Compiling" not in out and "warning" not in out


def test_the_cache_is_mended_and_bounded_and_torchs_path_may_have_a_space(tmp_path):
    cache, site = tmp_path / "cache" / "distrl", tmp_path / "a site"
    site.mkdir()
    (site / "torch").symlink_to(Path(torch.__file__).parent)
    variables = os.environ | {"XDG_CACHE_HOME": str(cache.parent), "PYTHONPATH": str(site)}
    for _ in range(2):
        out, _ = launch(es_c51, "--total-timesteps 9 --compile on", tmp_path, env=variables).communicate()
        assert out.count("Compiling") == 1 and "plain Python" not in out
        (compiled,) = (path for path in cache.iterdir() if path.stat().st_size)
        assert len(list(cache.iterdir())) <= 200
        os.truncate(compiled, 5000)
        for number in range(210):
            (cache / f"{number}.pt2").touch()


def test_a_failed_compile_names_the_compiler_and_the_run_goes_on(tmp_path):
    (old := tmp_path / "g++").write_text('#!/bin/sh\necho "g++ (GCC) 8.5.0"\n[ "$1" = --version ]\n')
    old.chmod(0o755)
    flags = "--total-timesteps 300 --n-atoms 7 --compile"
    out, _ = launch(es_c51, f"{flags} on", tmp_path, env=os.environ | {"CXX": str(old)}).communicate()
    assert "GCC 10 or later, and found: g++ (GCC) 8.5.0" in out
    plain = es_c51.train(es_c51.parse_args([*flags.split(), "off", "--log-dir", str(tmp_path / "plain")]))
    assert (only_run(tmp_path / "runs") / "episodes.csv").read_text() == (plain / "episodes.csv").read_text()


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("script, flags", [*CASES, (es_c51_atari, {"exploration": "adaptive"})], ids=name_of)
class TestOnAGpu:
    @pytest.fixture
    def args(self, script, flags, tmp_path):
        length = {"total_timesteps": 620, "batch_size": 32} if script.ATARI else {}  # over 100 updates
        schedule = {"mid_e_step": 220} if script is mwg_atari else {}
        return short(script, tmp_path, cuda=True, **flags | length | schedule)

    def test_graphs_equal_eager(self, script, args, capsys):
        assert_same_run(script.train(args), script.train(replace(args, cuda_graphs=False)))
        assert "warning" not in capsys.readouterr().out

    def test_evaluation_changes_nothing(self, script, args):
        evaluated = script.train(replace(args, eval_frequency=300, eval_episodes=1, eval_max_steps=20))
        torch.testing.assert_close(weights(evaluated), weights(script.train(args)), rtol=0, atol=0)

    def test_a_seed_repeats(self, script, args):
        assert_same_run(script.train(args), script.train(args))

    def test_resume_is_exact(self, script, args):
        unbroken = script.train(args)
        stop_at(script, args, args.total_timesteps - 101)
        assert_same_run(unbroken, script.train(replace(args, resume=True)))

    def test_a_gpu_checkpoint_resumes_on_a_cpu(self, script, args):
        folder = stop_at(script, args, args.total_timesteps - 21)
        assert script.train(replace(args, resume=True, cuda=False)) == folder
        assert status(folder)["state"] == "finished"
