"""Encodes a table's columns as a model's inputs: dense, compact, or waiting on the disk."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from hanse.core import compact
from hanse.core.arrays import Array, Floats, Integers
from hanse.core.compact import Compact, Deferred, Matrix
from hanse.data import limits
from hanse.data.rows import Rows
from hanse.data.schema.columns import Category, Number
from hanse.data.spill import Spill, Vector


def encode(columns: Sequence[Number | Category], width: int, rows: Rows) -> Matrix:
    """Give `width` inputs for each row, which are held compactly where that saves memory."""
    limits.check_values(rows.source, len(rows) * width)
    shape = len(rows), len(columns)
    if compact.pays(*shape, width):
        held = Compact(np.empty(shape, np.int32), np.empty(shape, np.float32), width)
        for at, (places, values) in enumerate(_encoded(columns, rows)):
            held.places[:, at] = places
            held.values[:, at] = values
        return held
    inputs = np.zeros((len(rows), width), np.float32)
    every = np.arange(len(rows))
    for places, values in _encoded(columns, rows):
        inputs[every, places] = values
    return inputs


def encode_in_spill(columns: Sequence[Number | Category], width: int, rows: Rows) -> Deferred:
    """Give inputs that are kept in a spill, and written out only when they are indexed."""
    spill = Spill(may_use_disk=True)
    kept = [
        (
            places if isinstance(places, int) else spill.keep(places.astype(np.int32)),
            spill.keep(values.astype(np.float32)),
        )
        for places, values in _encoded(columns, rows)
    ]
    return Deferred(partial(_written_out, kept, width), np.arange(len(rows)))


def _encoded(
    columns: Sequence[Number | Category], rows: Rows
) -> Iterator[tuple[Integers | int, Array]]:
    """Give, for each column, the input that it sets in each row, and what it sets that to."""
    first = 0
    for column in columns:
        if isinstance(column, Number):
            yield first, column.standardise(rows.numbers(column.name))
            first += 1
        else:
            indices = column.positions(rows)
            yield first + indices.clip(min=0), indices >= 0
            first += len(column.values)


def _written_out(
    columns: Sequence[tuple[Vector | int, Vector]], width: int, rows: Integers
) -> Floats:
    """Make some rows' inputs from columns as `_encoded` gives them."""
    inputs = np.zeros((len(rows), width), np.float32)
    every = np.arange(len(rows))
    for places, values in columns:
        inputs[every, places if isinstance(places, int) else places[rows]] = values[rows]
    return inputs
