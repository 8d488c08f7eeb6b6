"""`[defence]`: Byzantine-robust aggregation, which a minority of updates cannot drag away.

Every update counts the same, since a count of rows can be a lie too.
"""

from math import ceil
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Floats
from hanse.core.compatibility import Option, Property
from hanse.core.settings import Positive
from hanse.training.parts import READABLE_TRAINING

FEWEST_COMPARED = 3
"""No rule can tell which of two updates is the poisoned one."""

Minority = Annotated[float, msgspec.Meta(gt=0, lt=0.5)]


class Defence(Option, frozen=True):
    """A robust aggregation rule, which takes the place of the mean."""

    group: Annotated[int, msgspec.Meta(ge=2)] | None = None
    reputation: bool = True

    table = "defence"
    needs = (*READABLE_TRAINING, Property.READABLE_MODEL, Property.SAME_WEIGHTS)
    rules_out = (Property.PLAIN_MEAN,)

    def centre(self, updates: Floats) -> Floats:
        """Give the robust centre of a matrix with a row for each member, or for each group."""
        raise NotImplementedError


class Median(Defence, frozen=True, tag="median"):
    """This is the coordinate-wise median of Yin et al. (2018)."""

    def centre(self, updates: Floats) -> Floats:
        return trimmed_mean(updates, (len(updates) - 1) // 2)


class TrimmedMean(Defence, frozen=True, tag="trimmed_mean"):
    """This is the coordinate-wise trimmed mean of Yin et al. (2018)."""

    fraction: Minority = 0.3

    def centre(self, updates: Floats) -> Floats:
        return trimmed_mean(updates, _byzantine_count(self.fraction, updates))


class Krum(Defence, frozen=True, tag="krum"):
    """This is Multi-Krum of Blanchard et al. (2017).

    It takes the mean of the n - f updates that lie closest to their n - f - 2 nearest neighbours.
    """

    fraction: Minority = 0.3

    def centre(self, updates: Floats) -> Floats:
        kept = len(updates) - _byzantine_count(self.fraction, updates)
        doubles = updates.astype(np.float64)
        products = doubles @ doubles.T
        squares = np.diag(products)
        distances = np.sort(squares + squares[:, None] - 2 * products)
        scores = distances[:, 1 : max(kept - 1, 2)].sum(axis=1)
        return np.asarray(updates[np.argsort(scores, kind="stable")[:kept]].mean(axis=0))


class Clip(Defence, frozen=True, tag="clip"):
    """This is the norm clipping of Sun et al. (2019). The default norm is the median one."""

    norm: Positive | None = None

    def centre(self, updates: Floats) -> Floats:
        norms = np.linalg.norm(updates.astype(np.float64), axis=1)
        bound = self.norm or np.median(norms)
        factors = bound / np.maximum(norms, bound or 1) / len(updates)
        return np.asarray(factors @ updates, np.float32)


AnyDefence = Median | TrimmedMean | Krum | Clip


def trimmed_mean(updates: Floats, trimmed: int) -> Floats:
    """Give each coordinate's mean, leaving out `trimmed` values at either end."""
    ordered = np.sort(np.ascontiguousarray(updates.T))  # NumPy sorts fastest along rows.
    return np.asarray(ordered[:, trimmed : len(updates) - trimmed].mean(axis=1))


def _byzantine_count(fraction: float, updates: Floats) -> int:
    """Give f, the number of Byzantine updates that a rule allows for. It is always a minority."""
    return min(ceil(round(fraction * len(updates), 9)), (len(updates) - 1) // 2)
