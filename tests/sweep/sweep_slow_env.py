"""A CartPole that sleeps while the file $SLOW_WHILE exists, so that a run can outlast a time limit on little CPU."""

import os
import time

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


class SlowPole(CartPoleEnv):
    def step(self, action):
        if os.path.exists(os.environ["SLOW_WHILE"]):
            time.sleep(0.05)
        return super().step(action)


gym.register("SlowPole-v0", entry_point=SlowPole, max_episode_steps=50)
