"""A column's bins give evidence about a binary label. Counts are bins x (positives, rows).

With p and n a bin's shares of all positives and of all negatives, its weight of evidence is
log(p / n), and a column's information value is the sum of (p - n) log(p / n).
"""

import numpy as np

from hanse.core.arrays import Doubles, Integers

FEWEST_SHOWN = 3
"""A bin's owner is shown at least so many rows of each label, so that no bin looks pure."""


def weights(counts: Integers) -> Doubles:
    """Give each bin's weight of evidence (WoE)."""
    positive, negative = _shares(counts)
    return np.asarray(np.log(positive / negative))


def shown_weights(counts: Integers) -> Doubles:
    """Give the weights that a model takes, and that a bin's owner therefore sees.

    They must not tell that all of a bin's rows have one label, and to merge such a bin would tell
    as much. So a few rows are counted as having the other label.
    """
    positives, rows = counts.T
    return weights(np.column_stack([positives.clip(FEWEST_SHOWN, rows - FEWEST_SHOWN), rows]))


def information_value(counts: Integers) -> float:
    """Give a column's information value (IV)."""
    positive, negative = _shares(counts)
    return float((positive - negative) @ weights(counts))


def _shares(counts: Integers) -> Doubles:
    """Give each bin's share of the positives and of the negatives. A count of 0 is taken as 1/2."""
    classes = np.array([counts[:, 0], counts[:, 1] - counts[:, 0]])
    return np.asarray(np.maximum(classes, 0.5) / classes.sum(axis=1, keepdims=True))
