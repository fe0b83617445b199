"""Algorithm against baseline in each environment, with seeds paired by number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from ..read.envs import describe
from ..read.names import Pair
from ..read.record import DIAGNOSTICS
from . import stats

PAIR = ["algorithm", "baseline"]
KEYS = ["env_id", "group", *PAIR, "seeds"]
MOMENTS = ["mean", "std", "baseline_mean", "baseline_std"]


def _meetings(scores: pd.DataFrame, pairs: Sequence[Pair]) -> Iterator[tuple[Pair, str, pd.DataFrame, pd.DataFrame]]:
    """Both sides' runs, by seed, for each pair and each environment that they share."""
    cells = {key: runs.set_index("seed") for key, runs in scores.groupby(["algorithm", "env_id"])}
    envs = sorted(map(describe, set(scores["env_id"])), key=lambda env: (env.atari, env.variant, env.group, env.id))
    for name, baseline in pairs:
        for env_id in (env.id for env in envs):
            if (name, env_id) in cells and (baseline, env_id) in cells:
                yield (name, baseline), env_id, cells[name, env_id], cells[baseline, env_id]


def _paired(scores: pd.DataFrame, pairs: Sequence[Pair], measure: str) -> pd.DataFrame:
    rows = []
    for pair, env_id, *sides in _meetings(scores.dropna(subset=measure), pairs):
        new, old = (side[measure] for side in sides)
        differences = (new - old).dropna()
        if len(differences):
            new, old = new[differences.index], old[differences.index]
        moments = new.mean(), new.std(), old.mean(), old.std()
        p_value = stats.wilcoxon_p(differences.to_numpy())
        rows.append((env_id, describe(env_id).group, *pair, len(differences), *moments, p_value))
    table = pd.DataFrame(rows, columns=[*KEYS, *MOMENTS, "p_value"])
    return table.assign(p_holm=table.groupby(PAIR)["p_value"].transform(stats.holm))


def _judged(table: pd.DataFrame, new: str, old: str) -> pd.DataFrame:
    """With the algorithm as the winner where column `new` is above column `old`."""
    winner = table["algorithm"].where(table[new] > table[old], table["baseline"]).mask(table[new] == table[old], "tie")
    return table.assign(winner=winner, improvement_pct=list(map(stats.percent_change, table[new], table[old])))


def compare_scores(scores: pd.DataFrame, pairs: Sequence[Pair]) -> pd.DataFrame:
    """The ES-C51 paper's Table 3."""
    table = _judged(_paired(scores, pairs, "score"), "mean", "baseline_mean")
    return table[[*KEYS, *MOMENTS, "winner", "improvement_pct", "p_value", "p_holm"]]


def compare_times(scores: pd.DataFrame, pairs: Sequence[Pair]) -> pd.DataFrame:
    """Its Table 2, whose improvement is the gain in speed: 100 (baseline - new) / new."""
    table = _judged(_paired(scores, pairs, "seconds"), "baseline_mean", "mean")
    table = table[[*KEYS, "mean", "baseline_mean", "winner", "improvement_pct"]]
    return table.rename(columns={"mean": "seconds", "baseline_mean": "baseline_seconds"})


def compare_diagnostics(scores: pd.DataFrame, pairs: Sequence[Pair]) -> pd.DataFrame:
    """The same test on churn, action gap and entropy. Neither more nor less is better, so there is no winner."""
    table = pd.concat([_paired(scores, pairs, measure).assign(measure=measure) for measure in DIAGNOSTICS])
    table["change_pct"] = list(map(stats.percent_change, table["mean"], table["baseline_mean"]))
    return table[["measure", *KEYS, *MOMENTS, "change_pct", "p_value", "p_holm"]].reset_index(drop=True)


def pairing_notes(scores: pd.DataFrame, pairs: Sequence[Pair]) -> Iterator[str]:
    """What the comparison leaves out, and where its two sides had different budgets."""
    compared = set()
    for (name, baseline), env_id, new, old in _meetings(scores, pairs):
        compared |= {(name, env_id), (baseline, env_id)}
        where = f"{name} against {baseline} in {env_id}"
        if new.index.intersection(old.index).empty:
            yield f"{where}: no seed is shared, so the means cover all seeds and there is no test."
        elif unpaired := [
            f"{', '.join(map(str, seeds))} ({side})"
            for side, seeds in ((name, new.index.difference(old.index)), (baseline, old.index.difference(new.index)))
            if len(seeds)
        ]:
            yield f"{where}: unpaired seeds are left out of the comparison: {' and '.join(unpaired)}."
        if len(budgets := sorted({*new["steps"].dropna(), *old["steps"].dropna()})) > 1:
            yield f"{where}: the runs' lengths differ, from {budgets[0]:,.0f} to {budgets[-1]:,.0f} steps."
    if scores["algorithm"].nunique() > 1:
        for name, env_ids in scores.groupby("algorithm")["env_id"]:
            if alone := [env_id for env_id in env_ids.unique() if (name, env_id) not in compared]:
                yield f"{name} is compared with nothing in {', '.join(alone)}."


def power_notes(comparison: pd.DataFrame) -> Iterator[str]:
    """Where the test can't reach significance, whatever the scores."""
    limits = defaultdict(list)
    for (name, baseline), rows in comparison.dropna(subset="p_value").groupby(PAIR, sort=False):
        best = rows["seeds"].map(stats.smallest_p)
        pair = f"{name} against {baseline}"
        if (weak := best >= stats.ALPHA).any():
            where = "" if weak.all() else f" in {', '.join(rows['env_id'][weak])}"
            limits[f"{where}, as p < {stats.ALPHA} takes 6 paired seeds"].append(pair)
        if not weak.all() and best.min() * len(rows) >= stats.ALPHA:
            limits[f" after Holm's correction over {len(rows)} environments"].append(pair)
    for limit, pairs in limits.items():
        yield f"There are too few seeds for any result to be significant{limit}: {', '.join(pairs)}."
