"""The best split of each node, and the value of each leaf, are found on shares.

With G and H a node's sums of gradients and hessians, let a = H_left + l2, b = H_right + l2 and
T = a + b. The gain in `models.trees` is then

    E^2 T / (a b)  -  G^2 l2 / (T (H + l2)),   where   E = G_left - a G / T.

The second term is the same for all of a node's candidates, and is the *cost* of splitting. Both are
products, so their logarithms are sums, and no candidate needs a division.
"""

from dataclasses import dataclass
from math import ceil, log2

import numpy as np

from hanse.core.arrays import Integers
from hanse.jobs.vertical.algorithms.on_shares.labels import GRADIENT_BITS, MARGIN_BITS, Loss
from hanse.jobs.vertical.algorithms.on_shares.trees.candidates import Candidates
from hanse.models.boosting import Trees
from hanse.protocols.shares import functions
from hanse.protocols.shares.arithmetic import Bits, Shares
from hanse.protocols.shares.functions import EXPONENT_BITS, LOG_BITS, POWER_BITS, exp2, rounded

NO_SPLIT = -1
"""This is the index of the candidate that sends every row left, which the label holder owns."""
LEAF_BITS = POWER_BITS + 1
"""A leaf has at most so many bits, so it moves a margin by at most 4,096."""
_LEAST_GAIN = 1 << LOG_BITS  # This is the logarithm of 2 units, or of 2 in a million.
_LEAST_RATE = 2.0**-100  # At this rate, as at any lower one, every leaf is zero.
_RATIO_BITS = 16  # G / T is a whole number of 2^-16.


@dataclass(frozen=True)
class BestSplits:
    """This holds the winner in each node of a level, all as shares."""

    candidates: Shares
    owners: Shares
    """These are places in the list of parties."""
    left_sums: Shares
    logs: Shares
    """These are the logarithms of the gain's first term and of the cost, as nodes x 2."""
    grouped_right: list[Bits]
    """For each grouping, these are the nodes x bins that it would send right."""


class Gains:
    """This holds the settings of one job's trees, as whole numbers."""

    def __init__(self, loss: Loss, model: Trees, rows: int) -> None:
        self._joint = loss.joint
        self._l2 = max(round(model.l2 * 2**GRADIENT_BITS), 1)
        self._least_hessian = max(round(model.min_child_weight * 2**GRADIENT_BITS), 1)
        rate = max(model.learning_rate, _LEAST_RATE)
        self._log_scale = round((log2(rate) + MARGIN_BITS) * 2**LOG_BITS)
        most = rows + 2 * ceil(model.l2) + ceil(model.min_child_weight)
        self._bits = most.bit_length() + loss.gradient_bits + 1

    def best(self, histograms: Shares, totals: Shares, candidates: Candidates) -> BestSplits:
        """Find the winners, given nodes x bins x (G, H), and each node's own G and H."""
        joint = self._joint
        l2 = joint.constant(self._l2)
        gradients, hessians = totals.T
        (log_g, log_t, log_h), is_negative = self._logs(gradients, hessians + 2 * l2, hessians + l2)
        log_l2 = joint.constant(round(log2(self._l2) * 2**LOG_BITS))
        log_costs = 2 * log_g + log_l2 - log_t - log_h
        ratios = exp2(joint, log_g - log_t + joint.constant(_RATIO_BITS << LOG_BITS))
        ratios = functions.negate_where(joint, is_negative, ratios)

        # Each bin gets its part of E as a third lane, and l2 its own as if it were one more bin.
        weights = np.column_stack([histograms[..., 1], np.full(len(totals), l2)])
        expected = rounded(joint, joint.multiply(ratios, weights, POWER_BITS + 1), _RATIO_BITS)
        bins = np.dstack([histograms, histograms[..., 0] - expected[:, :-1]])
        grouped_left, grouped_right = self._groupings(bins, candidates)
        left = np.concatenate([_runs(bins, candidates.runs), grouped_left], axis=1)
        log_gains = self._log_gains(left, expected[:, -1:], hessians[:, None], log_t[:, None])

        # Two more candidates stand for no split, so a split must beat the cost and the least gain.
        bars = np.column_stack([np.full(len(totals), joint.constant(_LEAST_GAIN)), log_costs])
        owners = [0, 0, *(joint.parties.index(one.party) for one in candidates.each)]
        indices = [NO_SPLIT, NO_SPLIT, *range(len(candidates.each))]
        entries = np.empty((len(totals), len(indices), 5), np.int64)
        entries[..., 0] = np.hstack([bars, log_gains])
        entries[..., 1:3] = joint.constant(np.column_stack([indices, owners]))
        entries[..., 3:] = np.concatenate([totals[:, None], totals[:, None], left[..., :2]], axis=1)
        winners = functions.best(joint, entries, EXPONENT_BITS - 1)
        logs = np.column_stack([winners[:, 0], log_costs])
        return BestSplits(winners[:, 1], winners[:, 2], winners[:, 3:], logs, grouped_right)

    def leaves(self, totals: Shares) -> Shares:
        """Give -learning_rate G / (H + l2) for each leaf's sums, as a margin."""
        joint = self._joint
        gradients, hessians = totals.T
        (log_g, log_h), is_negative = self._logs(gradients, hessians + joint.constant(self._l2))
        sizes = exp2(joint, log_g - log_h + joint.constant(self._log_scale))
        return -functions.negate_where(joint, is_negative, sizes)

    def gains(self, logs: Shares) -> Shares:
        """Turn `BestSplits.logs` into gains, in a unit that all of a job's trees have."""
        unit = self._joint.constant(self._bits + 1 - POWER_BITS << LOG_BITS)
        first_terms, costs = exp2(self._joint, logs - unit).T
        return np.asarray(first_terms - costs)

    def _logs(self, signed: Shares, *positive: Shares) -> tuple[Shares, Bits]:
        """Give the logarithms of one more than the first numbers' size and of the others."""
        joint = self._joint
        is_negative = joint.is_negative(signed, self._bits)
        sizes = functions.negate_where(joint, is_negative, signed) + joint.constant(1)
        return functions.log2(joint, np.stack([sizes, *positive]), self._bits), is_negative

    def _log_gains(self, left: Shares, of_l2: Shares, hessians: Shares, log_t: Shares) -> Shares:
        """Give the logarithm of each candidate's first term, or zero if a side is too light."""
        joint = self._joint
        sides = np.stack([left[..., 1], hessians - left[..., 1]])
        is_light = joint.is_negative(sides - joint.constant(self._least_hessian), self._bits)
        allowed = joint.both(*joint.negated(is_light))
        (log_e, log_a, log_b), _ = self._logs(
            left[..., 2] - of_l2, *sides + joint.constant(self._l2)
        )
        return joint.select(allowed, 2 * log_e + log_t - log_a - log_b)

    def _groupings(self, bins: Shares, candidates: Candidates) -> tuple[Shares, list[Bits]]:
        """Group each text column's bins by the sign of their E. Give the left sums, and the sides.

        The lighter group goes right, and empty bins left. So the sides do not tell a column's owner
        in which group the labels are higher.
        """
        joint = self._joint
        if not candidates.groupings:
            return bins[:, :0], []
        lengths = np.array([len(grouping) for grouping in candidates.groupings])
        starts = lengths.cumsum() - lengths
        bins = bins[:, np.concatenate(candidates.groupings)]
        signs = joint.is_negative(np.stack([bins[..., 2], -bins[..., 2]]), self._bits)
        weights = joint.select(signs, np.broadcast_to(bins[..., 1], signs.shape))
        below, above = np.add.reduceat(weights, starts, axis=2)
        below_is_lighter = np.repeat(joint.is_negative(below - above, self._bits), lengths, axis=1)
        right = signs[1] ^ joint.both(below_is_lighter, signs[0] ^ signs[1])
        left = np.add.reduceat(bins - joint.select(right, bins), starts, axis=1)
        return left, np.split(right, starts[1:], axis=1)


def _runs(bins: Shares, runs: Integers) -> Shares:
    """Add up each candidate's run of bins, and its one more."""
    before = np.pad(bins.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    # An index of -1 reaches a bin of zeros.
    padded = np.pad(bins, ((0, 0), (0, 1), (0, 0)))
    firsts, ends, more = runs.T
    return np.asarray(before[:, ends] - before[:, firsts] + padded[:, more])
