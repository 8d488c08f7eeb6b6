"""Telling whether a known person's row was scored, from histograms of scores.

The attacker works out the cell that the row would be in. If that is empty, the row is not there.
The fuller it is beside the cells around it, the likelier the row is. Each histogram adds its
evidence.
"""

from collections.abc import Iterable

import numpy as np
from scipy.ndimage import gaussian_filter1d

from hanse.core.arrays import Array, Doubles, Integers

_SMOOTHING = 3  # bins
_ALMOST_NONE = 0.01  # rows, so that an empty cell has a logarithm


def evidence(histograms: Iterable[tuple[Array, Integers]]) -> Doubles:
    """Takes each histogram, as classes x bins, with the cell of each row in question. If counts are
    Poisson, a row of one's own makes a count likelier by that count over the expected one."""
    total = np.zeros(1)
    for counts, cells in histograms:
        expected = gaussian_filter1d(counts.astype(np.float64), _SMOOTHING, axis=1, mode="nearest")
        ratios = (counts + _ALMOST_NONE) / (expected + 100 * _ALMOST_NONE)
        total = total + np.log(ratios).ravel()[cells]
    return total
