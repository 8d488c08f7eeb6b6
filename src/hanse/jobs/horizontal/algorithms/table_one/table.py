"""Table 1 as it is published and stored."""

import msgspec

from hanse.jobs.horizontal.algorithms.table_one.comparisons import GroupComparison


class Figures(msgspec.Struct, frozen=True, omit_defaults=True):
    """One group's figures in one line of the table. Any that is withheld is absent."""

    count: int | None = None
    """This counts the rows at the line's level, or those that have a number."""
    percent: float | None = None
    mean: float | None = None
    deviation: float | None = None
    lower_quartile: float | None = None
    median: float | None = None
    upper_quartile: float | None = None


class Line(msgspec.Struct, frozen=True):
    """The figures of all rows, and then of each group."""

    level: str | None
    """This is a category, or the missing values. A line that describes numbers has none."""
    figures: list[Figures]


class Described(msgspec.Struct, frozen=True, omit_defaults=True):
    """One column of the data."""

    name: str
    lines: list[Line]
    comparison: GroupComparison = GroupComparison()
    withheld: bool = False
    """Its figures by group would describe a few rows, and so are absent."""
    pools_missing: bool = False
    """A line has both a category and missing values, so a test would also be of who is missing."""


def share(count: int, whole: int) -> Figures:
    return Figures(int(count), float(100 * count / whole) if whole else None)
