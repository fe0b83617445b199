"""The settings of each command."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tyro

from ..errors import UsageError

MOST_RUNS, MOST_EPISODES = 1_000, 100_000


@dataclass(frozen=True, kw_only=True)
class PlayOptions:
    seed: int = 1000
    """the seed of the environment and the policy"""
    imports: tuple[str, ...] = ()
    """the module that a `module:Name-v0` id may import; a run folder alone never gets to import one"""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is int and value < (lowest := 0 if name == "seed" else 1):
                raise UsageError(f"--{name.replace('_', '-')} must be {lowest} or more, not {value}")
        if self.seed > 2**63:
            raise UsageError(f"--seed must be {2**63} or less, not {self.seed}")


@dataclass(frozen=True)
class OneRunOptions(PlayOptions):
    run: tyro.conf.Positional[Path]
    """a finished run's folder"""
    greedy: bool = False
    """always take the best action, rather than explore as at the end of training"""
    script: Path | None = None
    """the script to play the run with, if a fork or an edited script trained it"""


@dataclass(frozen=True)
class EvaluateOptions(OneRunOptions):
    episodes: int = 10
    """the episodes to play; on Atari, whole games"""
    max_steps: int = 27_000
    """cut an episode off after this many steps"""


@dataclass(frozen=True)
class WatchOptions(OneRunOptions):
    out: Path | None = None
    """a .gif or .mp4 file, with a .png still beside it; by default watch.gif in the run's folder"""
    max_steps: int = 500
    """film one episode, up to this many steps"""
    trust_distribution: bool = False
    """draw Agent.distribution even where its mean isn't Agent.q, as in a risk-sensitive fork"""


@dataclass(frozen=True)
class ManyRunsOptions(PlayOptions):
    runs: tyro.conf.Positional[tuple[Path, ...]]
    """the folders of finished runs"""
    policy: tuple[Literal["auto", "greedy", "behaviour"], ...] = ("auto",)
    """the policy whose returns the network has learnt: one for all runs, or one for each"""
    script: tyro.conf.UseAppendAction[tuple[Path, ...]] = ()
    """a fork or an edited script that trained some of the runs; repeat it for several"""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= len(self.runs) <= MOST_RUNS:
            raise UsageError(f"name from 1 to {MOST_RUNS:,} run folders, not {len(self.runs):,}")
        if len(self.policy) not in (1, len(self.runs)):
            raise UsageError(f"--policy takes one value, or one for each run, and not {len(self.policy)}")


@dataclass(frozen=True)
class ExactOptions(ManyRunsOptions):
    out: Path | None = None
    """the folder for exact.csv, .png and .pdf; by default the run's own, or exact/ for several runs"""
    seed: tyro.conf.Suppress[int] = field(default=0, kw_only=True)  # nothing is drawn


@dataclass(frozen=True)
class CalibrateOptions(ManyRunsOptions):
    out: Path | None = None
    """the folder for calibration.csv, .png and .pdf; by default the run's own, or calibration/ for several runs"""
    episodes: int | None = None
    """the episodes to play with each run; by default 100, or 10 whole games on Atari"""
    max_steps: int = 27_000
    """cut an episode off after this many steps"""
    tail: float = 0.001
    """leave out a state if the discount from it to a cut-off is above this"""
    keep_time_limit: bool = False
    """stop at the task's time limit, rather than play on until the returns before it are complete"""
    trust_distribution: bool = False
    """score Agent.distribution even where its mean isn't Agent.q, as in a risk-sensitive fork"""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.episodes is not None and not 2 <= self.episodes <= MOST_EPISODES:
            raise UsageError(f"--episodes must be from 2 to {MOST_EPISODES:,}, not {self.episodes}")
        if not 0 < self.tail < 1:
            raise UsageError(f"--tail must be between 0 and 1, not {self.tail}")
