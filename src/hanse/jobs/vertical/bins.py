"""This module cuts one column into cells, and merges those into bins that are large enough.

A column's *cells* are its intervals or its categories, and last of all its missing values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.data.schema import Category, Number
from hanse.jobs.vertical.settings import FEW_ROWS

Feature = Number | Category


class Encoding(msgspec.Struct, frozen=True):
    """An encoding replaces each cell of a column with a number, such as its weight of evidence."""

    column: str
    edges: list[float]
    """These are the values at which each interval but the first starts."""
    values: list[float]

    def of(self, feature: Feature, values: Doubles) -> Doubles:
        return np.array(self.values)[cells(feature, self.edges, values)]


@dataclass(frozen=True)
class Binning:
    """A binning assigns each cell of a column to a bin."""

    feature: Feature
    edges: list[float]
    bins: Integers
    """This is each cell's bin, or -1 for a category or for missing values that no row has."""
    rows: Integers
    """This is the number of rows in each bin."""

    def of(self, values: Doubles) -> Integers:
        return self.bins[cells(self.feature, self.edges, values)]

    def encoding(self, each_bin: Sequence[float]) -> Encoding:
        """Make the encoding that gives each bin its number, and 0 to a cell without a bin."""
        return Encoding(self.feature.name, self.edges, np.append(each_bin, 0)[self.bins].tolist())

    def captions(self) -> list[str]:
        """Describe the values of each bin in words."""
        cells = np.array(cell_captions(self.feature, self.edges), object)
        return ["; ".join(cells[self.bins == at]) for at in range(len(self.rows))]


def cut(feature: Feature, values: Doubles, edges: Doubles, least: int, most: int) -> Binning:
    """Cut a column into at most `most` bins, besides that of the missing values.

    Each bin has at least `least` rows, or else all of them.
    """
    ordered = len(edges) + 1 if isinstance(feature, Number) else 0
    count = len(feature.values) if isinstance(feature, Category) else ordered
    rows = np.bincount(cells(feature, edges.tolist(), values), minlength=count + 1)
    bins = _merged(rows, ordered, least, most)
    sizes = np.bincount(bins[bins >= 0], rows[bins >= 0]).astype(np.int64)
    if ordered:
        differs = np.diff(bins[:ordered]) != 0
        edges = edges[differs]
        bins = bins[[True, *differs, True]]
    return Binning(feature, edges.tolist(), bins, sizes)


def cells(feature: Feature, edges: Sequence[float], values: Doubles) -> Integers:
    """Give the cell of each value."""
    if isinstance(feature, Category):
        return np.nan_to_num(values, nan=len(feature.values)).astype(np.int64)
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, "right"))


def cell_captions(feature: Feature, edges: Sequence[float]) -> list[str]:
    if isinstance(feature, Category):
        return [*feature.values, "(missing)"]
    ends = pairwise([-np.inf, *edges, np.inf])
    return [*(f"[{low:.15g}, {high:.15g})" for low, high in ends), "(missing)"]


def varies(values: Doubles) -> bool:
    """Say whether enough rows differ from the commonest value.

    A product with a column in which only a few rows differ would show those rows.
    """
    known = values[~np.isnan(values)]
    return bool(len(known) - np.unique(known, return_counts=True)[1].max(initial=0) >= FEW_ROWS)


def equal_widths(values: Doubles, most: int) -> Doubles:
    """Give the starts of bins of equal widths."""
    if not len(values):
        return values
    return np.unique(np.linspace(values.min(), values.max(), most, endpoint=False))


def _merged(rows: Integers, ordered: int, least: int, most: int) -> Integers:
    """Give each cell's bin, after merging the smallest bin until all are large and few enough.

    An interval joins its smaller neighbour, a category joins the next smallest, and missing numbers
    join the interval in the middle.
    """
    bins = np.where((rows > 0) | (np.arange(len(rows)) < ordered), np.arange(len(rows)), -1)
    sizes = {int(cell): int(rows[cell]) for cell in bins[bins >= 0]}
    while len(sizes) > 1:
        filled = sorted(sizes.keys() - {len(rows) - 1}, key=lambda at: (sizes[at], at))
        small = sorted((at for at in sizes if sizes[at] < least), key=lambda at: (sizes[at], at))
        if small:
            merging = small[0]
        elif len(filled) > most:
            merging = filled[0]
        else:
            break
        others = sorted(sizes.keys() - {merging})
        others = [at for at in others if at < ordered] or others
        if merging < ordered:
            place = int(np.searchsorted(others, merging))
            others = others[max(place - 1, 0) : place + 1]
        elif ordered:
            reached = np.cumsum([sizes[at] for at in others])
            others = [others[np.searchsorted(reached, reached[-1] / 2)]]
        target = min(others, key=sizes.__getitem__)
        sizes[target] += sizes.pop(merging)
        bins[bins == merging] = target
    return np.where(bins < 0, -1, np.searchsorted(sorted(sizes), bins))
