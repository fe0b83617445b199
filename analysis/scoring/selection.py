"""Decides which runs count and under which names, and scores them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import UsageError, one_line
from ..read.discover import LeftOut, discover
from ..read.envs import describe
from ..read.names import name_order
from ..read.record import MEASURES, Record, Unusable


@dataclass(frozen=True)
class Study:
    runs: list[Record]
    scores: pd.DataFrame
    """a row for each run, in the order of environment, algorithm and seed"""
    left_out: LeftOut
    window: str
    """what a score covers, for captions"""

    @property
    def algorithms(self) -> list[str]:
        return sorted({run.algorithm for run in self.runs}, key=name_order)


def grouped(runs: Iterable[Record], key: Callable[[Record], Hashable]) -> list[list[Record]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _pool(run: Record) -> tuple[str, str]:
    """What gets averaged together: an algorithm's runs in one environment, or in one Atari protocol."""
    env = describe(run.env_id)
    return run.algorithm, env.group if env.atari else env.id


def _telling(keys: list[str], known: list[dict[str, str]]) -> list[str]:
    """As few of the keys as still tell all the settings apart, to keep names short."""

    def kinds(keys: list[str]) -> int:
        return len({tuple(map(settings.get, keys)) for settings in known})

    for key in keys:
        if kinds(fewer := [other for other in keys if other != key]) == kinds(keys):
            keys = fewer
    return keys


def _split_by_settings(runs: list[Record], notes: list[str]) -> list[Record]:
    """One pool's runs, with any learning settings in which they differ added to their names."""
    name, scope = _pool(runs[0])
    known = [run.settings for run in runs if run.settings]
    keys = sorted(key for key in set().union(*known) if len({settings.get(key) for settings in known}) > 1)
    if not keys:
        if 0 < len(known) < len(runs):
            notes.append(f"{name} in {scope} pools run folders with CSV rows, whose settings can't be checked.")
        return runs
    notes.append(f"Runs named {name} in {scope} differ in {', '.join(keys)}, so they are reported apart.")
    keys = _telling(keys, known)

    def renamed(run: Record) -> Record:
        settings = ", ".join(f"{key}={run.settings.get(key, 'unset')}" for key in keys)
        return replace(run, algorithm=one_line(f"{name} ({settings})"))

    return [renamed(run) if run.settings else run for run in runs]


def _merit(run: Record) -> tuple[bool, float, str]:
    """A folder's name ends with its launch time, so the latest wins a tie. Rows keep their order, below folders."""
    return (run.finished, run.steps, Path(run.source).name) if run.series else (True, 0, "")


def _without_duplicates(runs: list[Record], left_out: LeftOut) -> list[Record]:
    kept = []
    for same in grouped(runs, lambda run: (run.algorithm, run.env_id, run.seed)):
        *others, best = sorted(same, key=_merit)
        left_out += [(run.source, f"duplicate of {best.source}") for run in others]
        kept.append(best)
    return kept


def _apply(step: Callable[[Record], Record], runs: list[Record], left_out: LeftOut) -> list[Record]:
    kept = []
    for run in runs:
        try:
            kept.append(step(run))
        except Unusable as error:
            left_out.append((run.source, str(error)))
    return kept


def _at_common_step(runs: list[Record], left_out: LeftOut, notes: list[str]) -> list[Record]:
    """One environment's runs, all cut to the shortest if any is unfinished."""
    if all(run.finished for run in runs):
        return runs
    shortest = min((run for run in runs if run.series), key=lambda run: run.steps)
    notes.append(
        f"{shortest.env_id} is unfinished, and compared at step {shortest.steps:,.0f}, set by {shortest.source}."
    )
    return _apply(lambda run: run.until(shortest.steps), runs, left_out)


def load_study(options: Any, notes: list[str]) -> Study:
    def admit(run: Record) -> Record:
        if not run.series and "score" not in run.measures:
            raise Unusable("empty: no finite score")
        if not run.finished and not options.unfinished:
            raise Unusable(f"unfinished at step {run.steps:,.0f}; --unfinished takes it in")
        return run

    left_out: LeftOut = []
    runs = _apply(admit, discover(options.runs, left_out, notes), left_out)
    runs = [run for pool in grouped(runs, _pool) for run in _split_by_settings(pool, notes)]
    runs = _without_duplicates(runs, left_out)
    runs = [run for env in grouped(runs, lambda run: run.env_id) for run in _at_common_step(env, left_out, notes)]
    runs = _apply(lambda run: run.scored(options.last, options.last_of), runs, left_out)
    if not runs:
        causes = [f"{source}: {reason}" for source, reason in left_out] or notes
        more = f" (and {len(causes) - 3} more)" if len(causes) > 3 else ""
        raise UsageError(f"no usable runs. {' | '.join(causes[:3])}{more}")
    for pool in grouped(runs, _pool):
        if len({run.code for run in pool if run.code}) > 1:
            notes.append("{} in {} pools runs from different versions of its script.".format(*_pool(pool[0])))
    runs.sort(key=lambda run: (describe(run.env_id), name_order(run.algorithm), run.seed))
    rows = [vars(run) | run.measures for run in runs]
    scores = pd.DataFrame(rows, columns=["algorithm", "env_id", "seed", *MEASURES, "source"])
    window = f"last {100 * options.last:g}% of {options.last_of}"
    return Study(runs, scores, left_out, window if any(run.series for run in runs) else "score file's window")
