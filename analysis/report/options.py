"""The settings of the report command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from ..errors import UsageError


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
            raise UsageError("name at least one run folder or CSV file")
        if not 0 < self.last <= 1:
            raise UsageError(f"--last is a share above 0 and at most 1, such as 0.1 for 10%, not {self.last:g}")
        if self.seed < 0:
            raise UsageError(f"--seed must be 0 or more, not {self.seed}")
