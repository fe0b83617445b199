"""Everything that was read, as pandas tables, and those tables as runs again."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .record import MEASURES, Logs, Record, Remarks, Series
from .settings import plain, with_defaults

FACTS = [
    "algorithm",
    "env_id",
    "seed",
    "state",
    "tool",
    "source",
    "script",
    "code",
    "parallel",
    "scored",
    "stray",
    "notes",
]
EPISODE = {"step": "steps", "return": "values", "length": "lengths"}
EVALUATION = EPISODE | {"cut_off": "cut_off"}


@dataclass
class Results:
    """Filter or edit the tables as you like: scoring takes the runs that are in `runs`, and their rows in the rest."""

    runs: pd.DataFrame
    """indexed by `run`: algorithm, env_id, seed, state, steps, seconds, source, and a column for each setting"""
    episodes: pd.DataFrame
    """run, step, return, length"""
    evaluations: pd.DataFrame
    """run, step, return, length, cut_off"""
    metrics: pd.DataFrame
    """run, metric, step, value"""
    left_out: pd.DataFrame
    """source, reason"""
    notes: list[str]
    settings: list[str]
    """the columns of `runs` that keep runs apart when they differ"""
    details: list[str]
    """the columns of other settings"""


def _stacked(series: list[tuple[int, Series]], columns: dict[str, str]) -> pd.DataFrame:
    sizes = [len(each.steps) for _, each in series]
    table = {"run": np.repeat(np.array([run for run, _ in series], np.int32), sizes)}
    for column, name in columns.items():
        parts = [getattr(each, name) for _, each in series]
        filled = [np.full(size, np.nan) if part is None else part for part, size in zip(parts, sizes, strict=True)]
        table[column] = np.concatenate([np.empty(0), *filled])
    return pd.DataFrame(table, copy=False)


def to_tables(found: Iterable[Record], remarks: Remarks) -> Results:
    records = with_defaults(list(found))
    settings = sorted({key for record in records for key in record.settings})
    details = sorted({key for record in records for key in record.details} - set(settings))
    measures = [name for name in MEASURES if name == "steps" or any(name in record.measures for record in records)]
    rows = [vars(record) | record.details | record.settings | record.measures for record in records]
    runs = pd.DataFrame(rows, columns=[*FACTS[:4], *measures, *settings, *details, *FACTS[4:]]).rename_axis("run")

    logs = [(run, record.logs) for run, record in enumerate(records) if record.logs]
    tagged = [(run, tag, series) for run, each in logs for tag, series in each.metrics.items()]
    metrics = _stacked([(run, series) for run, _, series in tagged], {"step": "steps", "value": "values"})
    tags = pd.Categorical([tag for _, tag, _ in tagged])
    metrics.insert(1, "metric", tags.repeat(np.array([len(series.steps) for _, _, series in tagged], int)))
    return Results(
        runs=runs,
        episodes=_stacked([(run, each.episodes) for run, each in logs], EPISODE),
        evaluations=_stacked([(run, each.evaluations) for run, each in logs], EVALUATION),
        metrics=metrics,
        left_out=pd.DataFrame(remarks.left_out, columns=["source", "reason"]),
        notes=remarks.notes,
        settings=settings,
        details=details,
    )


def _by_run(table: pd.DataFrame, keys: str | list[str], columns: Iterable[str]) -> dict[Any, Series]:
    ordered = table.sort_values("step", kind="stable")
    return {
        key: Series(*(rows[column].to_numpy(float) for column in columns))
        for key, rows in ordered.groupby(keys, observed=True)
    }


def to_records(results: Results) -> Iterator[Record]:
    episodes, evaluations = _by_run(results.episodes, "run", EPISODE), _by_run(results.evaluations, "run", EVALUATION)
    metrics: dict[int, dict[str, Series]] = {}
    for (run, tag), series in _by_run(results.metrics, ["run", "metric"], ["step", "value"]).items():
        metrics.setdefault(run, {})[tag] = series
    for run, row in results.runs.to_dict("index").items():
        known = {key: value for key, value in row.items() if not (isinstance(value, float) and math.isnan(value))}
        bare = row["tool"] == "CSV" and row["state"] == "finished"
        yield Record(
            **{name: row[name] for name in FACTS},
            measures={name: known[name] for name in MEASURES if name in known},
            logs=None
            if bare
            else Logs(episodes.get(run, Series()), evaluations.get(run, Series()), metrics.get(run, {})),
            settings={name: plain(known[name]) for name in results.settings if name in known},
            details={name: plain(known[name]) for name in results.details if name in known},
        )
