"""Merging the cells of a histogram that hold too few rows to be published."""

from msgspec.structs import replace

from hanse.data.schema import OTHER
from hanse.data.text import value_key
from hanse.jobs.horizontal.algorithms.statistics.column_statistics import Statistics


def merged(column: Statistics, min_rows: int) -> Statistics:
    """Give the column with no cell that describes fewer rows than that."""
    if column.categories:
        return _with_other(column, min_rows)
    return _with_wider_bins(column, min_rows) if column.counts else column


def _with_wider_bins(column: Statistics, min_rows: int) -> Statistics:
    """Keep an edge only if the bin that it closes, and all above it, have enough rows."""
    edges = []
    counts = [0]
    above = sum(column.counts)
    for count, edge in zip(column.counts, [*column.edges, None], strict=True):
        counts[-1] += count
        above -= count
        if edge is not None and min(counts[-1], above) >= min_rows:
            edges.append(edge)
            counts.append(0)
    return replace(column, edges=edges, counts=counts)


def _with_other(column: Statistics, min_rows: int) -> Statistics:
    """Small cells go into "other". While that is small itself, the next smallest joins it."""
    cells = dict(zip(column.categories, column.counts, strict=True))
    other = next((name for name in cells if value_key(name) == OTHER), OTHER)
    rest = cells.pop(other, 0)
    for name in sorted(filter(cells.get, cells), key=cells.__getitem__):
        if cells[name] < min_rows or 0 < rest < min_rows:
            rest += cells.pop(name)
    if rest >= min_rows:
        cells[other] = rest
    return replace(column, categories=list(cells), counts=list(cells.values()))
