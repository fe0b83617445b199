"""The statistics, as pure functions."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

ALPHA = 0.05
RESAMPLES = 2000

# An array for each environment, with its runs on the last axis. Leading axes hold bootstrap resamples.
Strata = Sequence[np.ndarray]


def percent_change(new: float, old: float) -> float:
    return 0.0 if new == old else 100 * (new - old) / abs(old) if old else np.nan


def wilcoxon_p(differences: np.ndarray) -> float:
    """The two-sided signed-rank test. SciPy has no answer when every pair is tied."""
    if not len(differences):
        return np.nan
    nonzero = np.count_nonzero(differences)
    return float(stats.wilcoxon(differences).pvalue) if nonzero > 1 else 1.0


def smallest_p(pairs: int) -> float:
    """The signed-rank test's p when one side wins every pair."""
    return min(1.0, 2.0 ** (1 - pairs))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment. A NaN is no test, so it stays NaN and isn't counted."""
    p_values = np.asarray(p_values, float)
    order = np.argsort(p_values)
    remaining = np.isfinite(p_values).sum() - np.arange(len(p_values))
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.minimum(np.maximum.accumulate(remaining * p_values[order]), 1)
    return adjusted


def game_means(strata: Strata) -> np.ndarray:
    return np.stack([runs.mean(-1) for runs in strata], -1)


def mean(strata: Strata) -> np.ndarray:
    return game_means(strata).mean(-1)


def median(strata: Strata) -> np.ndarray:
    return np.median(game_means(strata), -1)


def iqm(strata: Strata) -> np.ndarray:
    """The mean of the middle half of all runs."""
    return stats.trim_mean(np.concatenate(strata, -1), 0.25, axis=-1)


def probability_of_improvement(new: Strata, old: Strata) -> np.ndarray:
    """The chance that a run of `new` beats one of `old` in a random environment. A tie counts half."""
    signs = (np.sign(x[..., :, None] - y[..., None, :]).mean((-1, -2)) for x, y in zip(new, old, strict=True))
    return (np.mean(list(signs), 0) + 1) / 2


def profile(strata: Strata, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, with every environment weighted alike."""
    shares = ((runs[..., None] > thresholds).mean(-2) for runs in strata)
    return sum(shares, start=np.zeros(1)) / len(strata)


def resample(strata: Strata, rng: np.random.Generator) -> Strata:
    """The stratified bootstrap: runs are drawn with replacement within each environment."""
    return [rng.choice(runs, (RESAMPLES, len(runs))) for runs in strata]


def interval(resampled: np.ndarray, strata: Strata) -> np.ndarray:
    """The 95% percentile interval. Single runs show no spread, so they get NaN and not a false certainty."""
    bounds = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2], axis=0)
    return bounds if any(len(runs) > 1 for runs in strata) else bounds * np.nan
