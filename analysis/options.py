"""The settings of each command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from .errors import UserError


@dataclass(frozen=True)
class ReportOptions:
    runs: tyro.conf.Positional[tuple[Path, ...]]
    """folders to search at any depth, and CSV files with the columns algorithm, env_id, seed and score"""
    out: Path = Path("report")
    """the folder to write; an earlier report there is replaced, and any other file is left alone"""
    baseline: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """the algorithm to compare with, QL-C51 when present; repeat the flag for several"""
    pairs: Literal["baseline", "variant", "all"] = "baseline"
    """compare each algorithm with the baseline, with the baseline's variant of the same name, or with every other"""
    last: float = 0.1
    """the final share of a run whose mean return is its score"""
    last_of: Literal["episodes", "steps"] = "episodes"
    """what that share is measured in"""
    unfinished: bool = False
    """take in unfinished runs, and compare each environment at the step that all its runs have reached"""
    seed: int = 0
    """the seed of the bootstrap"""

    def __post_init__(self) -> None:
        if not self.runs:
            raise UserError("name at least one run folder or CSV file")
        if not 0 < self.last <= 1:
            raise UserError(f"--last is a share above 0 and at most 1, such as 0.1 for 10%, not {self.last:g}")
        if self.seed < 0:
            raise UserError(f"--seed must be 0 or more, not {self.seed}")


@dataclass(frozen=True)
class PlayOptions:
    run: tyro.conf.Positional[Path]
    """a finished run's folder"""
    seed: int = 1000
    """the seed of the environment and the policy"""
    greedy: bool = False
    """always take the best action, rather than explore as at the end of training"""
    script: Path | None = None
    """the script that trained the run, if it is a fork of ours"""
    imports: tuple[str, ...] = ()
    """the module that a `module:Name-v0` id may import; a run folder alone never gets to import one"""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is int and value < (lowest := 0 if name == "seed" else 1):
                raise UserError(f"--{name.replace('_', '-')} must be {lowest} or more, not {value}")


@dataclass(frozen=True)
class EvaluateOptions(PlayOptions):
    episodes: int = 10
    """the episodes to play; on Atari, whole games"""
    max_steps: int = 27_000
    """cut an episode off after this many steps"""


@dataclass(frozen=True)
class WatchOptions(PlayOptions):
    out: Path | None = None
    """a .gif or .mp4 file, with a .png still beside it; by default watch.gif in the run's folder"""
    max_steps: int = 500
    """film one episode, up to this many steps"""
