"""Measures how well scores tell two groups of rows apart, with 95% confidence intervals."""

from math import sqrt

import numpy as np
from scipy.stats import binom, binomtest, rankdata

from hanse.auditing.findings import Interval
from hanse.core.arrays import Array, Doubles

FALSE_POSITIVES = 0.01
"""The true-positive rate is reported at this false-positive rate."""
CHANCE = 0.55
"""An AUC counts as a leak if its whole interval lies above this."""


def auc(scores: Doubles, truth: Array) -> tuple[float, Interval]:
    """Return the AUC and its interval by DeLong et al. (1988).

    Both come from the share of the other group that each row beats.
    """
    ranks = rankdata(scores)
    groups = truth, ~truth
    beaten = [(ranks[own] - rankdata(scores[own])) / (~own).sum() for own in groups]
    area = beaten[0].mean()
    margin = 1.96 * sqrt(sum(one.var() / len(one) for one in beaten))
    return float(area), (float(max(area - margin, 0)), float(min(area + margin, 1)))


def tpr(scores: Doubles, truth: Array) -> tuple[float, Interval]:
    """Return the true-positive rate at `FALSE_POSITIVES`, and its interval.

    The threshold is uncertain too, so each end of the interval has a threshold of its own.
    """
    thresholds = np.array([np.inf, *np.sort(scores[~truth])[::-1], -np.inf])
    fewest, most = binom.interval(0.95, len(thresholds) - 2, FALSE_POSITIVES)
    places = int(fewest), int(FALSE_POSITIVES * (len(thresholds) - 2)) + 1, int(most) + 1
    low, usual, high = (
        binomtest((scores[truth] > thresholds[at]).sum(), truth.sum()) for at in places
    )
    interval = float(low.proportion_ci().low), float(high.proportion_ci().high)
    return float(usual.statistic), interval
