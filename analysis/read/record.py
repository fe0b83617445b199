"""One run, whatever it was read from, and what is said about the runs as they are read."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UsageError, one_line

Value = bool | int | float | str
Settings = dict[str, Value]

RETURN_TAG = "charts/episodic_return"
DIAGNOSTICS = {"churn": "charts/policy_churn", "action_gap": "charts/action_gap", "entropy": "charts/policy_entropy"}
MEASURES = ("score", "steps", "seconds", *DIAGNOSTICS, "from_step", "to_step", "cut_off")
LARGEST_FILE = 2**30  # bytes, of a file that is held in memory whole


class Series(NamedTuple):
    """Values at steps that never go back. Episodes may also say how long each was, and whether it was cut off."""

    steps: np.ndarray = np.empty(0)
    values: np.ndarray = np.empty(0)
    lengths: np.ndarray | None = None
    cut_off: np.ndarray | None = None

    def where(self, keep: np.ndarray) -> "Series":
        return Series._make(None if column is None else column[keep] for column in self)

    @property
    def end(self) -> float:
        return float(self.steps[-1]) if len(self.steps) else 0.0

    @property
    def longest_gap(self) -> float:
        return float(np.diff(self.steps, prepend=0).max(initial=0))


class Logs(NamedTuple):
    episodes: Series
    evaluations: Series
    metrics: dict[str, Series]

    def until(self, step: float) -> "Logs":
        def cut(series: Series) -> Series:
            return series.where(series.steps <= step)

        return Logs(cut(self.episodes), cut(self.evaluations), {tag: cut(each) for tag, each in self.metrics.items()})


@dataclass(frozen=True)
class Record:
    source: str
    tool: str
    """what wrote it: distrl, CleanRL, SB3, SB3 events, Dopamine or CSV"""
    algorithm: str
    env_id: str
    """the id, with whatever else makes the task a different one"""
    seed: int
    measures: dict[str, float]
    """those of MEASURES that are known"""
    logs: Logs | None = None
    """a row of a score file has none"""
    state: str = "finished"
    """or "unfinished", "diverged", or "unmarked" where the files don't say how long the run was meant to be"""
    settings: Settings = field(default_factory=dict)
    """those that shape learning, so that runs which differ in one are never pooled"""
    details: Settings = field(default_factory=dict)
    """settings that are only shown"""
    defaults: Settings = field(default_factory=dict)
    parallel: int = 1
    """the environments that were stepped together"""
    script: str = ""
    code: str = ""
    notes: tuple[str, ...] = ()
    scored: str = ""
    """the kind of score that `measures` holds, if that is known"""
    stray: bool = False
    """set aside from comparisons, because it isn't like the other runs of its name"""
    reread: Callable[[], "Record"] | None = None
    """reads it again, so that its logs needn't stay in memory"""

    @property
    def steps(self) -> float:
        return self.measures.get("steps", math.nan)

    @property
    def launch(self) -> tuple[int, str]:
        """Sorts folders in the order of their launch, because their names end with its time or number."""
        name = Path(self.source).name
        number = name[len(name.rstrip("0123456789")) :]
        return int(number or 0), name


@dataclass
class Remarks:
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """(source, reason)"""
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def lines(self) -> list[str]:
        lines = [f"left out: {source}: {reason}" for source, reason in self.left_out]
        return [one_line(line) for line in lines + [f"note: {note}" for note in self.notes]]

    @contextmanager
    def leaving_out(self, source: object) -> Iterator[None]:
        """Inside, a UsageError costs only this source."""
        try:
            yield
        except UsageError as error:
            self.left_out.append((str(source), str(error).removeprefix(f"{source}: ").removeprefix(f"{source}, ")))


def grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def listing(items: Iterable[object], width: int = 150) -> str:
    """The different items in a row, or as many as fit the width and a count of the rest."""
    names = list(dict.fromkeys(map(str, items)))
    most = max(sum(end <= width for end in accumulate(len(name) + 2 for name in names)), 1)
    return ", ".join(names) if len(names) <= most + 1 else f"{', '.join(names[:most])} and {len(names) - most} more"


def within_limit(path: Path, limit: int = LARGEST_FILE) -> Path:
    if (size := path.stat().st_size) > limit:
        raise UsageError(f"{path}: has {size / 2**20:,.0f} MB, and the limit is {limit // 2**20:,} MB")
    return path


def checked(episodes: Series) -> Series:
    if not (np.isfinite(episodes.steps).all() and np.isfinite(episodes.values).all()):
        raise ValueError("an episode has no finite return")
    if (np.diff(episodes.steps, prepend=0) < 0).any():
        raise ValueError("the episodes' steps go backwards")
    return episodes


def finite(metrics: dict[str, Series]) -> dict[str, Series]:
    """Without missing points, or metrics that have no others."""
    return {tag: series.where(keep) for tag, series in metrics.items() if (keep := np.isfinite(series.values)).any()}
