"""Known return distributions, learnt through the real `train`."""

import numpy as np
import pytest
import torch
from kit import name_of, short, weights
from torch import nn

import es_c51
import es_c51_atari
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
            log.append((act(agent, obs, rng), agent.last_pi))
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
        self.script, self.rng, self.episode = script, np.random.default_rng(0), None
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
    flags |= {"n_step": 1, "n_samples": 96} if script is mwg else {"n_atoms": 3, "v_min": -1, "v_max": 1}
    args, env = short(script, tmp_path, **flags), Corridor(script)
    network = script.Agent(args, env, script.Device("cpu")).online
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
