"""The label holder's labels enter a computation here, and each task's loss is worked out on shares.

Margins are whole numbers of 2^-MARGIN_BITS. For a numeric label they count in `Labels.unit`, from
the label's mean.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from math import log
from typing import Annotated, ClassVar, Self

import gmpy2
import msgspec
import numpy as np

from hanse import tasks
from hanse.core.arrays import Array, Doubles
from hanse.data import limits
from hanse.jobs.vertical.party import VerticalParty
from hanse.net.wire import Message
from hanse.protocols.shares import functions
from hanse.protocols.shares.arithmetic import Shares
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.functions import LOG_BITS, Curve, clip, rounded

MARGIN_BITS = 16
GRADIENT_BITS = 20
"""Gradients, hessians and probabilities are whole numbers of 2^-GRADIENT_BITS."""
LOSS_BITS = 25
"""Losses are whole numbers of 2^-LOSS_BITS."""

_SHOWN_LOSS_BITS = 16
"""A loss is opened only as a mean over rows, rounded to about 2^-16."""
_MOST_LOG_ODDS = 16
"""Margins beyond this count as this much, where a probability is a ninth of its unit."""
_MOST_TEST_LABEL = 2.0**20  # In units. Only the loss reads a test label, and it stops far sooner.
# The squared error of a row is that of its residual in steps of 2^-12, and within 256 units.
_RESIDUAL_BITS = 12
_MOST_RESIDUAL_BITS = _RESIDUAL_BITS + 8


class OutputCount(Message, frozen=True):
    """The label holder says how many margins a row has."""

    outputs: Annotated[int, msgspec.Meta(ge=1, le=limits.CATEGORIES)]


@dataclass(frozen=True)
class Derivatives:
    """These are a loss and its derivatives by each margin, for some rows."""

    gradients: Shares
    hessians: Shares
    """These are only the diagonal of each row's Hessian, and are always positive."""
    losses: Shares


@dataclass(frozen=True)
class Precision:
    """A sigmoid takes its argument in steps of 2^-bits, and has pieces of this degree."""

    bits: int
    degree: int


FOR_BOOSTING = Precision(9, 1)
"""A probability is right to 2 parts in 1,000, which later trees make up for."""
FOR_NEWTON = Precision(13, 2)
"""A probability is right to 1 part in 10,000, or to its unit."""


class Loss(ABC):
    """This is a task's loss, with the labels of all rows as the label holder's input."""

    curvature: ClassVar[float]
    """No eigenvalue of a row's Hessian is larger."""
    diagonal_factor: ClassVar[int] = 1
    """The diagonal of a row's Hessian, times this, is at least the whole Hessian."""
    is_quadratic: ClassVar[bool] = False
    gradient_bits: ClassVar[int] = GRADIENT_BITS
    """The mean size of the gradients has at most so many bits."""

    def __init__(self, joint: Computation, targets: Shares, precision: Precision) -> None:
        self.joint = joint
        self.targets = targets
        """For classes, these are ones and zeros that are wholly in the label holder's share."""
        self._precision = precision

    @abstractmethod
    def derivatives(self, margins: Shares, rows: slice, bits: int) -> Derivatives:
        """Differentiate at the margins of those rows, which have at most so many bits."""


class Logistic(Loss):
    curvature = 1 / 4

    def derivatives(self, margins: Shares, rows: slice, bits: int) -> Derivatives:
        joint = self.joint
        curve = _logistic(self._precision)
        dropped = MARGIN_BITS - self._precision.bits
        coarse = rounded(joint, margins, dropped)
        coarse = clip(joint, coarse, curve.low, curve.high, bits - dropped + 1)
        chances, hessians, softplus = np.moveaxis(curve.at(joint, coarse), -1, 0)
        targets = self.targets[rows]
        if_positive = joint.select(targets != 0, coarse) << LOSS_BITS - self._precision.bits
        losses = (softplus << LOSS_BITS - GRADIENT_BITS) - if_positive
        return Derivatives(chances - (targets << GRADIENT_BITS), hessians, losses[:, 0])


class Softmax(Loss):
    curvature = 1 / 2
    diagonal_factor = 2

    def derivatives(self, margins: Shares, rows: slice, bits: int) -> Derivatives:
        """Each probability is the exponential of its margin less the log of all exponentials."""
        joint = self.joint
        dropped = MARGIN_BITS - FOR_NEWTON.bits
        coarse = rounded(joint, margins, dropped)
        bits += 1 - dropped
        below_top = coarse - functions.best(joint, coarse[..., None], bits)
        below_top = clip(joint, below_top, _EXPONENTIAL.low, 0, bits + 1)
        sums = _EXPONENTIAL.at(joint, below_top)[..., 0].sum(axis=1, keepdims=True)
        logs = functions.log2(joint, sums, GRADIENT_BITS + margins.shape[1].bit_length() + 1)
        logs -= joint.constant(GRADIENT_BITS << LOG_BITS)
        natural_logs = rounded(joint, logs * round(log(2) * 2**24), 24 + LOG_BITS - FOR_NEWTON.bits)
        log_chances = clip(joint, below_top - natural_logs, _CHANCE.low, 0, FOR_NEWTON.bits + 5)
        chances, hessians = np.moveaxis(_CHANCE.at(joint, log_chances), -1, 0)
        targets = self.targets[rows]
        losses = -joint.select(targets != 0, log_chances).sum(axis=1) << LOSS_BITS - FOR_NEWTON.bits
        return Derivatives(chances - (targets << GRADIENT_BITS), hessians, losses)


class Squared(Loss):
    curvature = 1
    is_quadratic = True
    gradient_bits = GRADIENT_BITS + 3  # Residuals start with a deviation near one unit, and shrink.

    def derivatives(self, margins: Shares, rows: slice, bits: int) -> Derivatives:
        joint = self.joint
        residuals = margins - self.targets[rows]
        bits = max(bits, MARGIN_BITS + int(_MOST_TEST_LABEL).bit_length()) + 1
        coarse = rounded(joint, residuals[:, 0], MARGIN_BITS - _RESIDUAL_BITS)
        most = 2**_MOST_RESIDUAL_BITS - 1
        coarse = clip(joint, coarse, -most, most, bits)
        halved_squares = joint.multiply(coarse, coarse, _MOST_RESIDUAL_BITS)
        hessians = joint.constant(np.full(margins.shape, 1 << GRADIENT_BITS))
        return Derivatives(residuals << GRADIENT_BITS - MARGIN_BITS, hessians, halved_squares)


@dataclass(frozen=True)
class Labels:
    """This is what a party has of the labels. Only the label holder knows `mean` and `unit`."""

    loss: Loss
    outputs: int
    mean: float = 0.0
    unit: float = 1.0
    """For a numeric label, this is the power of two that is nearest its deviation."""

    @classmethod
    def of(cls, party: VerticalParty, joint: Computation, precision: Precision) -> Self:
        """Agree on the number of outputs, and input the labels of all rows."""
        table = party.table
        task = tasks.named(party.job.data.task)
        own = OutputCount(table.schema.outputs) if party.is_label_holder else None
        outputs = joint.announce(joint.first, OutputCount, own).outputs
        if outputs > 1 and not task.has_output_per_class:
            party.label_holder.require(False, "it has too many outputs")
        mean = 0.0
        unit = 1.0
        targets: Array | None = None
        if party.is_label_holder and task.has_classes:
            targets = table.targets[:, None] == (np.arange(outputs) if outputs > 1 else 1)
        elif party.is_label_holder:
            mean = float(table.targets[: table.training].mean())
            unit = float(2 ** np.rint(np.log2(table.targets[: table.training].std())))
            standard = (table.targets[:, None] - mean) / unit
            targets = as_margins(standard.clip(-_MOST_TEST_LABEL, _MOST_TEST_LABEL))
        shared = joint.input(joint.first, targets, (table.values.shape[1], outputs))
        kind = Softmax if task.has_output_per_class else Logistic if task.has_classes else Squared
        return cls(kind(joint, shared, precision), outputs, mean, unit)

    def mean_loss(self, losses: Shares) -> float:
        """Open the mean of some rows' losses to the label holder, rounded."""
        joint = self.loss.joint
        shift = LOSS_BITS - _SHOWN_LOSS_BITS + len(losses).bit_length() - 1
        (total,) = joint.open(rounded(joint, losses.sum(keepdims=True), shift), joint.first)
        return float(total) * 2.0 ** (shift - LOSS_BITS) / len(losses) * self.unit**2


def as_margins(values: Doubles) -> Shares:
    return np.asarray(np.rint(values * 2**MARGIN_BITS), np.int64)


def _chance_and_hessian(chance: float) -> list[float]:
    # One more unit keeps every hessian positive, so that only an empty bin has none.
    return [chance * 2**GRADIENT_BITS, chance * (1 - chance) * 2**GRADIENT_BITS + 1]


@cache
def _logistic(precision: Precision) -> Curve:
    """Give the sigmoid, its slope and its integral, in cells of an eighth."""

    def at(margin: float) -> list[float]:
        odds = gmpy2.exp(margin / 2**precision.bits)
        softplus = float(gmpy2.log1p(odds)) * 2**GRADIENT_BITS
        return [*_chance_and_hessian(float(odds / (1 + odds))), softplus]

    low = -_MOST_LOG_ODDS << precision.bits
    return Curve(at, low, cell_bits=precision.bits - 3, cells=256, degree=precision.degree)


def _of_log_chance(count: int) -> Curve:
    """Give a probability, and then its hessian, in cells of a sixteenth that reach just past 0."""
    cell_bits = FOR_NEWTON.bits - 4

    def at(log_chance: float) -> list[float]:
        chance, hessian = _chance_and_hessian(float(gmpy2.exp(log_chance / 2**FOR_NEWTON.bits)))
        # The pieces are off by up to 2^-16 where a hessian falls to zero beside a chance of one.
        return [chance, hessian + chance / 2**15][:count]

    return Curve(at, -255 << cell_bits, cell_bits, cells=256, degree=2)


_EXPONENTIAL = _of_log_chance(1)
_CHANCE = _of_log_chance(2)
