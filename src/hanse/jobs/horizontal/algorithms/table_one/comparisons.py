"""How far groups differ in one column, worked out from the figures that the table has.

A standardised difference is that of Austin (2009) for numbers, and that of Yang and Dalton (2012)
for categories. Among more than two groups it is the mean over all pairs.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import msgspec
import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Doubles, Integers

_LEAST_EXPECTED = 5  # By Cochran's rule, the chi-squared test needs this many rows in each cell.


class GroupComparison(msgspec.Struct, frozen=True, omit_defaults=True):
    """A figure is absent where it does not exist, as when the column never varies in a group."""

    standardised_difference: float | None = None
    test: str | None = None
    p_value: float | None = None


class Moments(NamedTuple):
    """A group's number of values, with their mean and their variance as a sample's."""

    values: int
    mean: float
    variance: float


def of_numbers(groups: Sequence[Moments]) -> GroupComparison:
    """Compare means by Welch's test, which does not take the groups' variances to be equal."""
    pairs = list(combinations(groups, 2))
    if not (pairs and all(one.variance + other.variance for one, other in pairs)):
        return GroupComparison()
    differences = [
        abs(one.mean - other.mean) / ((one.variance + other.variance) / 2) ** 0.5
        for one, other in pairs
    ]
    difference = float(np.mean(differences))
    counts, means, variances = np.array(groups).T
    errors = variances / counts
    if len(groups) == 2:
        statistic = abs(means[0] - means[1]) / errors.sum() ** 0.5
        freedom = errors.sum() ** 2 / (errors**2 / (counts - 1)).sum()
        p_value = 2 * scipy.special.stdtr(freedom, -statistic)
        return GroupComparison(difference, "Welch's t-test", float(p_value))
    if not variances.all():
        return GroupComparison(difference)
    return GroupComparison(difference, "Welch's ANOVA", _welch_anova(counts, means, 1 / errors))


def _welch_anova(counts: Doubles, means: Doubles, weights: Doubles) -> float:
    groups = len(counts)
    between = weights @ (means - np.average(means, weights=weights)) ** 2 / (groups - 1)
    unevenness = ((1 - weights / weights.sum()) ** 2 / (counts - 1)).sum() / (groups**2 - 1)
    statistic = between / (1 + 2 * (groups - 2) * unevenness)
    return float(scipy.special.fdtrc(groups - 1, 1 / (3 * unevenness), statistic))


def of_categories(counts: Integers) -> GroupComparison:
    """Compare a table of levels x groups by Pearson's test, or a thin 2 x 2 one by Fisher's."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return GroupComparison()
    shares = (counts / counts.sum(axis=0)).T
    distances = [_distance(one, other) for one, other in combinations(shares, 2)]
    difference = float(np.mean(distances)) if np.isfinite(distances).all() else None
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    if counts.shape == (2, 2) and expected.min() < _LEAST_EXPECTED:
        return GroupComparison(
            difference, "Fisher's exact", float(scipy.stats.fisher_exact(counts)[1])
        )
    statistic = ((counts - expected) ** 2 / expected).sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return GroupComparison(
        difference, "chi-squared", float(scipy.special.chdtrc(freedom, statistic))
    )


def _distance(one: Doubles, other: Doubles) -> float:
    """Give the Mahalanobis distance of two groups' shares, under the mean of their covariances.

    That mean is the covariance at the mean shares less a term of rank one, which gives this form.
    """
    if not (one * other).any():
        return np.inf
    middle = (one + other) / 2
    squares = ((one - other)[middle > 0] ** 2 / middle[middle > 0]).sum()
    return float(np.sqrt(squares / (1 - squares / 4)))
