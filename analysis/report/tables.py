"""The report's tables: their captions, and how their numbers are shown."""

import math
from collections.abc import Callable

import pandas as pd

from ..read.names import sides
from ..read.record import Remarks
from ..scoring import published
from ..scoring.aggregate import IMPROVEMENT, with_bounds
from .formats import Table
from .markup import short_count

# A shown column is a function and the columns of data that it takes.
Column = tuple[Callable[..., str], *tuple[str, ...]]


def number(value: float) -> str:
    if pd.isna(value):
        return "n/a"
    return f"{value:.3g}" if 0 < abs(value) < 1 else f"{value:.2f}" if abs(value) < 1e4 else f"{value:.0f}"


def budget_label(steps: float) -> str:
    return "unknown" if math.isnan(steps) else short_count(steps)


def _word(value: object) -> str:
    return "n/a" if pd.isna(value) else str(value)


def _baseline(baseline: str, name: str) -> str:
    """Without the settings that the algorithm's name has just shown."""
    return "n/a" if pd.isna(baseline) else sides(name, baseline)[1]


def _winner(winner: str, *pair: str) -> str:
    return sides(*pair)[pair.index(winner)] if winner in pair else _word(winner)


def _spread(mean: float, std: float) -> str:
    return number(mean) if pd.isna(std) else f"{number(mean)} ± {number(std)}"


def _bounded(value: float, low: float, high: float) -> str:
    return "n/a" if pd.isna(value) else f"{value:.3f}" + ("" if pd.isna(low) else f" [{low:.3f}, {high:.3f}]")


def _interval(value: float, low: float, high: float) -> str:
    return number(value) + ("" if pd.isna(low) else f" [{number(low)}, {number(high)}]")


def _steps(start: float, end: float) -> str:
    first, last = (short_count(float(f"{step:.3g}")) for step in (start, end))
    return "n/a" if math.isnan(start) else last if first == last else f"{first}-{last}"


def _percent(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:+.2f}"


def _p(value: float) -> str:
    return "n/a" if math.isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


COLUMNS: dict[str, Column] = {
    "Measure": (lambda name: name.replace("_", " "), "measure"),
    "Setting": (_word, "setting"),
    "Suite": (_word, "protocol"),
    "Normalised by": (_word, "normalised_by"),
    "Type": (_word, "group"),
    "Environment": (_word, "env_id"),
    "Algorithm": (_word, "algorithm"),
    "Baseline": (_baseline, "baseline", "algorithm"),
    "Value": (_word, "value"),
    "Runs": (_word, "runs"),
    "Seed": (_word, "seed"),
    "Seeds": (_word, "seeds"),
    "Tasks": (_word, "games"),
    "Environments": (_word, "environments"),
    "Steps": (budget_label, "steps"),
    "Steps scored": (_steps, "from_step", "to_step"),
    "Score": (number, "score"),
    "Mean ± SD": (_spread, "mean", "std"),
    "Baseline ± SD": (_spread, "baseline_mean", "baseline_std"),
    "Seconds": (number, "seconds"),
    "Baseline seconds": (number, "baseline_seconds"),
    "Churn": (number, "churn"),
    "Action gap": (number, "action_gap"),
    "Entropy": (number, "entropy"),
    "Cut off": (lambda share: "n/a" if math.isnan(share) else f"{100 * share:.3g}%", "cut_off"),
    "Difference": (_interval, *with_bounds("difference")),
    "Winner": (_winner, "winner", "algorithm", "baseline"),
    "Gain %": (_percent, "improvement_pct"),
    "Change %": (_percent, "change_pct"),
    "p": (_p, "p_value"),
    "p (Holm)": (_p, "p_holm"),
    "Mean": (_bounded, *with_bounds("mean")),
    "Median": (_bounded, *with_bounds("median")),
    "IQM": (_bounded, *with_bounds("iqm")),
    "Optimality gap": (_bounded, *with_bounds("optimality_gap")),
    "Best": (_word, "best_count"),
    "Above human": (_word, "better_than_human_count"),
    "P(improvement)": (_bounded, *with_bounds(IMPROVEMENT)),
    "Other settings": (_word, "other_settings"),
}

ALWAYS_SHOWN = ("Mean ± SD", "Baseline ± SD", "Winner")  # though they are empty, which is news

# name: (title, caption)
HEADINGS = {
    "comparison": (
        "Comparison",
        "Mean {window}, on paired seeds. The difference has its 95% t interval. Gain is 100 (algorithm - baseline) / "
        "|baseline|. p is from the exact two-sided Wilcoxon signed-rank test, and Holm's correction runs over each "
        "pair's environments.",
    ),
    "summary": ("Summary", "Mean {window}, and the means of the other measures, over all seeds."),
    "aggregate": (
        "Aggregates",
        "Normalised scores, with 95% stratified bootstrap intervals. By human, 0 is random play and 1 is human. By "
        "range, they are the worst and the best run of this report in each environment. By reference, they are the low "
        "and high of the reference file. Best and Above human count tasks.",
    ),
    "sensitivity": ("Sensitivity", "Mean {window} at each value of a setting, with its 95% bootstrap interval."),
    "improvement": (
        "Probability of improvement",
        "The chance that a run beats one of the baseline's in a random environment, with its 95% interval.",
    ),
    "runtime": (
        "Run times",
        "Mean seconds of a run, on paired seeds. Gain is in speed: 100 (baseline - new) / new.",
    ),
    "diagnostics": ("Churn, action gap and entropy", "Each run's mean over training, tested as the returns are."),
    "published_returns": (
        "Beside the ES-C51 paper's returns",
        "Table 3 of Tandon, Vamplew and Foale, over the last 10% of episodes. Its budgets are inferred from its "
        "settings and run times; its text speaks of 0.75M steps.",
    ),
    "published_runtime": (
        "Beside the ES-C51 paper's run times",
        "Seconds, from Table 2 of Tandon, Vamplew and Foale, on their hardware and with budgets inferred.",
    ),
    "published_dopamine": (
        "Beside Dopamine's returns",
        "Means of Google Dopamine's five published runs a game, with sticky actions, at the budget nearest to ours.",
    ),
    "published_aggregate": (
        "Beside Dopamine's aggregates",
        "Human-normalised scores over the games of the table beside Dopamine's returns, from each game's mean.",
    ),
    "scores": ("Runs", "Each run's mean {window}, and its mean diagnostics over training."),
    "left_out": ("Left out", "What was found and not used."),
}


def _shown(data: pd.DataFrame) -> pd.DataFrame:
    """Every column of COLUMNS that the data can fill."""
    shown = {
        heading: [show(*row) for row in data[columns].itertuples(index=False)]
        for heading, (show, *columns) in COLUMNS.items()
        if set(columns) <= set(data)
        and (heading in ALWAYS_SHOWN or any(cell != "" for cell in data[columns[0]].dropna()))
    }
    if "Environment" in shown:  # an id already shows its type
        shown.pop("Type", None)
    return pd.DataFrame(shown)


def table(name: str, data: pd.DataFrame, window: str = "", shown: pd.DataFrame | None = None) -> Table:
    title, caption = HEADINGS[name]
    return Table(name, title, caption.format(window=window), data, _shown(data) if shown is None else shown)


def left_out_table(remarks: Remarks) -> Table:
    data = pd.DataFrame(remarks.left_out, columns=["source", "reason"], dtype=object)
    return table("left_out", data, shown=data.rename(columns=str.capitalize))


def _side_by_side(name: str, beside: pd.DataFrame) -> Table:
    """Environments by algorithms, with the longer of the two running down, and each figure's budget next to it."""
    cells: dict[str, dict[str, str]] = {}
    for label, row in zip(published.labels(beside), beside.itertuples(), strict=True):
        budget = "" if math.isnan(row.steps) else f" at {budget_label(row.steps)}"
        cells.setdefault(row.env_id, {})[label] = number(row.mean) + budget
    grid = pd.DataFrame(cells).fillna("n/a").rename_axis(index="Algorithm", columns="Environment")
    return table(name, beside, shown=(grid if len(grid) > len(cells) else grid.T).reset_index(allow_duplicates=True))


def published_tables(scores: pd.DataFrame, seed: int) -> list[Table]:
    besides = {
        "published_returns": published.beside_paper(scores, "score"),
        "published_runtime": published.beside_paper(scores, "seconds"),
        "published_dopamine": published.beside_dopamine(scores),
    }
    tables = [_side_by_side(name, beside) for name, beside in besides.items() if len(beside)]
    if len(dopamine := besides["published_dopamine"]):
        tables.append(table("published_aggregate", published.dopamine_aggregates(dopamine, seed)))
    return tables
