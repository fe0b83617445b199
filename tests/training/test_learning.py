"""Known return distributions, learnt through the real `train`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from kit import KINDS, name_of, short, train_with, weights
from torch import nn

import es_c51
import es_c51_atari
import mwg as small
import mwg_atari as mwg
import ql_c51
import ql_c51_atari


def first_state_pmfs(script, tmp_path, env_id, **flags):
    """The distribution of each action over the atoms -2, -1, 0, 1, 2."""
    settings = {"n_atoms": 5, "v_min": -2, "v_max": 2, "gamma": 1, "batch_size": 64, "learning_rate": 1e-3}
    settings |= {"total_timesteps": 4000, "buffer_size": 4000, "train_frequency": 5, "target_network_frequency": 100}
    args = short(script, tmp_path, env_id=f"probes:{env_id}-v0", **settings | flags)
    network = script.QNetwork(args, (2,), 2)
    network.load_state_dict(weights(script.train(args)))
    return network(torch.tensor([[1.0, 0.0]])).softmax(2)[0].detach().numpy()


@pytest.mark.parametrize("exploration", ["softmax", "epsilon", "adaptive"])
def test_a_terminal_rewards_distribution(exploration, tmp_path):
    pmfs = first_state_pmfs(es_c51, tmp_path, "Coin", exploration=exploration)
    np.testing.assert_allclose(pmfs, [[0, 0.3, 0, 0, 0.7]] * 2, atol=0.08)


def test_a_time_out_bootstraps(tmp_path):
    pmfs = first_state_pmfs(ql_c51, tmp_path, "Endless", gamma=0.5)
    assert pmfs[:, -1].min() > 0.97  # 1 / (1 - gamma) = 2


def test_on_the_papers_example_es_learns_the_mixture(tmp_path):
    pmfs = first_state_pmfs(es_c51, tmp_path, "EqualMeans", end_tau=1.0)
    np.testing.assert_allclose(pmfs, [[0.25, 0, 0.5, 0, 0.25]] * 2, atol=0.09)


def test_on_the_papers_example_ql_learns_one_actions_distribution(tmp_path):
    # The target network is last copied long before the end, so that the greedy action has stopped flipping.
    pmfs = first_state_pmfs(ql_c51, tmp_path, "EqualMeans", end_tau=1.0, target_network_frequency=2100)
    assert (abs(pmfs[:, 2] - 0.5) > 0.4).all()


@pytest.mark.parametrize("twins", [(es_c51, ql_c51), (es_c51_atari, ql_c51_atari)], ids=["classic", "atari"])
def test_the_twins_act_alike_until_the_first_update(twins, tmp_path, monkeypatch):
    logs = []
    for script in twins:
        log, act = [], script.Agent.act

        def logged(agent, obs, rng, log=log, act=act):
            log.append((act(agent, obs, rng), agent.last_pi.copy()))
            return log[-1][0]

        monkeypatch.setattr(script.Agent, "act", logged)
        args = short(script, tmp_path, total_timesteps=100, learning_starts=40, learning_rate=0.01)
        script.train(args)
        logs.append(log)
    first_update = 40 + args.train_frequency
    assert logs[0][:first_update] == logs[1][:first_update] and logs[0][first_update] != logs[1][first_update]


class Corridor:
    """Two steps of tiny frames. The first action decides what the second step pays: 0, or else -1 or 1 (70%)."""

    n_actions, frames = 2, "1 frame a step"

    def __init__(self, script):
        self.script, self.rng, self.episode = script, np.random.default_rng(0), script.Episode({})
        self.reset()

    def reset(self):
        self.obs, self.chosen = np.zeros((2, 2, 4), np.uint8), None

    def step(self, action):
        if self.chosen is None:
            self.obs, self.chosen = self.obs.copy(), action
            self.obs[action, :, 3] = 1
            return self.script.Outcome(self.obs, 0.0, False, False)
        return self.script.Outcome(self.obs, self.chosen * (1.0 if self.rng.random() < 0.7 else -1.0), True, False)


class SmallNetwork(nn.Sequential):
    def __init__(self, n_outputs):
        super().__init__(nn.Flatten(), nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, n_outputs))

    def forward(self, obs):
        return super().forward(obs.float())


@pytest.mark.parametrize("script", [es_c51_atari, mwg], ids=name_of)
def test_the_atari_loop_learns_a_bimodal_return(script, tmp_path, monkeypatch):
    monkeypatch.setattr(script, "make_env", lambda args: Corridor(script))
    monkeypatch.setattr(script, "NatureCNN", SmallNetwork)
    flags = {"total_timesteps": 6000, "buffer_size": 6000, "batch_size": 32, "gamma": 1, "learning_rate": 3e-3}
    # At the larger step size, half of MWG's seeds miss the modes.
    gentle = {"n_step": 1, "n_samples": 96, "learning_rate": 5e-4, "train_frequency": 1, "total_timesteps": 4000}
    flags |= gentle if script is mwg else {"n_atoms": 3, "v_min": -1, "v_max": 1}
    args, env = short(script, tmp_path, **flags), Corridor(script)
    network = script.Agent(args, env).online
    network.load_state_dict(weights(script.train(args)))
    output = network(torch.tensor(env.obs[None]))[0].detach()
    if script is mwg:
        mixture = mwg.mixture_head(output)
        below = torch.distributions.Normal(mixture.mean, mixture.std).cdf(torch.tensor([-0.5, 0.5])[:, None, None])
        low, not_high = (below * mixture.weight).sum(2)
        masses = torch.stack([low, not_high - low, 1 - not_high], 1)
    else:
        masses = output.softmax(1)
    np.testing.assert_allclose(masses, [[0, 1, 0], [0.3, 0, 0.7]], atol=0.15)


def test_mwg_learns_a_terminal_rewards_distribution(tmp_path):
    args = short(small, tmp_path, env_id="probes:Coin-v0", total_timesteps=6000, buffer_size=6000, train_frequency=4)
    args = replace(args, batch_size=64, learning_rate=3e-3)
    network = small.MixtureNetwork(args, (2,), 2)
    network.load_state_dict(weights(small.train(args)))
    mixture = small.mixture_head(network(torch.tensor([[1.0, 0.0]]))[0].detach())
    below = torch.distributions.Normal(mixture.mean, mixture.std).cdf(torch.tensor([-2, 0, 1, 3])[:, None, None])
    np.testing.assert_allclose((below * mixture.weight).sum(2).T, [[0, 0.3, 0.3, 1]] * 2, atol=0.1)


def wired(script, **flags):
    """An agent whose two networks differ, a batch, and the rest of the loss's inputs."""
    args, rng = short(script, "unused", **flags), script.seed_all(0)
    agent = script.Agent(args, env := script.make_env(args))
    agent.target.load_state_dict(script.Agent(args, env).online.state_dict())
    obs = torch.tensor(
        rng.uniform(0, 255 if script.ATARI else 3, (2, args.batch_size, *env.obs.shape)).astype(env.obs.dtype)
    )
    ones = torch.ones(args.batch_size)
    extras = script.draw_noise(args, rng) if script.ALGORITHM == "MWG" else [0.01]
    return agent, script.Batch(obs[0], ones.long(), ones, 0.9 * ones, obs[1]), list(map(torch.tensor, extras))


def assert_only_the_online_network_learns(agent, loss, expected):
    torch.testing.assert_close(loss, expected, rtol=1e-6, atol=0)
    loss.backward()
    assert all(w.grad.any() for w in agent.online.parameters()) and all(
        w.grad is None for w in agent.target.parameters()
    )


@pytest.mark.parametrize("script", [es_c51, ql_c51, es_c51_atari, ql_c51_atari], ids=name_of)
def test_c51_takes_the_values_policy_and_distributions_at_the_next_state_from_the_target(script):
    agent, batch, (tau,) = wired(script)
    pmfs = agent.target(batch.next_obs).softmax(2).detach()
    q = pmfs @ agent.atoms
    pi = (q / tau).softmax(1) if script.ALGORITHM == "ES-C51" else (q == q.amax(1, keepdim=True)).float()
    loss, _, next_pmf = agent.loss(batch, tau)
    torch.testing.assert_close(next_pmf, torch.einsum("ba,ban->bn", pi, pmfs), rtol=1e-5, atol=0)
    target = script.project(next_pmf, batch.reward, batch.discount, agent.args)
    assert_only_the_online_network_learns(
        agent, loss, nn.functional.cross_entropy(agent.online(batch.obs)[:, 1], target)
    )
    torch.testing.assert_close(agent.pi(batch.obs[0], tau)[0], agent.q(agent.online(batch.obs[:1]))[0])


@pytest.mark.parametrize("double_q", [False, True])
@pytest.mark.parametrize("script", [small, mwg], ids=name_of)
def test_mwg_takes_the_next_mixture_from_the_target_and_its_action_as_double_q_says(script, double_q):
    agent, batch, noise = wired(script, double_q=double_q)
    with torch.no_grad():
        for network, favourite in (agent.online, 0), (agent.target, 1):
            getattr(network, "network", network).head.bias.view(-1, 3, 5)[favourite, 0] += 3
        following = script.mixture_head(agent.target(batch.next_obs)[:, 0 if double_q else 1])
        current = script.mixture_head(agent.online(batch.obs)[:, 1])
        target = script.target_mixture(current, following, batch, noise, agent.args)
    loss, _, priorities = agent.loss(batch, *noise)
    torch.testing.assert_close(priorities, script.priority(current, target))
    assert_only_the_online_network_learns(agent, loss, script.squared_error(current, target, False))


@pytest.mark.parametrize("script", KINDS, ids=name_of)
def test_the_target_is_copied_on_schedule_after_that_steps_update(script, tmp_path):
    args, same = short(script, tmp_path, total_timesteps=102, learning_starts=60, target_network_frequency=100), []

    def compare(run):
        same.append(all(map(torch.equal, run.agent.online.parameters(), run.agent.target.parameters())))

    train_with(script, args, dict.fromkeys([60, 100, 101], compare))
    assert same == [True, False, True]


@pytest.mark.parametrize("script", [small, mwg], ids=name_of)
def test_each_batchs_priorities_are_written_back(script, tmp_path, monkeypatch):
    computed, priority, checked = [], script.priority, []
    monkeypatch.setattr(script, "priority", lambda *mixtures: computed.append(priority(*mixtures)) or computed[-1])

    def compare(run):
        stored = run.replay.tree.levels[0].ravel()[run.replay.slots]
        checked.append(
            dict(zip(run.replay.slots, computed[-1].tolist(), strict=True))
            == dict(zip(run.replay.slots, stored, strict=True))
        )

    args = short(script, tmp_path, total_timesteps=102, learning_starts=70, priorities=True)
    train_with(script, args, dict.fromkeys([81, 101], compare))
    assert checked == [True, True]
