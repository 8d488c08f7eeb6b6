"""A target's guess at the labels of the common rows, from one gradient that is summed over them.

The gradient is its own matrix times each row's slopes. It solves for those, exactly if the rows are
no more than the matrix is wide. A row's slope is steepest along its own class.
"""

import numpy as np

from hanse.core.arrays import Doubles, Integers


def solved(matrix: Doubles, gradient: Doubles) -> Doubles:
    return np.asarray(np.linalg.lstsq(matrix.T, gradient, rcond=1e-6)[0])


def guess(slopes: Doubles) -> Integers:
    if slopes.shape[1] > 1:
        return np.asarray(slopes.argmin(axis=1))
    values, cut = slopes[:, 0], float(slopes.mean())
    for _ in range(10 * (np.ptp(values) > 0)):  # two means, since the classes may be uneven
        cut = (values[values < cut].mean() + values[values >= cut].mean()) / 2
    return (values < cut).astype(np.int64)
