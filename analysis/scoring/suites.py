"""Scores put on one scale within each suite of environments, so that they can be summed up over it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import UsageError
from ..read.envs import describe, game_name, human_scores
from ..read.record import listing
from ..read.reference import Reference
from .compare import without_survivors
from .selection import algorithms


class Suite(NamedTuple):
    name: str
    normalised_by: str
    """reference, human or range"""
    runs: pd.DataFrame
    """with the column `normalised`"""
    unscaled: list[str]
    """the environments that have no place on the scale"""

    def strata(self, column: str) -> dict[str, dict[str, np.ndarray]]:
        """By algorithm and environment. Where a seed has no score, all of that environment's values are NaN."""
        runs = self.runs[~self.runs["env_id"].isin(self.unscaled)] if column == "normalised" else self.runs
        values = runs[column].to_numpy()
        strata: dict[str, dict[str, np.ndarray]] = {name: {} for name in algorithms(self.runs)}
        for (name, env_id), at in sorted(runs.groupby(["algorithm", "env_id"]).indices.items()):
            strata[name][env_id] = values[at]
        return strata


def _game_bounds(env_id: str, by_game: Reference) -> tuple[float, float] | None:
    """Another mode or difficulty is another game."""
    env = describe(env_id)
    return by_game.get(env.game) if env.atari and "mode=" not in env_id and "difficulty=" not in env_id else None


def suites(scores: pd.DataFrame, reference: Reference) -> Iterator[Suite]:
    """A suite is scaled by the user's reference, or else by human scores, or else by its own runs' range."""
    by_game = {game_name(name): bounds for name, bounds in reference.items()}
    given = {env_id: reference.get(env_id) or _game_bounds(env_id, by_game) for env_id in scores["env_id"].unique()}
    if reference and not any(given.values()):
        raise UsageError(f"--reference has none of the environments {listing(given)}; it has {listing(reference)}")
    scores = scores[~scores["stray"]]
    for name, runs in scores.groupby(scores["env_id"].map(lambda env_id: describe(env_id).group), sort=False):
        ranges = runs.groupby("env_id", sort=False)["score"].agg(["min", "max"])
        # A range depends on who ran, so it is fair only where everyone did, if there is such a place.
        everyone = runs.groupby("env_id", sort=False)["algorithm"].nunique() == runs["algorithm"].nunique()
        ranges["fair"] = (ranges["min"] < ranges["max"]) & (everyone | (not everyone.any()))
        scales = {
            "reference": {env_id: given[env_id] for env_id in ranges.index},
            "human": {env_id: _game_bounds(env_id, human_scores()) for env_id in ranges.index},
            "range": {env_id: (low, high) if fair else None for env_id, low, high, fair in ranges.itertuples()},
        }
        basis = next((basis for basis, bounds in scales.items() if any(bounds.values())), "range")
        low, high = np.array([scales[basis][env_id] or (np.nan, np.nan) for env_id in runs["env_id"]]).T
        runs = without_survivors(runs)
        unscaled = [env_id for env_id, bounds in scales[basis].items() if not bounds]
        yield Suite(name, basis, runs.assign(normalised=(runs["score"] - low) / (high - low)), unscaled)
