"""Each task's loss and its derivatives are worked out on shares here.

Throughout this package, a number with `_BITS` fraction bits is a whole number of 2^-BITS, and one
with some `width` lies in [-2^width, 2^width).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from math import log
from typing import ClassVar

import gmpy2
import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.jobs.vertical.tables import MOST_RELATIVE_WEIGHT
from hanse.protocols.shares import functions
from hanse.protocols.shares.arithmetic import Shares
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.functions import LOG_BITS, PiecewisePolynomial, clip, rounded

MARGIN_BITS = 16
GRADIENT_BITS = 20
"""Hessians and probabilities have the same unit as gradients."""
ROW_WEIGHT_BITS = 12
TARGET_WIDTH = MARGIN_BITS + 20
"""A numeric test label stops at this width. Only the loss reads it, which stops far sooner."""

# A squared error is that of the residual with these fraction bits, and within 256 units.
_RESIDUAL_BITS = 12
_RESIDUAL_WIDTH = _RESIDUAL_BITS + 8
LOSS_BITS = 2 * _RESIDUAL_BITS + 1
"""With one bit more than a square has, a squared residual reads as half of itself."""

_MOST_LOG_ODDS = 16
"""Margins beyond this count as this much, where a probability is a ninth of its unit."""
_CELLS = 256
_LN2_BITS = 24  # The factor from binary to natural logarithms has so many fraction bits.

Rows = slice | Integers


@dataclass(frozen=True)
class Derivatives:
    """These are a loss and its derivatives by each margin, for some rows."""

    gradients: Shares
    hessians: Shares
    """These are only the diagonal of each row's Hessian, and are always positive."""
    losses: Shares
    unweighted: "Derivatives | None" = None
    """If rows have weights, these are the derivatives before those."""


@dataclass(frozen=True)
class Precision:
    """A curve reads its argument with so many fraction bits, and has pieces of this degree."""

    bits: int
    degree: int


COARSE = Precision(9, 1)
"""A probability is right to 2 parts in 1,000. That serves boosting, where later trees make up."""
FINE = Precision(13, 2)
"""A probability is right to 1 part in 10,000, or to its unit."""


@dataclass(frozen=True)
class Loss(ABC):
    """This is a task's loss, with the labels of all rows as the label holder's input."""

    joint: Computation
    targets: Shares
    """For classes, these are ones and zeros that are wholly in the label holder's share."""
    row_weights: Shares | None

    curvature: ClassVar[float]
    """No eigenvalue of a row's Hessian is larger."""
    diagonal_factor: ClassVar[int] = 1
    """The diagonal of a row's Hessian, times this, is at least the whole Hessian."""
    is_quadratic: ClassVar[bool] = False
    mean_gradient_width: ClassVar[int] = GRADIENT_BITS

    @abstractmethod
    def unweighted(self, margins: Shares, rows: Rows, width: int) -> Derivatives:
        """Differentiate at the margins of those rows, which have at most that width."""

    def derivatives(self, margins: Shares, rows: Rows, width: int) -> Derivatives:
        """Do as `unweighted`, and multiply by the rows' weights if they have any."""
        found = self.unweighted(margins, rows, width)
        if self.row_weights is None:
            return found
        outputs = margins.shape[1]
        lanes = self.weighted(
            np.column_stack([found.gradients, found.hessians, found.losses]), rows
        )
        return Derivatives(lanes[:, :outputs], lanes[:, outputs:-1], lanes[:, -1], found)

    def weighted(self, lanes: Shares, rows: Rows) -> Shares:
        """Multiply the numbers of each row, which may have a width of 41, by its weight."""
        if self.row_weights is None:
            return lanes
        width = ROW_WEIGHT_BITS + MOST_RELATIVE_WEIGHT.bit_length()
        products = self.joint.multiply(self.row_weights[rows], lanes, width)
        return rounded(self.joint, products, ROW_WEIGHT_BITS)


@dataclass(frozen=True)
class Logistic(Loss):
    """This is the loss of two classes: softplus(margin), less the margin of a positive row."""

    precision: Precision

    curvature = 1 / 4

    def unweighted(self, margins: Shares, rows: Rows, width: int) -> Derivatives:
        joint = self.joint
        curve = _logistic(self.precision)
        dropped = MARGIN_BITS - self.precision.bits
        coarse = rounded(joint, margins, dropped)
        coarse = clip(joint, coarse, curve.low, curve.high, width - dropped + 1)
        chances, hessians, softplus = np.moveaxis(curve.at(joint, coarse), -1, 0)
        targets = self.targets[rows]
        if_positive = joint.select(targets != 0, coarse) << (LOSS_BITS - self.precision.bits)
        losses = (softplus << (LOSS_BITS - GRADIENT_BITS)) - if_positive
        return Derivatives(chances - (targets << GRADIENT_BITS), hessians, losses[:, 0])


class Softmax(Loss):
    """This is the loss of several classes. It is always fine, or a sure row's hessian is lost."""

    curvature = 1 / 2
    diagonal_factor = 2

    def unweighted(self, margins: Shares, rows: Rows, width: int) -> Derivatives:
        joint = self.joint
        log_chances = self._log_chances(margins, width)
        chances, hessians = np.moveaxis(_CHANCE_AND_HESSIAN.at(joint, log_chances), -1, 0)
        targets = self.targets[rows]
        of_true_class = joint.select(targets != 0, log_chances).sum(axis=1)
        losses = -of_true_class << (LOSS_BITS - FINE.bits)
        return Derivatives(chances - (targets << GRADIENT_BITS), hessians, losses)

    def _log_chances(self, margins: Shares, width: int) -> Shares:
        """Take the logarithm of the sum of a row's exponentials off each of its margins."""
        joint = self.joint
        dropped = MARGIN_BITS - FINE.bits
        coarse = rounded(joint, margins, dropped)
        width = width - dropped + 1
        below_top = coarse - functions.max_by_first(joint, coarse[..., None], width)
        below_top = clip(joint, below_top, _CHANCE.low, 0, width + 1)
        sums = _CHANCE.at(joint, below_top)[..., 0].sum(axis=1, keepdims=True)
        logs = functions.log2(joint, sums, GRADIENT_BITS + margins.shape[1].bit_length() + 1)
        logs -= joint.constant(GRADIENT_BITS << LOG_BITS)
        natural_logs = logs * round(log(2) * 2**_LN2_BITS)
        natural_logs = rounded(joint, natural_logs, _LN2_BITS + LOG_BITS - FINE.bits)
        log_width = FINE.bits + _MOST_LOG_ODDS.bit_length()
        return clip(joint, below_top - natural_logs, _CHANCE.low, 0, log_width)


class Squared(Loss):
    """This is half the squared error of a numeric label."""

    curvature = 1
    is_quadratic = True
    mean_gradient_width = GRADIENT_BITS + 3  # Residuals start near one unit, and then shrink.

    def unweighted(self, margins: Shares, rows: Rows, width: int) -> Derivatives:
        joint = self.joint
        residuals = margins - self.targets[rows]
        coarse = rounded(joint, residuals[:, 0], MARGIN_BITS - _RESIDUAL_BITS)
        most = 2**_RESIDUAL_WIDTH - 1
        coarse = clip(joint, coarse, -most, most, max(width, TARGET_WIDTH))
        losses = joint.multiply(coarse, coarse, _RESIDUAL_WIDTH)
        hessians = joint.constant(np.full(margins.shape, 1 << GRADIENT_BITS))
        return Derivatives(residuals << (GRADIENT_BITS - MARGIN_BITS), hessians, losses)


def as_margins(values: Doubles) -> Integers:
    return np.asarray(np.rint(values * 2**MARGIN_BITS), np.int64)


def _chance_and_hessian(chance: float) -> list[float]:
    # One more unit keeps every hessian positive, so that only an empty bin has none.
    return [chance * 2**GRADIENT_BITS, chance * (1 - chance) * 2**GRADIENT_BITS + 1]


@cache
def _logistic(precision: Precision) -> PiecewisePolynomial:
    """Give the sigmoid, its slope and its integral, in cells of an eighth."""

    def at(margin: float) -> list[float]:
        odds = gmpy2.exp(margin / 2**precision.bits)
        softplus = float(gmpy2.log1p(odds)) * 2**GRADIENT_BITS
        return [*_chance_and_hessian(float(odds / (1 + odds))), softplus]

    low = -_MOST_LOG_ODDS << precision.bits
    return PiecewisePolynomial(at, low, precision.bits - 3, _CELLS, precision.degree)


def _of_log_chance(with_hessian: bool) -> PiecewisePolynomial:
    """Give a probability from its logarithm, in cells of a sixteenth. The last one starts at 0."""
    cell_bits = FINE.bits - 4

    def at(log_chance: float) -> list[float]:
        chance, hessian = _chance_and_hessian(float(gmpy2.exp(log_chance / 2**FINE.bits)))
        # Near a chance of one, the pieces are off by up to 2^-16. Twice that keeps them positive.
        return [chance, hessian + chance / 2**15] if with_hessian else [chance]

    return PiecewisePolynomial(at, (1 - _CELLS) << cell_bits, cell_bits, _CELLS, FINE.degree)


_CHANCE = _of_log_chance(with_hessian=False)
_CHANCE_AND_HESSIAN = _of_log_chance(with_hessian=True)
