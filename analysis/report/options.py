"""The settings of the report command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from ..errors import UsageError
from ..scoring.method import Method


@dataclass(frozen=True)
class ReportOptions(Method):
    runs: tyro.conf.Positional[tuple[Path, ...]]
    """folders to search at any depth, and files: CSV, SB3's monitors and evaluations, or Dopamine's JSON"""
    out: Path = Path("report")
    """the folder to write; an earlier report there is replaced, and any other file is left alone"""
    baseline: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """the algorithm to compare with, QL-C51 when present; repeat the flag for several"""
    pairs: Literal["baseline", "variant", "all"] = "baseline"
    """compare each algorithm with the baseline, with the baseline's variant of the same name, or with every other"""
    reference: Path | None = None
    """a CSV file with the columns env_id, low and high: the returns that count as 0 and 1 in the aggregates"""
    layout: tyro.conf.UseAppendAction[tuple[str, ...]] = ()
    """where a path ends in what its files lack, such as '{algorithm}/{env_id}/seed{seed}'; repeat it for several"""
    algorithm: str | None = None
    """the algorithm of any run whose files and path name none"""
    env_id: str | None = None
    """the environment of any run whose files and path name none"""
    run_seed: int | None = None
    """the seed of any run whose files and path name none"""
    seed: int = 0
    """the seed of the bootstrap"""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.runs:
            raise UsageError("name at least one run folder or CSV file")
        if self.seed < 0:
            raise UsageError(f"--seed must be 0 or more, not {self.seed}")
