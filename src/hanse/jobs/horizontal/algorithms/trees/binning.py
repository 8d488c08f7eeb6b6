"""The agreed bins of all columns: which rows fall in them, and which rules they stand for."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Array, Doubles, Integers
from hanse.data.schema import Category, Number, Schema
from hanse.jobs.boosting.candidates import ColumnShape
from hanse.jobs.horizontal.algorithms.trees.edges import Edges
from hanse.models.forest import NamedColumns, Partition, Rule, Threshold


class Binning:
    """A column of text has a bin for each agreed category, and a last one for missing values."""

    def __init__(self, schema: Schema, edges: Mapping[str, Edges]) -> None:
        self.columns = schema.columns
        self._edges = edges
        self.shapes = list(map(self._shape, self.columns))
        self.widths = np.array([shape.bins for shape in self.shapes])

    def bins(self, rows: NamedColumns) -> Array:
        """Give the bin of each row in each column, as rows x columns."""
        bins = np.empty((rows.rows, len(self.columns)), np.int32)
        for at, column in enumerate(self.columns):
            bins[:, at] = self._bins_of(column, rows.values[column.name])
        return bins

    def cells(self, bins: Array, columns: Integers) -> Array:
        """Number the bins of some columns as if those were laid end to end."""
        widths = self.widths[columns]
        return np.asarray(bins.take(columns, axis=1) + (widths.cumsum() - widths).astype(np.int32))

    def rule(self, index: int, goes_left: Array) -> Rule:
        """Make the rule that sends these of a column's bins left."""
        column = self.columns[index]
        if isinstance(column, Category):
            names = np.array(column.values, object)
            left, right = names[goes_left[:-1]], names[~goes_left[:-1]]
            return Partition(column.name, left.tolist(), right.tolist(), bool(goes_left[-1]))
        starts = self._edges[column.name].starts
        last_left = goes_left[: len(starts) + 1].sum() - 1
        below = starts[last_left] if last_left < len(starts) else None
        return Threshold(column.name, below, bool(goes_left[self._missing_bin(column)]))

    def _shape(self, column: Number | Category) -> ColumnShape:
        if isinstance(column, Category):
            return ColumnShape(len(column.values) + 1, ordered=False, has_missing=True)
        edges = self._edges[column.name]
        return ColumnShape(len(edges.starts) + 1 + edges.has_missing, True, edges.has_missing)

    def _bins_of(self, column: Number | Category, values: Doubles) -> Array:
        if isinstance(column, Category):
            return np.nan_to_num(values, nan=len(column.values))
        bins = np.searchsorted(self._edges[column.name].starts, values, "right")
        return np.where(np.isnan(values), self._missing_bin(column), bins)

    def _missing_bin(self, column: Number) -> int:
        edges = self._edges[column.name]
        if edges.has_missing:
            return len(edges.starts) + 1
        return int(np.searchsorted(edges.starts, column.mean, "right"))


def indicators(cells: Array, width: int, nodes: Sequence[Integers]) -> "scipy.sparse.csc_array":
    """Give the matrix that adds the nodes' rows, one node after the other, into their histograms.

    Each node has a histogram of `width` cells, and each row is in one cell of each column.
    """
    marked = np.concatenate([cells[rows] + at * width for at, rows in enumerate(nodes)])
    starts = np.arange(len(marked) + 1, dtype=np.int64) * cells.shape[1]
    return scipy.sparse.csc_array(
        (np.ones(marked.size, np.int64), marked.ravel(), starts), (len(nodes) * width, len(marked))
    )
