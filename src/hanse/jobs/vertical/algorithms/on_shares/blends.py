"""The fallback for rows that lack a feeder is calibrated here, on shares.

Without a feeder, a row's margins are a blend of two: those of the label holder's own model, and
those of the joint model as it scores without that feeder. Newton's method fits the blend's two
weights and its intercepts to the training rows, and only those are opened, to the label holder.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hanse.core.arrays import Doubles
from hanse.jobs.vertical.algorithms.on_shares.labels import (
    MARGIN_BITS,
    Derivatives,
    Labels,
    Loss,
    as_margins,
)
from hanse.jobs.vertical.algorithms.on_shares.newton import (
    PENALTY_BITS,
    WEIGHT_BITS,
    Newton,
    Scales,
)
from hanse.jobs.vertical.shares import Blend
from hanse.protocols.shares.arithmetic import MOST_BITS, Shares
from hanse.protocols.shares.functions import clip, rounded
from hanse.protocols.shares.matrices import TallMatrix

MOST_FOR_EVERY_SET = 3
"""Up to so many feeders, who make 7 sets, each set gets a blend. With more, each feeder does."""
_MOST_MARGIN = 16
_MOST_STEPS = 25
_SHOWN_BITS = 10  # The blend is opened in steps of 2^-10.


def sets_of_absent(feeders: Sequence[str]) -> list[list[str]]:
    """Give the sets of feeders whose absence has a blend."""
    largest = len(feeders) if len(feeders) <= MOST_FOR_EVERY_SET else 1
    return [list(some) for size in range(largest) for some in combinations(feeders, size + 1)]


def fit(labels: Labels, absent: list[str], alone: Doubles, added: Shares) -> Blend:
    """Fit a blend of the label holder's own margins and of shared ones, over the training rows."""
    joint = labels.loss.joint
    rows, outputs = added.shape
    own = as_margins(((alone - labels.mean) / labels.unit).clip(-_MOST_MARGIN, _MOST_MARGIN))
    most = _MOST_MARGIN << MARGIN_BITS
    margins = [
        joint.input(joint.first, own, added.shape),
        clip(joint, added, -most, most, MOST_BITS - 1),
    ]

    # Each output of each row is a row of the inputs, with its two margins and its own intercept.
    scales = Scales(labels.loss, added.size * (2 * _MOST_MARGIN**2 + 1), 2 + outputs)
    pairs = rounded(joint, np.stack(margins, -1).reshape(-1, 2), MARGIN_BITS - scales.input_bits)
    intercepts = np.tile(np.eye(outputs, dtype=np.int64), (rows, 1)) << scales.input_bits
    inputs = TallMatrix.of_shares(joint, np.hstack([pairs, joint.constant(intercepts)]))
    # A prior of unit variance keeps the weights finite where the classes do not overlap.
    penalties = joint.constant([1 << PENALTY_BITS] * 2 + [0] * outputs)
    objective = _EachOutputARow(labels.loss, outputs)
    newton = Newton(inputs, scales, objective, penalties, np.ones((1, 1), np.int64))

    point = newton.at(np.zeros((2 + outputs, 1), np.int64))
    for _ in range(_MOST_STEPS):
        point, settled = newton.step(point)
        if settled is not None:
            break
    weights = point.weights if settled is None else settled
    shown = joint.open(rounded(joint, weights[:, 0], WEIGHT_BITS - _SHOWN_BITS), joint.first)
    of_alone, of_added, *start = (shown / 2**_SHOWN_BITS).tolist()
    start = [(1 - of_alone) * labels.mean + labels.unit * one for one in start]
    return Blend(len(absent), absent, of_alone, of_added, start)


@dataclass
class _EachOutputARow:
    """This objective bounds each row's Hessian by a diagonal, which only slows the last steps."""

    loss: Loss
    outputs: int

    def at(self, products: Shares, bits: int) -> Derivatives:
        margins = products.reshape(-1, self.outputs)
        found = self.loss.derivatives(margins, slice(len(margins)), bits)
        hessians = self.loss.diagonal_factor * found.hessians
        return Derivatives(found.gradients.reshape(-1, 1), hessians.reshape(-1, 1), found.losses)

    def hessians(self, derivatives: Derivatives) -> Shares:
        return derivatives.hessians
