"""The label holder's guess at each row's bin in another party's column.

With Z the rows' indicators of their bins, and V its own gradients and hessians, it has been told
V Z. Each row of Z is non-negative and adds up to one, and is zero where a split has ruled a bin
out. This is least squares within those bounds, by accelerated projected gradients.
"""

import numpy as np

from hanse.core.arrays import Array, Doubles, Floats, Integers

_MOST_STEPS, _FEWEST_STEPS = 600, 40
_WORK = 2e10  # multiplications for each column, which sets the steps between those


class Equations:
    """Vectors x rows. They are made orthonormal, so that every one counts the same."""

    def __init__(self, vectors: Floats, noise: float) -> None:
        """`noise` is the variance in a sum, over that of an indicator."""
        strengths, axes = np.linalg.eigh(vectors.astype(np.float64) @ vectors.T)
        kept = strengths > 1e-10 * strengths.max(initial=0)
        self._whitening = (axes[:, kept] / np.sqrt(strengths[kept] + noise)).T
        self._white = (self._whitening @ vectors).astype(np.float32)

    def solve(self, sums: Doubles, possible: Array) -> Integers:
        """`sums` are vectors x bins, and `possible` is rows x bins."""
        white, goal = self._white, (self._whitening @ sums).astype(np.float32)
        steps = np.clip(_WORK // max(white.size * sums.shape[1], 1), _FEWEST_STEPS, _MOST_STEPS)
        closed = np.where(possible, 0, -1e9).astype(np.float32)
        shares = ahead = _to_simplex(closed)
        for step in range(int(steps)):
            before, shares = shares, _to_simplex(ahead - white.T @ (white @ ahead - goal) + closed)
            ahead = shares + step / (step + 3) * (shares - before)
        return np.asarray(shares.argmax(axis=1))


def _to_simplex(points: Floats) -> Floats:
    """The nearest point to each row that is non-negative and adds up to one."""
    counts = np.arange(1, points.shape[1] + 1, dtype=np.float32)
    excess = (np.sort(points)[:, ::-1].cumsum(axis=1) - 1) / counts
    return np.asarray(np.maximum(points - excess.max(axis=1, keepdims=True), 0))
