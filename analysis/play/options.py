"""The settings of each command."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from ..errors import UsageError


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
                raise UsageError(f"--{name.replace('_', '-')} must be {lowest} or more, not {value}")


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
