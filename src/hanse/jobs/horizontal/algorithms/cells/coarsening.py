"""Finding cells that are large enough to publish, by questions that open no smaller one.

Each function works on many variables at once, so that they share their sums.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise

import numpy as np

from hanse.core.arrays import Integers
from hanse.jobs.horizontal.algorithms.cells.counting import Cell, CellCounter, Spans, Strata


def spans_of(bins: Iterable[int]) -> Spans:
    return tuple((one, one + 1) for one in bins)


def all_but(bins: Iterable[int], size: int) -> Spans:
    """Give the spans of all other bins, of a variable that has so many."""
    return tuple((low + 1, high) for low, high in pairwise([-1, *sorted(set(bins)), size]))


@dataclass
class Levels:
    """The levels of a categorical variable, crossed with groups of strata."""

    variable: int
    levels: Sequence[Spans]
    groups: Sequence[Strata]
    catch_all: int | None = None
    """This level already stands for rare values, and so is the first to join a pool."""
    pool: list[int] = field(default_factory=list)
    """These levels are counted as one."""

    @property
    def apart(self) -> list[int]:
        """The levels that are counted on their own."""
        return sorted(set(range(len(self.levels))).difference(self.pool))

    @property
    def merged(self) -> list[list[int]]:
        """The levels in each row of the table. A pool comes last."""
        return [[level] for level in self.apart] + ([sorted(self.pool)] if self.pool else [])

    def cells(self, levels: Iterable[int]) -> list[Cell]:
        """Give a cell for each group, of its rows that have any of those levels."""
        spans = tuple(span for level in levels for span in self.levels[level])
        return [Cell(self.variable, strata, spans) for strata in self.groups]

    def overall(self, level: int) -> Cell:
        strata = tuple(stratum for group in self.groups for stratum in group)
        return Cell(self.variable, strata, self.levels[level])


def pool_small_levels(counter: CellCounter, tables: Sequence[Levels]) -> None:
    """Pool each table's levels that have a small cell. While the pool has one, another joins it.

    Afterwards a cell can be small only if the pool has all the rows of its group.
    """
    asked = [(table, level) for table in tables for level in range(len(table.levels))]
    answers = counter.has_small([table.cells([level]) for table, level in asked])
    for table, level in compress(asked, answers):
        table.pool.append(level)
    for table in tables:
        if table.pool and table.catch_all is not None and table.catch_all not in table.pool:
            table.pool.append(table.catch_all)

    def still_small(some: Sequence[Levels]) -> list[bool]:
        return counter.has_small([table.cells(table.pool) for table in some])

    pooled = [table for table in tables if table.pool]
    small = list(compress(pooled, still_small(pooled)))
    waiting = list(zip(small, _smallest_first(counter, small), strict=True))
    while waiting := [(table, queue) for table, queue in waiting if queue]:
        for table, queue in waiting:
            table.pool.append(queue.pop(0))
        waiting = list(compress(waiting, still_small([table for table, _ in waiting])))


def open_levels(counter: CellCounter, tables: Sequence[Levels]) -> list[Integers]:
    """Give each table's counts, as its `merged` rows x its groups."""
    cells = [cell for table in tables for row in table.merged for cell in table.cells(row)]
    counts = iter(counter.open(cells))
    return [
        np.array([[next(counts) for _ in table.groups] for _ in table.merged], np.int64)
        for table in tables
    ]


def _smallest_first(counter: CellCounter, tables: Sequence[Levels]) -> list[list[int]]:
    """Order each table's levels that are apart and have rows, by their size within a factor of two.

    To open a level's count would show the rest of the pool that it then joins.
    """
    doublings = range((counter.rows // counter.min_rows).bit_length())
    sizes = [counter.min_rows << doubling for doubling in doublings]
    cells = [table.overall(level) for table in tables for level in table.apart]
    reached = counter.at_least([cell for cell in cells for _ in sizes], sizes * len(cells))
    ranks = iter(reached.reshape(len(cells), len(sizes)).sum(axis=1))
    ranked = [sorted((next(ranks), level) for level in table.apart) for table in tables]
    return [[level for rank, level in levels if rank] for levels in ranked]


@dataclass
class Axis:
    """An ordered variable of some strata, cut into intervals that have `min_rows` rows each."""

    variable: int
    strata: Strata
    candidates: Sequence[int]
    """An interval may begin at any of these bins."""
    edges: list[int]
    """These are the first bin of each interval, and then the end of the last."""
    counts: dict[int, int] = field(default_factory=dict)
    """These are the rows in each interval, by its first bin."""

    def cell(self, low: int, high: int) -> Cell:
        return Cell(self.variable, self.strata, ((low, high),))

    def table(self) -> Integers:
        return np.array([self.counts[low] for low in self.edges[:-1]], np.int64)


def split_intervals(counter: CellCounter, axes: Sequence[Axis]) -> None:
    """Split each axis's intervals for as long as both parts have `min_rows` rows.

    The coordinator is not told which part is short, and an empty part counts as short. So a refusal
    never shows that a few rows lie somewhere. The intervals to begin with must be safe to open.
    """
    _open(counter, [(axis, *ends) for axis in axes for ends in pairwise(axis.edges)])
    untried = [_coarsest_first(axis) for axis in axes]
    while cuts := [
        cut
        for axis, candidates in zip(axes, untried, strict=True)
        for cut in _next_cuts(axis, candidates, counter.min_rows)
    ]:
        parts = [[axis.cell(low, cut), axis.cell(cut, high)] for axis, low, cut, high in cuts]
        made = [cut for cut, short in zip(cuts, counter.has_short(parts), strict=True) if not short]
        before = [axis.counts[low] for axis, low, _, _ in made]
        _open(counter, [(axis, low, cut) for axis, low, cut, _ in made])
        for (axis, low, cut, _), whole in zip(made, before, strict=True):
            axis.counts[cut] = whole - axis.counts[low]
            axis.edges = sorted([*axis.edges, cut])


def _coarsest_first(axis: Axis) -> list[int]:
    """Order the candidates as in bisection: by the highest power of two that divides their rank."""
    ranked = sorted(enumerate(axis.candidates, 1), key=lambda pair: -(pair[0] & -pair[0]))
    return [candidate for _, candidate in ranked]


def _next_cuts(axis: Axis, untried: list[int], min_rows: int) -> list[tuple[Axis, int, int, int]]:
    """Take from `untried` one cut for each interval that has rows enough for two."""
    cuts = []
    for low, high in pairwise(axis.edges):
        cut = next((candidate for candidate in untried if low < candidate < high), None)
        if cut is not None and axis.counts[low] >= 2 * min_rows:
            untried.remove(cut)
            cuts.append((axis, low, cut, high))
    return cuts


def _open(counter: CellCounter, intervals: Sequence[tuple[Axis, int, int]]) -> None:
    counts = counter.open([axis.cell(low, high) for axis, low, high in intervals])
    for (axis, low, _), count in zip(intervals, counts.tolist(), strict=True):
        axis.counts[low] = count
