"""What an agent predicts along an episode. A return distribution counts only if it bears out the action values."""

from typing import Any

import numpy as np
import torch

from ..errors import UsageError
from .mixture import Mixture, join
from .player import Player

BATCH = 64  # states in a pass of the network
MOST_COMPONENTS = 50_000_000  # in an episode, at 12 bytes each


class NoDistribution(Exception):
    """The message says why the agent has none."""


def checked_distribution(agent: Any, output: Any, q: np.ndarray, trust: bool) -> Mixture:
    """A fork that changes what its outputs mean may still carry the `distribution` that it was copied with."""
    if not hasattr(agent, "distribution"):
        raise NoDistribution("its Agent has no `distribution`")
    try:
        means, deviations, weights = np.broadcast_arrays(
            *(np.asarray(x, np.float32) for x in agent.distribution(output))
        )
    except Exception as error:
        raise NoDistribution(f"Agent.distribution fails with {error!r}") from error
    if means.shape[:-1] != q.shape or not means.size:
        raise NoDistribution(f"Agent.distribution has the shape {means.shape}, and not (states, actions, components)")
    valid = np.isfinite(means + deviations).all() and (deviations >= 0).all() and (weights >= 0).all()
    if not (valid and np.allclose(weights.sum(-1), 1, atol=1e-3)):
        raise NoDistribution("Agent.distribution isn't finite, or has a negative part, or its weights don't sum to 1")
    rounding = 2e-5 * (weights * abs(means)).sum(-1) + 1e-7
    if not (trust or (abs((weights * means).sum(-1) - q) <= rounding).all()):
        raise NoDistribution(
            "the mean of Agent.distribution isn't the action value that it acts on. Edit that method to match; or, "
            "if the fork acts on something other than the mean by design, give --trust-distribution"
        )
    atoms = means[0, 0].astype(float)
    spacing = (atoms[-1] - atoms[0]) / max(len(atoms) - 1, 1)
    grid = (
        not deviations.any() and (means == means[0, 0]).all() and (abs(np.diff(atoms) - spacing) < spacing / 50).all()
    )
    return Mixture(means, deviations, weights, spacing if grid else 0.0)


class Forecast:
    """Takes states as they are visited, and keeps only the predictions: for every action, or for the one taken."""

    def __init__(self, player: Player, trust: bool, taken_only: bool = False) -> None:
        self.player, self.trust, self.taken_only = player, trust, taken_only
        self.states, self.actions, self.components = list[np.ndarray](), list[int](), 0
        self.values, self.mixtures = list[np.ndarray](), list[Mixture]()
        self.lack: NoDistribution | None = None

    def add(self, obs: np.ndarray, action: int) -> None:
        self.states.append(obs.copy())
        self.actions.append(action)
        if len(self.states) == BATCH:
            self.flush()

    @torch.no_grad()
    def flush(self) -> None:
        if not self.states:
            return
        agent, output = self.player.agent, self.player.output(self.states)
        taken = np.arange(len(self.states)), self.actions
        self.states, self.actions = [], []
        self.values.append(q := agent.q(output).numpy().copy())
        try:
            mixture = checked_distribution(agent, output, q, self.trust)
        except NoDistribution as lack:
            self.lack = lack
            return
        self.mixtures.append(mixture[taken] if self.taken_only else mixture)
        self.components += self.mixtures[-1].means.size
        if self.components > MOST_COMPONENTS:
            steps = sum(map(len, self.mixtures[:-1]))
            raise UsageError(f"an episode's predictions pass {MOST_COMPONENTS:,} atoms: give --max-steps {steps}")

    def q(self) -> np.ndarray:
        self.flush()
        return np.concatenate(self.values)

    def distribution(self) -> Mixture:
        self.flush()
        if self.lack:
            raise self.lack
        return join(self.mixtures)
