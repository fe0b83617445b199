"""Scores summed up over the games of each Atari protocol, after the MWG paper and Agarwal et al. (2021)."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ..read.envs import describe, human_normalised
from ..read.names import Pair
from . import stats

ESTIMATES = {"mean": stats.mean, "median": stats.median, "iqm": stats.iqm}
IMPROVEMENT = "probability_of_improvement"


def with_bounds(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_low", "_high")]


def by_group(scores: pd.DataFrame) -> Iterator[tuple[str, bool, pd.DataFrame]]:
    """Each type of environment, whether it is Atari, and its runs with their human-normalised scores."""
    groups = scores["env_id"].map(lambda env_id: describe(env_id).group)
    for group, runs in scores.assign(normalised=human_normalised(scores)).groupby(groups, sort=False):
        yield group, describe(runs["env_id"].iloc[0]).atari, runs


def strata(runs: pd.DataFrame, algorithm: str, column: str) -> dict[str, np.ndarray]:
    own = runs[runs["algorithm"] == algorithm].dropna(subset=column)
    return {env_id: values.to_numpy() for env_id, values in own.groupby("env_id")[column]}


def aggregate(scores: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The MWG paper's Table I, with the interquartile mean and intervals."""
    rows = []
    for protocol, atari, runs in by_group(scores):
        if not atari:
            continue
        # The best count needs no human score, but it does need every contender.
        means = runs.pivot_table("score", "env_id", "algorithm", dropna=False)
        best = means.dropna().eq(means.dropna().max(axis=1), axis=0).sum()
        for name in means:
            games = list(strata(runs, name, "normalised").values())
            row = {"protocol": protocol, "algorithm": name, "games": len(games), "best_count": best[name]}
            row["better_than_human_count"] = sum(game.mean() > 1 for game in games)
            # A generator of its own, so that adding an algorithm doesn't move the others' intervals.
            resampled = stats.resample(games, np.random.default_rng(seed))
            for key, estimate in ESTIMATES.items() if games else ():
                values = float(estimate(games)), *stats.interval(estimate(resampled), games)
                row.update(zip(with_bounds(key), values, strict=True))
            rows.append(row)
    counts = ["best_count", "better_than_human_count"]
    return pd.DataFrame(rows, columns=["protocol", "algorithm", "games", *with_bounds(*ESTIMATES), *counts])


def improvement(scores: pd.DataFrame, pairs: Sequence[Pair], seed: int) -> pd.DataFrame:
    """The probability of improvement. It needs no normalising, so it covers every type of environment."""
    rows = []
    for group, _, runs in by_group(scores):
        for pair in pairs:
            sides = [strata(runs, name, "score") for name in pair]
            if shared := sorted(sides[0].keys() & sides[1].keys()):
                new, old = ([side[env_id] for env_id in shared] for side in sides)
                rng = np.random.default_rng(seed)
                resampled = stats.probability_of_improvement(stats.resample(new, rng), stats.resample(old, rng))
                estimate = float(stats.probability_of_improvement(new, old))
                rows.append((group, *pair, len(shared), estimate, *stats.interval(resampled, new + old)))
    return pd.DataFrame(rows, columns=["group", "algorithm", "baseline", "environments", *with_bounds(IMPROVEMENT)])


def with_improvement(aggregates: pd.DataFrame, improvements: pd.DataFrame) -> pd.DataFrame:
    """Each algorithm's row, with its probability of improvement on its first baseline."""
    first = improvements.drop_duplicates(["group", "algorithm"]).drop(columns="environments")
    return aggregates.merge(first.rename(columns={"group": "protocol"}), how="left", on=["protocol", "algorithm"])


def coverage_notes(scores: pd.DataFrame) -> Iterator[str]:
    for protocol, atari, runs in by_group(scores):
        if not atari:
            continue
        if len(unknown := runs["env_id"][runs["normalised"].isna()].unique()):
            yield f"No human score is known for {', '.join(unknown)}; the normalised figures leave them out."
        for name, env_ids in runs.groupby("algorithm")["env_id"]:
            if lacking := sorted(set(runs["env_id"]) - set(env_ids)):
                yield (
                    f"{name} lacks {', '.join(lacking)}, so its aggregates for {protocol} cover other games than"
                    " its rivals', and the best count leaves these out."
                )
