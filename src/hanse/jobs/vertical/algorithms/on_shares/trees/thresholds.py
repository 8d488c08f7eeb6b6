"""A category takes a side of its own in a grouping only if its hessian reaches a threshold.

The column's owner is opened the sides, and the side of a few ids would be their labels. So a
feature holder's category needs `FEW_ROWS` times the heaviest id that it has, and a heavy id costs
the other categories nothing. The label holder knows the labels, so its own need `FEW_ROWS` rows.

Who learns what. Nothing is opened, and the steps depend only on `AlignedTable.most_for_an_id`.
"""

from math import ceil, log2

import numpy as np

from hanse.core.arrays import Array, Doubles
from hanse.jobs.boosting.candidates import Shapes
from hanse.jobs.boosting.gains import Rises
from hanse.jobs.vertical.algorithms.on_shares.losses import GRADIENT_BITS, Loss
from hanse.jobs.vertical.settings import FEW_ROWS
from hanse.jobs.vertical.tables import AlignedTable
from hanse.protocols.shares.arithmetic import Bits
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.histograms import JoinedHistograms


def least_grouped(loss: Loss, rows: int, heaviest_id: float = 1) -> int:
    """Give the threshold of a category whose heaviest id has so many of the rows."""
    return round(min(FEW_ROWS * heaviest_id, rows) * loss.curvature * 2.0**GRADIENT_BITS)


def rises(loss: Loss, table: AlignedTable, shapes: Shapes, histograms: JoinedHistograms) -> Rises:
    """Share how far the heavy ids raise the thresholds of the feature holders' categories."""
    joint = loss.joint
    most = table.most_for_an_id
    columns = [
        (party, column)
        for party in joint.parties[1:]
        for column, shape in enumerate(shapes[party])
        if shape.has_grouping
    ]
    if not columns or most == 1:
        return {}
    # An id's weight is rounded up to one of these: the powers of two, and then the most of all.
    bounds = np.minimum(2.0 ** np.arange(ceil(log2(most)) + 1), most)
    steps = np.diff([least_grouped(loss, table.training_join.rows, one) for one in bounds])
    has_heavier = _has_heavier_id(joint, table, histograms, columns, bounds[:-1])
    taken = joint.select(has_heavier, joint.constant(np.broadcast_to(steps, has_heavier.shape)))
    ends = np.cumsum([shapes[party][column].bins for party, column in columns])
    return dict(zip(columns, np.split(taken.sum(axis=1), ends[:-1]), strict=True))


def _has_heavier_id(
    joint: Computation,
    table: AlignedTable,
    histograms: JoinedHistograms,
    columns: list[tuple[str, int]],
    bounds: Doubles,
) -> Bits:
    """Share, as the columns' bins x bounds, whether the bin has an id that is above the bound."""
    join = table.training_join
    weight_of_its_id: Array = np.zeros(join.rows)
    if joint.me == joint.first:
        id_of_row = join.id_of_rows()
        weights = table.weights_of(table.joined_training)
        weight_of_its_id = np.bincount(id_of_row, weights)[id_of_row]
    by_party = {
        party: np.array([column for owner, column in columns if owner == party], np.int64)
        for party in joint.parties
    }
    counts = []
    # A histogram has two lanes, so it takes two bounds. A lane that is left over is dropped.
    for pair in np.resize(bounds, (ceil(len(bounds) / 2), 2)):
        is_above = weight_of_its_id[:, None] > pair
        lanes = joint.input(joint.first, is_above, is_above.shape)
        counts.append(histograms.sums(lanes[None], by_party)[0])
    return joint.is_negative(-np.hstack(counts)[:, : len(bounds)], join.rows.bit_length())
