"""The maths of a predicted return distribution: a mixture of Gaussians, in which an atom has deviation 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erf, ndtr

FEWEST_QUANTILES = 10  # fewer atoms of equal weight are taken as the point masses they are


@dataclass(frozen=True)
class Mixture:
    """Distributions along the leading axes, and their K components along the last."""

    means: np.ndarray
    deviations: np.ndarray
    weights: np.ndarray
    spacing: float = 0.0
    """the gap between atoms, where all distributions share one even grid of them, as C51's do"""

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, index: Any) -> "Mixture":
        """A copy in double precision."""
        means, deviations, weights = (part[index].astype(float) for part in self.parts)
        return Mixture(means, deviations, weights, self.spacing)

    @property
    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.means, self.deviations, self.weights

    @property
    def mean(self) -> np.ndarray:
        return (self.weights * self.means).sum(-1)

    @property
    def are_quantiles(self) -> bool:
        """Atoms that move and weigh the same, as QR-DQN's do."""
        many = self.means.shape[-1] >= FEWEST_QUANTILES
        return many and not self.spacing and not self.deviations.any() and bool(np.ptp(self.weights) < 1e-7)


def join(mixtures: Sequence[Mixture]) -> Mixture:
    means, deviations, weights = map(np.concatenate, zip(*(each.parts for each in mixtures), strict=True))
    shared = all(each.spacing == mixtures[0].spacing for each in mixtures)
    return Mixture(means, deviations, weights, mixtures[0].spacing if shared else 0.0)


def cdf(mixture: Mixture, x: np.ndarray) -> np.ndarray:
    gaps, wide = x[..., None] - mixture.means, mixture.deviations > 0
    below = np.where(wide, ndtr(gaps / np.where(wide, mixture.deviations, 1)), gaps >= 0) if wide.any() else gaps >= 0
    return (mixture.weights * below).sum(-1)


def mean_distance(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """E|X| for a Gaussian X."""
    z = mean / np.maximum(deviation, 1e-100)
    return mean * erf(z / np.sqrt(2)) + deviation * np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2)


def crps(mixture: Mixture, returns: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score of (T, K) mixtures: E|X - y| - E|X - X'| / 2."""
    means, deviations, weights = mixture.parts
    if deviations.any():
        miss, spread = mean_distance(means - returns[:, None], deviations), np.zeros(len(mixture))
        for k in range(means.shape[1]):
            apart = mean_distance(means - means[:, [k]], np.hypot(deviations, deviations[:, [k]]))
            spread += weights[:, k] * (weights * apart).sum(1) / 2
    else:  # the same is the integral of F (1 - F), which needs no pairs
        miss, order = abs(means - returns[:, None]), means.argsort(1)
        below = np.take_along_axis(weights, order, 1).cumsum(1)[:, :-1]
        spread = (below * (1 - below) * np.diff(np.take_along_axis(means, order, 1))).sum(1)
    return (weights * miss).sum(1) - spread


def pit(mixture: Mixture, returns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The randomised probability integral transform of (T, K) mixtures, which is uniform if they are right."""
    if mixture.spacing:
        # C51 learns the return split between the two atoms beside it, so that is what it is held to. The grid
        # goes on beyond the support, with no mass.
        first = mixture.means[:, 0]
        atom = first + mixture.spacing * np.floor((returns - first) / mixture.spacing + rng.random(len(returns)))
        low, high = cdf(mixture, atom - mixture.spacing / 2), cdf(mixture, atom + mixture.spacing / 2)
    else:
        rounding = 0.0 if mixture.deviations.all() else 1e-6 * abs(returns) + 1e-12  # atoms are float32
        low, high = cdf(mixture, returns - rounding), cdf(mixture, returns + rounding)
    if mixture.are_quantiles:  # a return between two of them lies between their levels, (i - 1/2)/K and (i + 1/2)/K
        half = (low == high) * 0.5 / mixture.means.shape[1]
        low, high = np.maximum(low - half, 0), np.minimum(high + half, 1)
    return np.clip(low + rng.random(len(returns)) * (high - low), 0, 1)


def bin_edges(mixture: Mixture, bins: int, include: Sequence[float] | np.ndarray = ()) -> np.ndarray:
    """About `bins` even bins over all that would be visible. On a grid, each bin holds the same number of atoms."""
    visible = mixture.weights >= 0.01 * mixture.weights.max(-1, keepdims=True)
    low = float(min([(mixture.means - 3 * mixture.deviations).min(where=visible, initial=np.inf), *include]))
    high = float(max([(mixture.means + 3 * mixture.deviations).max(where=visible, initial=-np.inf), *include]))
    if spacing := mixture.spacing:
        first, width = float(mixture.means.flat[0]), spacing * np.ceil((high - low + spacing) / spacing / bins)
        start = first + spacing * (np.round((low - first) / spacing) - 1.5)
        return start + width * np.arange(np.ceil((high + spacing - start) / width) + 1)
    margin = 0.03 * (high - low) or 0.5
    return np.linspace(low - margin, high + margin, bins + 1)


def masses(mixture: Mixture, edges: np.ndarray) -> np.ndarray:
    """The mass of (T, K) mixtures in each bin. That between two quantiles is spread evenly."""
    if mixture.are_quantiles:
        count = mixture.means.shape[1]
        levels = ((np.arange(-1, count + 1) + 0.5) / count).clip(0, 1)
        knots = np.pad(np.sort(mixture.means), [(0, 0), (1, 1)], "reflect", reflect_type="odd")  # for the two tails
        return np.diff([np.interp(edges, row, levels) for row in knots.clip(edges[0], edges[-1])])
    return np.diff(cdf(mixture, edges[:, None]).T)
