"""Tasks with one state, whose true return distributions are known."""

import gymnasium as gym
import numpy as np


class Probe(gym.Env):
    """Each step pays `mean` plus Gaussian noise, and ends the episode with the chance `end`."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, render_mode=None, mean=1.0, noise=0.0, end=1.0, bonus=0.0, own_limit=0):
        self.render_mode, self.own_limit = render_mode, own_limit
        self.mean, self.noise, self.end, self.bonus = mean, noise, end, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        reward = self.np_random.normal(self.mean, self.noise) + self.bonus * action
        return np.zeros(1, np.float32), reward, self.np_random.random() < self.end, self.t == self.own_limit, {}

    def render(self):
        return np.full((8, 8, 3), 10 * self.t % 256, np.uint8)


class Blind(Probe):
    def render(self):
        return None


for probe in (Probe, Blind):
    gym.register(f"Play{probe.__name__}-v0", probe)
