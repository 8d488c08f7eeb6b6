"""The groups that `statistics.by` divides the rows into.

Every row is in one group, and no group is small. The joint figures of all rows are known, so any
rows that were left out would be described by the difference.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import OTHER, Category, Schema
from hanse.jobs.horizontal.algorithms.cells import coarsening
from hanse.jobs.horizontal.algorithms.cells.coarsening import Levels
from hanse.jobs.horizontal.algorithms.cells.counting import CellCounter, Strata
from hanse.jobs.horizontal.settings import Horizontal

EVERYONE = "(all)"
MISSING = "(missing)"
MOST_GROUPS = 20
"""A table with more columns than this, or a plot with more curves, could not be read."""
_MOST_NAMED = 3


@dataclass(frozen=True)
class Group:
    """The rows that have any of some levels of the column."""

    name: str
    levels: tuple[int, ...]
    counts: Integers
    """These are its rows in each of the parts that the groups were crossed with."""

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def is_compared(self) -> bool:
        """Whether tests take the group in. They leave out the rows that have no group."""
        return self.name != MISSING


def refusals(job: Horizontal, what: str) -> Iterator[str]:
    """Yield what keeps a job from dividing its rows into groups, for the result named `what`."""
    if job.privacy:
        yield (
            f"[privacy] cannot cover {what}, whose cells and tests are exact. Remove [privacy]: "
            "protection.min_rows still keeps small cells hidden."
        )
    if job.data.weight:
        yield (
            f"Each row counts once in {what}, as its tests and its smallest cells need. "
            "Move the column from data.weight to data.ignore."
        )


def column(job: Horizontal, schema: Schema) -> Category:
    """Give the column that `statistics.by` names."""
    assert job.statistics
    by = job.statistics.by
    for one in schema.columns:
        if name_key(one.name) == name_key(by) and isinstance(one, Category):
            return one
    raise InputError(
        f"statistics.by names {by!r}, most of whose values are rare or are at one party alone. "
        "List its values in data.categories, or make a column of fewer groups in a query."
    )


def level_names(column: Category) -> list[str]:
    """Name a column's levels. Rows with no value, or with one that is not listed, come last."""
    return [*column.values, MISSING]


def levels(column: Category, rows: Rows) -> Integers:
    """Give each row's place among `level_names`."""
    positions = column.positions(rows)
    return np.where(positions >= 0, positions, len(column.values))


def crossed(variable: int, column: Category, groups: Sequence[Strata]) -> Levels:
    """Give the table of a variable that holds a column's `levels`."""
    spans = [coarsening.spans_of([level]) for level in range(len(column.values) + 1)]
    catch_all = None if column.other is None else column.values.index(column.other)
    return Levels(variable, spans, groups, catch_all)


def pooled_name(names: Sequence[str]) -> str:
    """Name a row or a group that stands for all of these."""
    if len(names) <= _MOST_NAMED:
        return " or ".join(names)
    return f"{OTHER} or {MISSING}" if MISSING in names else OTHER


def find(counter: CellCounter, variable: int, by: Category, parts: Sequence[Strata]) -> list[Group]:
    """Pool the column's levels until none has only a few rows in any of those parts."""
    table = crossed(variable, by, parts)
    coarsening.pool_small_levels(counter, [table])
    (counts,) = coarsening.open_levels(counter, [table])
    names = level_names(by)
    groups = [
        Group(pooled_name([names[level] for level in row]), tuple(row), in_parts)
        for row, in_parts in zip(table.merged, counts, strict=True)
        if in_parts.any()
    ]
    if len(groups) > MOST_GROUPS:
        raise InputError(
            f"statistics.by makes {len(groups):,} groups, and the limit is {MOST_GROUPS}. "
            "Make a column of fewer groups in each party's query."
        )
    return groups


def caution(groups: Sequence[Group], min_rows: int) -> list[str]:
    """Say which group is a pool of levels, if one is."""
    return [
        f"The group {group.name!r} pools values, as a cell would have had under {min_rows} rows. "
        "To keep the others apart, leave the rare ones out in each party's query."
        for group in groups
        if len(group.levels) > 1
    ]
