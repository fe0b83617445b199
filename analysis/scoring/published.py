"""Published figures beside ours, where the environment and its protocol match."""

import math

import pandas as pd

from ..read.envs import DOPAMINE_PROTOCOLS, describe, read_data
from .aggregate import LAST, aggregate, with_bounds
from .compare import without_survivors
from .suites import suites

COLUMNS = ["env_id", "algorithm", "source", "steps", "mean"]
DOPAMINE_BUDGETS = {10_000_000: "score_10m_steps", 50_000_000: "score_50m_steps"}
OURS = "this report"


def _beside(published: list[tuple], scores: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Our means and the published ones, in the environments that have both."""
    theirs = pd.DataFrame(published, columns=COLUMNS)
    runs = without_survivors(scores, measure).dropna(subset=measure)
    runs = runs[runs["env_id"].isin(theirs["env_id"])]
    if measure == "score":  # the published figures are of training returns, at the end
        runs = runs[runs["scored"].isin(["", "final"])]
    ours = runs.groupby(["env_id", "algorithm"], sort=False).agg(steps=("steps", "max"), mean=(measure, "mean"))
    theirs = theirs[theirs["env_id"].isin(runs["env_id"])]
    return pd.concat([ours.reset_index().assign(source=OURS), theirs], ignore_index=True)[COLUMNS]


def beside_paper(scores: pd.DataFrame, measure: str) -> pd.DataFrame:
    """The ES-C51 paper's returns ("score") or run times ("seconds")."""
    name, suffix = {"score": ("es_c51_table3", "mean"), "seconds": ("es_c51_table2", "seconds")}[measure]
    rows = [
        (row["env_id"], algorithm, "paper", 500_000 if row["group"] == "classic" else 10_000_000, row[column])
        for row in read_data(name).to_dict("records")
        for algorithm, column in (("ES-C51", f"es_{suffix}"), ("QL-C51", f"ql_{suffix}"))
    ]
    return _beside(rows, scores, measure)


def beside_dopamine(scores: pd.DataFrame) -> pd.DataFrame:
    """Dopamine's returns at its published budget nearest to ours, or at its longest when ours is unknown."""
    published, rows = read_data("dopamine_means"), []
    sticky = scores[scores["env_id"].map(lambda env_id: describe(env_id).group in DOPAMINE_PROTOCOLS)]
    ours = sticky["steps"][~sticky["stray"]].max()
    budget = max(DOPAMINE_BUDGETS) if math.isnan(ours) else min(DOPAMINE_BUDGETS, key=lambda steps: abs(steps - ours))
    for env_id in sticky["env_id"].unique():
        for row in published[published["game"] == describe(env_id).game].to_dict("records"):
            rows.append((env_id, row["algorithm"], "Dopamine", budget, row[DOPAMINE_BUDGETS[budget]]))
    return _beside(rows, scores, "score")


def labels(beside: pd.DataFrame) -> pd.Series:
    """Each row's algorithm with its source, unless it is ours."""
    return beside["algorithm"].where(beside["source"] == OURS, beside["algorithm"] + " (" + beside["source"] + ")")


def dopamine_aggregates(beside: pd.DataFrame, seed: int) -> pd.DataFrame:
    """From each game's mean, which is all that is published here, so there is no interquartile mean."""
    means = beside.assign(algorithm=labels(beside), score=beside["mean"].astype(float), stray=False)
    totals = aggregate([suite for suite in suites(means, {}) if suite.normalised_by == "human"], seed)
    totals = totals.drop(columns=[*with_bounds("iqm"), *LAST])
    return totals.join(means.groupby("algorithm")["steps"].max(), on="algorithm")
