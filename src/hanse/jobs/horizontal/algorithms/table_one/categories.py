"""The lines of Table 1 that count categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hanse.core.arrays import Integers
from hanse.jobs.horizontal.algorithms.cells import coarsening, groups
from hanse.jobs.horizontal.algorithms.cells.coarsening import Levels
from hanse.jobs.horizontal.algorithms.cells.counting import CellCounter
from hanse.jobs.horizontal.algorithms.cells.groups import MISSING, Group
from hanse.jobs.horizontal.algorithms.table_one import comparisons
from hanse.jobs.horizontal.algorithms.table_one.table import Described, Figures, Line, share


@dataclass
class Categorical:
    """A column whose levels are crossed with the groups. The last level is of missing values."""

    name: str
    level_names: Sequence[str]
    table: Levels


def describe(
    counter: CellCounter, columns: Sequence[Categorical], compared: Sequence[Group]
) -> list[Described]:
    """Count each column by group. One whose levels all end in one pool is counted over all rows."""
    coarsening.pool_small_levels(counter, [column.table for column in columns])
    by_group = coarsening.open_levels(counter, [column.table for column in columns])
    described = []
    pooled = []
    for column, counts in zip(columns, by_group, strict=True):
        if _is_all_pooled(column, counts):
            everyone = [tuple(level for group in compared for level in group.levels)]
            pooled.append(replace(column, table=replace(column.table, groups=everyone, pool=[])))
        else:
            described.append(_by_group(column, counts, compared))

    coarsening.pool_small_levels(counter, [column.table for column in pooled])
    overall = coarsening.open_levels(counter, [column.table for column in pooled])
    for column, counts in zip(pooled, overall, strict=True):
        lines = [] if _is_all_pooled(column, counts) else _lines(column, counts)
        for line in lines:
            line.figures.extend(Figures() for _ in compared)
        described.append(Described(column.name, lines, withheld=True))
    return described


def _is_all_pooled(column: Categorical, counts: Integers) -> bool:
    return bool(column.table.pool) and not counts[:-1].any()


def _by_group(column: Categorical, counts: Integers, compared: Sequence[Group]) -> Described:
    is_tested = [group.is_compared for group in compared]
    lines = _lines(column, np.column_stack([counts.sum(axis=1), counts]))
    missing = len(column.level_names) - 1
    if any(missing in row and len(row) > 1 for row in column.table.merged):
        return Described(column.name, lines, pools_missing=True)
    comparison = comparisons.of_categories(counts[_has_value(column)][:, is_tested])
    return Described(column.name, lines, comparison)


def _has_value(column: Categorical) -> list[bool]:
    """Say of each row of the table whether it is other than the missing values on their own."""
    return [row != [len(column.level_names) - 1] for row in column.table.merged]


def _lines(column: Categorical, counts: Integers) -> list[Line]:
    """A level's percentage is of the rows that have a value, and that of missing ones is of all."""
    has_value = _has_value(column)
    lines = []
    for row, of_row, is_value in zip(column.table.merged, counts, has_value, strict=True):
        wholes = counts[has_value].sum(axis=0) if is_value else counts.sum(axis=0)
        name = groups.pooled_name([column.level_names[level] for level in row])
        if of_row.any():
            lines.append(Line(name, list(map(share, of_row, wholes))))
    return sorted(lines, key=lambda line: line.level == MISSING)
