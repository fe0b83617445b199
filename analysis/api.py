"""The report's reading, scoring and comparing, for a notebook. What the command notes is logged as a warning."""

import logging
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from .errors import UsageError
from .read.discover import discover
from .read.labels import Labels
from .read.record import Remarks
from .read.reference import read_reference
from .read.results import Results, to_records, to_tables
from .scoring import aggregate as aggregates
from .scoring import caveats
from .scoring.compare import compare_scores
from .scoring.method import Method
from .scoring.pairs import Pairing, choose_pairs
from .scoring.selection import COLUMNS, select
from .scoring.suites import suites

AnyPath = str | PathLike[str]


def _several(given: Any) -> tuple:
    return (given,) if isinstance(given, str | PathLike) else tuple(given)


def _tell(remarks: Remarks, *notes: str) -> None:
    remarks.notes += notes
    for line in remarks.lines():
        logging.getLogger(__package__).warning(line)


def _as_scores(table: pd.DataFrame) -> pd.DataFrame:
    """A table of the user's own needs only the four columns of a score file."""
    keys = ["algorithm", "env_id", "seed"]
    if lacking := [column for column in (*keys, "score") if column not in table]:
        raise UsageError(f"the scores have no column {lacking[0]}")
    if table.empty or table.duplicated(keys).any():
        raise UsageError("the scores need one row for each algorithm, env_id and seed")
    absent = {column: False if column == "stray" else float("nan") for column in COLUMNS if column not in table}
    return table.assign(**absent).reset_index(drop=True)


def load(
    paths: AnyPath | Iterable[AnyPath],
    *,
    layout: str | Iterable[str] = (),
    algorithm: str | None = None,
    env_id: str | None = None,
    run_seed: int | None = None,
) -> Results:
    """Tables of the runs, episodes, evaluations and metrics under the paths. The options are the report's."""
    remarks, labels = Remarks(), Labels(_several(layout), algorithm, env_id, run_seed)
    results = to_tables(discover([Path(path) for path in _several(paths)], labels, remarks), remarks)
    _tell(remarks)
    return results


def score(results: Results, **method: Any) -> pd.DataFrame:
    """The report's scores.csv. The options are `score`, `last`, `last_of`, `unfinished` and `survivors`."""
    remarks = Remarks()
    selection = select(to_records(results), Method(**method), remarks)
    _tell(remarks, *caveats.run_notes(selection.runs), *caveats.cut_off_notes(selection.scores))
    return selection.scores.infer_objects()


def compare(scores: pd.DataFrame, baseline: str | Iterable[str] = (), pairs: Pairing = "baseline") -> pd.DataFrame:
    """The report's comparison.csv."""
    remarks, scores = Remarks(), _as_scores(scores)
    chosen = choose_pairs(scores, _several(baseline), pairs, remarks)
    comparison = compare_scores(scores, chosen)
    _tell(remarks, *caveats.power_notes(comparison), *caveats.pairing_notes(scores, chosen))
    return comparison


def aggregate(
    scores: pd.DataFrame,
    baseline: str | Iterable[str] = (),
    pairs: Pairing = "baseline",
    *,
    reference: AnyPath | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The report's aggregate.csv."""
    remarks, scores = Remarks(), _as_scores(scores)
    scaled = list(suites(scores, read_reference(Path(reference)) if reference else {}))
    improvements = aggregates.improvement(scaled, choose_pairs(scores, _several(baseline), pairs, remarks), seed)
    _tell(remarks, *caveats.coverage_notes(scaled))
    return aggregates.with_improvement(aggregates.aggregate(scaled, seed), improvements)
