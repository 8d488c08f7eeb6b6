"""What a column's bins say of a binary label. Counts are bins x (positives, rows).

With p and n a bin's shares of all positives and of all negatives, its weight of evidence is
log(p / n), and a column's information value is the sum of (p - n) log(p / n).
"""

import numpy as np

from hanse.core.arrays import Doubles, Integers

FEWEST_SHOWN = 3


def weights(counts: Integers) -> Doubles:
    positive, negative = _shares(counts)
    return np.asarray(np.log(positive / negative))


def shown_weights(counts: Integers) -> Doubles:
    """For a model, and so for a bin's owner. It must not tell that all of a bin's rows have one
    label, and to merge such a bin would tell as much. So a few are counted as of the other."""
    positives, rows = counts.T
    return weights(np.column_stack([positives.clip(FEWEST_SHOWN, rows - FEWEST_SHOWN), rows]))


def information_value(counts: Integers) -> float:
    positive, negative = _shares(counts)
    return float((positive - negative) @ weights(counts))


def _shares(counts: Integers) -> Doubles:
    """No rows count as half a row."""
    classes = np.array([counts[:, 0], counts[:, 1] - counts[:, 0]])
    return np.asarray(np.maximum(classes, 0.5) / classes.sum(axis=1, keepdims=True))
