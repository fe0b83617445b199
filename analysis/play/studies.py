"""What the commands that take many runs share: their plans, their grouping over seeds and their files."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import UsageError, one_line
from ..report.markup import csv_text
from ..report.style import Picture
from ..scoring.stats import t_margin
from .options import ManyRunsOptions
from .origin import choose_scripts

HEADER = b"run,algorithm,env_id,policy,gamma,"  # how each of their tables begins
MOST_GROUPS = 60


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def shown(self, form: str) -> str:
        return "{} ({} to {})".format(*(format(each, form) for each in self))


def over_seeds(values: Sequence[float], lowest: float = -np.inf, highest: float = np.inf) -> Estimate:
    mean, margin = np.mean(values), t_margin(np.array(values))
    return Estimate(*np.clip([mean, mean - margin, mean + margin], lowest, highest).tolist())


def plans(options: ManyRunsOptions) -> list[tuple[Path, Path, str]]:
    """Each run, with its script and its policy."""
    policies = options.policy * (len(options.runs) // len(options.policy))
    return list(zip(options.runs, choose_scripts(options.runs, options.script), policies, strict=True))


def seed_groups(facts: Sequence[dict[str, Any]]) -> list[list[int]]:
    """The positions of runs that differ in their seeds alone. A seed that comes twice starts another group."""
    groups, seen = defaultdict(list), Counter[tuple[str, str, int]]()
    for position, each in enumerate(facts):
        seen[run := (each["name"], each["settings"], each["run_seed"])] += 1
        groups[each["name"], each["settings"], seen[run]].append(position)
    if len(groups) > MOST_GROUPS:
        raise UsageError(f"these runs have {len(groups)} different settings, and a figure holds {MOST_GROUPS}")
    return list(groups.values())


def label(number: int, facts: dict[str, Any], seeds: int) -> str:
    """A group has the number of its first run."""
    return one_line(f"{number}. " + (facts["algorithm"] if seeds == 1 else f"{facts['name']}, {seeds} seeds"))


def printed_table(rows: Sequence[tuple[str, dict[str, str]]]) -> str:
    width = max(len(name) for name, _ in rows)
    cells = [{"": name.ljust(width)} | {key: f" {cell}" for key, cell in row.items()} for name, row in rows]
    return pd.DataFrame(cells).to_string(index=False)


class Files:
    """A table and its figure, which replace only their like."""

    def __init__(self, name: str, out: Path | None, runs: Sequence[Path]) -> None:
        self.out = out or (runs[0] if len(runs) == 1 else Path(name))
        self.paths = [self.out / f"{name}.{kind}" for kind in ("csv", "png", "pdf")]
        earlier = self.paths[0].is_file() and self.paths[0].read_bytes().startswith(HEADER)
        for path in self.paths:
            if path.is_symlink() or (path.exists() and not earlier):
                raise UsageError(f"{path} isn't from this command and would be replaced; choose another --out")
        if not (nearest := next(path for path in (self.out, *self.out.absolute().parents) if path.exists())).is_dir():
            raise UsageError(f"--out {self.out}: {nearest} is a file, not a folder")

    def write(self, rows: Sequence[dict[str, Any]], picture: Picture) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        contents = csv_text(pd.DataFrame(rows)).encode(), picture.png, picture.pdf
        for path, content in zip(self.paths, contents, strict=True):
            path.write_bytes(content)
        print(f"Wrote {self.paths[0]}, with the figure beside it as {self.paths[1].name} and {self.paths[2].name}")
