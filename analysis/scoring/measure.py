"""One run's logs, reduced to its score, its mean diagnostics and its curves."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..read.envs import time_limit
from ..read.record import DIAGNOSTICS, Record, Series
from .curves import by_step, thinned
from .method import Method

# Every script logs these, and they tell nothing that the other curves don't.
UNDRAWN = {"losses/loss", "losses/q_values", "charts/SPS", "charts/tau", "charts/epsilon", "eval/episodic_return"}
SHORT_LIMIT = 1000  # steps; an agent can't stay stuck in episodes that end this soon
RETURNS, EVALUATIONS = ("return", "training"), ("return", "evaluation")
CurveKey = str | tuple[str, str]  # a metric's tag, or one of the two above


@dataclass(frozen=True)
class Entry(Record):
    """A run that has been measured. It no longer holds its logs, if they can be read again."""

    curves: dict[CurveKey, Series] = field(default_factory=dict)
    logged: bool = False
    """false for a row of a score file"""
    episodes: int = 0
    longest_gap: float = 0.0
    unusable: str = ""
    """why its files can't give a score, which says nothing of how well it did"""
    unscored: str = ""
    """why the run itself gave no score. It did badly, so the other seeds alone would flatter their algorithm"""


def _window(series: Series, steps: float, method: Method) -> np.ndarray:
    """Which episodes are scored. Those that end at one step, as in an evaluation, go in together."""
    if method.score.endswith("auc"):
        return np.ones(len(series.steps), bool)
    # Rounded first, because 0.1 * 30 is a little over 3.
    if method.last_of == "steps":
        return series.steps > round((1 - method.last) * steps, 3)
    return series.steps >= series.steps[-max(math.ceil(round(method.last * len(series.steps), 9)), 1)]


def _area(series: Series) -> float:
    """The area under the curve over its width: each return counts for the steps since the one before."""
    steps, values, *_ = by_step(series)
    return float(np.average(values, weights=np.diff(steps, prepend=0)) if steps[-1] else values[0])


def _score(series: Series, window: np.ndarray, method: Method) -> dict[str, float]:
    scored = series.where(window)
    score = _area(scored) if method.score.endswith("auc") else float(scored.values.mean())
    # An evaluation is at a step. A training episode starts where the one before it ended.
    start = scored.steps[0] if method.evaluates else series.steps[~window].max(initial=0)
    cut_off = {} if scored.cut_off is None else {"cut_off": float(scored.cut_off.mean())}
    return {"score": score, "from_step": float(start), "to_step": scored.end, **cut_off}


def _evaluation_faults(record: Record, series: Series) -> dict[str, str]:
    if not len(series.steps):
        return {"unusable": "empty: no evaluation; train with --eval-frequency, or leave out --score eval"}
    ours, counts = record.tool == "distrl", np.unique(series.steps, return_counts=True)[1]
    stops_early = record.steps - series.end > (0 if ours else 2 * series.longest_gap)
    if record.state == "finished" and (stops_early or (ours and counts[-1] < min(counts[:-1], default=0))):
        return {"unusable": f"its evaluations are cut short, at step {series.end:,.0f} of {record.steps:,.0f}"}
    return {}


def _training_faults(record: Record, series: Series, evaluated: bool) -> dict[str, str]:
    """A long stretch with no episode at the end of a run is an agent that is stuck, or a log that has lost rows."""
    if not len(series.steps) and evaluated and record.tool != "distrl":
        return {"unusable": "empty: it has evaluations and no training episodes; --score eval takes it in"}
    silence = (record.steps - series.end) / record.parallel
    long = silence > 3 * series.longest_gap and record.steps - series.end > 0.1 * record.steps
    since = f"no episode ends from step {series.end:,.0f} to {record.steps:,.0f}"
    limit = time_limit(record.env_id)
    if silence > max(limit, series.longest_gap) and (long or record.tool == "distrl"):
        return {"unusable": f"damaged: its episodes are cut short: {since}, which is past the time limit"}
    if not len(series.steps):
        return {"unscored": "empty: no finished episode"}
    return {"unscored": f"stuck or cut short: {since}"} if long and limit > SHORT_LIMIT else {}


def measured(record: Record, method: Method) -> Entry:
    entry = Entry(**vars(record))  # a run that is measured again keeps what it has gained
    if record.logs is None:
        return entry if "score" in record.measures else replace(entry, unscored="empty: no finite score")
    if record.state == "diverged":
        return replace(entry, logs=None, logged=True, measures={}, notes=(), unscored=record.notes[0])
    episodes, evaluations, metrics = record.logs
    series = evaluations if method.evaluates else episodes
    if method.evaluates:
        faults = _evaluation_faults(record, series)
    else:
        faults = _training_faults(record, series, len(evaluations.steps) > 0)
    logged = {tag: each for tag, each in metrics.items() if len(each.steps) and tag not in UNDRAWN}
    measures = record.measures | {
        name: float(logged[tag].values.mean()) for name, tag in DIAGNOSTICS.items() if tag in logged
    }
    if not faults and (window := _window(series, record.steps, method)).any():
        measures |= _score(series, window, method)
    elif not faults:
        fault = f"empty: no episode ends in the scored window, up to step {record.steps:,.0f}"
        faults = {"unusable" if method.evaluates else "unscored": fault}
    curves: dict[CurveKey, Series] = {tag: thinned(each) for tag, each in logged.items()}
    curves |= {key: thinned(each) for key, each in ((RETURNS, episodes), (EVALUATIONS, evaluations)) if len(each.steps)}
    return replace(
        entry,
        logs=None if record.reread else record.logs,
        measures=measures,
        scored=method.score,
        curves=curves,
        logged=True,
        episodes=len(series.steps),
        longest_gap=series.longest_gap,
        unusable=faults.get("unusable", ""),
        unscored=faults.get("unscored", ""),
    )


def measured_until(entry: Entry, step: float, method: Method) -> Entry:
    """The run as it stood at `step`. Its time up to there isn't known."""
    logs = entry.reread().logs if entry.reread else entry.logs
    if logs is None:
        return replace(entry, unusable=f"a bare score can't be cut to the common step {step:,.0f}")
    return measured(replace(entry, logs=logs.until(step), measures={"steps": step}, state="unfinished"), method)
