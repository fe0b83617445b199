"""MWG on Atari: returns as a Gaussian mixture, fitted by one EM step (Zhang, Wang and Yu, Algorithm 1).

    python mwg_atari.py --env-id ALE/Zaxxon-v5 --seed 1

Shapes: B batch, A actions, K components, M samples. Steps are agent steps, counted from 1. Line numbers are those of
the paper's Algorithm 1.
"""

import contextlib
import copy
import ctypes
import difflib
import functools
import gc
import hashlib
import importlib
import io
import itertools
import json
import math
import os
import platform
import re
import shlex
import shutil
import signal
import sys
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, NamedTuple, cast, get_type_hints
from unittest import mock

import ale_py
import cv2
import filelock
import gymnasium as gym
import numpy as np
import psutil
import torch
import torch.nn.functional as F
import tyro
import zstandard
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

ALGORITHM = "MWG"
ATARI = True

# A flag's type carries its range, which `check_args` enforces.
Count = Annotated[int, ("1 or more", lambda x: x >= 1)]
Whole = Annotated[int, ("from 0 to 2^63", lambda x: 0 <= x <= 2**63)]
Share = Annotated[float, ("from 0 to 1", lambda x: 0 <= x <= 1)]
Positive = Annotated[float, ("1e-30 or more", lambda x: x >= 1e-30)]


@dataclass
class RunArgs:
    """The settings that may change between a run and its resume, and the name and seed that identify it."""

    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    seed: Whole = 1
    """the seed of the network, the environment and all random draws"""
    log_dir: str = "runs"
    """where run folders are made"""
    resume: bool = False
    """continue the newest unfinished run with these settings; do nothing if it has finished; else start one"""
    checkpoint_minutes: Positive = 10.0
    """the time between checkpoints"""
    cuda: bool = True
    """use the GPU, if there is one"""
    cuda_graphs: bool = True
    """on a GPU, run acting and updating as CUDA graphs"""
    compile: Literal["auto", "on", "off"] = "auto"
    """on a CPU, compile acting and updating with the C++ compiler; auto does so for 100,000 steps or more"""
    torch_deterministic: bool = True
    """on a GPU, use only those cuDNN kernels that repeat exactly"""
    threads: Whole = 0
    """CPU threads; 0 picks the job's cores (up to 8) for Atari on a CPU, and otherwise 1"""
    save_model: bool = True
    """write model.pt at the end"""
    capture_video: bool = False
    """record episodes 0, 1, 8, 27, 64, ... in the run's videos/ folder"""
    track: bool = False
    """log to Weights & Biases too"""
    wandb_project_name: str = "cleanRL"
    """the Weights & Biases project"""
    wandb_entity: str | None = None
    """the Weights & Biases team"""


PRESETS = {  # flag: its value under `paper`, and under `authors`
    "network": ("nature", "towers"),
    "allocation": ("stratified", "grid"),
    "e_step": ("exact", "clipped"),
    "m_step": ("soft", "bernoulli"),
    "loss": ("plain", "weighted"),
    "acting": ("sample-mean", "exact-mean"),
}


@dataclass
class Args(RunArgs):
    """Train MWG on an Atari game, under Dopamine's protocol."""

    env_id: str = "ALE/Zaxxon-v5"
    """an ALE id, such as ALE/Zaxxon-v5, ZaxxonNoFrameskip-v4 or Zaxxon-v0"""
    total_timesteps: Count = 50_000_000
    """the length of the run"""
    preset: Literal["paper", "authors"] = "paper"
    """Algorithm 1 as printed, or the authors' released recipe; sets those of the next six flags that are None"""
    network: Literal["nature", "towers"] | None = None
    """one Nature CNN, or a tower for each component"""
    allocation: Literal["stratified", "grid"] | None = None
    """share samples among components with a random offset, or on a fixed grid"""
    e_step: Literal["exact", "clipped"] | None = None
    """use the densities as they are, or clipped to [0.004, 3]"""
    m_step: Literal["soft", "bernoulli"] | None = None
    """weight samples by their responsibilities, or draw memberships from them"""
    loss: Literal["plain", "weighted"] | None = None
    """weighted scales the errors of means and deviations by sqrt(2 w)"""
    acting: Literal["sample-mean", "exact-mean"] | None = None
    """act on the mean of a sample set, or on the mixture's own (the paper's NR in action)"""
    learning_samples: Literal["random", "quantiles"] = "random"
    """learn from random samples, or from evenly spaced quantiles (the paper's NR in learning)"""
    n_components: Count = 5
    """K, the Gaussians in a mixture"""
    n_samples: Count = 384
    """M, the size of a sample set"""
    beta: Share = 0.5
    """the share of the mixed set that is Bellman-updated"""
    learning_rate: Positive = 6.25e-5
    """Adam's step size"""
    adam_eps: Positive = 1.5e-4
    """Adam's epsilon"""
    buffer_size: Count = 1_000_000
    """the transitions that the replay holds"""
    gamma: Share = 0.99
    """the discount"""
    n_step: Count = 3
    """the rewards in a return before it bootstraps"""
    target_network_frequency: Count = 8_000
    """the steps between copies to the target network"""
    batch_size: Count = 32
    """the transitions in an update"""
    learning_starts: Whole = 10_000
    """the steps before the first update"""
    train_frequency: Count = 4
    """the steps between updates"""
    start_e: Share = 1.0
    """epsilon until learning starts"""
    mid_e: Share = 0.02
    """epsilon at --mid-e-step"""
    end_e: Share = 0.002
    """epsilon from --end-e-step on"""
    mid_e_step: Count = 1_000_000
    """where epsilon's first, steep fall ends"""
    end_e_step: Count = 10_000_000
    """where its second fall ends"""

    def __post_init__(self) -> None:
        for flag, (paper, authors) in PRESETS.items():
            setattr(self, flag, getattr(self, flag) or (paper if self.preset == "paper" else authors))

    def check(self) -> None:
        if round(self.beta * self.n_samples) == 0:
            raise UsageError(f"--beta {self.beta} leaves none of the {self.n_samples} samples for the Bellman update")
        if self.network == "towers" and self.n_components > len(TOWERS):
            raise UsageError(f"--n-components must be {len(TOWERS)} or less with towers, not {self.n_components}")
        if not self.learning_starts <= self.mid_e_step <= self.end_e_step:
            raise UsageError("--learning-starts, --mid-e-step and --end-e-step must be in rising order")


class NatureCNN(nn.Module):
    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(4, 32, 8, stride=4)
        self.conv2 = nn.Conv2d(32, 64, 4, stride=2)
        self.conv3 = nn.Conv2d(64, 64, 3, stride=1)
        self.fc = nn.Linear(3136, 512)
        self.head = nn.Linear(512, n_outputs)

    def forward(self, obs: Tensor) -> Tensor:
        x = obs.permute(0, 3, 1, 2).float()  # (B, 4, 84, 84); channels stay last in memory, the faster layout
        x = F.conv2d(x, self.conv1.weight / 255, self.conv1.bias, self.conv1.stride).relu_()  # cheaper than x / 255
        x = self.conv2(x).relu_()
        x = self.conv3(x).relu_().permute(0, 2, 3, 1).flatten(1)  # (B, 3136)
        x = ((self.fc.weight @ x.T).T + self.fc.bias).relu_()  # self.fc(x), in the order that suits a small batch
        return self.head(x)


TOWERS = [  # the first kernel, its stride, and the second kernel
    ((8, 8), (4, 4), (4, 4)),
    ((16, 4), (4, 2), (3, 6)),
    ((4, 16), (2, 4), (6, 3)),
    ((14, 6), (4, 2), (4, 5)),
    ((6, 14), (2, 4), (5, 4)),
    ((12, 6), (3, 2), (4, 4)),
    ((6, 12), (2, 3), (4, 4)),
]


class Tower(nn.Module):
    """The authors' network for one component."""

    def __init__(self, index: int, n_actions: int) -> None:
        super().__init__()
        first, first_stride, second = TOWERS[index]
        size, layers = np.array([84, 84]), list[nn.Module]()
        for conv in (nn.Conv2d(4, 64, first, first_stride), nn.Conv2d(64, 64, second, 2), nn.Conv2d(64, 32, 3)):
            smaller = -(-size // conv.stride)  # TensorFlow's SAME padding: an odd pixel goes at the bottom and right
            rows, columns = ((smaller - 1) * conv.stride + conv.kernel_size - size).tolist()
            padding = nn.ZeroPad2d((columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
            size, layers = smaller, [*layers, padding, conv, nn.ReLU(inplace=True)]
        self.body = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * int(size.prod()), 128))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(128, 3 * n_actions), nn.ReLU(), nn.Linear(3 * n_actions, n_actions))
            for _ in range(3)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                bound = math.sqrt(math.sqrt(3) / layer.weight[0].numel())
                nn.init.uniform_(layer.weight, -bound, bound)
                nn.init.zeros_(cast(Tensor, layer.bias))

    def forward(self, x: Tensor) -> Tensor:
        features = self.body(x)
        return torch.stack([head(features) for head in self.heads], 2)  # (B, A, 3)


class MixtureNetwork(nn.Module):
    def __init__(self, args: Args, n_actions: int) -> None:
        super().__init__()
        self.shape = (-1, n_actions, 3, args.n_components)
        self.towers = nn.ModuleList(Tower(k, n_actions) for k in range(args.n_components) if args.network == "towers")
        if not self.towers:
            self.network = NatureCNN(n_actions * 3 * args.n_components)

    def forward(self, obs: Tensor) -> Tensor:
        if self.towers:
            x = obs.permute(0, 3, 1, 2) / 255 - 0.5
            return torch.stack([tower(x) for tower in self.towers], 3)
        return self.network(obs).view(self.shape)  # (B, A, 3, K) raw outputs


class Batch(NamedTuple):
    """Transitions, as arrays from the replay and as tensors in the loss."""

    obs: Any
    action: Any  # (B,)
    reward: Any  # (B,)
    discount: Any  # (B,) what the next state's return is multiplied by: 0 at a terminal
    next_obs: Any


class Replay:
    """A ring that stores each frame once, and builds stacks and n-step returns when it samples.

    Position p, in slot p % size, holds a state's newest frame and the step taken from it. The next state is at p + 1.
    A time-out's last state takes a position of its own, with no step. A terminal state is never needed.
    """

    GOES_ON, TERMINAL, TIMED_OUT, NO_STEP = range(4)
    CHUNK = 2048  # frames in a checkpoint file

    def __init__(self, args: Args, obs_shape: tuple[int, ...], n_step: int = 1) -> None:
        self.gamma, self.n_step = args.gamma, n_step
        self.size = min(args.buffer_size, args.total_timesteps) + 4 + n_step
        self.frames = np.zeros((self.size, *obs_shape[:2]), np.uint8)
        self.reward = np.zeros(self.size, np.float32)
        self.action, self.kind = np.zeros(self.size, np.uint8), np.zeros(self.size, np.uint8)
        self.history = np.zeros(self.size, np.uint8)  # the frames since the last reset, up to the 3 that a stack needs
        self.count = 0
        self.files: list[str] = []

    def usable(self) -> range:
        """The positions whose stacks aren't overwritten, and whose next n steps are stored."""
        return range(max(self.count - self.size + 3, 0), self.count - self.n_step)

    def __len__(self) -> int:
        return len(self.usable())

    def add(self, obs: np.ndarray, action: int, outcome: "Outcome") -> None:
        kind = self.TERMINAL if outcome.terminated else self.TIMED_OUT if outcome.truncated else self.GOES_ON
        self.append(obs, action, outcome.reward, kind)
        if kind == self.TIMED_OUT:
            self.append(outcome.obs, 0, 0.0, self.NO_STEP)

    def append(self, obs: np.ndarray, action: int, reward: float, kind: int) -> None:
        slot = self.count % self.size
        fresh = self.count == 0 or self.kind[slot - 1] in (self.TERMINAL, self.NO_STEP)
        self.history[slot] = 0 if fresh else min(self.history[slot - 1] + 1, 3)
        self.frames[slot], self.action[slot], self.reward[slot], self.kind[slot] = obs[..., 3], action, reward, kind
        self.count += 1

    def stacks(self, slots: np.ndarray) -> np.ndarray:
        back = np.minimum(np.arange(3, -1, -1)[:, None], self.history[slots])  # a reset repeats its first frame
        planes = self.frames.take((slots - back) % self.size, axis=0)  # (4, B, 84, 84)
        return cv2.merge(list(planes.reshape(4, len(slots), -1))).reshape(*planes.shape[1:], 4)

    def transitions(self, slots: np.ndarray) -> Batch:
        window = (slots[:, None] + np.arange(self.n_step)) % self.size  # (B, n)
        ends = self.kind[window] != self.GOES_ON
        taken = ends.cumsum(1) == ends  # the steps up to the first end, and that one
        steps = taken.sum(1)
        reward = (self.reward[window] * taken) @ self.gamma ** np.arange(self.n_step)
        discount = self.gamma**steps * (self.kind[(slots + steps - 1) % self.size] != self.TERMINAL)
        numbers = self.action[slots].astype(np.int64), reward.astype(np.float32), discount.astype(np.float32)
        return Batch(self.stacks(slots), *numbers, self.stacks((slots + steps) % self.size))

    def sample(self, batch_size: int, rng: np.random.Generator) -> Batch:
        usable, slots, redraw = self.usable(), np.zeros(batch_size, np.intp), np.ones(batch_size, bool)
        while redraw.any():
            slots[redraw] = rng.integers(usable.start, usable.stop, redraw.sum()) % self.size
            redraw = self.kind[slots] == self.NO_STEP
        return self.transitions(slots)

    def columns(self) -> list[np.ndarray]:
        return [self.reward, self.action, self.kind, self.history]

    def save(self, folder: Path) -> dict[str, Any]:
        """Frames go in compressed files, named for the position that they end at. Only new ones are written."""
        oldest, files = max(self.count - self.size, 0), []
        compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        for start in range(oldest - oldest % self.CHUNK, self.count, self.CHUNK):
            stop = min(start + self.CHUNK, self.count)
            files.append(f"{stop}.zst")
            if files[-1] not in self.files:
                frames = self.frames.take(np.arange(max(start, oldest), stop) % self.size, axis=0)
                write_file(folder / files[-1], compressor.compress(frames.data))
        self.files = files
        return {"count": self.count, "columns": [torch.from_numpy(each) for each in self.columns()], "files": files}

    def load(self, state: dict[str, Any], folder: Path) -> None:
        self.count, self.files = state["count"], state["files"]
        for column, saved in zip(self.columns(), state["columns"], strict=True):
            column[:] = saved.numpy()
        for name in self.files:
            try:
                data = zstandard.decompress((folder / name).read_bytes())
            except zstandard.ZstdError as error:
                raise ValueError(f"{name}: {error}") from error
            frames, stop = np.frombuffer(data, np.uint8).reshape(-1, *self.frames.shape[1:]), int(Path(name).stem)
            self.frames[np.arange(stop - len(frames), stop) % self.size] = frames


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


class PrioritisedReplay(Replay):
    """Stratified sampling in proportion to priority, without importance weights."""

    def __init__(self, args: Args, obs_shape: tuple[int, ...]) -> None:
        super().__init__(args, obs_shape, args.n_step)
        self.tree = SumTree(self.size)
        self.ranked, self.highest = 0, 1.0  # the first position without a priority, and the highest one seen

    def sample(self, batch_size: int, rng: np.random.Generator) -> Batch:
        # Positions that became usable since the last batch get the highest priority, and unusable ones get none.
        usable = self.usable()
        positions = np.arange(max(self.ranked, usable.start), usable.start + min(self.size, self.count + 3))
        for part in np.split(positions, range(4096, len(positions), 4096)):
            slots = part % self.size
            self.tree.set(slots, self.highest * ((part < usable.stop) & (self.kind[slots] != self.NO_STEP)))
        self.ranked = usable.stop
        self.slots = self.tree.find((np.arange(batch_size) + rng.random(batch_size)) / batch_size)
        return self.transitions(self.slots)

    def prioritise(self, priorities: np.ndarray) -> None:
        """Sets the priorities of the last batch."""
        self.tree.set(self.slots, priorities)
        self.highest = max(self.highest, float(priorities.max()))

    def columns(self) -> list[np.ndarray]:
        return [*super().columns(), *self.tree.levels]

    def save(self, folder: Path) -> dict[str, Any]:
        return super().save(folder) | {"ranked": self.ranked, "highest": self.highest}

    def load(self, state: dict[str, Any], folder: Path) -> None:
        super().load(state, folder)
        self.ranked, self.highest = state["ranked"], state["highest"]


def replay_bytes(args: Args) -> int:
    return min(args.buffer_size, args.total_timesteps) * (84 * 84 + 16)


def epsilon_schedule(step: int, args: Args) -> float:
    steps = (args.learning_starts, args.mid_e_step, args.end_e_step)
    return float(np.interp(step, steps, (args.start_e, args.mid_e, args.end_e)))


def shape_reward(reward: float) -> float:
    return math.copysign(math.sqrt(abs(reward)), reward) + 0.001 * reward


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


def policy_metrics(q: Tensor, q_after: Tensor, pi: Tensor, action: Tensor) -> dict[str, Tensor]:
    """What the batch's action values, before and after one update, say about the policy."""
    best = q.topk(min(2, q.shape[1])).values
    return {
        "losses/q_values": q.gather(1, action.unsqueeze(1)).mean(),
        "charts/policy_entropy": -torch.xlogy(pi, pi).sum(1).mean(),
        "charts/action_gap": (best[:, 0] - best[:, -1]).mean(),
        "charts/policy_churn": (q.argmax(1) != q_after.argmax(1)).float().mean(),
    }


class Agent:
    """The methods that take tensors are traced once and replayed: all that changes must come in as a tensor."""

    def __init__(self, args: Args, env: "Env", device: "Device") -> None:
        self.args, self.n_actions = args, env.n_actions
        self.online = device.place(MixtureNetwork(args, env.n_actions))
        self.target = copy.deepcopy(self.online)
        self.level = args.start_e  # the policy's epsilon
        self.learner = Learner(self.online, self.target, self.loss, args.learning_rate, args.adam_eps, device)
        self.fast_best_action = device.wrap(self.best_action)

    def best_action(self, obs: Tensor, *noise: Tensor) -> list[Tensor]:
        """By the mean of a sample set, or without `noise` by the exact mean."""
        mixture = mixture_head(self.online(obs.unsqueeze(0))[0])  # (A, K)
        if noise:
            return [sample(mixture, noise[0], noise[1], self.args.allocation == "grid").mean(1).argmax()]
        return [mixture_mean(mixture).argmax()]

    def loss(self, batch: Batch, *noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Algorithm 1 on a batch. Returns the online outputs too, for `metrics`, and the new priorities."""
        raw = self.online(batch.obs)  # (B, A, 3, K)
        predicted = mixture_head(select(raw, batch.action))
        with torch.no_grad():
            next_action = mixture_mean(mixture_head(self.online(batch.next_obs))).argmax(1)  # double Q
            following = mixture_head(select(self.target(batch.next_obs), next_action))
            target = target_mixture(predicted, following, batch, noise, self.args)
            priorities = priority(predicted, target)
        return squared_error(predicted, target, self.args.loss == "weighted"), raw, priorities

    def act(self, obs: np.ndarray, rng: np.random.Generator) -> int:
        if rng.random() < self.level:
            return int(rng.integers(self.n_actions))
        if self.args.acting == "exact-mean":
            return int(self.fast_best_action(obs)[0])
        normal = rng.standard_normal((self.n_actions, self.args.n_samples), np.float32)
        return int(self.fast_best_action(obs, normal, rng.random(self.n_actions, np.float32))[0])

    def metrics(self) -> dict[str, Any]:
        action, raw, raw_after = self.learner.before_and_after()
        q, q_after = mixture_mean(mixture_head(raw)), mixture_mean(mixture_head(raw_after))
        taken = mixture_head(select(raw, action))
        return policy_metrics(q, q_after, epsilon_greedy(q, torch.tensor(self.level)), action) | {
            "charts/epsilon": self.level,
            "charts/return_deviation": mixture_std(taken).mean(),
            "charts/weight_entropy": -torch.xlogy(taken.weight, taken.weight).sum(1).mean(),
        }


@torch.no_grad()  # only the learner needs gradients
def train(args: Args) -> Path:
    """Returns the run's folder."""
    device, rng = prepare(args)
    env = make_env(args)
    agent, replay = Agent(args, env, device), PrioritisedReplay(args, env.obs.shape)
    learner = agent.learner

    with Run(args, agent, env, replay, rng, device) as run:
        for step in run.steps():
            # An update's gradient is started `train_frequency` steps before it is applied. The weights are the same
            # all the while, and a GPU works on it as the environment runs.
            if step > args.learning_starts and (step - 1) % args.train_frequency == 0 and len(replay):
                learner.start(replay.sample(args.batch_size, rng), *draw_noise(args, rng))

            obs = env.obs
            action = agent.act(obs, rng)
            outcome = env.step(action)
            replay.add(obs, action, outcome)
            agent.level = epsilon_schedule(step, args)
            if outcome.terminated or outcome.truncated:
                run.log_episode(env.reset())

            if learner.busy and step % args.train_frequency == 0:
                loss = learner.finish()
                replay.prioritise(learner.results[2].cpu().numpy())
                if step % LOG_FREQUENCY < args.train_frequency:
                    run.log_metrics({"losses/loss": loss} | agent.metrics())
            if step % args.target_network_frequency == 0:
                learner.copy_to_target()
    return run.folder


# ======================================================================================================================
# Plumbing: the device, the environment, the run folder and the command line. The algorithm ends here.
# ======================================================================================================================

FORMAT = 1  # of the run folder, checkpoint and model
LOG_FREQUENCY = 100 if ATARI else 1000
EXIT_REFUSED = 2
EXIT_STOPPED = 75
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class UsageError(Exception):
    """Bad input, found before anything is written."""


class Device:
    """Where the work runs, and how a function of tensors is made fast there."""

    def __init__(self, name: str, fast: bool = False) -> None:
        self.where, self.fast = torch.device(name), fast
        self.api = torch.cuda if name == "cuda" else torch.cpu  # the CPU's streams do nothing
        self.name = torch.cuda.get_device_name() if name == "cuda" else name
        self.graphs = fast and name == "cuda"

    def place(self, network: nn.Module) -> nn.Module:
        return network.to(self.where, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def wrap(self, function: Callable[..., Any], hot: bool = True) -> Callable[..., Any]:
        """Makes `function` take arrays. Its result lasts until its next call. A CPU compiles only `hot` ones."""
        return self.on_cuda(function) if self.api is torch.cuda else self.on_cpu(function, self.fast and hot)

    def on_cuda(self, function: Callable[..., Any]) -> Callable[..., Any]:
        inputs: list[Tensor] = []
        graph, result, calls = torch.cuda.CUDAGraph(), None, 0

        def call(*arrays: np.ndarray | float) -> Any:
            nonlocal result, calls
            calls += 1
            if calls == 1:
                inputs.extend(torch.tensor(array, device=self.where) for array in arrays)
            for tensor, array in zip(inputs, arrays, strict=True):
                tensor.copy_(torch.as_tensor(array).pin_memory(), non_blocking=True)
            # Three real calls are the warm-up, and capturing runs nothing, so no extra step is ever taken.
            if self.graphs and calls == 4:
                try:
                    # Graphs that run side by side need a capture stream each, or they share cuBLAS's workspace.
                    # The outer context puts the current stream back if the capture fails.
                    stream = torch.cuda.Stream()
                    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, stream=stream):
                        result = function(*inputs)
                except RuntimeError as error:
                    say(f"warning: CUDA graph capture failed, so the run goes on without graphs: {first_line(error)}")
                    self.graphs = False  # for all functions, as one graph may read another's result
            if not self.graphs or calls < 4:
                return function(*inputs)
            graph.replay()
            return result

        return call

    def on_cpu(self, function: Callable[..., Any], compiled: bool) -> Callable[..., Any]:
        inputs: list[Tensor] = []
        views: list[np.ndarray] = []
        run: Any = None

        def call(*arrays: np.ndarray | float) -> Any:
            nonlocal run
            if run is None:
                inputs.extend(map(torch.tensor, arrays))
                views.extend(tensor.numpy() for tensor in inputs)
                run = functools.partial(function, *inputs)
                try:
                    run = compile_for_cpu(function, inputs) if compiled else run
                except Exception as error:
                    say(f"warning: compiling failed, so the run goes on more slowly without it: {first_line(error)}")
            for view, array in zip(views, arrays, strict=True):
                view[...] = array
            return run()

        return call


def compile_for_cpu(function: Callable[..., list[Tensor]], inputs: list[Tensor]) -> Callable[[], list[Tensor]]:
    """Traces a function, its backward pass included, and has torch's AOTInductor turn the trace into C++.

    torch.compile can't trace `backward`, and its checks at each call cost more than a small network does.
    """

    def addmm(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        """The bias then fuses with what follows. So does a tiny product, which beats a call to BLAS."""
        tiny = len(x) == 1 and weight.numel() < 100_000
        return bias + ((x * weight.T).sum(1).unsqueeze(0) if tiny else x @ weight)

    def mm(left: Tensor, right: Tensor) -> Any:
        """As a 1x1 convolution, a large product goes to oneDNN. MKL takes twice as long on AMD's AVX-512 cores."""
        if len(left) < 512 or len(left) % 16 or right.numel() < 50_000:
            return NotImplemented
        images = left.contiguous().view(16, -1, 1, len(right)).permute(0, 3, 1, 2)  # torch sends fewer than 16 to MKL
        return F.conv2d(images, right.T[:, :, None, None]).permute(0, 2, 3, 1).flatten(0, 2)

    rewrites: Any = {torch.ops.aten.addmm.default: addmm, torch.ops.aten.mm.default: mm}
    traced = make_fx(lambda *tensors: function(*tensors), rewrites)(*inputs)
    # The trace holds the weights as constants, which the compiler would freeze. They become further inputs.
    names = [node.target for node in traced.graph.find_nodes(op="placeholder")]
    held = {node.target: getattr(traced, str(node.target)) for node in traced.graph.find_nodes(op="get_attr")}
    graph, tensors = torch.fx.Graph(), [*inputs, *(tensor.detach() for tensor in held.values())]
    lifted = {name: graph.placeholder(f"input{index}") for index, name in enumerate([*names, *held])}
    graph.output(
        graph.graph_copy(traced.graph, {n: lifted[n.target] for n in traced.graph.nodes if n.target in lifted})
    )

    options = {"compile_threads": 1, "cpp.vec_isa_ok": True, "pattern_matcher": False}
    options |= {"aot_inductor.precompile_headers": False, "aot_inductor.allow_stack_allocation": True}
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]
    machine = platform.node(), torch.backends.cpu.get_cpu_capability(), torch.get_num_threads(), torch.__version__
    key = digest(f"{graph} {layouts} {options} {machine}".encode())
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "distrl" / f"{key[:32]}.pt2"
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            say(f"Compiling {function.__name__}, which takes up to a minute, once for this machine and network")
            program, package = torch.export.export(torch.fx.GraphModule({}, graph), tuple(tensors)), io.BytesIO()
            # torch puts its own folder on the linker's command line unquoted, which fails if that has a space.
            builder = importlib.import_module("torch.utils.cpp_extension")
            quoted = mock.patch.object(builder, "TORCH_LIB_PATH", shlex.quote(builder.TORCH_LIB_PATH))
            with quoted, signals_held(), warnings.catch_warnings(action="ignore"):
                torch._inductor.aoti_compile_and_package(program, package_path=package, inductor_configs=options)
            write_file(path, package.getbuffer())
    # aoti_load_package makes this same loader, after probing the compiler for several seconds.
    return functools.partial(torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1).run, tensors)


class Learner:
    """Minimises `loss(batch, *extras)`, which returns the loss, the online network's output and anything else."""

    def __init__(
        self, online: nn.Module, target: nn.Module, loss: Callable[..., Any], lr: float, eps: float, device: Device
    ) -> None:
        self.online, self.target, self.loss, self.lr, self.eps, self.api = online, target, loss, lr, eps, device.api
        self.weights: list[Tensor] = [weight for weight in online.parameters() if weight.requires_grad]
        self.means, self.squares = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))
        self.stream: Any = self.api.Stream()
        self.fast_gradient = device.wrap(self.gradient)
        self.fast_adam, self.fast_online = device.wrap(self.adam, hot=False), device.wrap(online, hot=False)
        self.updates, self.busy = 0, False

    def gradient(self, *tensors: Tensor) -> list[Any]:
        for weight in self.weights:
            weight.grad = None
        with torch.enable_grad():
            results = self.loss(Batch(*tensors[: len(Batch._fields)]), *tensors[len(Batch._fields) :])
        results[0].backward()
        return [*(result.detach() for result in results), *(weight.grad for weight in self.weights)]

    def adam(self, updates: Tensor) -> None:
        """The kernel of torch.optim.Adam(fused=True), whose Python would cost a sixth of a classic-control run."""
        count = len(self.weights)
        options: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "amsgrad": False, "maximize": False}
        state: Any = (self.means, self.squares, [], [updates] * count)
        torch._fused_adam_(self.weights, self.results[-count:], *state, lr=self.lr, eps=self.eps, **options)

    def start(self, batch: Batch, *extras: np.ndarray | float) -> None:
        self.stream.wait_stream(self.api.current_stream())
        with self.api.stream(self.stream):
            self.results = self.fast_gradient(*batch, *extras)
        self.batch, self.busy = batch, True

    def finish(self) -> float:
        """Applies the gradient, and returns its loss."""
        self.api.current_stream().wait_stream(self.stream)
        loss = self.results[0].item()
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss}")
        self.updates, self.busy = self.updates + 1, False
        self.fast_adam(float(self.updates))
        return loss

    def copy_to_target(self) -> None:
        self.api.current_stream().wait_stream(self.stream)
        self.target.load_state_dict(self.online.state_dict())

    def before_and_after(self) -> tuple[Tensor, Tensor, Tensor]:
        """The last batch's actions, and the network's output for its states on each side of the update."""
        return torch.from_numpy(self.batch.action), self.results[1].cpu(), self.fast_online(self.batch.obs).cpu()

    def state_dict(self) -> dict[str, Any]:
        online = {name: tensor.cpu() for name, tensor in self.online.state_dict().items()}
        if not all(tensor.isfinite().all() for tensor in online.values()):
            raise FloatingPointError("the weights are not finite")
        adam = {"updates": self.updates, "moments": self.means + self.squares}
        return {"online": online, "target": self.target.state_dict()} | adam

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.online.load_state_dict(state["online"])
        self.target.load_state_dict(state["target"])
        self.updates = state["updates"]
        for moment, saved in zip(self.means + self.squares, state["moments"], strict=True):
            moment.copy_(saved)


class Outcome(NamedTuple):
    obs: np.ndarray
    reward: float
    terminated: bool
    truncated: bool


@dataclass
class Episode:
    """An episode so far. Its start and actions replay it exactly, which a copy of an emulator's state doesn't."""

    start: dict[str, Any]
    actions: list[int]
    score: float = 0.0
    length: int = 0


class Env:
    """An environment that can be saved. `obs` is the state to act in."""

    env: gym.Env
    obs: np.ndarray
    episode: Episode
    n_actions: int
    frames = "1 frame a step"

    def begin(self, start: dict[str, Any] | None = None) -> None:
        """Starts an episode: a new one, or the one that had this start."""
        raise NotImplementedError

    def step(self, action: int) -> Outcome:
        raise NotImplementedError

    def reset(self) -> Episode | None:
        """Goes on after a terminal or a time-out. Returns the episode that this ends, if it ends one."""
        ended = self.episode
        self.begin()
        return ended

    def replay(self, episode: Episode) -> Iterator[None]:
        """Plays an episode again, pausing at each state."""
        self.begin(episode.start)
        yield
        for action in episode.actions:
            outcome = self.step(action)
            yield
            if outcome.terminated or outcome.truncated:
                self.reset()


class AtariEnv(Env):
    """The emulator, driven directly: 4 frames a step, the maximum of the last two, 84x84 grey, and a stack of 4.

    With `dqn_protocol`, there are also no-op starts and FIRE on reset, and a lost life is a terminal.
    """

    NOOP, FIRE = 0, 1

    def __init__(
        self, env_id: str, seed: int, render_mode: str | None, dqn_protocol: bool, shape: Callable[[float], float]
    ) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        cv2.setNumThreads(0)
        self.env = game = cast(ale_py.AtariEnv, gym.make(find_spec(env_id), render_mode=render_mode).unwrapped)
        self.ale, self.buttons = game.ale, game.ale.getMinimalActionSet()
        self.n_actions, self.dqn_protocol, self.shape = len(self.buttons), dqn_protocol, shape
        # An id's fixed frame skip is replaced by ours. A random one is part of the game, and stays.
        skip = find_spec(env_id).kwargs["frameskip"]
        self.random_skip = skip if isinstance(skip, tuple) else None
        self.frames = f"about {2 * (sum(skip) - 1)} frames a step" if self.random_skip else "4 frames a step"
        self.opening = [self.FIRE, 2] if dqn_protocol and "FIRE" in game.get_action_meanings() else []
        self.screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        game.reset(seed=seed)
        self.begin()

    def tick(self, action: int) -> float:
        """One step of the id's own environment."""
        reward = 0.0
        for _ in range(self.env.np_random.integers(*self.random_skip) if self.random_skip else 1):
            reward += self.ale.act(self.buttons[action])
        self.episode.score += reward
        return reward

    def emulate(self, action: int) -> float:
        reward = self.tick(action) + self.tick(action) + self.tick(action)
        self.ale.getScreenGrayscale(self.screens[0])
        reward += self.tick(action)  # once the game is over, a tick does nothing
        self.ale.getScreenGrayscale(self.screens[1])
        return reward

    def frame(self) -> np.ndarray:
        return cv2.resize(np.maximum(*self.screens), (84, 84), interpolation=cv2.INTER_AREA)

    def restart(self, actions: list[int]) -> None:
        for action in actions:
            self.emulate(action)
        self.stack, self.lives = [self.frame()] * 4, self.ale.lives()
        self.obs = cv2.merge(self.stack)

    def begin(self, start: dict[str, Any] | None = None) -> None:
        generator = self.env.np_random.bit_generator
        if start:
            generator.state = start["rng"]
            self.ale.restoreState(ale_py.ALEState(start["ale"]))
        self.episode = Episode({"rng": generator.state, "ale": self.ale.cloneState(include_rng=True).serialize()}, [])
        self.ale.reset_game()
        for _ in range(self.env.np_random.integers(1, 31) if self.dqn_protocol else 0):
            self.tick(self.NOOP)
        self.screens[:] = self.ale.getScreenGrayscale()
        self.restart(self.opening)

    def step(self, action: int) -> Outcome:
        self.episode.actions.append(action)
        reward, lives = self.emulate(action), self.ale.lives()
        life_lost = self.dqn_protocol and 0 < lives < self.lives  # some games go on for a while with no lives
        self.stack, self.lives = [*self.stack[1:], self.frame()], lives
        self.obs = cv2.merge(self.stack)  # (84, 84, 4)
        terminated = life_lost or self.ale.game_over(with_truncation=False)
        return Outcome(self.obs, self.shape(reward), terminated, self.ale.game_truncated())

    def reset(self) -> Episode | None:
        if not self.ale.game_over():  # only a life was lost
            self.restart([self.NOOP, *self.opening])
        self.episode.length = self.ale.getEpisodeFrameNumber()
        return super().reset() if self.ale.game_over() else None


def make_env(args: Args, render_mode: str | None = None) -> Env:
    return AtariEnv(args.env_id, args.seed, render_mode, dqn_protocol=False, shape=shape_reward)


class Run:
    """The run's folder, as a context: it logs, checkpoints, resumes, and stops cleanly on a signal."""

    def __init__(
        self, args: Args, agent: Agent, env: Env, replay: Replay, rng: np.random.Generator, device: Device
    ) -> None:
        self.args, self.agent, self.env, self.replay, self.rng, self.device = args, agent, env, replay, rng, device
        self.step, self.checkpoint_step, self.episodes, self.signalled = 0, 0, 0, False
        self.returns: list[float] = []  # the newest, for the progress line
        self.window: list[dict[str, float]] = []  # the metrics since the last row of metrics.csv

    def __enter__(self) -> "Run":
        with contextlib.ExitStack() as stack:
            for number in STOP_SIGNALS:
                handler = signal.signal(number, lambda *_: setattr(self, "signalled", True))
                stack.callback(signal.signal, number, handler)
            self.folder = claim_folder(self.args, self.device, stack)
            self.checkpoint = self.folder / "checkpoint" / "state.pt"
            status = read_status(self.folder)
            self.finished = status["state"] == "finished"
            if self.finished:
                say(f"{self.folder} has finished: nothing to do")
            else:
                self.open(status, stack)
            self.stack = stack.pop_all()
        return self

    def open(self, status: dict[str, Any], stack: contextlib.ExitStack) -> None:
        args, sizes, seconds = self.args, {"episodes": 0, "metrics": 0}, 0.0
        if status["checkpoint_step"] or self.checkpoint.exists():
            sizes, seconds = self.load()
        say(
            f"{ALGORITHM} on {args.env_id}: {self.device.name}, threads {torch.get_num_threads()}, {self.env.frames}, "
            f"replay {tqdm.format_sizeof(replay_bytes(args), 'B')}, from step {self.step:,}, in {self.folder}"
        )
        self.started = time.monotonic() - seconds
        self.tables = {name: stack.enter_context((self.folder / f"{name}.csv").open("a")) for name in sizes}
        for name, table in self.tables.items():
            table.truncate(sizes[name])
            table.seek(sizes[name])
        if sizes["episodes"] == 0:
            self.add_row("episodes", "step", "return", "length")
        if args.track:
            options = {"project": args.wandb_project_name, "entity": args.wandb_entity, "config": asdict(args)}
            identity = {"name": self.folder.name, "id": digest(self.folder.name.encode())[:16], "resume": "allow"}
            stack.enter_context(importlib.import_module("wandb").init(**options, **identity, sync_tensorboard=True))
        # purge_step hides what a killed process logged after its last checkpoint.
        self.writer = stack.enter_context(SummaryWriter(self.folder, purge_step=self.step + 1, flush_secs=10))
        if self.step == 0:
            cells = {name: re.sub(r"([|<\[\\])", r"\\\1", str(value)) for name, value in asdict(args).items()}
            rows = "\n".join(f"|{name}|{value}|" for name, value in cells.items())
            self.writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n{rows}")
        self.bar = stack.enter_context(tqdm(total=args.total_timesteps, initial=self.step, unit="step", disable=None))
        self.write_status("running")

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        with self.stack:
            if isinstance(error, Exception):
                message = f"{first_line(error)}, at step {self.step:,}"
                with contextlib.suppress(OSError):  # the disk may be full
                    self.write_status("failed", message)
                if isinstance(error, FloatingPointError | OSError):
                    raise SystemExit(f"error: {message}; the last checkpoint is from step {self.checkpoint_step:,}")

    def steps(self) -> Iterator[int]:
        """Yields each step that is left, and keeps house between them."""
        if self.finished:
            return
        saved = shown = noted = printed = time.monotonic()
        printed_step = self.step
        while self.step < self.args.total_timesteps:
            now = time.monotonic()
            # Saving Atari's frames 100,000 at a time bounds the time that a stop takes, and the disk in use.
            due = now - saved > 60 * self.args.checkpoint_minutes or self.step - self.checkpoint_step >= 100_000
            if (due or self.signalled) and not self.agent.learner.busy:
                self.save()
                saved = time.monotonic()
                if self.signalled:
                    self.write_status("stopped")
                    command = [sys.executable, *sys.orig_argv[1:], *([] if self.args.resume else ["--resume"])]
                    say(f"Stopped at step {self.step:,}. Continue with: {shlex.join(command)}")
                    raise SystemExit(EXIT_STOPPED)
            if now - shown > 10:  # a pause, as for compiling, says nothing of the rate
                printed, printed_step = now, self.step
            if now - shown > 0.5:
                shown, score = now, f"return {fmean(self.returns):.1f}" if self.returns else "no episode yet"
                self.bar.set_postfix_str(score, refresh=False)
                self.bar.update(self.step - self.bar.n)
                if now - noted > 10:
                    self.write_status("running")
                    noted = now
                # In a log file: a line after 10 s, then at ever longer gaps, up to 10 minutes.
                if self.bar.disable and now - printed > min(max(printed - self.started, 10), 600):
                    rate = (self.step - printed_step) / (now - printed)
                    left = tqdm.format_interval((self.args.total_timesteps - self.step) / rate)
                    say(f"step {self.step:,} of {self.args.total_timesteps:,}, {score}, {rate:,.0f}/s, {left} left")
                    printed, printed_step = now, self.step
            self.step += 1
            yield self.step
        self.finish()

    def log_episode(self, episode: Episode | None) -> None:
        if episode is None:
            return
        self.writer.add_scalar("charts/episodic_return", episode.score, self.step)
        self.writer.add_scalar("charts/episodic_length", episode.length, self.step)
        self.add_row("episodes", self.step, episode.score, episode.length)
        if self.args.capture_video and round(math.cbrt(self.episodes)) ** 3 == self.episodes:
            save_video(self.args, episode, self.folder / "videos" / f"episode-{self.episodes}.mp4")
        self.episodes += 1
        self.returns = [*self.returns[-19:], episode.score]

    def log_metrics(self, metrics: dict[str, Any]) -> None:
        values = {tag: float(value) for tag, value in metrics.items()}
        values["charts/SPS"] = self.step / (time.monotonic() - self.started)
        for tag, value in values.items():
            self.writer.add_scalar(tag, value, self.step)
        self.window.append(values)
        if len(self.window) * LOG_FREQUENCY * 1000 >= self.args.total_timesteps:
            if self.tables["metrics"].tell() == 0:
                self.add_row("metrics", "step", *values)
            self.add_row("metrics", self.step, *(f"{fmean(row[tag] for row in self.window):.6g}" for tag in values))
            self.window = []

    def add_row(self, name: str, *cells: Any) -> None:
        self.tables[name].write(",".join(map(str, cells)) + "\n")

    def write_status(self, state: str, error: str | None = None) -> None:
        for table in self.tables.values():
            table.flush()
        status = {"state": state, "step": self.step, "checkpoint_step": self.checkpoint_step, "error": error}
        write_json(self.folder / "status.json", status | {"seconds": time.monotonic() - self.started})

    def sync_logs(self) -> None:
        self.writer.flush()
        for table in self.tables.values():
            table.flush()
            os.fsync(table.fileno())

    def save(self) -> None:
        """A checkpoint counts once state.pt is replaced. Only then are the files of the one before deleted."""
        self.sync_logs()
        self.checkpoint.parent.mkdir(exist_ok=True)
        state: dict[str, Any] = {
            "format": FORMAT,
            "script_sha256": SCRIPT_SHA256,
            "learner": self.agent.learner.state_dict(),
            "level": self.agent.level,
            "rng": self.rng.bit_generator.state,
            "torch_rng": torch.get_rng_state(),  # unused here, but a fork's dropout would need it
            "episode": vars(self.env.episode),
            "obs": torch.tensor(self.env.obs),
            "replay": self.replay.save(self.checkpoint.parent),
            "run": {name: getattr(self, name) for name in ("step", "episodes", "returns", "window")},
            "sizes": {name: table.tell() for name, table in self.tables.items()},
            "seconds": time.monotonic() - self.started,
        }
        write_tensors(self.checkpoint, state)
        self.checkpoint_step = self.step
        self.write_status("running")
        for path in self.checkpoint.parent.iterdir():
            if path.name not in (self.checkpoint.name, *state["replay"]["files"]):
                path.unlink()

    def load(self) -> tuple[dict[str, int], float]:
        """Restores the checkpoint. Returns the sizes that the tables had then, and the time spent."""
        try:
            with zipfile.ZipFile(self.checkpoint) as archive:
                if archive.testzip():  # torch.load doesn't look at the checksums
                    raise ValueError("a checksum is wrong")
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            if state["format"] != FORMAT:
                raise ValueError(f"it has format {state['format']}, and this script reads format {FORMAT}")
            if state["script_sha256"] != SCRIPT_SHA256:
                say(f"warning: {Path(__file__).name} has changed since the checkpoint of this run")
            for name, size in state["sizes"].items():
                if (self.folder / f"{name}.csv").stat().st_size < size:
                    raise ValueError(f"{name}.csv has lost rows")
            self.agent.learner.load_state_dict(state["learner"])
            self.replay.load(state["replay"], self.checkpoint.parent)
        except Exception as error:
            raise UsageError(
                f"the checkpoint {self.checkpoint} is damaged or doesn't fit this script: {first_line(error)}. "
                "Move the run's folder away to start again"
            ) from error
        vars(self).update(state["run"], checkpoint_step=state["run"]["step"])
        self.agent.level, self.rng.bit_generator.state = state["level"], state["rng"]
        torch.set_rng_state(state["torch_rng"])
        for _ in self.env.replay(Episode(**state["episode"])):
            pass
        if not np.array_equal(self.env.obs, state["obs"].numpy()):
            say(f"warning: {self.args.env_id} didn't repeat its episode, so this resume is not exact")
        return state["sizes"], state["seconds"]

    def finish(self) -> None:
        self.sync_logs()
        if self.args.save_model:
            model = {"model_weights": self.agent.learner.state_dict()["online"], "args": asdict(self.args)}
            write_tensors(self.folder / "model.pt", model | {"level": self.agent.level, "format": FORMAT})
        self.write_status("finished")
        shutil.rmtree(self.checkpoint.parent, ignore_errors=True)
        self.bar.update(self.step - self.bar.n)
        self.bar.close()
        score = f", with a return of {fmean(self.returns):.1f} over the last episodes" if self.returns else ""
        say(f"Finished {self.step:,} steps in {tqdm.format_interval(time.monotonic() - self.started)}{score}")


def say(line: str) -> None:
    tqdm.write(line)
    sys.stdout.flush()


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


SCRIPT_SHA256 = digest(Path(__file__).read_bytes())


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """A child process started in here outlives a signal to the whole job."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def write_file(path: Path, data: bytes | memoryview) -> None:
    """Whatever happens meanwhile, `path` holds either its old content or all of the new."""
    partial = path.with_name(path.name + ".partial")
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_file(path, json.dumps(content, indent=1).encode())


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    torch.save(content, buffer := io.BytesIO())
    write_file(path, buffer.getbuffer())


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from error


def read_status(folder: Path) -> dict[str, Any]:
    path = folder / "status.json"
    return read_json(path) if path.exists() else {"state": "running", "checkpoint_step": 0}


def save_video(args: Args, episode: Episode, path: Path) -> None:
    """Replays the episode in a second environment, so that the run itself is untouched."""
    env, imageio = make_env(args, "rgb_array"), importlib.import_module("imageio")
    fps = 15 if ATARI else env.env.metadata.get("render_fps", 30)
    path.parent.mkdir(exist_ok=True)
    with signals_held(), imageio.get_writer(path, fps=fps, macro_block_size=2, ffmpeg_log_level="error") as video:
        for _ in env.replay(episode):
            video.append_data(env.env.render())


def learning_settings(args: Args) -> dict[str, Any]:
    others = {"env_id", *(field.name for field in fields(RunArgs))}
    return json.loads(json.dumps({name: value for name, value in asdict(args).items() if name not in others}))


def run_prefix(args: Args) -> str:
    return re.sub(r"[^\w.+=-]", "-", f"{args.env_id}__{args.exp_name}__{args.seed}__")


def find_run(args: Args) -> Path | None:
    """The newest unfinished run with these settings, or else the newest finished one."""
    wanted, matches = (ALGORITHM, args.env_id, args.exp_name, args.seed, learning_settings(args)), []
    for path in sorted(Path(args.log_dir).glob(f"{run_prefix(args)}*/config.json"), reverse=True):
        config = read_json(path)
        if config["format"] != FORMAT:
            raise UsageError(f"{path} has format {config['format']}, and this script reads format {FORMAT}")
        identity = (config["args"][name] for name in ("env_id", "exp_name", "seed"))
        if (config["algorithm"], *identity, config["learning"]) == wanted:
            matches.append(path.parent)
    return min(matches, key=lambda folder: read_status(folder)["state"] == "finished", default=None)


def claim_folder(args: Args, device: Device, stack: contextlib.ExitStack) -> Path:
    """Finds or makes the run's folder, and holds its lock until `stack` closes."""
    log_dir = Path(args.log_dir)
    try:
        log_dir.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(log_dir / ".lock"):  # of two launches at once, the second sees the first's folder
            folder = find_run(args) if args.resume else None
            if folder is None:
                names = (log_dir / f"{run_prefix(args)}{second}" for second in itertools.count(int(time.time())))
                folder = next(name for name in names if not name.exists())
                folder.mkdir()
                versions = {name: version(name) for name in ("torch", "gymnasium", "ale-py", "numpy")}
                config = {"format": FORMAT, "algorithm": ALGORITHM, "script": Path(__file__).name}
                config |= {"script_sha256": SCRIPT_SHA256, "args": asdict(args), "learning": learning_settings(args)}
                config |= {"device": device.name, "versions": versions | {"python": platform.python_version()}}
                write_json(folder / "config.json", config)
            stack.enter_context(filelock.FileLock(folder / "lock", timeout=2))  # a status check holds it briefly
    except filelock.Timeout as error:
        raise UsageError(f"another process is training {folder}") from error
    except OSError as error:
        raise UsageError(f"can't write a run in {log_dir}: {error}") from error
    return folder


def find_spec(env_id: str) -> gym.envs.registration.EnvSpec:
    gym.register_envs(ale_py)
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UsageError(f"the module of {env_id} can't be imported: {first_line(error)}") from error
    if name not in gym.registry:
        known = {known.lower(): known for known in gym.registry}
        (nearest,) = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)
        raise UsageError(f"unknown environment {env_id!r}; the nearest is {known[nearest]}")
    if (gym.spec(name).entry_point == "ale_py.env:AtariEnv") != ATARI:
        scripts = "es_c51.py or ql_c51.py" if ATARI else "es_c51_atari.py, ql_c51_atari.py or mwg_atari.py"
        raise UsageError(f"{env_id} is {'not ' if ATARI else ''}an Atari game: use {scripts}")
    return gym.spec(name)


def check_args(args: Args) -> None:
    """Refuses settings that are wrong on any machine."""
    for name, hint in get_type_hints(Args, include_extras=True).items():
        value, flag = getattr(args, name), "--" + name.replace("_", "-")
        if isinstance(value, float) and not abs(value) < 1e30:
            raise UsageError(f"{flag} must be a finite number, not {value}")
        for words, holds in getattr(hint, "__metadata__", ()):
            if not holds(value):
                raise UsageError(f"{flag} must be {words}, not {value}")
    args.check()
    find_spec(args.env_id) if ATARI else make_env(args)


def check_memory(needed: int) -> None:
    """The replay's pages are taken as it fills, so a shortage would otherwise kill the run hours in."""
    limits, job = [psutil.virtual_memory().available], os.environ
    per_cpu = int(job.get("SLURM_MEM_PER_CPU", 0)) * int(job.get("SLURM_CPUS_ON_NODE", 1))
    limits.append(int(job.get("SLURM_MEM_PER_NODE", per_cpu)) * 2**20 or math.inf)
    with contextlib.suppress(OSError, ValueError):  # a container's limit, if there is one
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    needed += psutil.Process().memory_info().rss
    if needed > min(limits):
        raise UsageError(
            f"the run needs {needed / 1e9:.1f} GB of memory with its replay, and has {min(limits) / 1e9:.1f} GB: "
            "ask for more, or lower --buffer-size"
        )


def check_gpu() -> None:
    """A build without kernels for this GPU still reports it as available, and fails at the first kernel."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise UsageError(f"the GPU can't be used ({first_line(error)}); --no-cuda trains on the CPU") from error
        build = "cu126" if torch.cuda.get_device_capability() < (10, 0) else "cu130"
        raise UsageError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}. Mend it with: "
            f"pip install torch==2.13.0+{build} --extra-index-url https://download.pytorch.org/whl/{build}"
        ) from error


def check_extras(args: Args) -> None:
    try:
        if args.track:
            importlib.import_module("wandb")
        if args.capture_video:
            importlib.import_module("imageio"), importlib.import_module("imageio_ffmpeg")
            if not isinstance(make_env(args, "rgb_array").env.render(), np.ndarray):
                raise UsageError(f"--capture-video needs pictures, and {args.env_id} draws none")
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        video = "'imageio[ffmpeg]' 'gymnasium[classic-control]'"
        flag, packages = ("--track", "wandb") if "wandb" in str(error) else ("--capture-video", video)
        raise UsageError(f"{flag} needs more packages: {sys.executable} -m pip install {packages}") from error


def prepare(args: Args) -> tuple[Device, np.random.Generator]:
    """Checks that the run can go ahead here, and sets up the process for it."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's large tensors
    check_args(args)
    check_extras(args)
    check_memory(replay_bytes(args))
    cuda = args.cuda and torch.cuda.is_available()
    if cuda:
        check_gpu()
        torch.backends.cudnn.deterministic = args.torch_deterministic
        torch.backends.cudnn.allow_tf32 = False  # float32 on every card
    cores = min(torch.get_num_threads(), int(os.environ.get("SLURM_CPUS_PER_TASK", 8)), 8)
    torch.set_flush_denormal(True)  # tiny probabilities and Adam moments otherwise slow a CPU severalfold
    torch.set_num_threads(args.threads or (cores if ATARI and not cuda else 1))
    if platform.libc_ver()[0] == "glibc":  # keep freed tensors' pages, rather than fault them in at each update
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
    torch.manual_seed(args.seed)
    compiled = args.compile == "on" or (args.compile == "auto" and args.total_timesteps >= 100_000)
    device = Device("cuda", args.cuda_graphs) if cuda else Device("cpu", compiled)
    # Gymnasium seeds the environment with the bare seed, so the agent takes another stream.
    return device, np.random.default_rng([args.seed, 1])


def parse_args(argv: list[str]) -> Args:
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            return tyro.cli(Args, args=argv)
        except SystemExit as error:
            if not error.code:  # --help
                raise
    text = re.sub(r"\x1b\[[\d;]*m|[─-╿]", " ", complaint.getvalue())  # tyro draws a box round it
    raise UsageError(" ".join(text.strip().partition("\n")[2].partition("For full helptext")[0].split()))


def main() -> None:
    gc.freeze()  # spares the collector a walk through all of torch, now and at exit
    try:
        train(parse_args(sys.argv[1:]))
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_REFUSED)
    except KeyboardInterrupt:  # before the run began
        sys.exit(EXIT_STOPPED)


if __name__ == "__main__":
    main()
