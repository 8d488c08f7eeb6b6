"""Trees keep to monotone constraints on shares here, by the rule in `models.trees`.

Each node has a shared range for its *weight*, which is its leaf before the learning rate. Let p be
a node's clipped weight. For one side of a split, let a = H + l2, let u = -G / a - p, and let d be
u clipped to the range. The gain of the clipped leaves is then

    a_left d_left (2 u_left - d_left)  +  a_right d_right (2 u_right - d_right)  -  l2 p^2.

No term is negative, so none is lost in a difference, and each is found as a logarithm. The leaves
are monotone whatever the rounding, since they are clipped to ranges that do not overlap.

Who learns what. Nothing is opened: no range, and not which splits the constraints rule out.
"""

from dataclasses import dataclass
from math import log2

import gmpy2
import numpy as np

from hanse.core.arrays import Integers
from hanse.protocols.shares import functions
from hanse.protocols.shares.arithmetic import Bits, Shares
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.functions import (
    LOG_BITS,
    LOG_WIDTH,
    POWER_WIDTH,
    PiecewisePolynomial,
    choose,
)

_WEIGHT_BITS = 16
_WEIGHT_WIDTH = POWER_WIDTH + 1
_SQUARE_WIDTH = 2 * _WEIGHT_WIDTH + 3  # This holds d (2 u - d), where d and u are differences.
_RATE_BITS = 32

# What the smaller of two numbers adds to the logarithm of the larger, up to 16 doublings apart.
_LOG_OF_SUM = PiecewisePolynomial(
    lambda gap: [float(gmpy2.log2(1 + gmpy2.exp2(-gap / 2**LOG_BITS))) * 2**LOG_BITS],
    low=0,
    cell_bits=LOG_BITS - 2,
    cells=64,
    degree=2,
)


@dataclass(frozen=True)
class Weighed:
    """This is what the constraints make of some nodes' candidates."""

    log_gains: Shares
    """These are of the gain's first two terms, as nodes x candidates."""
    log_costs: Shares
    is_allowed: Bits
    partings: Shares
    """Each candidate has its column's direction, and the sum of its two weights."""


@dataclass(frozen=True)
class Constraints:
    """This holds the whole numbers that `Gains` works with. A range is (least, most)."""

    joint: Computation
    l2: int
    width: int
    """No sum of gradients or hessians is wider."""

    def unbounded(self, nodes: int) -> Shares:
        return self.joint.constant(np.tile([-(2**POWER_WIDTH), 2**POWER_WIDTH], (nodes, 1)))

    def weigh(self, sides: Shares, totals: Shares, ranges: Shares, directions: Integers) -> Weighed:
        """Weigh candidates, given (left, right) x nodes x candidates x (G, H)."""
        joint = self.joint
        parents = self._clipped(self._weights(totals)[0], ranges)
        free, log_curvatures = self._weights(sides)
        weights = self._clipped(free, ranges[:, None])
        moves = weights - parents[:, None]
        reaches = 2 * (free - parents[:, None]) - moves
        log_terms = log_curvatures + self._log_product(moves, reaches)
        log_l2 = joint.constant(round(log2(self.l2) * 2**LOG_BITS))
        log_costs = log_l2 + self._log_product(parents, parents)

        left, right = weights
        rises, falls = joint.is_negative(np.stack([left - right, right - left]), _WEIGHT_WIDTH + 1)
        is_allowed = (rises & (directions >= 0)) ^ (falls & (directions <= 0))
        partings = np.dstack(
            [joint.constant(np.broadcast_to(directions, left.shape)), left + right]
        )
        return Weighed(self._log_of_sum(*log_terms), log_costs, is_allowed, partings)

    def of_children(self, ranges: Shares, partings: Shares) -> Shares:
        """Give nodes x (left, right) x range, given the `partings` of each node's winner."""
        joint = self.joint
        directions, doubled_middles = partings.T
        middles = joint.truncate(doubled_middles, 1)
        rises, falls = joint.is_negative(np.stack([-directions, directions]), 1)
        is_middle = np.stack([falls, rises, rises, falls], axis=1).reshape(-1, 2, 2)
        inherited = np.broadcast_to(ranges[:, None], is_middle.shape)
        return choose(joint, is_middle, middles[:, None, None], inherited)

    def leaves(self, totals: Shares, ranges: Shares, rate: float, leaf_bits: int) -> Shares:
        weights = self._clipped(self._weights(totals)[0], ranges)
        scaled = weights * round(rate * 2**_RATE_BITS)
        return functions.rounded(self.joint, scaled, _WEIGHT_BITS + _RATE_BITS - leaf_bits)

    def _weights(self, sums: Shares) -> tuple[Shares, Shares]:
        """Give -G / (H + l2), and the logarithm of that divisor."""
        joint = self.joint
        gradients = sums[..., 0]
        is_negative = joint.is_negative(gradients, self.width)
        sizes = functions.negate_where(joint, is_negative, gradients) + joint.constant(1)
        both = np.stack([sizes, sums[..., 1] + joint.constant(self.l2)])
        log_sizes, log_curvatures = functions.log2(joint, both, self.width)
        log_weights = log_sizes - log_curvatures + joint.constant(_WEIGHT_BITS << LOG_BITS)
        weights = -functions.negate_where(joint, is_negative, functions.exp2(joint, log_weights))
        return weights, log_curvatures

    def _clipped(self, weights: Shares, ranges: Shares) -> Shares:
        room = np.stack([weights - ranges[..., 0], ranges[..., 1] - weights])
        below, above = self.joint.select(self.joint.is_negative(room, _WEIGHT_WIDTH + 1), room)
        return np.asarray(weights - below + above)

    def _log_product(self, factors: Shares, others: Shares) -> Shares:
        """Give the logarithm of the product of two weights of one sign, as a plain number."""
        joint = self.joint
        products = joint.multiply(factors, others, _WEIGHT_WIDTH + 1) + joint.constant(1)
        logs = functions.log2(joint, products, _SQUARE_WIDTH)
        return logs - joint.constant(2 * _WEIGHT_BITS << LOG_BITS)

    def _log_of_sum(self, logs: Shares, others: Shares) -> Shares:
        joint = self.joint
        shortfalls = joint.select(joint.is_negative(logs - others, LOG_WIDTH), others - logs)
        gaps = logs - others + 2 * shortfalls
        gaps = functions.clip(joint, gaps, 0, _LOG_OF_SUM.high, LOG_WIDTH)
        return np.asarray(logs + shortfalls + _LOG_OF_SUM.at(joint, gaps)[..., 0])
