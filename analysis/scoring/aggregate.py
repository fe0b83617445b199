"""Scores summed up over each suite of environments, after the MWG paper and Agarwal et al. (2021)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..read.discover import progress
from . import stats
from .pairs import Pair
from .suites import Suite

ESTIMATES = {"mean": stats.mean, "median": stats.median, "iqm": stats.iqm, "optimality_gap": stats.optimality_gap}
IMPROVEMENT = "probability_of_improvement"
NO_VALUE = np.full(3, np.nan)
COUNTS = ["best_count", "better_than_human_count"]


def with_bounds(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_low", "_high")]


LAST = [*with_bounds("optimality_gap"), "normalised_by"]


def is_whole(strata: stats.Strata) -> bool:
    """Whether there are runs, and every one has a score."""
    return len(strata) > 0 and not any(np.isnan(runs).any() for runs in strata)


def aggregate(suites: Sequence[Suite], seed: int) -> pd.DataFrame:
    """The MWG paper's Table I, with the interquartile mean, the optimality gap and intervals."""
    rows = []
    for suite in suites:
        # The best count needs no scale, but it does need every contender.
        contenders = suite.runs[suite.runs["score"].notna().groupby(suite.runs["algorithm"]).transform("all")]
        means = contenders.groupby(["env_id", "algorithm"])["score"].mean().unstack().dropna()
        best = means.eq(means.max(axis=1), axis=0).sum()
        for name, by_env in suite.strata("normalised").items():
            games = list(by_env.values())
            row = {"protocol": suite.name, "algorithm": name, "games": len(games), "normalised_by": suite.normalised_by}
            if name in best and is_whole(games):
                for key, statistic in ESTIMATES.items():
                    row.update(zip(with_bounds(key), stats.estimate(statistic, games, seed), strict=True))
                if suite.normalised_by == "human":
                    row["better_than_human_count"] = sum(game.mean() > 1 for game in games)
            rows.append(row | {"best_count": best.get(name)})
    columns = ["protocol", "algorithm", "games", *with_bounds("mean", "median", "iqm"), *COUNTS, *LAST]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(COUNTS, "Int64"))


def improvement(suites: Sequence[Suite], pairs: Sequence[Pair], seed: int) -> pd.DataFrame:
    """The probability of improvement. It needs no scale, so it covers every environment that a pair shares."""
    rows = []
    for suite in suites:
        strata = suite.strata("score")
        for pair in progress("Comparing", "pair", pairs):
            new, old = (strata.get(name, {}) for name in pair)
            if sides := [side[env_id] for env_id in new if env_id in old for side in (new, old)]:
                values = stats.estimate(stats.probability_of_improvement, sides, seed) if is_whole(sides) else NO_VALUE
                rows.append((suite.name, *pair, len(sides) // 2, *values))
    return pd.DataFrame(rows, columns=["group", "algorithm", "baseline", "environments", *with_bounds(IMPROVEMENT)])


def with_improvement(aggregates: pd.DataFrame, improvements: pd.DataFrame) -> pd.DataFrame:
    """Each algorithm's row, with its probability of improvement on its first baseline."""
    first = improvements.drop_duplicates(["group", "algorithm"]).drop(columns="environments")
    table = aggregates.merge(first.rename(columns={"group": "protocol"}), how="left", on=["protocol", "algorithm"])
    return table[[*table.columns.drop(LAST), *LAST]]
