"""Series logged at different steps, put on one grid."""

from collections.abc import Sequence

import numpy as np

from ..read.record import Series

KEPT_POINTS = 400  # of each run's curve, so that memory doesn't grow with the episodes
FEWEST_BINS, MOST_BINS = 10, 80
POINTS_IN_A_BIN = 5  # so that a short run isn't drawn as noise


def _means(series: Series, bins: np.ndarray) -> Series:
    """The mean step and value in each bin that has any."""
    counts = np.bincount(bins)
    steps, values = (np.bincount(bins, column)[counts > 0] / counts[counts > 0] for column in series[:2])
    return Series(steps, values)


def _bins(steps: np.ndarray, start: float, end: float, count: int) -> np.ndarray:
    return np.minimum(count * (steps - start) / (end - start or 1), count - 1).astype(int)


def by_step(series: Series) -> Series:
    """One value for each step, such as the mean of an evaluation's episodes."""
    return _means(series, np.cumsum(np.diff(series.steps, prepend=-1) > 0))


def thinned(series: Series) -> Series:
    if len(series.steps) <= KEPT_POINTS:
        return by_step(series)
    steps, values, *_ = _means(series, _bins(series.steps, series.steps[0], series.end, KEPT_POINTS))
    return Series(steps.astype(np.float32), values.astype(np.float32))


def binned(runs: Sequence[Series]) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and each run's mean about them as (runs, steps), over the stretch that every run covers."""
    first = runs[0].steps
    if len(first) <= MOST_BINS and all(np.array_equal(run.steps, first) for run in runs):
        return first, np.array([run.values for run in runs])
    start, end = min(run.steps[0] for run in runs), max(run.end for run in runs)
    points = min(len(run.steps) for run in runs)
    count = min(points, max(points // POINTS_IN_A_BIN, FEWEST_BINS), MOST_BINS)
    centres, curves = start + (np.arange(count) + 0.5) * (end - start) / count, []
    for run in runs:
        bins = _bins(run.steps, start, end, count)
        # An episode can be longer than a bin.
        curves.append(np.interp(centres, centres[np.unique(bins)], _means(run, bins).values, np.nan, np.nan))
    covered = np.isfinite(curves).all(0)
    return centres[covered], np.array(curves)[:, covered]
