"""A matrix stored as one usual row plus each row's sparse differences from it.

Centred one-hot indicators fit this form: none of their entries is zero, but all in a column are the
same, except in the rows of its category. `Shifted` has the array operations that regression and the
encrypted product need, so they accept it in place of an array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np

from hanse.core.arrays import Array, Doubles


@dataclass(frozen=True)
class Shifted:
    """The matrix `differences + usual`, with `usual` added to every row."""

    differences: Any
    """A `scipy.sparse.csr_array` of how each row differs from `usual`."""
    usual: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.usual)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.usual.dtype

    @property
    def T(self) -> "_Transposed":  # noqa: N802
        return _Transposed(self)

    def __len__(self) -> int:
        return int(self.differences.shape[0])

    @overload
    def __getitem__(self, part: slice | Array) -> "Shifted": ...
    @overload
    def __getitem__(self, part: tuple[slice, slice]) -> Array: ...
    def __getitem__(self, part: slice | Array | tuple[slice, slice]) -> "Shifted | Array":
        """Select rows as a `Shifted`, or a tile of rows and columns as a dense array."""
        if not isinstance(part, tuple):
            return Shifted(self.differences[part], self.usual)
        rows, columns = part
        stored = self._by_column if rows == slice(None) else self.differences
        return np.asarray(stored[rows, columns].toarray() + self.usual[columns])

    def __matmul__(self, other: Array) -> Array:
        return np.asarray(self.differences @ other + self.usual @ other)

    def astype(self, kind: type[np.generic], copy: bool = True) -> "Shifted":
        return Shifted(self.differences.astype(kind, copy=copy), self.usual.astype(kind, copy=copy))

    def min(self, initial: int) -> Any:
        return self.extremes().min(initial=initial)

    def max(self, initial: int) -> Any:
        return self.extremes().max(initial=initial)

    def extremes(self) -> Array:
        """Return two rows: each column's lowest entry, and its highest."""
        ends = self._by_column.min(axis=0), self._by_column.max(axis=0)
        return np.array([end.toarray().ravel() + self.usual for end in ends])

    def mapped(self, function: Callable[[Array, Array], Array]) -> "Shifted":
        """Apply `function(entries, their_columns)` to every entry."""
        usual = function(self.usual, np.arange(len(self.usual)))
        changed = self.differences.copy()
        columns = self.differences.indices
        changed.data = function(changed.data + self.usual[columns], columns) - usual[columns]
        return Shifted(changed, usual)

    def gram(self) -> Doubles:
        """Return the Gram matrix, M^T M."""
        cross = np.outer(self.differences.sum(axis=0), self.usual)
        sparse = (self.differences.T @ self.differences).toarray()
        return np.asarray(sparse + cross + cross.T + len(self) * np.outer(self.usual, self.usual))

    def above(self, rows: Array) -> "Shifted":
        """Return this matrix with `rows` appended at the bottom."""
        from scipy import sparse

        both = [self.differences, sparse.csr_array(rows - self.usual)]
        return Shifted(sparse.vstack(both, format="csr"), self.usual)

    @cached_property
    def _by_column(self) -> Any:
        return self.differences.tocsc()


@dataclass(frozen=True)
class _Transposed:
    """The transpose of a `Shifted`, which can only be multiplied."""

    matrix: Shifted

    def __matmul__(self, other: Array) -> Array:
        of_usual = np.outer(self.matrix.usual, other.sum(axis=0))
        return np.asarray(self.matrix.differences.T @ other + of_usual)
