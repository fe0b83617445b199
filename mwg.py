"""MWG on small tasks: returns as a Gaussian mixture, fitted by one EM step (Zhang, Wang and Yu, Algorithm 1).

    python mwg.py --env-id CartPole-v1 --seed 1

Shapes: B batch, A actions, K components, M samples. Steps are agent steps, counted from 1. Line numbers are those of
the paper's Algorithm 1.
"""

import contextlib
import copy
import csv
import ctypes
import gc
import hashlib
import importlib.metadata
import inspect
import io
import itertools
import json
import math
import os
import pickle
import platform
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import filelock
import gymnasium as gym
import numpy as np
import psutil
import torch
import tyro
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

ALGORITHM = "MWG"
ATARI = False


@dataclass
class RunArgs:
    """The settings that may change between a run and its resume, and the name and seed that identify it."""

    exp_name: str = Path(__file__).stem  # the name of this experiment
    seed: int = 1  # of the network, the environment and all random draws
    log_dir: str = "runs"  # where run folders are made
    resume: bool = False  # continue the furthest unfinished run with these settings, or start one if none has finished
    checkpoint_minutes: float = 10.0  # the time between checkpoints
    keep_checkpoint: bool = False  # keep the last checkpoint, so that --extra-timesteps can go on from it
    extra_timesteps: int = 0  # steps beyond --total-timesteps, with every schedule at its end value
    eval_frequency: int = 0  # the steps between evaluations; 0 is none
    eval_episodes: int = 10  # the episodes in an evaluation
    eval_epsilon: float = 0.0  # the share of random actions in them; the rest are greedy
    eval_max_steps: int = 27_000  # cut each of them off after this many steps
    cuda: bool = ATARI  # use the GPU, if there is one
    cuda_graphs: bool = True  # on a GPU, run acting and the gradient as CUDA graphs
    compile: Literal["auto", "on", "off"] = "auto"  # on a CPU, compile them to C++; auto does so for long runs
    torch_deterministic: bool = True  # on a GPU, use only those cuDNN kernels that repeat exactly
    threads: int = 0  # CPU threads; 0 picks the job's cores (up to 8) for Atari on a CPU, and otherwise 1
    save_model: bool = True  # write model.pt at the end
    capture_video: bool = False  # record episodes 0, 1, 8, 27, 64, ... in the run's videos/ folder
    track: bool = False  # log to Weights & Biases too
    wandb_project_name: str = "cleanRL"  # the Weights & Biases project
    wandb_entity: str | None = None  # the Weights & Biases team
    num_envs: int = 1  # CleanRL's flag; always 1
    upload_model: bool = False  # CleanRL's flag; nothing is ever uploaded
    hf_entity: str = ""  # CleanRL's flag, for --upload-model


@dataclass
class Args(RunArgs):
    """Train MWG on a small task with discrete actions. By default, all but the distribution is as in es_c51.py."""

    env_id: str = "CartPole-v1"  # a Gymnasium or MinAtar id; `module:Name-v0` imports the module first
    env_kwargs: dict[str, Any] = field(default_factory=dict)  # for gym.make, such as '{"is_slippery": false}'
    max_episode_steps: int = 0  # an episode's time limit; 0 keeps the id's own
    init_from: str | None = None  # a finished run's folder, whose weights this run starts with
    total_timesteps: int = 500_000  # the length of the run
    allocation: Literal["stratified", "grid"] = "stratified"  # share out samples with a random offset, or without
    e_step: Literal["exact", "clipped"] = "exact"  # use the densities as they are, or clipped to [0.004, 3]
    m_step: Literal["soft", "bernoulli"] = "soft"  # weight samples by responsibility, or draw memberships
    loss: Literal["plain", "weighted"] = "plain"  # weighted scales the errors of means and deviations by sqrt(2 w)
    acting: Literal["sample-mean", "exact-mean"] = "sample-mean"  # exact-mean is the paper's NR in action
    learning_samples: Literal["random", "quantiles"] = "random"  # quantiles is the paper's NR in learning
    n_components: int = 5  # K, the Gaussians in a mixture
    n_samples: int = 128  # M, the size of a sample set
    beta: float = 0.5  # the share of the mixed set that is Bellman-updated
    n_step: int = 1  # the rewards in a return before it bootstraps
    double_q: bool = False  # let the online network pick the next action
    priorities: bool = False  # replay in proportion to priority
    reward_transform: Literal["none", "sign", "sqrt"] = "none"  # what the agent learns from; scores stay raw
    learning_rate: float = 2.5e-4  # Adam's step size
    buffer_size: int = 10_000  # the transitions that the replay holds
    gamma: float = 0.99  # the discount
    target_network_frequency: int = 500  # the steps between copies to the target network
    batch_size: int = 128  # the transitions in an update
    learning_starts: int = 10_000  # the steps before the first update
    train_frequency: int = 10  # the steps between updates
    start_e: float = 1.0  # the first epsilon
    end_e: float = 0.05  # the last epsilon
    exploration_fraction: float = 0.5  # the share of the run over which epsilon falls

    @property
    def adam_eps(self) -> float:
        return 0.01 / max(self.batch_size, 1)

    def check(self) -> None:
        if round(self.beta * self.n_samples) == 0:
            raise UsageError(f"--beta {self.beta} leaves none of the {self.n_samples} samples for the Bellman update")


def shape_reward(reward: float, transform: str = "sqrt") -> float:
    if transform == "sqrt":
        return math.copysign(math.sqrt(abs(reward)), reward) + 0.001 * reward
    return float(np.sign(reward)) if transform == "sign" else reward


def make_env(args: Args, render_mode: str | None = None) -> "Env":
    env = make_gym(args, render_mode=render_mode, max_episode_steps=args.max_episode_steps)
    return FlatEnv(env, args.seed, partial(shape_reward, transform=args.reward_transform))


class MixtureNetwork(nn.Module):
    def __init__(self, args: Args, obs_shape: tuple[int, ...], n_actions: int) -> None:
        super().__init__()
        self.shape = (-1, n_actions, 3, args.n_components)
        self.grid = len(obs_shape) == 3  # MinAtar's states are 10x10 grids
        if self.grid:
            self.conv, self.fc2 = nn.Conv2d(obs_shape[2], 16, 3), nn.Linear(1024, 128)
        else:
            self.fc1, self.fc2 = nn.Linear(obs_shape[0], 120), nn.Linear(120, 84)
        self.head = nn.Linear(self.fc2.out_features, n_actions * 3 * args.n_components)

    def forward(self, obs: Tensor) -> Tensor:
        x = self.conv(obs.float().permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1) if self.grid else self.fc1(obs)
        x = self.fc2(x.relu()).relu()
        return self.head(x).view(self.shape)  # (B, A, 3, K) raw outputs


class Batch(NamedTuple):
    """Transitions, as arrays from the replay and as tensors in the loss."""

    obs: Any
    action: Any  # (B,)
    reward: Any  # (B,) the discounted sum over up to n steps
    discount: Any  # (B,) what the next state's return is multiplied by: 0 at a terminal
    next_obs: Any


class Replay:
    """A ring of the newest transitions, sampled uniformly. Each grows to n steps as its episode goes on."""

    def __init__(self, args: Args, obs: np.ndarray) -> None:
        self.gamma, self.n_step, self.size = args.gamma, args.n_step, args.buffer_size
        state, number = np.dtype((obs.dtype, obs.shape)), np.float32
        self.ring = Batch(*(np.zeros(self.size, kind) for kind in (state, np.int64, number, number, state)))
        self.count, self.growing = 0, 0

    def __len__(self) -> int:
        return min(self.count, self.size)

    def add(self, obs: np.ndarray, action: int, outcome: "Outcome") -> None:
        slot, ring = self.count % self.size, self.ring
        discount = 0.0 if outcome.terminated else self.gamma  # a time-out bootstraps
        for earlier in range(slot - self.growing, slot):
            ring.reward[earlier] += ring.discount[earlier] * outcome.reward
            ring.discount[earlier], ring.next_obs[earlier] = ring.discount[earlier] * discount, outcome.obs
        ring.obs[slot], ring.action[slot], ring.reward[slot] = obs, action, outcome.reward
        ring.discount[slot], ring.next_obs[slot] = discount, outcome.obs
        self.growing = 0 if outcome.terminated or outcome.truncated else min(self.growing + 1, self.n_step - 1)
        self.count += 1

    def transitions(self, slots: np.ndarray) -> Batch:
        return Batch(*[column.take(slots, axis=0) for column in self.ring])

    def sample(self, batch_size: int, rng: np.random.Generator) -> Batch:
        return self.transitions((rng.random(batch_size) * len(self)).astype(np.intp))  # quicker than rng.integers

    def save(self, folder: Path) -> dict[str, Any]:
        columns = [torch.from_numpy(column[: self.count]) for column in self.ring]
        return {"count": self.count, "growing": self.growing, "columns": columns, "files": []}

    def load(self, state: dict[str, Any], folder: Path) -> None:
        self.count, self.growing = state["count"], state["growing"]
        for column, saved in zip(self.ring, state["columns"], strict=True):
            column[: len(saved)] = saved.numpy()


class SumTree:
    """Sums of priorities, 32 children to a node, so that a million take four vectorised levels."""

    WIDTH = 32

    def __init__(self, size: int) -> None:
        self.levels: list[np.ndarray] = []  # leaves first; a level's row i holds the children of the next one's node i
        while not self.levels or size > 1:
            size = -(-size // self.WIDTH)
            self.levels.append(np.zeros((size, self.WIDTH)))

    def set(self, nodes: np.ndarray, values: np.ndarray) -> None:
        for level in self.levels:
            level.put(nodes, values)
            nodes = nodes // self.WIDTH
            values = level[nodes].sum(1)  # summed afresh, so that rounding errors never build up

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The leaves at these shares of the total priority."""
        rows, nodes = np.arange(len(shares)), np.zeros(len(shares), np.intp)
        mass = shares * self.levels[-1].sum()
        for level in reversed(self.levels):
            edges = level[nodes].cumsum(1)
            mass = np.clip(mass, 0, np.nextafter(edges[:, -1], 0))  # rounding must not reach an empty child
            child = (edges <= mass[:, None]).sum(1)
            mass -= np.where(child > 0, edges[rows, child - 1], 0)
            nodes = nodes * self.WIDTH + child
        return nodes


def unranked(replay: Replay, since: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The slots whose priority is out of date, which of them may be drawn, and the next `since`."""
    slots = np.arange(max(since, replay.count - replay.size), replay.count) % replay.size
    return slots, np.ones(len(slots)), replay.count


class PrioritisedReplay(Replay):
    """Stratified sampling in proportion to priority, without importance weights."""

    def __init__(self, args: Args, obs: np.ndarray) -> None:
        super().__init__(args, obs)
        self.tree = SumTree(self.size)
        self.ranked, self.highest = 0, 1.0  # the first position without a priority, and the highest one seen

    def sample(self, batch_size: int, rng: np.random.Generator) -> Batch:
        slots, drawable, self.ranked = unranked(self, self.ranked)
        for start in range(0, len(slots), 4096):  # a new transition gets the highest priority
            self.tree.set(slots[start : start + 4096], self.highest * drawable[start : start + 4096])
        self.slots = self.tree.find((np.arange(batch_size) + rng.random(batch_size)) / batch_size)
        return self.transitions(self.slots)

    def prioritise(self, priorities: np.ndarray) -> None:
        """Sets the priorities of the last batch."""
        self.tree.set(self.slots, priorities)
        self.highest = max(self.highest, float(priorities.max()))

    def save(self, folder: Path) -> dict[str, Any]:
        tree = [torch.from_numpy(level) for level in self.tree.levels]
        return super().save(folder) | {"tree": tree, "ranked": self.ranked, "highest": self.highest}

    def load(self, state: dict[str, Any], folder: Path) -> None:
        super().load(state, folder)
        self.tree.levels = [level.numpy() for level in state["tree"]]
        self.ranked, self.highest = state["ranked"], state["highest"]


def epsilon_schedule(step: int, args: Args) -> float:
    progress = min(step / (args.total_timesteps * args.exploration_fraction), 1.0)
    return args.start_e + progress * (args.end_e - args.start_e)


def one_hot(index: Tensor, n: int) -> Tensor:
    """Multiplying by this selects, with a gradient that repeats exactly on CUDA. That of `gather` doesn't."""
    return (index.unsqueeze(-1) == torch.arange(n, device=index.device)).float()


def epsilon_greedy(q: Tensor, epsilon: Tensor) -> Tensor:
    return (1 - epsilon) * one_hot(q.argmax(-1), q.shape[-1]) + epsilon / q.shape[-1]  # (B, A)


class Mixture(NamedTuple):
    """Eq. 5. Each field is (..., K)."""

    mean: Tensor
    std: Tensor
    weight: Tensor


def mixture_head(raw: Tensor) -> Mixture:
    """Line 2, from the network's (..., 3, K) outputs."""
    mean, std, weight = raw.unbind(-2)
    return Mixture(mean, 0.5 * torch.exp(4 * torch.tanh(std / 2)), (weight / 10).softmax(-1))


def select(raw: Tensor, action: Tensor) -> Tensor:
    return (one_hot(action, raw.shape[1])[:, :, None, None] * raw).sum(1)  # (B, 3, K)


def mixture_mean(mixture: Mixture) -> Tensor:
    return (mixture.weight * mixture.mean).sum(-1)


def mixture_std(mixture: Mixture) -> Tensor:
    spread = mixture.std**2 + (mixture.mean - mixture_mean(mixture).unsqueeze(-1)) ** 2
    return (mixture.weight * spread).sum(-1).sqrt()


def sample(mixture: Mixture, normal: Tensor, offset: Tensor, grid: bool, quantiles: bool = False) -> Tensor:
    """Line 3: each component gives its share of the (..., M) samples. `offset` is one uniform draw for each set."""
    m, index = normal.shape[-1], torch.arange(normal.shape[-1], device=normal.device)
    if grid:
        positions = 0.0001 + 0.9998 * index.unsqueeze(0) / max(m - 1, 1)
    else:
        positions = (index + (torch.full_like(offset, 0.5) if quantiles else offset)[..., None, None]) / m
    # A sample belongs to the first component whose cumulative weight exceeds its position.
    component = (mixture.weight.cumsum(-1)[..., :-1, None] <= positions).sum(-2)  # (..., M)
    if quantiles:
        member = one_hot(component, mixture.weight.shape[-1])  # (..., M, K)
        rank, count = (member * member.cumsum(-2)).sum(-1), member.sum(-2).gather(-1, component)
        normal = math.sqrt(2) * torch.erfinv((2 * rank - 1) / count - 1)
    return mixture.mean.gather(-1, component) + mixture.std.gather(-1, component) * normal


def bellman_update(samples: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """Line 4."""
    return reward.unsqueeze(1) + discount.unsqueeze(1) * samples


def mix(current: Tensor, updated: Tensor) -> Tensor:
    """Line 5, Eq. 8. The two sets' sizes are in the ratio 1 - beta to beta."""
    return torch.cat([current, updated], 1)  # (B, M)


def e_step(samples: Tensor, start: Mixture, clipped: bool) -> Tensor:
    """Line 8. As printed, the components' weights play no part."""
    std = start.std.unsqueeze(2).clamp(min=1e-6)
    log_density = -0.5 * ((samples.unsqueeze(1) - start.mean.unsqueeze(2)) / std) ** 2 - torch.log(std * math.tau**0.5)
    if clipped:
        log_density = log_density.clamp(math.log(0.004), math.log(3))
    return log_density.softmax(1)  # (B, K, M) responsibilities


def m_step(samples: Tensor, member: Tensor, start: Mixture, floored: bool) -> Mixture:
    """Line 9. An empty component keeps its mean and deviation, unless counts are `floored` at 1 as the authors do."""
    count = member.sum(2).clamp(min=1 if floored else 0)  # (B, K)
    filled, divisor = count > 1e-30, count.clamp(min=1e-30)
    mean = (member * samples.unsqueeze(1)).sum(2) / divisor
    std = ((member * (samples.unsqueeze(1) - mean.unsqueeze(2)) ** 2).sum(2) / divisor).sqrt()
    return Mixture(mean.where(filled, start.mean), std.where(filled, start.std), count / samples.shape[1])


def sort_by_mean(mixture: Mixture) -> Mixture:
    """Line 10."""
    order = mixture.mean.argsort(dim=-1, stable=True)
    return Mixture(*(field.gather(-1, order) for field in mixture))


def squared_error(predicted: Mixture, target: Mixture, weighted: bool) -> Tensor:
    """Line 11, averaged over the batch."""
    error = (predicted.mean - target.mean) ** 2 + (predicted.std - target.std) ** 2
    scale = (2 * target.weight).sqrt() if weighted else 1.0
    return (scale * error + (predicted.weight - target.weight) ** 2).sum(1).mean()


def priority(predicted: Mixture, target: Mixture) -> Tensor:
    """The root of the KL divergence from target to prediction, component by component."""
    weight = (target.weight / target.weight.sum(1, keepdim=True)).clamp(0.001, 1)
    std, target_std = predicted.std.clamp(0.001, 200), target.std.clamp(0.001, 200)
    gaussians = (std / target_std).log() - 0.5 + (target_std**2 + (target.mean - predicted.mean) ** 2) / (2 * std**2)
    divergence = (weight * ((weight / predicted.weight).log() + gaussians)).sum(1)
    return (divergence.clamp(1e-6, 100) + 1e-5).sqrt()  # (B,)


def draw_noise(args: Args, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The randomness of `target_mixture`. It is drawn on the host, so that any device can resume a run."""
    b, k, m = args.batch_size, args.n_components, args.n_samples
    coins = rng.random((b, k, m) if args.m_step == "bernoulli" else 1, np.float32)
    return rng.standard_normal((b, m), np.float32), rng.random((2, b), np.float32), coins


def target_mixture(
    current: Mixture, following: Mixture, batch: Batch, noise: tuple[Tensor, ...], args: Args
) -> Mixture:
    """Lines 3 to 10, from the mixtures at (s, a) and (s', a')."""
    normal, offsets, coins = noise
    kept = args.n_samples - round(args.beta * args.n_samples)
    style = args.allocation == "grid", args.learning_samples == "quantiles"
    updated = bellman_update(sample(following, normal[:, kept:], offsets[1], *style), batch.reward, batch.discount)
    samples = mix(sample(current, normal[:, :kept], offsets[0], *style), updated)
    member = e_step(samples, current, args.e_step == "clipped")
    if args.m_step == "bernoulli":
        member = (coins < member).float()
    return sort_by_mean(m_step(samples, member, current, args.m_step == "bernoulli"))


class Agent(nn.Module):
    """Its layers are saved with the run, and so are its numbers, arrays, lists and dicts."""

    def __init__(self, args: Args, env: "Env") -> None:
        super().__init__()
        self.args, self.n_actions = args, env.n_actions
        self.online = MixtureNetwork(args, env.obs.shape, env.n_actions)
        self.target = copy.deepcopy(self.online)
        self.policy, self.level = epsilon_greedy, args.start_e  # the policy's epsilon
        self.fast_values = Accelerated(self.values, args)

    def q(self, raw: Tensor) -> Tensor:
        """The action values in a network's output."""
        return mixture_mean(mixture_head(raw))  # (B, A)

    def distribution(self, raw: Tensor) -> Mixture:
        """For `watch` and `calibrate`: each component's mean, deviation and weight."""
        return mixture_head(raw)

    @torch.no_grad()
    def values(self, obs: Tensor, *noise: Tensor) -> tuple[Tensor]:
        """One state's action values: the means of sample sets, or without `noise` the exact means."""
        raw = self.online(obs.unsqueeze(0))
        if noise:
            return (sample(mixture_head(raw[0]), noise[0], noise[1], self.args.allocation == "grid").mean(1),)
        return (self.q(raw)[0],)

    def act(self, obs: np.ndarray, rng: np.random.Generator) -> int:
        if rng.random() < self.level:
            return int(rng.integers(self.n_actions))
        if self.args.acting == "exact-mean":
            return int(self.fast_values(obs)[0].argmax())
        normal = rng.standard_normal((self.n_actions, self.args.n_samples), np.float32)
        return int(self.fast_values(obs, normal, rng.random(self.n_actions, np.float32))[0].argmax())

    def loss(self, batch: Batch, *noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Algorithm 1 on a batch. Also returns the online outputs, for the logs, and the new priorities."""
        raw = self.online(batch.obs)  # (B, A, 3, K)
        predicted = mixture_head(select(raw, batch.action))
        with torch.no_grad():
            next_raw = self.target(batch.next_obs)
            next_action = self.q(self.online(batch.next_obs) if self.args.double_q else next_raw).argmax(1)
            target = target_mixture(predicted, mixture_head(select(next_raw, next_action)), batch, noise, self.args)
            priorities = priority(predicted, target)
        return squared_error(predicted, target, self.args.loss == "weighted"), raw, priorities


def train(args: Args) -> Path:
    """Returns the run's folder."""
    rng = prepare(args)
    env = make_env(args)
    agent = Agent(args, env).to(device_of(args))
    optimizer = torch.optim.Adam(agent.online.parameters(), args.learning_rate, eps=args.adam_eps, fused=True)
    replay = PrioritisedReplay(args, env.obs) if args.priorities else Replay(args, env.obs)
    backward = Accelerated(agent.loss, args)  # returns what `loss` does, and adds the loss's gradient to `.grad`

    with Run(args, env, rng, agent, replay, optimizer=optimizer, backward=backward) as run:  # saves each of these
        for step in run.steps():
            obs = env.obs
            action = agent.act(obs, rng)
            outcome = env.step(action)
            replay.add(obs, action, outcome)
            agent.level = epsilon_schedule(min(step, args.total_timesteps), args)
            if outcome.terminated or outcome.truncated:
                run.log_episode(env.reset())

            if step > args.learning_starts and step % args.train_frequency == 0 and len(replay):
                batch = replay.sample(args.batch_size, rng)
                optimizer.zero_grad()
                loss, raw, priorities = backward(batch, *draw_noise(args, rng))
                optimizer.step()
                if isinstance(replay, PrioritisedReplay):
                    replay.prioritise(priorities.cpu().numpy())
                if step % LOG_FREQUENCY < args.train_frequency:
                    run.log({"losses/loss": loss} | policy_metrics(agent, batch, raw) | mixture_metrics(batch, raw))

            if step % args.target_network_frequency == 0:
                agent.target.load_state_dict(agent.online.state_dict())
    return run.folder


# ======================================================================================================================
# Plumbing: diagnostics, acceleration, the environment, the run folder and the command line. The algorithm ends here.
# ======================================================================================================================

FORMAT = 2  # of the run folder, checkpoint and model
LOG_FREQUENCY = 100 if ATARI else 1000
COMPILE_FROM = 100_000  # steps
EXIT_REFUSED, EXIT_STOPPED = 2, 75
STOP_SIGNALS = {each for each in signal.Signals if re.fullmatch("SIG(TERM|INT|HUP|QUIT|USR.|XCPU|BREAK)", each.name)}
SCRIPT_SHA256 = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
LIMITS = {
    (0, 1): "gamma beta start_e mid_e end_e eval_epsilon",
    (1e-30, 1e30): "learning_rate adam_eps start_tau end_tau tau_fraction exploration_fraction checkpoint_minutes",
    (1, 10**12): "total_timesteps target_network_frequency train_frequency eval_max_steps mid_e_step end_e_step",
    (0, 2**63): "seed learning_starts extra_timesteps eval_frequency max_episode_steps",
    (1, 10_000): "batch_size n_samples eval_episodes",
    (1, 100): "n_step n_components",
    (2, 10_000): "n_atoms",
    (-1e30, 1e30): "v_min v_max",
    (0, 0.49): "prob_clamp",
    (1, 10**8): "buffer_size",
    (0, 1024): "threads",
}
IDLE = {  # under a setting, the flags that have no effect
    ("exploration", "softmax"): "start_e end_e exploration_fraction",
    ("exploration", "adaptive"): "end_tau tau_fraction",
    ("exploration", "epsilon"): "start_tau end_tau tau_fraction",
    ("eval_frequency", 0): "eval_episodes eval_epsilon eval_max_steps",
    ("track", False): "wandb_project_name wandb_entity",
}


class UsageError(Exception):
    """Bad input, found before anything is written."""


@torch.no_grad()
def policy_metrics(agent: Agent, batch: Batch, output: Tensor) -> dict[str, Any]:
    """What the batch's action values, before and after one update, say about the policy."""
    q, q_after = agent.q(output).cpu(), agent.q(agent.online(torch.tensor(batch.obs, device=output.device))).cpu()
    pi, best = agent.policy(q, torch.tensor(agent.level)), q.topk(min(2, q.shape[1])).values
    return {
        "losses/q_values": q[torch.arange(len(q)), batch.action],
        "charts/epsilon" if agent.policy is epsilon_greedy else "charts/tau": agent.level,
        "charts/policy_entropy": -torch.xlogy(pi, pi).sum(1),
        "charts/action_gap": best[:, 0] - best[:, -1],
        "charts/policy_churn": q.argmax(1) != q_after.argmax(1),
    }


def mixture_metrics(batch: Batch, raw: Tensor) -> dict[str, Any]:
    taken = mixture_head(select(raw.cpu(), torch.tensor(batch.action)))
    entropy = -torch.xlogy(taken.weight, taken.weight).sum(1)
    return {"charts/return_deviation": mixture_std(taken), "charts/weight_entropy": entropy}


def equal(one: list[Any], other: list[Any]) -> bool:
    try:
        return one == other
    except (RuntimeError, ValueError):  # they hold different tensors or arrays
        return False


class Accelerated:
    """Calls an agent's method with arrays and numbers as tensors. If its first result is a loss, it backpropagates it.

    For speed it replays a trace, as C++ or as a CUDA graph. A trace repeats only the tensor operations, so at the first
    sign that the method does anything else, it runs as plain Python instead.
    """

    CURE = "To get the speed back, do that in the loop and pass the result in as an argument, as `level` is"

    def __init__(self, method: Any, args: Args) -> None:
        self.method, self.device, self.calls, self.misses, self.code = method, device_of(args), 0, 0, ""
        compiled = args.compile == "on" or (args.compile == "auto" and args.total_timesteps >= COMPILE_FROM)
        self.fast = args.cuda_graphs if self.device == "cuda" else compiled
        self.setup = digest(SCRIPT_SHA256, self.device, self.fast, machine(), shutil.which(os.getenv("CXX", "g++")))
        self.replay: Callable[[], list[Tensor]] | None = None

    def __call__(self, *inputs: Any) -> list[Tensor]:
        results: list[Tensor] = []
        self.calls += 1
        try:
            if self.fast:
                self.replay = self.replay or self.build(inputs, results)
                results = self.run(self.replay, inputs)
        except Exception as error:
            self.fast = False
            say(f"warning: {self.method.__name__} goes on more slowly, as plain Python: {first_line(error)}")
        results = results or self.plain(self.tensors(inputs))
        for weight in reversed(self.weights):
            weight.grad = results.pop() if weight.grad is None else weight.grad + results.pop()
        return results

    def tensors(self, inputs: Any) -> Any:
        if isinstance(inputs, tuple):
            return getattr(inputs, "_make", tuple)(map(self.tensors, inputs))
        return torch.as_tensor(inputs).to(self.device, copy=True)

    def plain(self, tensors: tuple[Any, ...]) -> list[Tensor]:
        """The method's results, and then the gradient of each weight that the first depends on."""
        outputs = self.method(*tensors)
        nodes = [outputs[0].grad_fn] if outputs[0].requires_grad else []
        for node in nodes:
            nodes += dict.fromkeys(earlier for earlier, _ in node.next_functions if earlier and earlier not in nodes)
        self.weights = [node.variable for node in nodes if hasattr(node, "variable")]
        pairs = zip(self.weights, torch.autograd.grad(outputs[0], self.weights) if nodes else (), strict=True)
        gradients = [g if g.stride() == w.stride() else torch.empty_like(w).copy_(g) for w, g in pairs]  # as `.grad` is
        return [*(output.detach() for output in outputs), *gradients]

    def build(self, inputs: tuple[Any, ...], results: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Traces one real call into `results`, and notes the Python values that it may have read."""
        agent, tensors, debugger = self.method.__self__, self.tensors(inputs), sys.gettrace()
        names, values = {"_modules", "_parameters", "_buffers"}, python_values(agent)
        before = pickle.dumps([attributes(agent), [*agent.buffers()], random_states()])

        def note_names(frame: Any, *_: Any) -> None:
            if frame.f_globals is globals() or frame.f_globals.get("__name__", "").startswith("torch.nn"):
                names.update(frame.f_code.co_names, frame.f_code.co_consts)

        def note_read(_: Tensor) -> Any:
            names.add("item")
            return NotImplemented

        def call() -> list[Tensor]:
            results.extend(self.plain(tensors))
            return results

        sys.settrace(note_names)
        reads: Any = {torch.ops.aten._local_scalar_dense.default: note_read}
        self.trace = make_fx(call, reads, _error_on_data_dependent_ops=False)()
        sys.settrace(debugger)
        self.scopes, self.names, self.values = map(list, zip(*(v for v in values if v[1] in names), strict=True))
        self.slots = [tensor.numpy() if tensor.is_cpu else tensor for tensor in flatten(tensors)]
        self.trained = [(weight, weight.requires_grad) for weight in agent.parameters() if self.weights]
        self.kinds = [getattr(array, "shape", type(array)) for array in flatten(inputs)]
        if names & {"item", "tolist", "numpy"} or any(isinstance(value, np.ndarray) for value in self.values):
            raise ValueError("it reads a tensor's value or an array, as `if` and `.item()` do. torch.where stays fast")
        hooked = any(value for _, name, value in values if re.fullmatch("_.*ward.*_hooks", name))
        if hooked or before != pickle.dumps([attributes(agent), [*agent.buffers()], random_states()]):
            raise ValueError(f"it draws random numbers, changes state or has a hook. {self.CURE}")
        if self.code not in ("", code := digest(self.trace.code)):
            raise ValueError(f"a Python value that it reads has changed. {self.CURE}")
        self.code = code
        return capture_graph(self.trace) if self.device == "cuda" else compile_for_cpu(self.trace)

    def run(self, replay: Callable[[], list[Tensor]], inputs: tuple[Any, ...]) -> list[Tensor]:
        if not equal(values := [*map(dict.get, self.scopes, self.names)], self.values):
            name = next(name for i, name in enumerate(self.names) if not equal([values[i]], [self.values[i]]))
            raise ValueError(f"`{name}` has changed. {self.CURE}")
        for weight, trained in self.trained:
            if weight.requires_grad != trained:
                raise ValueError("a weight was frozen or thawed. Drop its gradient in the loop instead")
        for slot, array, kind in zip(self.slots, flatten(inputs), self.kinds, strict=True):
            if getattr(array, "shape", type(array)) != kind:
                raise ValueError("an argument has changed its shape or type. Keep both fixed")
            slot[...] = array if self.device == "cpu" else torch.as_tensor(array)
        results = replay()
        if self.calls > 3 and self.calls % 97 and not self.misses:  # a prime keeps out of step with a fork's periods
            return results
        plain = self.plain(self.tensors(inputs))
        gaps = list(map(gap, results, plain))
        if len(results) != len(plain) or (max(gaps) > 1e-4 and max(map(gap, self.trace(), plain)) > 1e-6):
            raise ValueError(f"it depends on something that has changed since it was traced. {self.CURE}")
        # Compiled code rounds differently, which now and then flips a ReLU or an argmax, but not time after time.
        missed = gaps[0] > 1e-4 or max(gaps[len(gaps) - len(self.weights) :], default=0) > 0.01
        self.misses = self.misses + 1 if missed else 0
        if self.misses == 4:
            raise ValueError("the fast path gives other results here. Try the torch version in requirements.txt")
        return plain if missed else results

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("setup", "fast", "calls", "misses", "code")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["setup"] == self.setup:  # an edited script, or another kind of machine, gets a fresh try
            vars(self).update(state)


def python_values(agent: Agent) -> list[tuple[dict[str, Any], str, Any]]:
    """The scope, name and value of each global, and of each attribute of the agent, its layers and its settings."""
    unused = vars(nn.Module()).keys() - {"training", "_forward_hooks"}  # too many to watch while they are empty
    found = [(globals(), k, v) for k, v in globals().items() if not callable(v) and not inspect.ismodule(v)]
    owners = [*agent.modules(), agent.args, *attributes(agent).values(), *(value for _, _, value in found)]
    for scope in (getattr(owner, "__dict__", {}) for owner in owners):
        found += [(scope, k, v) for k, v in scope.items() if k not in unused or v]
    return [(scope, k, copy.copy(v) if isinstance(v, list | dict | set) else v) for scope, k, v in found]


def flatten(inputs: tuple[Any, ...]) -> Iterable[Any]:
    """The first may be a batch."""
    return [*inputs[0], *inputs[1:]] if isinstance(inputs[0], tuple) else inputs


def gap(fast: Tensor, plain: Tensor) -> float:
    """The relative difference. Where plain Python gives NaN, the fault is not the fast path's."""
    size, distance = torch.linalg.vector_norm(plain := plain.float()).item(), torch.dist(fast.float(), plain).item()
    return 0.0 if not size < math.inf else distance / (size + 1e-6) if distance < math.inf else math.inf


def capture_graph(trace: Callable[[], list[Tensor]]) -> Callable[[], list[Tensor]]:
    graph: Any = torch.cuda.CUDAGraph()
    gc.collect()  # a collection during the capture could invalidate it
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):  # the first undoes a failed second
        results = trace()
    return lambda: graph.replay() or [result.clone() for result in results]


ONEDNN_SHIM = """AOTITorchError aoti_torch_cpu__linear_pointwise(AtenTensorHandle, AtenTensorHandle, AtenTensorHandle*,
    const char*, const double**, int64_t, const char**, AtenTensorHandle*)"""


def compile_for_cpu(trace: torch.fx.GraphModule) -> Callable[[], list[Tensor]]:
    """Has torch's AOTInductor turn a trace into C++. torch.compile's own checks cost more than a small network does."""

    def product(left: Tensor, right: Tensor) -> Any:
        """A single row fuses with its neighbours. A large one goes to oneDNN, as MKL takes twice as long on AMD."""
        if len(left) == 1 and right.numel() < 200_000:
            return (left * right.T).sum(1).unsqueeze(0)
        if len(left) < 16 or len(left) * right.numel() < 2_000_000 or left.dtype != torch.float32:
            return NotImplemented
        return onednn(left, right.T, None, "none", [], "")

    # The trace holds its tensors as constants, which the compiler would freeze. They become inputs.
    graph, held = torch.fx.Graph(), trace.graph.find_nodes(op="get_attr")
    lifted = {name: graph.placeholder(f"input{i}") for i, name in enumerate(dict.fromkeys(n.target for n in held))}
    graph.output(graph.graph_copy(trace.graph, {node: lifted[node.target] for node in held}))
    tensors, aten, inductor = [getattr(trace, name) for name in lifted], torch.ops.aten, torch._inductor
    onednn = torch.ops.mkldnn._linear_pointwise.default
    layouts = [(each.shape, each.stride(), each.dtype) for each in tensors]
    key = digest(graph, layouts, machine(), inspect.getsource(compile_for_cpu))
    path = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "distrl" / f"{key}.pt2"
    with signals_held(), lease(path.with_suffix(".lease")), warnings.catch_warnings(action="ignore"):
        if not intact(path):
            say("Compiling, once for this network and this kind of machine")
            rewrites: Any = {aten.mm.default: product, aten.addmm.default: lambda bias, x, w: bias + x @ w}
            example, package = tuple(each.detach() for each in tensors), io.BytesIO()
            program = torch.export.export(make_fx(torch.fx.GraphModule({}, graph), rewrites)(*example), example)
            if program.range_constraints:
                raise ValueError("a shape in it depends on a tensor's value, as a mask's. torch.where keeps the speed")
            for node in program.graph.find_nodes(op="call_function", target=onednn):
                node.meta["custom"] = {"fallback_to_eager": True}  # Inductor's own route needs constant weights
            off = ["precompile_headers", "link_libtorch", "enable_line_tables"]
            options: dict[str, Any] = {"compile_threads": 1, "cpp.vec_isa_ok": True, "pattern_matcher": False}
            options |= {f"aot_inductor.{name}": False for name in off}
            options["aot_inductor.custom_ops_to_c_shims"] = {onednn: [ONEDNN_SHIM]}
            try:
                with inductor.utils.fresh_cache():
                    inductor.aoti_compile_and_package(program, package_path=package, inductor_configs=options)
            except Exception as error:
                found = subprocess.getoutput(shlex.join([os.getenv("CXX", "g++"), "--version"]))
                raise OSError(f"{first_line(error)}. Compiling needs GCC 10 or later, and found: {found}") from error
            write_file(path, package.getvalue())
            for old in sorted(path.parent.glob("*.pt2"), key=os.path.getmtime)[:-200]:
                old.unlink(missing_ok=True)
    ctypes.CDLL(torch._C.__file__, ctypes.RTLD_GLOBAL)  # in place of linking, which fails if torch's path has a space
    # aoti_load_package makes this same loader, after probing the compiler for several seconds.
    return partial(torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1).run, tensors)


def machine() -> list[Any]:
    features = sorted(name for name, value in torch.cpu.get_capabilities().items() if value is True)
    return [features, platform.libc_ver(), torch.__version__, torch.get_num_threads()]


class Outcome(NamedTuple):
    obs: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


@dataclass
class Episode:
    """An episode so far. Its start and actions replay it exactly, which a copy of an emulator's state doesn't."""

    start: dict[str, Any]
    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)  # as the agent learns from them
    score: float = 0.0
    length: int = 0
    terminated: bool = False


def make_gym(args: Args, **options: Any) -> gym.Env:
    module, _, name = args.env_id.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        if name.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gym.registry:
            import_extra("minatar.gym", "minatar").register_envs()
        options = args.env_kwargs | {name: value for name, value in options.items() if value}
        env = gym.make(gym.spec(name), **options, disable_env_checker=True)
    except Exception as error:
        unknown = isinstance(error, gym.error.UnregisteredEnv) and not ATARI
        hint = " (Atari games need the *_atari.py scripts)" if unknown else ""
        raise UsageError(f"{args.env_id} can't be made: {first_line(error)}{hint}") from error
    if hasattr(env.unwrapped, "ale") != ATARI:
        raise UsageError(f"{args.env_id} needs {'es_c51.py or its like' if ATARI else 'the *_atari.py scripts'}")
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise UsageError(f"{ALGORITHM} needs discrete actions, and {args.env_id} has {env.action_space}")
    return env


class FlatEnv:
    """An environment that can be saved. `obs` is the state to act in."""

    frames = "1 frame a step"

    def __init__(self, env: Any, seed: int, shape: Callable[[float], float]) -> None:
        if not (states := env.observation_space).is_np_flattenable:
            raise UsageError(f"Gymnasium can't flatten observations of the kind {states}")
        self.minatar = type(env.unwrapped).__module__ == "minatar.gym" and env.unwrapped.game
        ready = self.minatar or (isinstance(states, gym.spaces.Box) and len(states.shape) == 1)
        self.env: Any = env if ready else gym.wrappers.FlattenObservation(env)
        self.n_actions, self.first_action, self.shape = int(env.action_space.n), int(env.action_space.start), shape
        self.dtype, env.np_random = np.bool_ if self.minatar else np.float32, np.random.default_rng(seed)
        env.reset(seed=0 if self.minatar else seed)
        self.begin()

    def begin(self, start: dict[str, Any] | None = None) -> None:
        """Starts an episode: a new one, or the one that had this start."""
        self.episode = new_episode(self.env, start)
        if self.minatar:  # it has a generator of its own, and a sticky action that outlives a reset
            self.minatar.random.seed(self.env.np_random.integers(2**32))
            self.minatar.last_action = 0
        self.obs: np.ndarray = np.array(self.env.reset()[0], self.dtype)

    def step(self, action: int) -> Outcome:
        obs, reward, terminated, truncated, _ = self.env.step(self.first_action + action)
        self.obs, reward, episode = np.array(obs, self.dtype), float(reward), self.episode
        if not math.isfinite(reward + float(np.vdot(self.obs, self.obs))):
            raise FloatingPointError(f"the {'observation' if math.isfinite(reward) else 'reward'} is not finite")
        episode.actions.append(action)
        episode.rewards.append(self.shape(reward))
        episode.score, episode.length, episode.terminated = episode.score + reward, episode.length + 1, terminated
        return Outcome(self.obs, episode.rewards[-1], terminated, truncated)

    def reset(self) -> Episode | None:
        """Goes on after a terminal or a time-out. Returns the episode that this ends, if it ends one."""
        ended = self.episode
        self.begin()
        return ended

    def render(self) -> Any:
        picture = self.env.render()
        return np.kron(255 * picture, np.ones((32, 32, 1))).astype(np.uint8) if self.minatar else picture


Env = FlatEnv


def new_episode(env: gym.Env, start: dict[str, Any] | None) -> Episode:
    if start:
        env.np_random.bit_generator.state = start["rng"]
        set_random_states(*start["globals"])
    return Episode({"rng": env.np_random.bit_generator.state, "globals": random_states()})


def play(env: Env, choose: Callable[[np.ndarray], int], max_steps: int, start: Any = None) -> Iterator[Episode]:
    """Plays an episode, and yields it at its start and after each step. It was cut off if it is still `env.episode`."""
    if start or env.episode.actions:
        env.begin(start)
    yield (episode := env.episode)
    while env.episode is episode and len(episode.actions) < max_steps:
        outcome = env.step(choose(env.obs))
        yield episode
        if outcome.terminated or outcome.truncated:
            env.reset()


@torch.no_grad()
def greedy_action(agent: Agent, epsilon: float, rng: np.random.Generator, obs: np.ndarray) -> int:
    q = agent.q(agent.online(torch.tensor(obs[None])))[0]
    return int(rng.integers(len(q)) if rng.random() < epsilon else q.argmax())


class Run(contextlib.ExitStack):
    """The run's folder, as a context: it logs, evaluates, checkpoints, resumes, and stops cleanly on a signal."""

    PROGRESS = ("step", "episodes", "evaluated", "recent", "metrics", "window", "notes", "sizes", "seconds")

    def __init__(self, args: Args, env: Env, rng: np.random.Generator, agent: Agent, replay: Replay, **parts: Any):
        super().__init__()
        self.args, self.env, self.rng, self.agent, self.replay = args, env, rng, agent, replay
        self.parts = {name: part for name, part in vars(agent).items() if hasattr(part, "state_dict")}
        self.parts |= parts | {"agent": agent}
        self.length, self.signals = args.total_timesteps + args.extra_timesteps, list[int]()
        self.step, self.checkpoint_step, self.episodes, self.evaluated, self.seconds = 0, 0, 0, 0, 0.0
        self.recent: list[tuple[float, float, float]] = []  # each episode's score, and its extreme discounted returns
        self.metrics, self.window = list[dict[str, float]](), dict[str, list[float]]()
        self.notes, self.sizes = dict[str, str](), {"episodes": 0, "eval": 0}

    def __enter__(self) -> "Run":
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            for number in STOP_SIGNALS:
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    self.callback(signal.signal, number, signal.signal(number, lambda n, _: self.signals.append(n)))
            self.folder = claim_folder(self.args, self.agent, self)
            self.checkpoint, status = self.folder / "checkpoint" / "state.pt", read_status(self.folder)
            self.finished = status["state"] == "finished" and status["step"] >= self.length
            if self.finished:
                say(f"{self.folder} has finished: nothing to do")
            elif status["state"] == "finished" and not self.checkpoint.exists():
                raise UsageError(f"{self.folder} ended without --keep-checkpoint; --init-from starts from its weights")
            else:
                self.open(resumed=status["checkpoint_step"] or self.checkpoint.exists())
            undo.pop_all()
        return self

    def open(self, resumed: bool) -> None:
        args = self.args
        if resumed:
            self.load()
        write_config(self.folder, args)
        self.started, self.tables = time.monotonic() - self.seconds, dict[str, Any]()
        self.write_status("running")
        for name, header in {"episodes": "step,return,length\n", "eval": "step,return,length,cut_off\n"}.items():
            self.tables[name] = table = self.enter_context((self.folder / f"{name}.csv").open("a"))
            table.seek(table.truncate(self.sizes[name]))
            table.write("" if self.sizes[name] else header)
        say(
            f"{ALGORITHM} on {args.env_id}: {device_of(args)}, threads {torch.get_num_threads()}, {self.env.frames}, "
            f"from step {self.step:,}, in {self.folder}"
        )
        if args.track:
            options = {"project": args.wandb_project_name, "entity": args.wandb_entity, "config": asdict(args)}
            options |= {"name": self.folder.name, "id": digest(self.folder.name)[:16], "resume": "allow"}
            tracker = import_extra("wandb", "wandb").init(**options, sync_tensorboard=True)
            self.callback(lambda: tracker.finish(exit_code=int(not self.finished)))
            self.callback(lambda: self.signals and not self.finished and tracker.mark_preempting())
        # purge_step hides what a killed process logged after its last checkpoint.
        self.writer = self.enter_context(SummaryWriter(self.folder, purge_step=self.step + 1, flush_secs=10))
        if self.step == 0:
            cells = {name: re.sub(r"([|<\[\\])", r"\\\1", str(value)) for name, value in asdict(args).items()}
            rows = "\n".join(f"|{name}|{value}|" for name, value in cells.items())
            self.writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n{rows}")
        self.bar = self.enter_context(tqdm(total=self.length, initial=self.step, unit="step", disable=None))
        self.push(self.report_failure)

    def report_failure(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, Exception) and not self.finished:
            message = f"{first_line(error)}, at step {self.step:,} of {self.args.env_id}"
            with contextlib.suppress(OSError):  # the disk may be full
                self.write_status("failed", message)
            if isinstance(error, FloatingPointError | OSError):
                raise SystemExit(f"error: {message}; the last checkpoint is from step {self.checkpoint_step:,}")

    def steps(self) -> Iterator[int]:
        """Yields each step that is left, and keeps house between them."""
        saved = shown = began = time.monotonic()
        meter = partial(tqdm.format_meter, total=self.length, ncols=0, unit="step", initial=self.step)
        while not self.finished:
            if self.args.eval_frequency and self.step % self.args.eval_frequency == 0:
                self.evaluate()
            now, last = time.monotonic(), self.step == self.length
            # Saving Atari's frames 100,000 at a time bounds the time that a stop takes.
            due = now - saved > 60 * self.args.checkpoint_minutes or self.step - self.checkpoint_step >= 100_000
            if due or last or self.signals:
                self.save()
                saved = time.monotonic()
            if (now - began) // 1 > (shown - began) // 1 or last:
                score = f"return {self.recent_return():.1f}" if self.recent else "no episode yet"
                self.bar.set_postfix_str(score, refresh=False)
                self.bar.update(self.step - self.bar.n)
                if (now - began) // 10 > (shown - began) // 10:
                    self.write_status("running")
                if last or (self.bar.disable and (now - began) // 60 > (shown - began) // 60):  # a log gets lines
                    say(meter(self.step, elapsed=now - began, postfix=score))
                shown = now
            if last:
                return self.finish()
            self.step += 1
            yield self.step

    def recent_return(self) -> float | None:
        return fmean(score for score, _, _ in self.recent[-20:]) if self.recent else None

    def log_episode(self, episode: Episode | None) -> None:
        if episode is None:
            return
        self.writer.add_scalar("charts/episodic_return", episode.score, self.step)
        self.writer.add_scalar("charts/episodic_length", episode.length, self.step)
        print(self.step, episode.score, episode.length, sep=",", file=self.tables["episodes"])
        if self.args.capture_video and round(math.cbrt(self.episodes)) ** 3 == self.episodes:
            save_video(self.args, episode, self.folder / "videos" / f"episode-{self.episodes}.mp4")
        gamma = self.args.gamma
        beyond = 0.0 if episode.terminated or gamma == 1 else fmean(episode.rewards) / (1 - gamma)
        returns = [*itertools.accumulate(episode.rewards[::-1], lambda later, r: r + gamma * later, initial=beyond)]
        self.recent = [*self.recent[-99:], (episode.score, min(0.0, *returns), max(0.0, *returns))]
        self.episodes += 1

    def log(self, metrics: dict[str, Any]) -> None:
        """Logs the mean of each value. A row of metrics.csv holds their means over a thousandth of the run."""
        width = max(self.args.total_timesteps // 1000, LOG_FREQUENCY)
        if not self.metrics or (self.metrics[-1]["step"] - 1) // width < (self.step - 1) // width:
            self.metrics, self.window = [*self.metrics, {}], {}
        self.metrics[-1]["step"] = self.step
        for tag, value in ({"charts/SPS": self.step / (time.monotonic() - self.started)} | metrics).items():
            self.window.setdefault(tag, []).append(mean := torch.as_tensor(value).detach().double().mean().item())
            self.metrics[-1][tag] = float(f"{sum(self.window[tag]) / len(self.window[tag]):.6g}")
            self.writer.add_scalar(tag, mean, self.step)
            if tag == "losses/loss" and not math.isfinite(mean):
                raise FloatingPointError(f"the loss is {mean}")

    def note(self, kind: str, details: str) -> None:
        """Warns once of each kind, and keeps the warning for the report."""
        if kind not in self.notes:
            say(f"warning: {self.notes.setdefault(kind, f'{kind}: {details}')}")

    def evaluate(self) -> None:
        """Plays a copy of the agent in an environment of its own. After a signal, that is left to the resume."""
        if self.evaluated == self.step or not self.args.eval_frequency:
            return
        seed = int(np.random.SeedSequence([self.args.seed, self.step]).generate_state(1)[0])
        args, rows = replace(self.args, seed=seed, cuda=False), []
        with own_randomness(seed) as rng:
            agent = Agent(args, env := make_env(args)).eval()
            agent.load_state_dict(self.agent.state_dict())
            vars(agent).update(attributes(self.agent))
            for _ in range(args.eval_episodes):
                steps = play(env, partial(greedy_action, agent, args.eval_epsilon, rng), args.eval_max_steps)
                episode = next(steps)
                if any(self.signals for _ in steps):
                    return
                rows.append((self.step, episode.score, episode.length, int(episode is env.episode)))
        for row in rows:
            self.writer.add_scalar("eval/episodic_return", row[1], self.step)
            print(*row, sep=",", file=self.tables["eval"])
        self.evaluated = self.step

    def write_status(self, state: str, error: str | None = None) -> None:
        if (steps := len(self.env.episode.actions)) > 30_000 or (self.step == self.length and not self.episodes):
            self.note("an episode hasn't ended", f"it has run for {steps:,} steps. --max-episode-steps sets a limit")
        for name, table in self.tables.items():
            table.flush()
            os.fsync(table.fileno())
            self.sizes[name] = table.tell()
        metrics = csv.DictWriter(text := io.StringIO(), dict.fromkeys(itertools.chain(["step"], *self.metrics)))
        metrics.writeheader()
        metrics.writerows(self.metrics)
        write_file(self.folder / "metrics.csv", text.getvalue().encode())
        self.seconds = time.monotonic() - self.started
        status = {name: getattr(self, name) for name in ("step", "checkpoint_step", "episodes", "seconds")}
        status |= {"state": state, "error": error, "return": self.recent_return(), "notes": [*self.notes.values()]}
        write_file(self.folder / "status.json", json.dumps(status, indent=1).encode())

    def save(self) -> None:
        """A checkpoint counts once state.pt is replaced. Only then are the files of the one before deleted."""
        if not all(weight.isfinite().all() for weight in self.agent.parameters()):
            raise FloatingPointError("the weights are not finite")
        self.writer.flush()
        self.write_status("running")
        state: dict[str, Any] = {name: getattr(self, name) for name in self.PROGRESS}
        state["parts"] = {name: part.state_dict() for name, part in self.parts.items()}
        state["attributes"] = {name: value for name, value in attributes(self.agent).items() if is_data(value)}
        for name in attributes(self.agent).keys() - state["attributes"]:
            self.note(f"a resume won't restore agent.{name}", "give it a state_dict, or make it a list, dict or array")
        state["replay"] = self.replay.save(self.checkpoint.parent)
        state["episode"] = self.env.episode.start, self.env.episode.actions, self.env.obs
        state["random"], state["script_sha256"] = (self.rng.bit_generator.state, random_states()), SCRIPT_SHA256
        write_tensors(self.checkpoint, state)
        self.checkpoint_step, stopping = self.step, bool(self.signals)
        self.write_status("stopped" if stopping else "running")
        for path in self.checkpoint.parent.iterdir():
            if path.name not in (self.checkpoint.name, *state["replay"]["files"]):
                path.unlink()
        if stopping:
            command = [sys.executable, *sys.orig_argv[1:], *([] if self.args.resume else ["--resume"])]
            say(f"Stopped at step {self.step:,}. Continue with: {shlex.join(command)}")
            raise SystemExit(EXIT_STOPPED)

    def load(self) -> None:
        state = read_tensors(self.checkpoint, device_of(self.args))
        if state["format"] != FORMAT:
            upgrade = f"scripts/upgrade.py (installed: distrl-upgrade) {shlex.quote(str(self.folder))}"
            raise UsageError(f"{self.checkpoint} has format {state['format']}, and not {FORMAT}. Run {upgrade}")
        vars(self).update({name: state[name] for name in self.PROGRESS}, checkpoint_step=state["step"])
        if self.step > self.length:
            raise UsageError(f"{self.folder} is at step {self.step:,} already: raise --extra-timesteps")
        for name, size in self.sizes.items():
            if size and not ((path := self.folder / f"{name}.csv").exists() and path.stat().st_size >= size):
                raise UsageError(f"{path} is missing or damaged: it has lost rows since the checkpoint")
        if state["script_sha256"] != SCRIPT_SHA256:
            say(f"warning: {Path(__file__).name} has changed since the checkpoint of this run")
        try:
            for name, part in self.parts.items():
                part.load_state_dict(state["parts"][name])
            self.replay.load(state["replay"], self.checkpoint.parent)
        except (KeyError, ValueError, RuntimeError) as error:
            raise UsageError(f"{self.checkpoint} doesn't fit this script: {error!r}") from error
        vars(self.agent).update(state["attributes"])
        start, actions, obs = state["episode"]
        list(play(self.env, partial(next, iter(actions)), len(actions), start))
        if not np.array_equal(self.env.obs, obs):
            say(f"warning: {self.args.env_id} didn't repeat its episode, so this resume is not exact")
        self.rng.bit_generator.state, states = state["random"]
        set_random_states(*states)

    def finish(self) -> None:
        self.evaluate()  # after the last checkpoint, so that a longer run goes on without it
        if self.args.eval_frequency and self.evaluated < self.step:
            self.save()  # which stops, as a signal came
        if self.args.save_model:
            layers = {name: tensor.cpu() for name, tensor in self.agent.state_dict().items()}
            model: dict[str, Any] = {"args": asdict(self.args), "level": float(self.agent.level)}
            model["model_weights"] = {name: layers[f"online.{name}"] for name in self.agent.online.state_dict()}
            model["other_layers"] = {k: v for k, v in layers.items() if not k.startswith(("online.", "target."))}
            torch.save({k: v for k, v in attributes(self.agent).items() if is_data(v)}, inner := io.BytesIO())
            model["attributes"] = inner.getvalue()  # as bytes, since a plain torch.load refuses NumPy's arrays
            write_tensors(self.folder / "model.pt", model)
        self.writer.flush()
        self.write_status("finished")
        self.finished = True
        if not self.args.keep_checkpoint:
            shutil.rmtree(self.checkpoint.parent, ignore_errors=True)
        say(f"Finished {self.step:,} steps in {tqdm.format_interval(self.seconds)}")


def attributes(agent: Agent) -> dict[str, Any]:
    """What the agent holds besides its settings, layers, functions and other parts."""
    skipped = {"args", *vars(nn.Module())}
    own = {name: value for name, value in vars(agent).items() if name not in skipped and not callable(value)}
    return {name: value for name, value in own.items() if not hasattr(value, "state_dict")}


def is_data(value: Any) -> bool:
    if type(value) in (list, tuple, set, dict):
        return all(map(is_data, value.items() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | Tensor | np.ndarray | np.number | np.bool_ | None)


def save_video(args: Args, episode: Episode, path: Path) -> None:
    """Replays the episode in a second environment, so that the run itself is untouched."""
    path.parent.mkdir(exist_ok=True)
    with own_randomness(args.seed), signals_held():
        env, imageio = make_env(args, "rgb_array"), importlib.import_module("imageio")
        fps = 15 if ATARI else env.env.metadata.get("render_fps", 30)
        with imageio.get_writer(path, fps=fps, macro_block_size=2, ffmpeg_log_level="error") as video:
            for _ in play(env, partial(next, iter(episode.actions)), len(episode.actions), episode.start):
                video.append_data(env.render())


def random_states() -> list[Any]:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [random.getstate(), np.random.get_state(), *(each.numpy() for each in [torch.get_rng_state(), *on_gpu])]


def set_random_states(python: Any, numpy: Any, on_cpu: np.ndarray, on_gpu: np.ndarray | None = None) -> None:
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(torch.from_numpy(on_cpu))
    if on_gpu is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(torch.from_numpy(on_gpu))


def seed_all(seed: int) -> np.random.Generator:
    """Seeds the global generators, and returns the agent's. Gymnasium uses the bare seed, so that is another stream."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    return np.random.default_rng([seed, 1])


@contextlib.contextmanager
def own_randomness(seed: int) -> Iterator[np.random.Generator]:
    states = random_states()
    yield seed_all(seed)
    set_random_states(*states)


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """A child process started in here outlives a signal to the whole job."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


def say(line: str) -> None:
    try:
        with tqdm.external_write_mode():
            print(line, flush=True)
    except OSError:  # nobody is reading any more
        sys.stdout = io.StringIO()


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def digest(*things: Any) -> str:
    return hashlib.sha256(" ".join(map(str, things)).encode()).hexdigest()[:32]


def import_extra(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"{module} is not installed: {sys.executable} -m pip install {package}") from error


# A lock that holds between nodes on any file system, and lapses 30 seconds after its holder dies.
lease = partial(filelock.SoftFileLease, lease_duration=30)


def write_file(path: Path, data: bytes) -> None:
    """Whatever happens meanwhile, `path` holds either its old content or all of the new."""
    path.parent.mkdir(exist_ok=True)
    with open(draft := path.with_name(path.name + ".partial"), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    torch.save(content | {"format": FORMAT}, buffer := io.BytesIO())
    write_file(path, buffer.getvalue())


def intact(path: Path) -> bool:
    """torch's files are zip archives, but torch doesn't look at their checksums."""
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
        return archive.testzip() is None
    return False


def read_tensors(path: Path | io.BytesIO, device: str = "cpu") -> Any:
    """Takes tensors, NumPy's arrays and plain data, and nothing that could run code."""
    allowed: Any = [np.ndarray, np.dtype, np.zeros(1).__reduce__()[0], np.float32().__reduce__()[0]]
    allowed += [type(np.dtype(code)) for code in np.typecodes["AllInteger"] + "?efd"]
    with contextlib.suppress(pickle.UnpicklingError), torch.serialization.safe_globals(allowed):
        if isinstance(path, io.BytesIO) or intact(path):
            return torch.load(path, {"cuda:0": device}, weights_only=True)
    raise UsageError(f"{path} is missing or damaged")


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        if set(keys) <= set(content := json.loads(path.read_bytes())):
            return content
    raise UsageError(f"{path} is missing or damaged")


def read_status(folder: Path) -> dict[str, Any]:
    """Results without a status or a checkpoint may be those of a finished run, so they are never started afresh."""
    saved = (folder / "checkpoint" / "state.pt").exists()
    if not (folder / "status.json").exists() and (saved or not (folder / "episodes.csv").exists()):
        return {"state": "stopped", "step": 0, "checkpoint_step": 0}
    status = read_json(folder / "status.json", "state", "step", "checkpoint_step")
    return status | {"state": "finished"} if (folder / "model.pt").exists() and not saved else status


def write_config(folder: Path, args: Args) -> None:
    versions = {name: importlib.metadata.version(name) for name in ["gymnasium", "numpy", *["ale-py"] * ATARI]}
    config = {"format": FORMAT, "algorithm": ALGORITHM, "script": Path(__file__).name, "script_sha256": SCRIPT_SHA256}
    config |= {"args": asdict(args), "learning": learning_settings(args), "defaults": learning_settings(Args())}
    config["device"] = torch.cuda.get_device_name() if device_of(args) == "cuda" else "cpu"
    config["versions"] = versions | {"torch": torch.__version__, "python": platform.python_version()}
    write_file(folder / "config.json", json.dumps(config, indent=1).encode())


def load_args(settings: dict[str, Any]) -> Args:
    """A stored run's settings. A flag that it lacks counts as its default."""
    return Args(**{each.name: settings[each.name] for each in fields(Args) if each.name in settings})


def learning_settings(args: Args, *more: str) -> dict[str, Any]:
    others = {"env_id", *(each.name for each in fields(RunArgs))} - {*more}
    return json.loads(json.dumps({name: value for name, value in vars(args).items() if name not in others}))


def run_prefix(args: Args) -> str:
    return re.sub(r"[^\w.+=-]", "-", f"{args.env_id}__{args.exp_name}__{args.seed}__")


def differences(args: Args, folder: Path) -> list[str]:
    """The settings of a stored run that make it another run than this one."""
    config = read_json(folder / "config.json", "format", "algorithm", "args", "learning")
    if config["format"] > FORMAT:
        raise UsageError(f"{folder} has format {config['format']}, and this script reads up to {FORMAT}")
    ours, theirs = (learning_settings(each, "env_id", "exp_name", "seed") for each in (args, load_args(config["args"])))
    unlike = [f"{flag(key)} {value}" for key, value in (config["learning"] | theirs).items() if ours.get(key) != value]
    return unlike + [config["algorithm"]] * (config["algorithm"] != ALGORITHM)


def namesakes(args: Args) -> list[Path]:
    return [path.parent for path in Path(args.log_dir).glob(f"{run_prefix(args)}*/config.json")]


def find_run(args: Args, folders: list[Path] | None = None) -> Path | None:
    """Of the runs with these settings, the furthest since the last that finished. A renamed copy comes last."""
    runs = {f: read_status(f) for f in (namesakes(args) if folders is None else folders) if not differences(args, f)}
    runs = {f: status for f, status in runs.items() if f.name.removeprefix(run_prefix(args)).isdigit()} or runs
    done = max((folder for folder, status in runs.items() if status["state"] == "finished"), default=None)
    later = [folder for folder in runs if done is None or folder > done]
    return max(later, key=lambda folder: (runs[folder]["checkpoint_step"], folder), default=done)


def claim_folder(args: Args, agent: Agent, stack: contextlib.ExitStack) -> Path:
    """Finds or makes the run's folder, and is its only writer until `stack` closes."""
    log_dir, prefix = Path(args.log_dir), run_prefix(args)
    try:
        with lease(log_dir / f".{prefix}lease"):  # of two launches at once, the second sees the first's folder
            found = find_run(args) if args.resume else None
            others = {other: differences(args, other) for other in namesakes(args) if args.resume and other != found}
            for other, unlike in sorted(others.items(), key=lambda pair: len(pair[1]))[:3]:
                if not (found and unlike):
                    say(f"Not continuing {other}, which has {', '.join(unlike) or 'the same settings'}")
            if args.init_from and not (found and read_status(found)["checkpoint_step"]):
                agent.online.load_state_dict(read_tensors(Path(args.init_from) / "model.pt")["model_weights"])
                agent.target.load_state_dict(agent.online.state_dict())
            names = (log_dir / f"{prefix}{second}" for second in itertools.count(int(time.time())))
            if not (folder := found or next(name for name in names if not name.exists())).exists():
                write_config(folder, args)
        try:  # where it works, this lock answers at once
            stack.enter_context(filelock.FileLock(folder / "lock", timeout=2, fallback_to_soft=False))
        except OSError as error:
            if isinstance(error, filelock.Timeout):
                raise
        stack.enter_context(lease(folder / "lease", timeout=40, on_compromise=lambda _: os._exit(EXIT_STOPPED)))
    except filelock.Timeout as error:
        raise UsageError(f"another process is training {folder}") from error
    except OSError as error:
        raise UsageError(f"can't write a run in {log_dir}: {error}") from error
    except RuntimeError as error:
        raise UsageError(f"--init-from doesn't fit this network: {str(error).splitlines()[-1].strip()}") from error
    return folder


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def device_of(args: Args) -> str:
    return "cuda" if args.cuda and torch.cuda.is_available() else "cpu"


def check_args(args: Args) -> None:
    """Refuses settings that are wrong on any machine."""
    for (low, high), names in LIMITS.items():
        for name in names.split():
            if not low <= getattr(args, name, low) <= high:
                raise UsageError(f"{flag(name)} must be from {low:,} to {high:,}, not {getattr(args, name)}")
    if args.num_envs != 1 or args.upload_model or args.hf_entity:
        raise UsageError(
            "a run has one environment and uploads nothing: drop --num-envs, --upload-model or --hf-entity"
        )
    if args.n_step > args.buffer_size:
        raise UsageError("--buffer-size must be at least --n-step")
    if not isinstance(args.env_kwargs, dict):
        raise UsageError(f"--env-kwargs must be a JSON object, not {args.env_kwargs}")
    args.check()


def update_bytes(args: Args, n_actions: int) -> int:
    tower = 4 * 10**6 if getattr(args, "network", None) == "towers" else 0
    return args.batch_size * args.n_components * (40 * args.n_samples + 120 * n_actions + tower)


def replay_bytes(args: Args) -> int:
    """The most that the replay, its copy in a checkpoint and an update can take."""
    env, stored = make_env(args), min(args.buffer_size, args.total_timesteps + args.extra_timesteps)
    return 2 * (stored + args.batch_size) * (2 * env.obs.nbytes + 32) + update_bytes(args, env.n_actions)


def check_gpu() -> None:
    """With too old a driver torch only warns, and without kernels for a card it fails only at the first one."""
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            if torch.cuda.is_available() or torch.cuda.device_count() or warned or os.getenv("SLURM_JOB_GPUS"):
                torch.ones(1, device="cuda").add(1).item()
        except (RuntimeError, AssertionError) as error:
            raise UsageError(
                f"torch {torch.__version__} can't use this GPU: {first_line(error)}. --no-cuda trains on the CPU. "
                "A driver before 580, or a card as old as a P100, needs TORCH_BUILD=cu126 scripts/run, or: "
                "pip install torch==2.14.1+cu126 --extra-index-url https://download.pytorch.org/whl/cu126. "
                "A Blackwell card needs driver 580, and cu130 in place of cu126"
            ) from error


def check_memory(needed: int) -> None:
    """The replay's pages are taken as it fills, so a shortage would otherwise kill the run hours in."""
    held, job = psutil.Process().memory_info().rss, os.environ
    per_cpu = int(job.get("SLURM_MEM_PER_CPU", 0)) * int(job.get("SLURM_CPUS_ON_NODE", 1))
    limits = [psutil.virtual_memory().available + held, int(job.get("SLURM_MEM_PER_NODE", per_cpu)) * 2**20 or math.inf]
    with contextlib.suppress(OSError, ValueError):  # a container's limit, if there is one
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if (needed := needed + held + 3 * 10**8) > min(limits):
        has = f"the run needs up to {needed / 1e9:.1f} GB of memory, and has {min(limits) / 1e9:.1f} GB"
        raise UsageError(f"{has}: ask for more, or lower --buffer-size or --batch-size")


def prepare(args: Args) -> np.random.Generator:
    """Checks that the run can go ahead here, and sets up the process for it. Returns the agent's generator."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's large tensors
    check_args(args)
    if args.cuda:
        check_gpu()
    check_memory(replay_bytes(args))
    if args.track:
        import_extra("wandb", "wandb")
    if args.capture_video:
        for module in "imageio", "imageio_ffmpeg", *["pygame"] * (not ATARI):
            import_extra(module, "'imageio[ffmpeg]' 'gymnasium[classic-control]'")
        if not isinstance(make_env(args, "rgb_array").render(), np.ndarray):
            raise UsageError(f"--capture-video needs pictures, and {args.env_id} draws none")
    for (setting, value), names in IDLE.items():
        for name in names.split():
            if getattr(args, setting, None) == value and getattr(args, name) != getattr(Args, name):
                say(f"warning: {flag(name)} has no effect when {flag(setting)} is {value}")
    first = (args.learning_starts // args.train_frequency + 1) * args.train_frequency
    if first > args.total_timesteps + args.extra_timesteps:
        say(f"warning: no update will happen: --learning-starts puts the first at step {first:,}, after the run's end")
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.allow_tf32 = False  # float32 on every card
    cores = min(torch.get_num_threads(), int(os.getenv("SLURM_CPUS_PER_TASK", "8")), 8)
    torch.set_flush_denormal(True)  # tiny probabilities and Adam moments otherwise slow a CPU severalfold
    torch.set_num_threads(args.threads or (cores if ATARI and device_of(args) == "cpu" else 1))
    if platform.libc_ver()[0] == "glibc":  # keep freed tensors' pages, rather than fault them in at each update
        for option, value in (-1, 2**30), (-3, 2**25), (1, 0):  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_MXFAST
            ctypes.CDLL(None).mallopt(option, value)
    gc.set_threshold(50_000)  # the loop makes many small objects, and next to no cycles
    return seed_all(args.seed)


def whole_number(words: list[str]) -> int:
    """Takes 1e6 and 1,000,000 too."""
    if not (number := float(text := re.sub(r",(?=\d{3}\b)", "", words[0]))).is_integer():
        raise ValueError(f"{text} is not a whole number")
    return int(text) if text.isdecimal() else int(number)


def parse_args(argv: list[str]) -> Args:
    rules, rule = tyro.constructors.ConstructorRegistry(), partial(tyro.constructors.PrimitiveConstructorSpec, 1)
    whole = rule("INT", whole_number, lambda value: isinstance(value, int), lambda value: [str(value)])
    table = rule("JSON", lambda words: json.loads(*words), lambda value: True, lambda value: [json.dumps(value)])
    rules.primitive_rule(lambda info: {int: whole, dict[str, Any]: table}.get(info.type))
    return tyro.cli(Args, args=argv, registry=rules, config=[tyro.conf.DisallowNone])


def main() -> None:
    gc.freeze()  # spares the collector a walk through all of torch, now and at exit
    tqdm.set_lock(threading.RLock())  # its own lock would start a second process, which complains after a kill
    # The event writer's thread hands a full disk on to the run, which reports it.
    threading.excepthook = lambda end: isinstance(end.exc_value, OSError) or threading.__excepthook__(end)
    try:
        train(parse_args(sys.argv[1:]))
    except (UsageError, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_REFUSED if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:  # before the run began
        sys.exit(EXIT_STOPPED)


if __name__ == "__main__":
    main()
