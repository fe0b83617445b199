"""Tiny environments whose true returns are known."""

import random

import gymnasium as gym
import numpy as np
import torch


class Probe(gym.Env):
    """A chain with one-hot states. Subclasses say what each step pays."""

    length = 1
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return np.eye(2, dtype=np.float32)[self.t % 2]

    def step(self, action):
        reward = self.pay(action)
        self.t += 1
        return self.observe(), reward, self.t == self.length, False, {}


class Coin(Probe):
    def pay(self, action):
        return 2.0 if self.np_random.random() < 0.7 else -1.0


class EqualMeans(Probe):
    """The ES-C51 paper's example: in the second state, one action pays 0 and the other pays -2 or 2."""

    length = 2

    def pay(self, action):
        return float(self.np_random.choice([-2, 2])) if self.t == 1 and action == 1 else 0.0


class Endless(Probe):
    length = None

    def pay(self, action):
        return 1.0


class Counter(Endless):
    observation_space = gym.spaces.Box(0, np.inf, (1,))

    def observe(self):
        return np.array([self.t], np.float32)


class Offset(Coin):
    action_space = gym.spaces.Discrete(3, start=-1)

    def pay(self, action):
        assert self.action_space.contains(action)
        return float(action)


class Picture(Coin):
    observation_space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def observe(self):
        return np.full((8, 8, 3), self.t, np.uint8)


class Nested(Coin):
    observation_space = gym.spaces.Dict(t=gym.spaces.Discrete(2), flags=gym.spaces.MultiBinary(3))

    def observe(self):
        return {"t": self.t, "flags": np.ones(3, np.int8)}


class Ragged(Coin):
    observation_space = gym.spaces.Sequence(gym.spaces.Discrete(2))


class Careless(Endless):
    """Draws from every global generator, at a reset and at each step."""

    def observe(self):
        return np.array([np.random.normal() + random.random(), torch.rand(()).item()], np.float32)

    def pay(self, action):
        return np.random.uniform() * action


class Broken(Endless):
    def __init__(self, part="reward"):
        self.part = part

    def observe(self):
        return super().observe() + (np.nan if (self.t, self.part) == (3, "observation") else 0)

    def pay(self, action):
        return np.nan if (self.t, self.part) == (2, "reward") else 1.0


class Rich(Endless):
    def pay(self, action):
        return 50.0


class Drifting(Endless):
    """Has a state that no reset clears."""

    steps = 0

    def observe(self):
        self.steps += 1
        return np.array([self.steps, 0], np.float32)


for probe in (Coin, EqualMeans, Endless, Counter, Offset, Picture, Nested, Ragged, Careless, Broken, Rich, Drifting):
    gym.register(f"{probe.__name__}-v0", probe, max_episode_steps=5)
