"""Algorithm against baseline in each environment, with seeds paired by number."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ..read.envs import describe
from ..read.record import DIAGNOSTICS
from . import stats
from .pairs import Pair

PAIR = ["algorithm", "baseline"]
CELL = ["env_id", "algorithm"]
KEYS = ["env_id", "group", *PAIR, "seeds"]
MOMENTS = ["mean", "std", "baseline_mean", "baseline_std"]
DIFFERENCE = ["difference", "difference_low", "difference_high"]
WINDOW = ["from_step", "to_step"]

Side = dict[str, np.ndarray]  # one algorithm's runs in one environment, by column


def without_survivors(scores: pd.DataFrame, measure: str = "score") -> pd.DataFrame:
    """The runs that have the measure. Where a seed lost it along with its score, it is NaN for every seed."""
    lost = (scores["score"].isna() & scores[measure].isna()).groupby([scores[key] for key in CELL]).transform("any")
    return scores.assign(**{measure: scores[measure].mask(lost)})[lost | scores[measure].notna()]


def meetings(scores: pd.DataFrame, pairs: Sequence[Pair]) -> Iterator[tuple[Pair, str, Side, Side]]:
    """Both sides' runs, for each pair and each environment that they share."""
    scores = scores[~scores["stray"]]
    columns = {name: column.to_numpy() for name, column in scores.items()}
    rows = scores.groupby(CELL).indices
    sides = {cell: {name: column[at] for name, column in columns.items()} for cell, at in rows.items()}
    envs = sorted(map(describe, set(scores["env_id"])), key=lambda env: (env.atari, env.variant, env.group, env.id))
    for name, baseline in pairs:
        for env in envs:
            if (env.id, name) in sides and (env.id, baseline) in sides:
                yield (name, baseline), env.id, sides[env.id, name], sides[env.id, baseline]


def _moments(values: np.ndarray) -> tuple[float, float]:
    centre = values.sum() / len(values)
    return centre, math.sqrt((values - centre) @ (values - centre) / (len(values) - 1)) if len(values) > 1 else np.nan


def _contest(new: Side, old: Side, measure: str) -> tuple:
    """Seeds, moments, the difference with its interval, p, the lead's sign, and the steps that were scored."""
    shared, *places = np.intersect1d(new["seed"], old["seed"], return_indices=True)
    at_new, at_old = places if len(shared) else (slice(None), slice(None))
    x, y = new[measure][at_new], old[measure][at_old]
    moments = (*_moments(x), *_moments(y))
    window = (
        np.fmin.reduce([*new["from_step"][at_new], *old["from_step"][at_old]]),
        np.fmax.reduce([*new["to_step"][at_new], *old["to_step"][at_old]]),
    )
    if np.isnan(moments[0] + moments[2]):
        return len(shared), *moments, np.nan, np.nan, np.nan, np.nan, np.nan, *window
    gap = moments[0] - moments[2]
    gaps = stats.differences(x, y) if len(shared) else np.empty(0)
    margin = stats.t_margin(gaps) if len(shared) else stats.t_margin(x, y)
    # One seed says nothing of how seeds vary, so it gives no lead.
    lead = np.sign(stats.differences(moments[0], moments[2])) if min(len(x), len(y)) > 1 else np.nan
    return len(shared), *moments, gap, gap - margin, gap + margin, stats.wilcoxon_p(gaps), lead, *window


def _paired(scores: pd.DataFrame, pairs: Sequence[Pair], measure: str) -> pd.DataFrame:
    runs = without_survivors(scores, measure) if scores[measure].notna().any() else scores[:0]
    rows = [
        (env_id, describe(env_id).group, *pair, *_contest(new, old, measure))
        for pair, env_id, new, old in meetings(runs, pairs)
    ]
    table = pd.DataFrame(rows, columns=[*KEYS, *MOMENTS, *DIFFERENCE, "p_value", "lead", *WINDOW])
    return table.assign(p_holm=table.groupby(PAIR)["p_value"].transform(stats.holm))


def _judged(table: pd.DataFrame, lead: pd.Series, new: str, old: str) -> pd.DataFrame:
    winner = table["algorithm"].where(lead > 0, table["baseline"]).mask(lead == 0, "tie").mask(lead.isna())
    return table.assign(winner=winner, improvement_pct=list(map(stats.percent_change, table[new], table[old])))


def compare_scores(scores: pd.DataFrame, pairs: Sequence[Pair]) -> pd.DataFrame:
    """The ES-C51 paper's Table 3, with an interval for the difference."""
    table = _paired(scores, pairs, "score")
    table = _judged(table, table["lead"], "mean", "baseline_mean")
    return table[[*KEYS, *MOMENTS, "winner", "improvement_pct", "p_value", "p_holm", *DIFFERENCE, *WINDOW]]


def compare_times(scores: pd.DataFrame, pairs: Sequence[Pair]) -> pd.DataFrame:
    """Its Table 2, whose improvement is the gain in speed: 100 (baseline - new) / new."""
    table = _paired(scores, pairs, "seconds")
    table = _judged(table, -table["lead"], "baseline_mean", "mean")
    table = table[[*KEYS, "mean", "baseline_mean", "winner", "improvement_pct", *DIFFERENCE]]
    return table.rename(columns={"mean": "seconds", "baseline_mean": "baseline_seconds"})


def compare_diagnostics(scores: pd.DataFrame, pairs: Sequence[Pair]) -> pd.DataFrame:
    """The same test on churn, action gap and entropy. Neither more nor less is better, so there is no winner."""
    table = pd.concat([_paired(scores, pairs, measure).assign(measure=measure) for measure in DIAGNOSTICS])
    table["change_pct"] = list(map(stats.percent_change, table["mean"], table["baseline_mean"]))
    return table[["measure", *KEYS, *MOMENTS, "change_pct", "p_value", "p_holm", *DIFFERENCE]].reset_index(drop=True)


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """Each algorithm's means over all its seeds, in each environment."""
    cells = scores.groupby(CELL, sort=False)
    moments = without_survivors(scores).groupby(CELL, sort=False)["score"].agg(seeds="size", mean="mean", std="std")
    measures = dict.fromkeys(["steps", "seconds", *DIAGNOSTICS], "mean")
    return moments.join(cells.agg(measures | {"from_step": "min", "to_step": "max", "cut_off": "mean"})).reset_index()
