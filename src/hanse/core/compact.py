"""Tables with many categories, held without the zeros of their indicators.

A million rows with 1,000 categories are 20 MB as text, and 4 GB as indicators. A model needs those
for only one batch at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hanse.core.arrays import Array, Floats

DENSE_VALUES = 2**22
"""Up to so many values are written out at once, which is quicker."""
_WIDER = 4  # A cell takes twice the room here, so this pays from a few inputs for each column.


def pays(rows: int, columns: int, inputs: int) -> bool:
    """Say whether a table whose columns make so many inputs is better held compactly."""
    return rows * inputs > DENSE_VALUES and inputs > _WIDER * columns


@dataclass(frozen=True)
class Compact:
    """A matrix in which each of a table's columns sets one input of a row. The rest are zero."""

    places: Array
    """Rows x columns: which input that is."""
    values: Floats
    """Rows x columns: what it is set to."""
    width: int

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: slice | Array) -> Floats:
        """Write some of the rows out."""
        places = self.places[rows]
        inputs = np.zeros((len(places), self.width), np.float32)
        np.put_along_axis(inputs, places, self.values[rows], axis=1)
        return inputs

    def as_sparse(self) -> Any:
        """Give the same matrix as one of SciPy's, for arithmetic."""
        from scipy.sparse import csr_array

        starts = np.arange(len(self) + 1) * self.places.shape[1]
        return csr_array(
            (self.values.ravel(), self.places.ravel(), starts), (len(self), self.width)
        )


Matrix = Array | Compact
"""A model's inputs for many rows. Either kind gives an array for a slice or a list of rows."""


def take(inputs: Matrix, rows: Array) -> Matrix:
    if isinstance(inputs, Compact):
        return Compact(inputs.places[rows], inputs.values[rows], inputs.width)
    return inputs[rows]


def concatenate(parts: Sequence[Matrix]) -> Matrix:
    """Put parts of one schema under each other. A small one may be written out among large ones."""
    if not (model := next((part for part in parts if isinstance(part, Compact)), None)):
        return np.concatenate([part[:] for part in parts])
    compact = [_like(model, part) for part in parts]
    places = np.concatenate([part.places for part in compact])
    return Compact(places, np.concatenate([part.values for part in compact]), model.width)


def batches(inputs: Matrix) -> Iterator[Array]:
    """Write the rows out a few at a time. With no rows, that is one empty batch."""
    size = max(DENSE_VALUES // max(prod(inputs[:0].shape[1:]), 1), 1)
    return (inputs[at : at + size] for at in range(0, max(len(inputs), 1), size))


def _like(model: Compact, part: Matrix) -> Compact:
    if isinstance(part, Compact):
        return part
    columns = model.places.shape[1]
    places = np.argsort(part == 0, axis=1, kind="stable")[:, :columns].astype(model.places.dtype)
    return Compact(places, np.take_along_axis(part, places, axis=1), model.width)
