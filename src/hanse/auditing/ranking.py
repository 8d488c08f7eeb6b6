"""How well scores tell two groups of rows apart, with 95% intervals."""

from math import sqrt

import numpy as np
from scipy.stats import binom, binomtest, rankdata

from hanse.auditing.findings import Interval
from hanse.core.arrays import Array, Doubles

FALSE_POSITIVES = 0.01
CHANCE = 0.55
"""An AUC counts as a leak if its whole interval lies above this."""


def auc(scores: Doubles, truth: Array) -> tuple[float, Interval]:
    """By DeLong et al. (1988): from the share of the other group that each row beats."""
    ranks, groups = rankdata(scores), (truth, ~truth)
    beaten = [(ranks[own] - rankdata(scores[own])) / (~own).sum() for own in groups]
    area, margin = beaten[0].mean(), 1.96 * sqrt(sum(one.var() / len(one) for one in beaten))
    return float(area), (float(max(area - margin, 0)), float(min(area + margin, 1)))


def tpr(scores: Doubles, truth: Array) -> tuple[float, Interval]:
    """At `FALSE_POSITIVES`. The threshold is uncertain too, so each end has its own."""
    bars = np.array([np.inf, *np.sort(scores[~truth])[::-1], -np.inf])
    fewest, most = binom.interval(0.95, len(bars) - 2, FALSE_POSITIVES)
    places = int(fewest), int(FALSE_POSITIVES * (len(bars) - 2)) + 1, int(most) + 1
    low, usual, high = (binomtest((scores[truth] > bars[at]).sum(), truth.sum()) for at in places)
    return float(usual.statistic), (
        float(low.proportion_ci().low),
        float(high.proportion_ci().high),
    )
