"""What a column's bins say of a binary label. Counts are bins x (positives, rows).

With p and n a bin's shares of all positives and of all negatives, its weight of evidence is
log(p / n), and a column's information value is the sum of (p - n) log(p / n).
"""

import numpy as np

from hanse.arrays import Doubles, Integers

FEWEST_SHOWN = 3
"""In the weights that a model gets, no class counts for fewer rows. A bin's owner could otherwise
tell that all of its rows have one label, and to merge such a bin would tell as much."""


def weights(counts: Integers, fewest: float = 0.5) -> Doubles:
    positive, negative = _shares(counts, fewest)
    return np.asarray(np.log(positive / negative))


def information_value(counts: Integers) -> float:
    positive, negative = _shares(counts, 0.5)
    return float((positive - negative) @ weights(counts))


def _shares(counts: Integers, fewest: float) -> Doubles:
    classes = np.array([counts[:, 0], counts[:, 1] - counts[:, 0]])
    return np.asarray(np.maximum(classes, fewest) / classes.sum(axis=1, keepdims=True))
