"""Matrices of inputs that are too large to hold whole: one-hot tables, and images on a disk.

A million rows with 1,000 categories are 20 MB as text, and 4 GB as one-hot indicators. A model
needs the indicators of only one batch at a time, so they are made dense on demand.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np

from hanse.core.arrays import Array, Floats, Integers

DENSE_VALUES = 2**22
"""A matrix of up to this many values (16 MB) is kept dense, which is quicker."""
_DEFERRED_VALUES = 2**18  # Rows are made one by one, so a larger batch of them would gain nothing.
# A cell takes twice the room in compact form, so that pays from a few inputs for each column.
_MIN_INPUTS_PER_COLUMN = 4


def pays(rows: int, columns: int, inputs: int) -> bool:
    """Say whether a table whose `columns` encode to `inputs` model inputs is better held
    compactly."""
    return rows * inputs > DENSE_VALUES and inputs > _MIN_INPUTS_PER_COLUMN * columns


@dataclass(frozen=True)
class Compact:
    """A matrix in which each of a table's columns sets one input of a row. The rest are zero."""

    places: Array
    """The index of the input that each cell sets, as rows x columns."""
    values: Floats
    """The value that each cell sets its input to, as rows x columns."""
    width: int
    """The number of inputs in a dense row."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: slice | Array) -> Floats:
        """Return some of the rows as a dense array."""
        places = self.places[rows]
        inputs = np.zeros((len(places), self.width), np.float32)
        np.put_along_axis(inputs, places, self.values[rows], axis=1)
        return inputs

    def as_sparse(self) -> Any:
        """Return the same matrix as a SciPy sparse array, for arithmetic."""
        from scipy.sparse import csr_array

        starts = np.arange(len(self) + 1) * self.places.shape[1]
        return csr_array(
            (self.values.ravel(), self.places.ravel(), starts), (len(self), self.width)
        )


@dataclass(frozen=True, eq=False)
class Deferred:
    """A matrix whose rows are made only when they are asked for, and are not kept."""

    read: Callable[[Integers], Floats]
    """This makes the rows of those numbers. It is picklable."""
    rows: Integers

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | Array) -> Floats:
        return self.read(self.rows[rows])

    def take(self, rows: Array) -> Self:
        """Select rows, without making them."""
        return replace(self, rows=self.rows[rows])


Matrix = Array | Compact | Deferred
"""A model's inputs for many rows. Each kind gives an array for a slice or a list of rows."""


def take(inputs: Matrix, rows: Array) -> Matrix:
    """Select rows, without making a compact or deferred matrix dense."""
    if isinstance(inputs, Deferred):
        return inputs.take(rows)
    if isinstance(inputs, Compact):
        return Compact(inputs.places[rows], inputs.values[rows], inputs.width)
    return inputs[rows]


def concatenate(parts: Sequence[Matrix]) -> Matrix:
    """Stack matrices of one schema. If any is compact, the small dense ones become compact too."""
    if any(isinstance(part, Deferred) for part in parts):
        return Deferred(partial(_read_stacked, parts), np.arange(sum(map(len, parts))))
    template = next((part for part in parts if isinstance(part, Compact)), None)
    if not template:
        return np.concatenate([part[:] for part in parts])
    compact = [_like(template, part) for part in parts]
    places = np.concatenate([part.places for part in compact])
    return Compact(places, np.concatenate([part.values for part in compact]), template.width)


def batches(inputs: Matrix) -> Iterator[Array]:
    """Yield the rows as dense batches of a bounded size. No rows give one empty batch."""
    most = _DEFERRED_VALUES if isinstance(inputs, Deferred) else DENSE_VALUES
    size = max(most // max(prod(inputs[:0].shape[1:]), 1), 1)
    return (inputs[at : at + size] for at in range(0, max(len(inputs), 1), size))


def _read_stacked(parts: Sequence[Matrix], rows: Integers) -> Floats:
    """Make some rows of the matrix that has those parts under each other."""
    stacked = np.empty((len(rows), *parts[0][:0].shape[1:]), np.float32)
    first = 0
    for part in parts:
        is_here = (first <= rows) & (rows < first + len(part))
        stacked[is_here] = part[rows[is_here] - first]
        first += len(part)
    return stacked


def _like(template: Compact, part: Matrix) -> Compact:
    """Convert `part` to the compact layout of `template`."""
    if isinstance(part, Compact):
        return part
    columns = template.places.shape[1]
    part = part[:]
    places = np.argsort(part == 0, axis=1, kind="stable")[:, :columns].astype(template.places.dtype)
    return Compact(places, np.take_along_axis(part, places, axis=1), template.width)
