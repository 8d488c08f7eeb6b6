"""Pearson's correlation between all parties' columns of numbers, from both sides.

With the label holder first, each party multiplies its own columns by those of every party after it,
through the encrypted product. Feature holders hand on what they find. A missing value counts as
its column's mean.
"""

from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Doubles, Integers
from hanse.data import limits
from hanse.data.schema import Number
from hanse.jobs.vertical import bins, sizes
from hanse.jobs.vertical.party import VerticalParty
from hanse.net.wire import Large, Message
from hanse.protocols.product import dense


class Widths(Message, frozen=True):
    """Each party's columns of numbers."""

    widths: dict[str, Annotated[int, msgspec.Meta(ge=0, le=limits.COLUMNS)]]


class Correlations(Large, frozen=True):
    values: Doubles


def lead(party: VerticalParty, widths: Mapping[str, int]) -> Doubles:
    party.broadcast(Widths(dict(widths)))
    bands = [_band(party, widths)]
    for name, holder in party.feature_holders.items():
        values, width = holder.receive(Correlations).values, bands[-1].shape[1] - len(bands[-1])
        sound = len(values) == widths[name] * width and (np.abs(values) <= 1).all()
        holder.require(sound, "its correlations are impossible")
        bands.append(values.reshape(widths[name], width))
    whole = bands[0].shape[1]
    upper = np.triu(np.vstack([np.pad(b, ((0, 0), (whole - b.shape[1], 0))) for b in bands]))
    return upper + np.triu(upper, 1).T


def follow(party: VerticalParty) -> None:
    widths = party.label_holder.receive(Widths).widths
    numbers = sum(isinstance(feature, Number) for feature in party.table.features)
    sound = list(widths) == party.job.holders and widths[party.name] == numbers
    party.label_holder.require(sound, "it miscounted the columns")
    party.label_holder.send(Correlations(_band(party, widths)))


def _band(party: VerticalParty, widths: Mapping[str, int]) -> Doubles:
    """This party's columns, against its own and those of every later party."""
    rows, names, widest = party.table.training, party.job.holders, max(widths.values())
    way_out = "Leave columns out, or set features.correlations = false."
    sizes.check_width("Correlations would be over", rows, widest, way_out)
    exchange, (matrix, units) = party.exchange(), _of_length_one(party)
    blocks = [(scaled := matrix * units).T @ scaled]
    # The others' columns cannot each bring a unit, which would show how far its values reach.
    # They are rounded at random, or a value that many rows have would be off alike in them all.
    dither = seeds.generator(party.job.seed, "dither", party.name).random(scaled.shape)
    common = np.floor(scaled * 2**dense.BITS + dither).astype(np.int64)
    for place, sender in enumerate(names[1:], 1):
        shape, values = dense.Shape(rows, widest, widths[sender]), None
        if sender == party.name:
            values = common
        product = exchange.product([sender], names[:place], shape, matrix, values)
        if party.name in names[:place]:
            blocks.append(product * units[:, None] / 2**dense.BITS)
    return np.hstack(blocks).clip(-1, 1)


def _of_length_one(party: VerticalParty) -> tuple[Integers, Doubles]:
    """Centred columns as integers, and the unit of each. One that hardly varies is zeros."""
    own = party.table
    numbers = [isinstance(feature, Number) for feature in own.features]
    matrix, units = np.zeros((own.training, sum(numbers)), np.int64), np.zeros(sum(numbers))
    for at, values in enumerate(own.values[numbers, : own.training]):
        if bins.varies(values):
            centred = np.nan_to_num(values - np.nanmean(values))
            matrix[:, at] = np.rint(centred / np.abs(centred).max() * 2**dense.BITS)
            units[at] = 1 / np.linalg.norm(matrix[:, at])
    return matrix, units
