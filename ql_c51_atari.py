"""QL-C51 on Atari: C51 with a greedy backup, the baseline of Tandon, Vamplew and Foale's ES-C51.

    python ql_c51_atari.py --env-id PhoenixNoFrameskip-v4 --seed 3

Shapes: B batch, A actions, N atoms. Steps are agent steps, counted from 1. Equation numbers are the paper's.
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

ALGORITHM = "QL-C51"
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


@dataclass
class Args(RunArgs):
    """Train C51 with softmax exploration on an Atari game."""

    env_id: str = "BreakoutNoFrameskip-v4"
    """an ALE id, such as PhoenixNoFrameskip-v4, Phoenix-v0 or ALE/Phoenix-v5"""
    total_timesteps: Count = 10_000_000
    """the length of the run"""
    learning_rate: Positive = 2.5e-4
    """Adam's step size"""
    n_atoms: Annotated[int, ("2 or more", lambda x: x >= 2)] = 51
    """the number of atoms"""
    v_min: float = -10.0
    """the lowest atom"""
    v_max: float = 10.0
    """the highest atom"""
    buffer_size: Count = 1_000_000
    """the transitions that the replay holds"""
    gamma: Share = 0.99
    """the discount"""
    target_network_frequency: Count = 10_000
    """the steps between copies to the target network"""
    batch_size: Count = 32
    """the transitions in an update"""
    learning_starts: Whole = 80_000
    """the steps before the first update"""
    train_frequency: Count = 4
    """the steps between updates"""
    exploration: Literal["softmax", "epsilon", "adaptive"] = "softmax"
    """softmax on Eq. 15's schedule, epsilon-greedy, or softmax with tau steered to explore as often as epsilon would"""
    start_tau: Positive = 1.0
    """the first temperature"""
    end_tau: Positive = 0.01
    """softmax: the lowest temperature"""
    tau_fraction: Positive = 0.75
    """softmax: the share of the run over which tau would fall to 0"""
    start_e: Share = 1.0
    """epsilon and adaptive: the first epsilon"""
    end_e: Share = 0.01
    """epsilon and adaptive: the last epsilon"""
    exploration_fraction: Positive = 0.1
    """epsilon and adaptive: the share of the run over which epsilon falls"""
    prob_clamp: Annotated[float, ("from 0 to below 0.5", lambda x: 0 <= x < 0.5)] = 0.0
    """clamp probabilities to [x, 1 - x] in the loss; CleanRL uses 1e-5, and 0 is the exact Eq. 14"""

    def check(self) -> None:
        if self.v_min >= self.v_max:
            raise UsageError(f"--v-min ({self.v_min}) must be below --v-max ({self.v_max})")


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


class QNetwork(nn.Module):
    def __init__(self, args: Args, obs_shape: tuple[int, ...], n_actions: int) -> None:
        super().__init__()
        self.shape = (-1, n_actions, args.n_atoms)
        self.network = NatureCNN(n_actions * args.n_atoms)

    def forward(self, obs: Tensor) -> Tensor:
        return self.network(obs).view(self.shape)  # (B, A, N) logits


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


def replay_bytes(args: Args) -> int:
    return min(args.buffer_size, args.total_timesteps) * (84 * 84 + 7)


def tau_schedule(step: int, args: Args) -> float:
    """Eq. 15."""
    return max(args.start_tau * (1 - step / (args.total_timesteps * args.tau_fraction)), args.end_tau)


def epsilon_schedule(step: int, args: Args) -> float:
    progress = min(step / (args.total_timesteps * args.exploration_fraction), 1.0)
    return args.start_e + progress * (args.end_e - args.start_e)


def adapt_tau(tau: float, pi: list[float], epsilon: float) -> float:
    """Steer tau so that non-greedy actions are as frequent as they would be under epsilon-greedy."""
    shortfall = epsilon * (1 - 1 / len(pi)) - (1 - max(pi))
    return math.exp(min(max(math.log(tau) + 0.01 * shortfall, -14.0), 5.0))


def one_hot(index: Tensor, n: int) -> Tensor:
    """Multiplying by this selects, with a gradient that repeats exactly on CUDA. That of `gather` doesn't."""
    return (index.unsqueeze(-1) == torch.arange(n, device=index.device)).float()


def epsilon_greedy(q: Tensor, epsilon: Tensor) -> Tensor:
    return (1 - epsilon) * one_hot(q.argmax(-1), q.shape[-1]) + epsilon / q.shape[-1]  # (B, A)


def softmax_policy(q: Tensor, tau: Tensor) -> Tensor:
    """Eq. 9."""
    return (q / tau).softmax(-1)  # (B, A)


def q_values(pmfs: Tensor, atoms: Tensor) -> Tensor:
    """Eq. 6."""
    return pmfs @ atoms  # (B, A)


def next_distribution(pmfs: Tensor, q: Tensor, pi: Tensor) -> Tensor:
    """Eq. 4, Q-learning: the distribution of the greedy action."""
    return (one_hot(q.argmax(1), q.shape[1]).unsqueeze(2) * pmfs).sum(1)  # (B, N)


def spread_dense(pmf: Tensor, position: Tensor) -> Tensor:
    """The same for a GPU, where N times the work is cheap, and where scatter_add_ doesn't repeat exactly."""
    distance = position.unsqueeze(2) - torch.arange(pmf.shape[1], device=pmf.device)  # (B, N, N)
    return (pmf.unsqueeze(2) * (1 - distance.abs()).relu()).sum(1)


def spread_sparse(pmf: Tensor, position: Tensor) -> Tensor:
    below, upper_mass = position.long(), pmf * position.frac()
    projected = torch.zeros_like(pmf).scatter_add_(1, below, pmf - upper_mass)
    return projected.scatter_add_(1, (below + 1).clamp_(max=pmf.shape[1] - 1), upper_mass)  # (B, N)


def project(pmf: Tensor, reward: Tensor, discount: Tensor, args: Args) -> Tensor:
    """Eqs. 11 and 12: move each atom to r + gamma z, and split its mass between the two atoms beside it."""
    last, spacing = args.n_atoms - 1, (args.v_max - args.v_min) / (args.n_atoms - 1)
    index = torch.arange(args.n_atoms, dtype=pmf.dtype, device=pmf.device)
    first = (reward + discount * args.v_min - args.v_min) / spacing  # where the lowest atom lands, in atoms
    position = torch.addr(first.unsqueeze(1), discount, index).clamp_(0, last)  # (B, N)
    return spread_sparse(pmf, position) if pmf.is_cpu else spread_dense(pmf, position)


def cross_entropy(logits: Tensor, target: Tensor, clamp: float) -> Tensor:
    """Eq. 14, averaged over the batch."""
    log_pmf = logits.log_softmax(1)
    if clamp:
        log_pmf = log_pmf.clamp(math.log(clamp), math.log1p(-clamp))
    return (log_pmf * (target / -len(target))).sum()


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
        self.args = args
        self.online = device.place(QNetwork(args, env.obs.shape, env.n_actions))
        self.target = copy.deepcopy(self.online)
        self.atoms = torch.linspace(args.v_min, args.v_max, args.n_atoms, device=device.where)
        self.policy = epsilon_greedy if args.exploration == "epsilon" else softmax_policy
        self.level = args.start_e if args.exploration == "epsilon" else args.start_tau  # the policy's epsilon or tau
        self.learner = Learner(self.online, self.target, self.loss, args.learning_rate, 0.01 / args.batch_size, device)
        self.fast_pi = device.wrap(self.pi)

    def pi(self, obs: Tensor, level: Tensor) -> list[Tensor]:
        """Lines 5 to 7, for one state."""
        return [self.policy(q_values(self.online(obs.unsqueeze(0)).softmax(2), self.atoms), level)[0]]  # (A,)

    def loss(self, batch: Batch, level: Tensor) -> tuple[Tensor, Tensor]:
        """Lines 12 to 16. Returns the online logits too, for `metrics`."""
        with torch.no_grad():
            pmfs = self.target(batch.next_obs).softmax(2)  # (B, A, N)
            q = q_values(pmfs, self.atoms)
            next_pmf = next_distribution(pmfs, q, self.policy(q, level))
            target = project(next_pmf, batch.reward, batch.discount, self.args)
        logits = self.online(batch.obs)
        taken = (one_hot(batch.action, logits.shape[1]).unsqueeze(2) * logits).sum(1)  # (B, N)
        return cross_entropy(taken, target, self.args.prob_clamp), logits

    def act(self, obs: np.ndarray, rng: np.random.Generator) -> int:
        pi = self.last_pi = self.fast_pi(obs, self.level)[0].tolist()
        draw = rng.random() * sum(pi)
        for action, total in enumerate(itertools.accumulate(pi)):
            if draw < total:
                return action
        return 0  # the network is NaN, which the next loss reports

    def anneal(self, step: int) -> None:
        if self.args.exploration == "softmax":
            self.level = tau_schedule(step, self.args)
        elif self.args.exploration == "epsilon":
            self.level = epsilon_schedule(step, self.args)
        else:
            self.level = adapt_tau(self.level, self.last_pi, epsilon_schedule(step, self.args))

    def metrics(self) -> dict[str, Any]:
        action, *logits = self.learner.before_and_after()
        q, q_after = (q_values(each.softmax(2), self.atoms.cpu()) for each in logits)
        level = {"charts/epsilon" if self.args.exploration == "epsilon" else "charts/tau": self.level}
        return level | policy_metrics(q, q_after, self.policy(q, torch.tensor(self.level)), action)


@torch.no_grad()  # only the learner needs gradients
def train(args: Args) -> Path:
    """Algorithm 1. Returns the run's folder."""
    device, rng = prepare(args)
    env = make_env(args)
    agent, replay = Agent(args, env, device), Replay(args, env.obs.shape)
    learner = agent.learner

    with Run(args, agent, env, replay, rng, device) as run:
        for step in run.steps():
            # An update's gradient is started `train_frequency` steps before it is applied. The weights are the same
            # all the while, and a GPU works on it as the environment runs.
            if step > args.learning_starts and (step - 1) % args.train_frequency == 0 and len(replay):
                learner.start(replay.sample(args.batch_size, rng), agent.level)

            obs = env.obs
            action = agent.act(obs, rng)
            outcome = env.step(action)
            replay.add(obs, action, outcome)
            agent.anneal(step)
            if outcome.terminated or outcome.truncated:
                run.log_episode(env.reset())

            if learner.busy and step % args.train_frequency == 0:
                loss = learner.finish()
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
    return AtariEnv(args.env_id, args.seed, render_mode, dqn_protocol=True, shape=np.sign)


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
