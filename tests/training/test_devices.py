"""The fast paths do what plain eager torch does."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import simulated_graphs
import torch
from kit import SCRIPTS, assert_same_run, name_of, short, status, stop_at, weights
from torch.utils import cpp_extension
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import es_c51
import es_c51_atari
import mwg_atari

CASES = [(script, {}) for script in SCRIPTS] + [
    (es_c51, {"exploration": "epsilon", "prob_clamp": 1e-5}),
    (mwg_atari, {"preset": "authors", "learning_samples": "quantiles"}),
]


def filled(script, args):
    """An environment, a batch from it, and the rest of the loss's inputs."""
    env, rng = script.make_env(args), np.random.default_rng(0)
    replay = script.Replay(args, env.obs.shape)
    for step in range(8):
        replay.add(env.obs, step % 2, env.step(step % 2))
    return env, replay.sample(args.batch_size, rng), script.draw_noise(args, rng) if script is mwg_atari else [0.5]


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert {each.device.type for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)} <= {"meta"}, kernel
        assert not any(name in str(kernel) for name in ("scatter_add", "index_add", "index_put", "rand")), kernel
        return kernel(*args, **(kwargs or {}))


@pytest.mark.parametrize("script, flags", CASES, ids=name_of)
def test_acting_and_updating_can_be_captured(script, flags, tmp_path):
    """Meta tensors have no values, so reading one back, or a shape that depends on one, fails."""
    args = short(script, tmp_path, **flags)
    env, batch, extras = filled(script, args)
    agent = script.Agent(args, env, script.Device("meta"))
    obs, updates, *tensors = (torch.as_tensor(array).to("meta") for array in (env.obs, 1.0, *batch, *extras))
    noise = torch.empty(env.n_actions, 384, device="meta"), torch.empty(env.n_actions, device="meta")
    with torch.no_grad(), OneDevice():
        if script is mwg_atari:
            assert agent.best_action(obs, *noise)[0].shape == agent.best_action(obs)[0].shape == ()
        else:
            assert agent.pi(obs, tensors[-1])[0].shape == (env.n_actions,)
        agent.learner.results = agent.learner.gradient(*tensors)
        agent.learner.adam(updates)
    assert all(weight.grad.stride() == weight.stride() for weight in agent.online.parameters())


@pytest.mark.parametrize("script", SCRIPTS[::2], ids=name_of)
def test_the_learner_is_torchs_adam(script, tmp_path):
    args = short(script, tmp_path)
    env, batch, extras = filled(script, args)
    agent = script.Agent(args, env, script.Device("cpu"))
    twin = copy.copy(agent)
    twin.online = copy.deepcopy(agent.online)
    optimizer = torch.optim.Adam(twin.online.parameters(), args.learning_rate, eps=agent.learner.eps)
    for _ in range(3):
        agent.learner.start(batch, *extras)
        agent.learner.finish()
        optimizer.zero_grad()
        twin.loss(script.Batch(*map(torch.tensor, batch)), *map(torch.tensor, extras))[0].backward()
        optimizer.step()
    torch.testing.assert_close(agent.online.state_dict(), twin.online.state_dict(), atol=2e-6, rtol=0)


@pytest.mark.parametrize("script", SCRIPTS[::2], ids=name_of)
def test_simulated_graphs_equal_eager(script, tmp_path, monkeypatch):
    """Capture leaves no extra step or draw behind, and tau keeps changing after it."""
    args = short(script, tmp_path, **({"mid_e_step": 220} if script is mwg_atari else {}))
    eager = script.train(args)
    simulated_graphs.simulate(script, monkeypatch)
    assert_same_run(eager, script.train(args))
    assert simulated_graphs.Graph.replays > 100


@pytest.mark.parametrize("function", ["gradient", "adam"])
def test_a_failed_capture_is_reported_and_the_run_goes_on(function, tmp_path, monkeypatch, capsys):
    eager, original = es_c51.train(short(es_c51, tmp_path)), getattr(es_c51.Learner, function)

    def reads_back(learner, *tensors):
        result = original(learner, *tensors)
        tensors[-1].item()
        return result

    monkeypatch.setattr(es_c51.Learner, function, reads_back)
    simulated_graphs.simulate(es_c51, monkeypatch)
    assert_same_run(eager, es_c51.train(short(es_c51, tmp_path)))
    assert capsys.readouterr().out.count("goes on without graphs") == 1


@pytest.mark.parametrize("script", [es_c51, mwg_atari], ids=name_of)
def test_compiled_runs_match_eager_and_resume_exactly(script, tmp_path, capsys, monkeypatch):
    (spaced := tmp_path / "torch's lib").symlink_to(cpp_extension.TORCH_LIB_PATH)
    monkeypatch.setattr(cpp_extension, "TORCH_LIB_PATH", str(spaced))
    flags = {"total_timesteps": 300, "learning_starts": 280, "mid_e_step": 280} if script.ATARI else {}
    flags["batch_size"] = 16  # enough for the largest products to be rewritten as convolutions
    args = short(script, tmp_path / "compiled", compile="on", resume=True, **flags)
    compiled, eager = script.train(args), script.train(replace(args, compile="off", resume=False))
    torch.testing.assert_close(weights(compiled), weights(eager), atol=2e-5, rtol=0)
    out = capsys.readouterr().out
    assert out.count("Compiling") == 2 and "warning" not in out

    broken = replace(args, log_dir=str(tmp_path / "broken"))
    stop_at(script, broken, args.total_timesteps - 15)
    assert_same_run(compiled, script.train(broken))
    out = capsys.readouterr().out
    assert "Compiling" not in out and "warning" not in out


def test_a_failed_compile_is_reported_and_the_run_goes_on(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch._inductor.config.cpp, "cxx", ("no-such-compiler",))
    args = short(es_c51, tmp_path, n_atoms=7)
    assert_same_run(es_c51.train(args), es_c51.train(replace(args, compile="on")))
    assert "compiling failed" in capsys.readouterr().out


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
