"""Noise has no seed, so each test is set to fail by chance less than once in 10^8 runs."""

import numpy as np
import pytest
from scipy import stats

from hanse.privacy import noise
from hanse.privacy.noisy_sum import NoisySum


def test_gaussian_draws_are_normal_and_never_repeat():
    first, second = (noise.gaussian(3, 10**5) for _ in range(2))
    assert stats.kstest(first, stats.norm(0, 3).cdf).pvalue > 1e-9
    assert not np.isin(first, second).any()


def test_keyed_draws_are_normal_and_depend_on_nothing_but_the_key():
    first, again, other = (noise.keyed_gaussian(bytes([n]) * 32, 3, 10**4) for n in (1, 1, 2))
    assert stats.kstest(first, stats.norm(0, 3).cdf).pvalue > 1e-9
    np.testing.assert_array_equal(first, again)
    assert not np.isin(first, other).any()


def test_a_batch_of_a_fixed_size_takes_every_row_equally_often_and_none_twice():
    batches = np.array([noise.batch(20, 5) for _ in range(1000)])
    assert (np.diff(np.sort(batches)) > 0).all()
    assert stats.chisquare(np.bincount(batches.ravel(), minlength=20)).pvalue > 1e-9


def test_the_noise_covers_what_rounding_adds_to_the_sensitivity():
    """Two vectors a hair apart round to a whole step apart, in every coordinate."""
    noisy = NoisySum(2.0, "coordinator", honest=1, length=400, grid=10)
    first = np.full(400, 0.049)
    second = first + np.append(0.99, np.full(399, 0.002))
    assert np.linalg.norm(second - first) < 1
    moved = np.linalg.norm(noisy.at_member(second) - noisy.at_member(first)) / noisy.grid
    assert 2 < moved <= noisy.deviation(1) / noisy.multiplier


def test_skellam_draws_follow_its_law():
    law, draws = stats.skellam(5000, 5000), noise.skellam(10_000, 400_000)
    edges = np.arange(-300, 301, 3)
    shares = np.diff([0, *law.cdf(edges), 1])
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(shares))
    assert stats.chisquare(seen, shares * len(draws)).pvalue > 1e-9


@pytest.mark.parametrize("variance", [1e8, 1e15, 1e24])
def test_skellam_keeps_its_shape_and_its_last_digits_at_any_size(variance):
    draws = noise.skellam(variance, 10**5)
    assert stats.kstest(draws / variance**0.5, "norm").pvalue > 1e-9
    assert stats.chisquare(np.bincount(draws % 16)).pvalue > 1e-9


def test_a_batch_is_a_poisson_sample():
    batches = [noise.sample(40, 0.05) for _ in range(4000)]
    sizes = np.bincount(np.minimum(list(map(len, batches)), 5))
    shares = np.diff([0, *stats.binom(40, 0.05).cdf(range(5)), 1])
    assert stats.chisquare(sizes, shares * 4000).pvalue > 1e-9
    assert stats.chisquare(np.bincount(np.concatenate(batches))).pvalue > 1e-9


@pytest.mark.parametrize(
    ("where", "parties", "variance"),
    [("coordinator", 7, 1), ("local", 7, 7), ("shared", 4, 1), ("shared", 7, 7 / 4)],
)
def test_every_coordinate_of_a_sum_has_the_stated_variance(where, parties, variance):
    """Shares are sized for four, so a sum that dropouts have left with four has all its noise."""
    noisy, values = NoisySum(2.0, where, honest=4, length=5), np.array([0, 0, 0.6, -0.8, 0])
    totals = [sum(noisy.at_member(values) for _ in range(parties)) for _ in range(500)]
    errors = np.array(list(map(noisy.at_coordinator, totals))) / noisy.grid - parties * values
    assert noisy.deviation(parties) == pytest.approx(2 * variance**0.5)
    squares = np.square(errors).sum(axis=0) / (4 * variance)
    assert (
        np.abs(stats.norm.ppf(stats.chi2.cdf([*squares, sum(squares)], [500] * 5 + [2500]))) < 6.3
    ).all()


@pytest.mark.parametrize("order", [2, 8, 64])
def test_shared_noise_is_within_the_gaussians_renyi_bound(order):
    """The exact divergence between a Skellam and its shift, on a coarse grid."""
    noisy = NoisySum(9.0, "shared", honest=1, length=1, grid=10)
    shift, variance = 11, (noisy.deviation(1) * noisy.grid) ** 2 + 3
    law, values = stats.skellam(variance / 2, variance / 2), np.arange(-2500, 2500)
    terms = order * law.logpmf(values) - (order - 1) * law.logpmf(values - shift)
    assert 0.99 < np.logaddexp.reduce(terms) / (order - 1) / (order / 2 / 9.0**2) <= 1
