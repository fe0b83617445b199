"""The statistics, as pure functions over arrays."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from scipy import special

ALPHA = 0.05
RESAMPLES = 2000
BATCH = 500_000  # weights that are held at a time, so that memory doesn't grow with resamples times runs
FEWEST_IN_A_BATCH = 50  # resamples, so that the batches don't multiply with the runs
EXACT_PAIRS, PERMUTATIONS = 500, 20_000
DIGITS = 12  # to which two scores must agree to be tied, so that rounding neither makes nor breaks a tie

# An array for each environment, with its runs on the first axis.
Strata = Sequence[np.ndarray]
# For each environment, how often each run is drawn in each resample, as (resamples, runs).
Weights = Sequence[np.ndarray]


def percent_change(new: float, old: float) -> float:
    return 0.0 if new == old else 100 * (new - old) / abs(old) if old else np.nan


def differences(new: np.ndarray | float, old: np.ndarray | float) -> np.ndarray:
    scale = max(np.abs(new).max(), np.abs(old).max()) or 1.0
    return np.round(new - old, min(DIGITS - math.ceil(math.log10(scale)), 300))


@lru_cache(maxsize=64)
def _rank_sum_cdf(ranks: tuple[int, ...]) -> np.ndarray:
    """The chance that the ranks which get a plus sign by a fair coin sum to at most 0, 1, ..., up to half of all."""
    chances = np.zeros(sum(ranks) // 2 + 1)
    chances[0] = 1
    for rank in ranks:
        chances[rank:] += chances[: max(len(chances) - rank, 0)]
        chances /= 2
    return chances.cumsum()


def wilcoxon_p(gaps: np.ndarray) -> float:
    """The two-sided signed-rank test, exact with ties and zeros, where SciPy turns to the normal approximation."""
    if not len(gaps):
        return np.nan
    gaps = gaps[gaps != 0]
    _, tie, counts = np.unique(np.abs(gaps), return_inverse=True, return_counts=True)
    ranks = (2 * counts.cumsum() - counts + 1)[tie]  # doubled, so that tied ranks are whole
    smaller = min(ranks[gaps > 0].sum(), ranks[gaps < 0].sum())
    if len(gaps) <= EXACT_PAIRS:
        return min(1.0, 2 * float(_rank_sum_cdf(tuple(sorted(ranks.tolist())))[smaller]))
    rng = np.random.default_rng(0)
    sums = np.array([ranks[rng.random(len(ranks)) < 0.5].sum() for _ in range(PERMUTATIONS)])
    return ((np.minimum(sums, ranks.sum() - sums) <= smaller).sum() + 1) / (PERMUTATIONS + 1)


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


def t_margin(*samples: np.ndarray) -> float:
    """Half the 95% interval: Student's for one sample's mean, and Welch's for the difference of two."""
    if min(map(len, samples)) < 2:
        return np.nan
    errors = [sample.var(ddof=1) / len(sample) for sample in samples]
    if not (total := sum(errors)):
        return 0.0
    freedom = 1 / sum((error / total) ** 2 / (len(sample) - 1) for error, sample in zip(errors, samples, strict=True))
    return float(special.stdtrit(freedom, 1 - ALPHA / 2) * math.sqrt(total))


def _game_means(strata: Strata, weights: Weights) -> list[np.ndarray]:
    return [drawn @ runs / len(runs) for runs, drawn in zip(strata, weights, strict=True)]


def mean(strata: Strata, weights: Weights) -> np.ndarray:
    return np.mean(_game_means(strata, weights), 0)


def median(strata: Strata, weights: Weights) -> np.ndarray:
    return np.median(_game_means(strata, weights), 0)


def iqm(strata: Strata, weights: Weights) -> np.ndarray:
    """The mean of the middle half of all runs. As in SciPy's trim_mean, a quarter is rounded down."""
    runs = np.concatenate(strata)
    order, cut = runs.argsort(), len(runs) // 4
    reached = np.concatenate(weights, 1)[:, order].cumsum(1).clip(cut, len(runs) - cut)
    return np.diff(reached, axis=1, prepend=cut) @ runs[order] / (len(runs) - 2 * cut)


def optimality_gap(strata: Strata, weights: Weights) -> np.ndarray:
    """How far the runs fall short of a score of 1, on average. A higher score makes up for nothing."""
    return mean([np.maximum(1 - runs, 0) for runs in strata], weights)


def profile(strata: Strata, weights: Weights, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, with every environment weighted alike."""
    shares = np.concatenate([drawn / drawn.shape[1] for drawn in weights], 1) / len(strata)
    return shares @ (np.concatenate(strata)[:, None] > thresholds).astype(float)


def probability_of_improvement(strata: Strata, weights: Weights) -> np.ndarray:
    """The chance that a new run beats an old one in a random environment. Strata come in pairs: new, then old."""
    chances = []
    for new, old, new_drawn, old_drawn in zip(strata[::2], strata[1::2], weights[::2], weights[1::2], strict=True):
        if len(old) <= 100:  # a table of all pairs is quicker while it is small
            beaten = old_drawn @ ((np.sign(new - old[:, None]) + 1) / 2)
        else:
            order = old.argsort()
            below = np.pad(old_drawn[:, order].cumsum(1), ((0, 0), (1, 0)))
            # A tie counts half.
            beaten = (below[:, old[order].searchsorted(new)] + below[:, old[order].searchsorted(new, "right")]) / 2
        chances.append(np.einsum("ij,ij->i", beaten, new_drawn) / (len(new) * len(old)))
    return np.mean(chances, 0)


@lru_cache(maxsize=8)
def _draws(sizes: tuple[int, ...], resamples: int, seed: int, batch: int) -> Weights:
    rng, weights = np.random.default_rng([seed, batch]), []
    for size in sizes:
        drawn = rng.integers(size, size=(resamples, size)) + size * np.arange(resamples)[:, None]
        weights.append(np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float))
    return weights


def estimate(statistic: Callable[[Strata, Weights], np.ndarray], strata: Strata, seed: int) -> np.ndarray:
    """The statistic, and the low and high ends of its 95% interval by the stratified percentile bootstrap."""
    sizes = tuple(map(len, strata))
    value = statistic(strata, [np.ones((1, size)) for size in sizes])[0]
    if max(sizes) == 1:  # single runs show no spread, so they get NaN and not a false certainty
        return np.array([value, value * np.nan, value * np.nan])
    step = max(BATCH // sum(sizes), FEWEST_IN_A_BATCH)
    resampled = [
        statistic(strata, _draws(sizes, min(step, RESAMPLES - done), seed, done)) for done in range(0, RESAMPLES, step)
    ]
    return np.array([value, *np.quantile(np.concatenate(resampled), [ALPHA / 2, 1 - ALPHA / 2], axis=0)])
