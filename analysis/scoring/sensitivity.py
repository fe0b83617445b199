"""Score against each setting that varies among the runs of one experiment."""

import numpy as np
import pandas as pd

from ..read.names import UNSET, without_settings
from ..read.record import Value, listing
from ..read.settings import plain
from . import stats
from .aggregate import with_bounds
from .compare import CELL, without_survivors
from .groups import LENGTH
from .selection import setting_columns

COLUMNS = ["setting", "env_id", "algorithm", "value", "runs", *with_bounds("mean"), "other_settings"]


def by_size(value: Value) -> tuple[bool, Value]:
    """Numbers, and then words."""
    return isinstance(value, str), value


def _balanced(runs: pd.DataFrame, key: str, others: list[str]) -> tuple[pd.DataFrame, str]:
    """The runs in which only `key` makes the difference between its values, and what became of the other settings."""
    if not others:
        return runs, ""
    crossings = [rows for _, rows in runs.groupby(others, sort=False)]
    widest = max(crossings, key=lambda rows: rows[key].nunique())
    if widest[key].nunique() == 1:
        return runs, f"{listing(others)} changing with it"
    kept = pd.concat([rows for rows in crossings if set(rows[key]) == set(widest[key])])
    told = [
        f"averaged over {other}" if kept[other].nunique() > 1 else f"{other}={kept[other].iloc[0]}" for other in others
    ]
    return kept, ", ".join(told)


def _points(runs: pd.DataFrame, key: str, swept: list[str], seed: int) -> list[tuple]:
    # A setting that only ever changes along with this one, as v_min may with v_max, is part of it.
    twins = [other for other in swept if runs.groupby([key, other], sort=False).ngroups == runs[other].nunique()]
    twins = [other for other in twins if runs[other].nunique() == runs[key].nunique() and other != key]
    runs, told = _balanced(runs, key, [other for other in swept if other != key and other not in twins])
    told = f"{listing(twins)} changing with it, {told}".rstrip(", ") if twins else told
    points = []
    for value in sorted(runs[key].unique(), key=by_size):
        cells = [scores.to_numpy(float) for _, scores in runs[runs[key] == value].groupby("algorithm")["score"]]
        points.append((value, sum(map(len, cells)), *stats.estimate(stats.mean, cells, seed), told))
    return points


def sensitivity(scores: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The mean score at each value. An experiment that has the setting and kept it fixed gives one point."""
    keys = setting_columns(scores)
    runs = without_survivors(scores).reset_index(drop=True)
    for key in keys:
        runs[key] = pd.Series([UNSET if pd.isna(value) else plain(value) for value in runs[key]], dtype=object)
    keys = [key for key in keys if runs.groupby(CELL)[key].nunique().max() == 1]
    experiments = runs["algorithm"].map({name: without_settings(name, keys)[0] for name in set(runs["algorithm"])})
    studies = {}
    for cell, rows in runs.groupby([runs["env_id"], experiments], sort=False):
        usual = rows[~rows["stray"]]
        if any(rows[key].nunique() > usual[key].nunique() for key in LENGTH.intersection(keys)):
            rows = usual
        studies[cell] = rows, [key for key in keys if rows[key].nunique() > 1]
    table = []
    for key in keys:
        varied_in = {env_id for (env_id, _), (_, swept) in studies.items() if key in swept}
        for cell, (rows, swept) in studies.items():
            if cell[0] in varied_in and not np.all(rows[key] == UNSET):
                table += [(key, *cell, *point) for point in _points(rows, key, swept, seed)]
    values = pd.Series([row[3] for row in table], dtype=object)
    return pd.DataFrame(table, columns=COLUMNS).assign(value=values)
