"""Newton's method on shares, in which no gradient, Hessian or weight is opened.

Each step finds the Hessian and its inverse, and moves against the gradient. It halves the move for
as long as that raises the loss. If one more move with the same inverse would gain next to nothing,
it makes that move too, and the fit has settled.

Who learns what. All parties: how many steps there are, and how often each was halved.
"""

from dataclasses import dataclass
from math import ceil, log2
from typing import Protocol

import numpy as np

from hanse.jobs.vertical.algorithms.on_shares.labels import (
    GRADIENT_BITS,
    LOSS_BITS,
    MARGIN_BITS,
    Derivatives,
    Loss,
)
from hanse.protocols.shares import matrices
from hanse.protocols.shares.arithmetic import MOST_BITS, Shares
from hanse.protocols.shares.functions import clip, rounded
from hanse.protocols.shares.matrices import INVERSE_BITS, TallMatrix

WEIGHT_BITS = 20
"""Weights are whole numbers of 2^-WEIGHT_BITS."""
PENALTY_BITS = 16
"""Penalties are whole numbers of 2^-PENALTY_BITS."""

_WIDEST_WEIGHT = WEIGHT_BITS + 10  # A weight stops at 1,024 for an input of deviation one.
_FINEST_INPUT = 18
_ROW_HESSIAN_BITS = 17
_LEAST_EIGENVALUE_BITS = 4
"""An eigenvalue of the Hessian counts as at least 2^-4, which is a standard error of 4."""
_MOST_DOUBLINGS = 24  # More would leave the inverse under six bits for its smallest entries.
_MOST_HALVINGS = 12
_NOTABLE_RISE = 2.0**-10  # A mean loss that rises by less may have been rounded up.


class Objective(Protocol):
    """An objective is a loss, seen as a function of the product of the inputs and the weights."""

    loss: Loss

    def at(self, products: Shares, bits: int) -> Derivatives:
        """Differentiate by the products, which are rows x outputs."""

    def hessians(self, derivatives: Derivatives) -> Shares:
        """Give the upper triangle of each row's Hessian, as `numpy.triu_indices` orders it."""


@dataclass(frozen=True)
class Scales:
    """These are the units of a fit, which follow from public bounds so that nothing overflows."""

    loss: Loss
    reach: float
    """No eigenvalue of X^T X is larger, even with the penalty over the loss's curvature added."""
    weights: int

    @property
    def hessian_bits(self) -> int:
        """No eigenvalue of the Hessian reaches 2 to this power, even from rounded inputs."""
        return ceil(log2(1.02 * self.reach * self.loss.curvature))

    @property
    def row_hessian_bits(self) -> int:
        return 0 if self.loss.is_quadratic else _ROW_HESSIAN_BITS

    @property
    def margin_bits(self) -> int:
        """A margin is at most the length of a row times that of the weights."""
        lengths = ceil(log2(self.reach * self.weights) / 2) + 1
        return lengths + _WIDEST_WEIGHT - WEIGHT_BITS + MARGIN_BITS

    @property
    def input_bits(self) -> int:
        """Inputs are whole numbers of 2 to minus this power."""
        for_hessian = (MOST_BITS - self.hessian_bits - self.row_hessian_bits) // 2
        for_margins = MOST_BITS - WEIGHT_BITS - (self.margin_bits - MARGIN_BITS)
        return min(for_hessian, for_margins, _FINEST_INPUT)

    @property
    def sum_bits(self) -> int:
        """The gradient of the summed loss is a whole number of 2 to minus this power."""
        return 16 if self.loss.is_quadratic else 10

    def settled_below(self, rows: int) -> float:
        """Give a Newton decrement that is small enough, and that rounding lets a fit reach.

        Below 0.001, no weight of a logistic fit is a thirtieth of its standard error away. A
        numeric label's errors can be any size, so there the fit goes as far as it can.
        """
        return rows * 2.0**-31 if self.loss.is_quadratic else max(1e-3, rows * 2.0**-26)

    @property
    def doublings(self) -> int:
        return min(self.hessian_bits + _LEAST_EIGENVALUE_BITS, _MOST_DOUBLINGS)


@dataclass(frozen=True)
class Point:
    """This is the penalised loss at some weights, which are inputs x outputs."""

    weights: Shares
    derivatives: Derivatives
    gradient: Shares
    loss: Shares


class Newton:
    """This minimises an objective plus half of each input's penalty times w^T coupling w."""

    def __init__(
        self,
        inputs: TallMatrix,
        scales: Scales,
        objective: Objective,
        penalties: Shares,
        coupling: Shares,
        tolerance: float = 0.0,
    ) -> None:
        """`coupling` is a public matrix of outputs x outputs, and `tolerance` is for each row."""
        self._joint = inputs.joint
        self._inputs = inputs
        self._scales = scales
        self._objective = objective
        self._penalties = penalties
        self._coupling = coupling
        rows = len(inputs.shares)
        self._settled_below = max(scales.settled_below(rows), rows * tolerance)
        self._inverse: Shares | None = None

    def margins(self, inputs: TallMatrix, weights: Shares) -> Shares:
        shift = self._scales.input_bits + WEIGHT_BITS - MARGIN_BITS
        return rounded(self._joint, inputs.times(weights), shift)

    def at(self, weights: Shares) -> Point:
        joint = self._joint
        scales = self._scales
        derivatives = self._objective.at(self.margins(self._inputs, weights), scales.margin_bits)
        gradient = self._inputs.transposed_times(derivatives.gradients)
        gradient = rounded(joint, gradient, scales.input_bits + GRADIENT_BITS - scales.sum_bits)

        penalties = np.broadcast_to(self._penalties[:, None], weights.shape)
        bits = _WIDEST_WEIGHT + int(np.abs(self._coupling).sum(axis=0).max()).bit_length()
        pull = joint.multiply(weights @ self._coupling, penalties, bits)
        pull = rounded(joint, pull, WEIGHT_BITS + PENALTY_BITS - scales.sum_bits)
        penalty = rounded(
            joint, self._dot(weights, pull), WEIGHT_BITS + scales.sum_bits + 1 - LOSS_BITS
        )
        loss = derivatives.losses.sum(keepdims=True) + penalty
        return Point(weights, derivatives, gradient + pull, loss)

    def step(self, point: Point) -> tuple[Point, Shares | None]:
        """Take one step. Give the point that it reaches, and the final weights if it settles."""
        joint = self._joint
        if self._inverse is None or not self._objective.loss.is_quadratic:
            self._inverse = matrices.inverse(joint, self._hessian(point), self._scales.doublings)
        move = self._move(self._inverse, point)
        allowed = round(len(point.derivatives.losses) * _NOTABLE_RISE * 2**LOSS_BITS)
        for _ in range(_MOST_HALVINGS + 1):
            reached = self.at(self._bounded(point.weights - move))
            if self._is_negative(reached.loss - point.loss - joint.constant(allowed)):
                break
            move = rounded(joint, move, 1)

        move = self._move(self._inverse, reached)
        least = joint.constant(
            round(self._settled_below * 2 ** (WEIGHT_BITS + self._scales.sum_bits))
        )
        if self._is_negative(self._dot(move, reached.gradient) - least):
            return reached, self._bounded(reached.weights - move)
        return reached, None

    def _hessian(self, point: Point) -> Shares:
        """Give the Hessian over its bound, with the weights in order of input and then output."""
        joint = self._joint
        scales = self._scales
        inputs, outputs = point.weights.shape
        rows = self._objective.hessians(point.derivatives)
        grams = self._inputs.weighted_grams(
            rounded(joint, rows, GRADIENT_BITS - scales.row_hessian_bits)
        )
        blocks = np.zeros((outputs, outputs, inputs, inputs), np.int64)
        first, second = np.triu_indices(outputs)
        blocks[first, second] = blocks[second, first] = grams
        hessian = blocks.transpose(2, 0, 3, 1).reshape(inputs * outputs, -1)
        bits = 2 * scales.input_bits + scales.row_hessian_bits
        hessian += np.kron(np.diag(self._penalties), self._coupling) << bits - PENALTY_BITS
        return rounded(joint, hessian, bits + scales.hessian_bits - INVERSE_BITS)

    def _move(self, inverse: Shares, point: Point) -> Shares:
        scales = self._scales
        gradient = point.gradient.reshape(-1, 1)
        product = matrices.matmul(self._joint, inverse, gradient, INVERSE_BITS + 1)
        shift = (
            INVERSE_BITS + scales.sum_bits - WEIGHT_BITS + scales.hessian_bits - scales.doublings
        )
        return self._bounded(rounded(self._joint, product, shift)).reshape(point.weights.shape)

    def _bounded(self, weights: Shares) -> Shares:
        most = 2**_WIDEST_WEIGHT - 1
        return clip(self._joint, weights, -most, most, MOST_BITS - 1)

    def _dot(self, weights: Shares, others: Shares) -> Shares:
        products = self._joint.multiply(weights.ravel(), others.ravel(), _WIDEST_WEIGHT)
        return np.asarray(products.sum(keepdims=True))

    def _is_negative(self, value: Shares) -> bool:
        """Tell all parties the sign of one number."""
        sign = self._joint.is_negative(value, MOST_BITS)
        return bool(self._joint.publish(sign.astype(np.int64) << 63).any())
