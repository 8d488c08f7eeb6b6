"""`[defence]`: a centre of the members' changes that a minority cannot drag away.

Every change counts the same, since a count of rows can be a lie too.
"""

from math import ceil
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Floats
from hanse.core.settings import Choice, Positive

Minority = Annotated[float, msgspec.Meta(gt=0, lt=0.5)]


class Median(Choice, frozen=True, tag="median"):
    """Yin et al. (2018), in each coordinate. Every defence has its keys."""

    group: Annotated[int, msgspec.Meta(ge=2)] | None = None
    reputation: bool = True

    def centre(self, changes: Floats) -> Floats:
        """Of a row for each member, or each group."""
        return middle(changes, (len(changes) - 1) // 2)


class TrimmedMean(Median, frozen=True, tag="trimmed_mean"):
    fraction: Minority = 0.3

    def centre(self, changes: Floats) -> Floats:
        return middle(changes, _so_many(self.fraction, changes))


class Krum(Median, frozen=True, tag="krum"):
    """Blanchard et al. (2017): the mean of the n - f closest to their n - f - 2 nearest."""

    fraction: Minority = 0.3

    def centre(self, changes: Floats) -> Floats:
        kept, wide = len(changes) - _so_many(self.fraction, changes), changes.astype(np.float64)
        squares = np.diag(products := wide @ wide.T)
        distances = np.sort(squares + squares[:, None] - 2 * products)
        scores = distances[:, 1 : max(kept - 1, 2)].sum(axis=1)
        return np.asarray(changes[np.argsort(scores, kind="stable")[:kept]].mean(axis=0))


class Clip(Median, frozen=True, tag="clip"):
    """Sun et al. (2019): the mean, once none is longer than `norm`, or else than the median."""

    norm: Positive | None = None

    def centre(self, changes: Floats) -> Floats:
        lengths = np.linalg.norm(changes.astype(np.float64), axis=1)
        most = self.norm or np.median(lengths)
        factors = most / np.maximum(lengths, most or 1) / len(changes)
        return np.asarray(factors @ changes, np.float32)


Defence = Median | TrimmedMean | Krum | Clip


def middle(changes: Floats, trimmed: int) -> Floats:
    """Each coordinate's mean, without so many at either end."""
    ordered = np.sort(np.ascontiguousarray(changes.T))  # NumPy sorts fastest along rows
    return np.asarray(ordered[:, trimmed : len(changes) - trimmed].mean(axis=1))


def _so_many(fraction: float, changes: Floats) -> int:
    return min(ceil(round(fraction * len(changes), 9)), (len(changes) - 1) // 2)
