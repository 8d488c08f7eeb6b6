"""95% confidence intervals that follow from a few sums.

Rows that have weights, or share an id, say less than as many independent rows. So each interval
takes the effective number of rows of Kish (1965), with each id as one unit. That is exact for
independent rows, and errs on the wide side for rows of one id.
"""

from collections.abc import Sequence
from math import exp, hypot, sqrt
from statistics import fmean, stdev

import scipy  # Its parts load when they are first used.

Interval = tuple[float, float]

_Z = 1.959963984540054  # 95% of a normal distribution lies within so many deviations.
_WIDEST = 50  # This only keeps an exponential finite.


def effective_rows(weight: float, squares: float) -> float:
    """Give the effective number of rows, from the sums of the ids' weights and of their squares."""
    return weight**2 / squares if squares > 0 else 0.0


def of_share(share: float, rows: float) -> Interval:
    """Give the score interval of Wilson (1927)."""
    if rows <= 0:
        return 0.0, 1.0
    share = min(max(share, 0.0), 1.0)
    pull = _Z**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = sqrt(share * (1 - share) * pull + pull**2 / 4) / (1 + pull)
    return max(centre - reach, 0.0), min(centre + reach, 1.0)


def of_auc(auc: float, positives: float, negatives: float) -> Interval:
    """Give the score interval of Newcombe (2006), on the variance of Hanley and McNeil (1982)."""
    half = (positives + negatives) / 2

    def is_within(true: float) -> bool:
        spread = 1 + (half - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return (auc - true) ** 2 <= _Z**2 * true * (1 - true) * spread / (positives * negatives)

    def end(outside: float) -> float:
        """Find one end of the interval, by bisection."""
        inside = auc
        while abs(outside - inside) > 1e-9:
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_within(middle) else (inside, middle)
        return inside

    return end(0.0), end(1.0)


def of_gap(share: float, rows: float, other: float, other_rows: float) -> Interval:
    """Give the interval of a difference of two proportions, from the Wilson interval of each."""
    low, high = of_share(share, rows)
    other_low, other_high = of_share(other, other_rows)
    gap = share - other
    below = hypot(share - low, other_high - other)
    above = hypot(high - share, other - other_low)
    return gap - below, gap + above


def of_normal(estimate: float, variance: float) -> Interval:
    """Give the interval of an estimate that is about normal."""
    reach = _Z * sqrt(variance)
    return estimate - reach, estimate + reach


def of_error(error: float, relative_variance: float) -> Interval:
    """Give the interval of a positive figure, by the delta method on its logarithm."""
    reach = min(_Z * sqrt(relative_variance), _WIDEST)
    return error * exp(-reach), error * exp(reach)


def of_concordance(share: float, relative_variance: float) -> Interval:
    """Give the interval of a share that is not 0 or 1, by the delta method on its log odds."""
    low, high = of_error(share / (1 - share), relative_variance / (1 - share) ** 2)
    return low / (1 + low), high / (1 + high)


def of_folds(scores: Sequence[float]) -> Interval:
    """Give the interval of the folds' mean, by the corrected t of Nadeau and Bengio (2003).

    The folds share most of their training rows, so their spread alone would make it too narrow.
    """
    folds = len(scores)
    error = stdev(scores) * sqrt(1 / folds + 1 / (folds - 1))
    reach = float(scipy.special.stdtrit(folds - 1, 0.975)) * error
    return fmean(scores) - reach, fmean(scores) + reach
