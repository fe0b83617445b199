"""The scores of a predicted distribution, against their definitions."""

import numpy as np
import pytest
from scipy import stats

from analysis.play.calibration import estimate
from analysis.play.mixture import Mixture, bin_edges, crps, masses, pit


def repeated(means, deviations, weights, count=1, spacing=0.0):
    return Mixture(*(np.broadcast_to(x, (count, len(means))) for x in (means, deviations, weights)), spacing)[:]


@pytest.mark.parametrize("wide", [[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 1]], ids=["atoms", "gaussians", "both"])
def test_crps_is_the_integral_of_the_squared_gap_between_cdfs(wide):
    rng, x = np.random.default_rng(0), np.linspace(-15, 15, 60_001)
    for _ in range(5):
        means, deviations, weights = rng.normal(0, 2, 4), rng.uniform(0.1, 2, 4) * wide, rng.dirichlet(np.ones(4))
        cdf, observed = stats.norm.cdf(x[:, None], means, deviations + 1e-12) @ weights, rng.normal(0, 3, 1)
        expected = ((cdf - (x >= observed)) ** 2).sum() * (x[1] - x[0])
        assert crps(repeated(means, deviations, weights), observed)[0] == pytest.approx(expected, abs=1e-3)


def test_pit_is_uniform_for_atoms_that_are_the_returns():
    rng = np.random.default_rng(0)
    mixture = repeated(np.float32([0.1, 0.7, 5.3]), 0.0, [0.2, 0.7, 0.1], 5000)
    assert (
        stats.kstest(pit(mixture, rng.choice([0.1, 0.7, 5.3], 5000, p=[0.2, 0.7, 0.1]), rng), "uniform").pvalue > 0.01
    )


def test_pit_holds_a_grid_to_the_projection_of_the_return():
    rng, mixture = np.random.default_rng(0), repeated([0, 1, 2], 0.0, [0, 0.75, 0.25], 5000, spacing=1.0)
    assert stats.kstest(pit(mixture, np.full(5000, 1.25), rng), "uniform").pvalue > 0.01
    assert stats.kstest(pit(mixture, np.full(5000, 1.75), rng), "uniform").pvalue < 1e-9
    assert (pit(mixture, np.full(5000, 3.0), rng) == 1).all()  # beyond the support


def test_quantiles_stand_for_a_continuous_distribution():
    rng, mixture = np.random.default_rng(0), repeated(stats.norm.ppf((np.arange(20) + 0.5) / 20), 0.0, 0.05, 20_000)
    assert stats.kstest(pit(mixture, rng.normal(size=20_000), rng), "uniform").pvalue > 0.01
    heights = masses(mixture[:1], edges := bin_edges(mixture[:1], 60))[0]
    assert heights.sum() == pytest.approx(1)
    np.testing.assert_allclose(heights[5:-5], np.diff(stats.norm.cdf(edges))[5:-5], rtol=0.3)


def test_intervals_count_episodes_and_not_states():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate([np.full(500, value) for value in values])[1:] == pytest.approx(expected)
