"""Sparse storage for one-hot encoded tables with many categories.

A million rows with 1,000 categories are 20 MB as text, and 4 GB as one-hot indicators. A model
needs the indicators of only one batch at a time, so they are made dense on demand.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hanse.core.arrays import Array, Floats

DENSE_VALUES = 2**22
"""A matrix of up to this many values (16 MB) is kept dense, which is quicker."""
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


Matrix = Array | Compact
"""A model's inputs for many rows. Either kind gives an array for a slice or a list of rows."""


def take(inputs: Matrix, rows: Array) -> Matrix:
    """Select rows, without making a compact matrix dense."""
    if isinstance(inputs, Compact):
        return Compact(inputs.places[rows], inputs.values[rows], inputs.width)
    return inputs[rows]


def concatenate(parts: Sequence[Matrix]) -> Matrix:
    """Stack matrices of one schema. If any is compact, the small dense ones become compact too."""
    template = next((part for part in parts if isinstance(part, Compact)), None)
    if not template:
        return np.concatenate([part[:] for part in parts])
    compact = [_like(template, part) for part in parts]
    places = np.concatenate([part.places for part in compact])
    return Compact(places, np.concatenate([part.values for part in compact]), template.width)


def batches(inputs: Matrix) -> Iterator[Array]:
    """Yield the rows as dense batches of a bounded size. No rows give one empty batch."""
    size = max(DENSE_VALUES // max(prod(inputs[:0].shape[1:]), 1), 1)
    return (inputs[at : at + size] for at in range(0, max(len(inputs), 1), size))


def _like(template: Compact, part: Matrix) -> Compact:
    """Convert `part` to the compact layout of `template`."""
    if isinstance(part, Compact):
        return part
    columns = template.places.shape[1]
    places = np.argsort(part == 0, axis=1, kind="stable")[:, :columns].astype(template.places.dtype)
    return Compact(places, np.take_along_axis(part, places, axis=1), template.width)
