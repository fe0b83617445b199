"""Series logged at different steps, put on one grid."""

from collections.abc import Sequence

import numpy as np

from ..read.record import Series

FEWEST_BINS, MOST_BINS = 10, 80
POINTS_IN_A_BIN = 5  # so that a short run isn't drawn as noise


def binned(runs: Sequence[Series]) -> tuple[np.ndarray, np.ndarray]:
    """The bins' steps, and each run's mean in them as (runs, bins), over the stretch that every run covers."""
    start, end = min(run.steps[0] for run in runs), max(run.steps[-1] for run in runs)
    points = min(len(run.steps) for run in runs)
    count = min(points, max(points // POINTS_IN_A_BIN, FEWEST_BINS), MOST_BINS)
    edges = np.linspace(start, end + 1, count + 1)
    centres, curves = (edges[:-1] + edges[1:]) / 2, []
    for steps, values in runs:
        bins = np.searchsorted(edges, steps, side="right") - 1
        counts, sums = np.bincount(bins, minlength=count), np.bincount(bins, values, count)
        filled = counts > 0  # an episode can be longer than a bin
        curves.append(np.interp(centres, centres[filled], sums[filled] / counts[filled], left=np.nan, right=np.nan))
    covered = np.isfinite(curves).all(0)
    return centres[covered], np.array(curves)[:, covered]
