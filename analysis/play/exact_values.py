"""Sets a run's action values against exact ones, on a task whose transitions Gymnasium lists in a table."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import csgraph

from ..errors import UsageError
from .options import ExactOptions
from .player import Player

MOST_STATES = 2_000


@dataclass(frozen=True)
class Task:
    """S states and A actions. A policy is an (S, A) array of probabilities."""

    moves: np.ndarray
    """(S, A, S), without the steps that end an episode"""
    rewards: np.ndarray
    """(S, A), their means"""
    start: np.ndarray
    gamma: float

    def chain(self, policy: np.ndarray) -> np.ndarray:
        return np.eye(len(policy)) - self.gamma * np.einsum("sa,sat->st", policy, self.moves)

    def values(self, policy: np.ndarray) -> np.ndarray:
        """The return of each action when the policy takes all later ones."""
        later = np.linalg.solve(self.chain(policy), (policy * self.rewards).sum(1))
        return self.rewards + self.gamma * self.moves @ later

    def visits(self, policy: np.ndarray) -> np.ndarray:
        """An episode's discounted visits to each state."""
        return np.linalg.solve(self.chain(policy).T, self.start)

    def at_start(self, policy: np.ndarray, q: np.ndarray) -> float:
        return float(self.start @ (policy * q).sum(1))

    def best(self, policy_of: Callable[[np.ndarray], np.ndarray]) -> float:
        """The return at which policy iteration settles. With a softmax it may never, and then this is NaN."""
        q = self.rewards
        for _ in range(200):
            before, q = q, self.values(policy_of(q))
            if np.allclose(before, q, rtol=1e-9, atol=1e-12):
                return self.at_start(policy_of(q), q)
        return np.nan


@dataclass(frozen=True)
class Solution:
    facts: dict[str, Any]
    measures: dict[str, float]
    visits: np.ndarray
    """of the greedy policy, in the shape of the task's map if it has one, and NaN where no policy can act"""


def read_task(player: Player) -> Task:
    env, game = player.env, player.env.env.unwrapped
    table = getattr(game, "P", None)
    if not isinstance(table, dict) or not hasattr(game, "initial_state_distrib") or env.obs.shape != (len(table),):
        raise UsageError(f"{player.args.env_id} lists no transitions, as FrozenLake, CliffWalking and Taxi do in `P`")
    if getattr(game, "fickle_passenger", False):
        raise UsageError(f"{player.run} has a fickle passenger, which Taxi's table of transitions leaves out")
    if len(table) > MOST_STATES:
        raise UsageError(f"{player.args.env_id} has {len(table):,} states, and the limit is {MOST_STATES:,}")
    if player.args.gamma >= 1:
        raise UsageError(f"{player.run} has gamma 1, under which a policy that never ends has no value")
    moves, rewards = np.zeros((len(table), env.n_actions, len(table))), np.zeros((len(table), env.n_actions))
    for state, action in np.ndindex(rewards.shape):
        for probability, following, reward, terminated in table[state][action]:
            moves[state, action, following] += probability * (not terminated)
            rewards[state, action] += probability * env.shape(float(reward))
    return Task(moves, rewards, np.asarray(game.initial_state_distrib, float), player.args.gamma)


def greedy(q: np.ndarray) -> np.ndarray:
    return np.eye(q.shape[1])[q.argmax(1)]


def solve(run: Path, script: Path, policy: str, options: ExactOptions) -> Solution:
    player = Player(run, script, options)
    task, agent, game = read_task(player), player.agent, player.env.env.unwrapped

    def behaviour(q: np.ndarray) -> np.ndarray:
        pi = agent.policy(torch.from_numpy(q), torch.tensor(agent.level, dtype=torch.float64)).double().numpy()
        return pi / pi.sum(1, keepdims=True)

    q = agent.q(player.output(list(np.eye(len(task.start), dtype=np.float32)))).detach().double().numpy()
    if not np.isfinite(q).all():
        raise UsageError(f"{run} has action values that are not finite")
    backup_is_greedy = player.backup_is_greedy(policy)
    backup = greedy(q) if backup_is_greedy else behaviour(q)
    exact, taken = task.values(backup), task.visits(behaviour(q))[:, None] * behaviour(q)
    measures = {"learnt": task.at_start(backup, q), "exact": task.at_start(backup, exact)}
    measures["error"] = float(np.average(abs(q - exact), weights=taken))
    for name, policy_of in ("greedy", greedy), ("exploring", behaviour):
        measures[name] = task.at_start(policy_of(q), task.values(policy_of(q)))
        measures[f"best_{name}"] = task.best(policy_of)
    steps = csgraph.dijkstra(task.moves.any(1), indices=task.start.nonzero()[0], min_only=True)
    shape = game.desc.shape if hasattr(game, "ncol") else getattr(game, "shape", -1)
    visits = np.where(np.isfinite(steps), task.visits(greedy(q)), np.nan).reshape(shape)
    return Solution(player.facts(backup_is_greedy), measures, visits)
