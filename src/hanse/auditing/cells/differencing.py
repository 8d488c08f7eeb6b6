"""Looks for cells of a few rows among counts, and among the differences of nested ones."""

from collections.abc import Iterator, Mapping
from itertools import product

Bins = frozenset[tuple[int, int, int]]
"""A cell of one variable, as its parts: a stratum, a first bin, and the bin after the last."""

_PASSES = 2  # The second takes a cell from a difference, as two groups from all rows.
_MOST_KEPT = 2000  # This bounds the work of a pass.


def small_cells(counts: Mapping[Bins, int], min_rows: int) -> dict[Bins, int]:
    """Give the cells that seem to have some rows but fewer than that, with their counts.

    Any two parts must be the same or have no bin in common.
    """
    known = dict(counts)
    latest = known
    for _ in range(_PASSES):
        found = {cell: rows for cell, rows in _differences(latest, counts) if cell not in known}
        known = known | found
        latest = dict(sorted(found.items(), key=lambda pair: pair[1])[:_MOST_KEPT])
    return {cell: rows for cell, rows in known.items() if 0 < rows < min_rows}


def _differences(
    some: Mapping[Bins, int], others: Mapping[Bins, int]
) -> Iterator[tuple[Bins, int]]:
    for (one, rows), (other, other_rows) in product(some.items(), others.items()):
        if one < other or other < one:
            yield one ^ other, abs(rows - other_rows)
