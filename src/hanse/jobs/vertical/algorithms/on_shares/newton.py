"""Newton's method on shares, in which no gradient, Hessian or weight is opened.

Each step finds the Hessian and its inverse, and moves against the gradient. It halves a move that
raises the loss, and gives the move up after 12 halvings. If one more move with the same inverse
would gain next to nothing, it makes that move too, and the fit has settled.

Who learns what. All parties: how many steps there are, and how often each was halved.
"""

from dataclasses import dataclass
from math import ceil, log2
from typing import Protocol

import numpy as np

from hanse.core.arrays import Integers
from hanse.jobs.vertical.algorithms.on_shares.losses import (
    GRADIENT_BITS,
    LOSS_BITS,
    MARGIN_BITS,
    ROW_WEIGHT_BITS,
    Derivatives,
    Loss,
)
from hanse.protocols.shares import matrices
from hanse.protocols.shares.arithmetic import MOST_WIDTH, Bits, Shares
from hanse.protocols.shares.functions import clip, rounded
from hanse.protocols.shares.matrices import INVERSE_BITS, TallMatrix

WEIGHT_BITS = 20
PENALTY_BITS = 16

_WEIGHT_WIDTH = WEIGHT_BITS + 10  # A weight stops at 1,024 for an input of deviation one.
_MOST_INPUT_BITS = 18  # With more, the squared loss's gradient over the most rows would overflow.
_ROW_HESSIAN_BITS = 17  # This leaves 12 for each of two inputs, in a Hessian over the most rows.
_ROUNDING_SLACK = 1.02  # Rounding the inputs raises an eigenvalue by less than this factor.
_LEAST_EIGENVALUE = 2.0**-4
"""A smaller eigenvalue of the Hessian counts as this much, which is a standard error of 4."""
_MOST_DOUBLINGS = 24  # More would leave the inverse under six bits for its smallest entries.
_MOST_HALVINGS = 12
_NOTABLE_RISE = 2.0**-10  # A mean loss that rises by less may have been rounded up.

# The *decrement* is the squared length of a move, in standard errors of the weights.
_SETTLED_DECREMENT = 1e-3  # No weight then moves by a thirtieth of its standard error.
# Rounding alone can keep the decrement this high for each row: the first by probabilities that
# are off by 2^-13, and the second by 500 weights that are off by 2^-20.
_ROUNDED_CHANCES = 2.0**-26
_ROUNDED_WEIGHTS = 2.0**-31


class Objective(Protocol):
    """An objective is a loss, seen as a function of the product of the inputs and the weights."""

    loss: Loss

    def at(self, products: Shares, width: int) -> Derivatives:
        """Differentiate by the products, which are rows x outputs."""

    def hessians(self, derivatives: Derivatives) -> Shares:
        """Give the upper triangle of each row's Hessian, as `numpy.triu_indices` orders it."""


@dataclass(frozen=True)
class Scales:
    """These are the units of a fit, which follow from public bounds so that nothing overflows."""

    loss: Loss
    gram_bound: float
    """No eigenvalue of X^T X is larger, even with the penalty over the loss's curvature added."""
    weight_count: int

    @property
    def log_hessian_bound(self) -> int:
        """No eigenvalue of the Hessian reaches 2 to this power."""
        return ceil(log2(_ROUNDING_SLACK * self.gram_bound * self.loss.curvature))

    @property
    def margin_width(self) -> int:
        """A margin is at most the length of a row times that of the weights."""
        log_lengths = ceil(log2(self.gram_bound * self.weight_count) / 2) + 1
        return log_lengths + _WEIGHT_WIDTH - WEIGHT_BITS + MARGIN_BITS

    @property
    def row_hessian_bits(self) -> int:
        if self.loss.is_quadratic:
            return 0 if self.loss.row_weights is None else ROW_WEIGHT_BITS
        return _ROW_HESSIAN_BITS

    @property
    def matrix_bits(self) -> int:
        """The inputs have as many fraction bits as the Hessian and the margins leave room for."""
        for_hessian = (MOST_WIDTH - self.log_hessian_bound - self.row_hessian_bits) // 2
        for_margins = MOST_WIDTH - WEIGHT_BITS - (self.margin_width - MARGIN_BITS)
        return min(for_hessian, for_margins, _MOST_INPUT_BITS)

    @property
    def sum_bits(self) -> int:
        """The gradient of the summed loss has these. With small hessians, more could overflow."""
        return 16 if self.loss.is_quadratic else 10

    @property
    def doublings(self) -> int:
        return min(self.log_hessian_bound - int(log2(_LEAST_EIGENVALUE)), _MOST_DOUBLINGS)

    @property
    def inverse_bits(self) -> int:
        """The inverse of the Hessian has so many fraction bits."""
        return INVERSE_BITS + self.log_hessian_bound - self.doublings

    def settled_below(self, rows: int) -> float:
        """Give a decrement that is small enough, and that rounding lets a fit reach.

        A numeric label's errors can be any size, so there the fit goes as far as it can.
        """
        if self.loss.is_quadratic:
            return rows * _ROUNDED_WEIGHTS
        return max(_SETTLED_DECREMENT, rows * _ROUNDED_CHANCES)


@dataclass(frozen=True)
class Iterate:
    """This is the penalised loss at some weights, which are inputs x outputs."""

    weights: Shares
    derivatives: Derivatives
    gradient: Shares
    loss: Shares


@dataclass(frozen=True)
class Curvature:
    """This is the Hessian at a point, with the inverse of its free part."""

    point: Iterate
    hessian: Shares
    inverse: Shares


class Newton:
    """This minimises an objective plus half of each input's penalty times w^T coupling w."""

    def __init__(
        self,
        inputs: TallMatrix,
        scales: Scales,
        objective: Objective,
        penalties: Shares,
        coupling: Integers,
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
        decrement = max(scales.settled_below(rows), rows * tolerance)
        self._settled_below = round(decrement * 2 ** (WEIGHT_BITS + scales.sum_bits))
        self._inverse: Shares | None = None
        self._free: Bits | None = None

    @property
    def scales(self) -> Scales:
        return self._scales

    def restrict(self, free: Bits) -> None:
        """Let only these weights move from now on. Nobody need know which they are."""
        self._free = free
        self._inverse = None

    def margins(self, inputs: TallMatrix, weights: Shares) -> Shares:
        shift = self._scales.matrix_bits + WEIGHT_BITS - MARGIN_BITS
        return rounded(self._joint, inputs.times(weights), shift)

    def at(self, weights: Shares) -> Iterate:
        scales = self._scales
        derivatives = self._objective.at(self.margins(self._inputs, weights), scales.margin_width)
        gradient = self._inputs.transposed_times(derivatives.gradients)
        shift = scales.matrix_bits + GRADIENT_BITS - scales.sum_bits
        penalty, penalty_gradient = self._penalty(weights)
        gradient = rounded(self._joint, gradient, shift) + penalty_gradient
        loss = derivatives.losses.sum(keepdims=True) + penalty
        return Iterate(weights, derivatives, gradient, loss)

    def curvature(self, weights: Shares) -> Curvature:
        point = self.at(weights)
        hessian = self._hessian(point)
        return Curvature(point, hessian, self.inverse(hessian))

    def step(self, point: Iterate) -> tuple[Iterate, Shares | None]:
        """Take one step. Give the point that it reaches, and the final weights if it settles."""
        if self._inverse is None or not self._objective.loss.is_quadratic:
            self._inverse = self.inverse(self._hessian(point))
        reached = self._line_search(point, self.move(self._inverse, point.gradient))
        move = self.move(self._inverse, reached.gradient)
        if self._is_below(self._dot(move, reached.gradient), self._settled_below):
            return reached, self._bounded(reached.weights - move)
        return reached, None

    def _line_search(self, point: Iterate, move: Shares) -> Iterate:
        notable = round(len(point.derivatives.losses) * _NOTABLE_RISE * 2**LOSS_BITS)
        for _ in range(_MOST_HALVINGS + 1):
            reached = self.at(self._bounded(point.weights - move))
            if self._is_below(reached.loss - point.loss, notable):
                return reached
            move = rounded(self._joint, move, 1)
        return point

    def _penalty(self, weights: Shares) -> tuple[Shares, Shares]:
        """Give the penalty, and its gradient."""
        joint = self._joint
        sum_bits = self._scales.sum_bits
        penalties = np.broadcast_to(self._penalties[:, None], weights.shape)
        width = _WEIGHT_WIDTH + int(np.abs(self._coupling).sum(axis=0).max()).bit_length()
        gradient = joint.multiply(weights @ self._coupling, penalties, width)
        gradient = rounded(joint, gradient, WEIGHT_BITS + PENALTY_BITS - sum_bits)
        doubled = self._dot(weights, gradient)
        return rounded(joint, doubled, WEIGHT_BITS + sum_bits + 1 - LOSS_BITS), gradient

    def _hessian(self, point: Iterate) -> Shares:
        """Give the Hessian over its bound, with the weights in order of input and then output."""
        joint = self._joint
        scales = self._scales
        inputs, outputs = point.weights.shape
        row_hessians = self._objective.hessians(point.derivatives)
        row_hessians = rounded(joint, row_hessians, GRADIENT_BITS - scales.row_hessian_bits)
        blocks = np.zeros((outputs, outputs, inputs, inputs), np.int64)
        down, across = np.triu_indices(outputs)
        blocks[down, across] = blocks[across, down] = self._inputs.weighted_grams(row_hessians)
        hessian = blocks.transpose(2, 0, 3, 1).reshape(inputs * outputs, -1)
        bits = 2 * scales.matrix_bits + scales.row_hessian_bits
        hessian += np.kron(np.diag(self._penalties), self._coupling) << (bits - PENALTY_BITS)
        return rounded(joint, hessian, bits + scales.log_hessian_bound - INVERSE_BITS)

    def gram(self) -> Shares:
        """Give X^T X times the loss's curvature, in the unit of the Hessian."""
        scales = self._scales
        bits = 2 * scales.matrix_bits - int(log2(scales.loss.curvature))
        shift = bits + scales.log_hessian_bound - INVERSE_BITS
        return rounded(self._joint, self._inputs.gram(), shift)

    def inverse(self, hessian: Shares) -> Shares:
        """Invert the part of a Hessian that is of the free weights. All other entries are zero."""
        joint = self._joint
        if self._free is None:
            return matrices.scaled_inverse(joint, hessian, self._scales.doublings)
        are_free = joint.both(self._free[:, None], self._free)
        part = joint.select(are_free, hessian)
        return joint.select(are_free, matrices.scaled_inverse(joint, part, self._scales.doublings))

    def move(self, inverse: Shares, gradient: Shares) -> Shares:
        """Give what a full step takes off the weights."""
        scales = self._scales
        product = matrices.matmul(self._joint, inverse, gradient.reshape(-1, 1), INVERSE_BITS + 1)
        move = rounded(self._joint, product, scales.inverse_bits + scales.sum_bits - WEIGHT_BITS)
        return self._bounded(move).reshape(gradient.shape)

    def _bounded(self, weights: Shares) -> Shares:
        most = 2**_WEIGHT_WIDTH - 1
        return clip(self._joint, weights, -most, most, MOST_WIDTH - 1)

    def _dot(self, weights: Shares, others: Shares) -> Shares:
        products = self._joint.multiply(weights.ravel(), others.ravel(), _WEIGHT_WIDTH)
        return np.asarray(products.sum(keepdims=True))

    def _is_below(self, value: Shares, bound: int) -> bool:
        """Tell all parties whether one shared number is below a public one."""
        joint = self._joint
        is_below = joint.is_negative(value - joint.constant(bound), MOST_WIDTH)
        return bool(joint.publish_bits(is_below).any())
