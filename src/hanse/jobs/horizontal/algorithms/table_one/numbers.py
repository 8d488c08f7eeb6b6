"""The lines of Table 1 that describe numbers: means, deviations, quartiles and missing values.

A quartile is found by bisection. At each step the coordinator learns only whether the quartile lies
below a value, which the published quartile says too. It opens no count on the way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import compress
from math import ceil, floor, log10, sqrt

import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Integers
from hanse.data.rows import Rows
from hanse.data.schema import Number, Schema
from hanse.jobs.horizontal.algorithms.cells import coarsening
from hanse.jobs.horizontal.algorithms.cells.counting import Cell, CellCounter, Strata
from hanse.jobs.horizontal.algorithms.cells.groups import MISSING, Group
from hanse.jobs.horizontal.algorithms.table_one import comparisons
from hanse.jobs.horizontal.algorithms.table_one.comparisons import GroupComparison, Moments
from hanse.jobs.horizontal.algorithms.table_one.table import Described, Figures, Line, share
from hanse.jobs.horizontal.algorithms.table_one.variables import RoundValues
from hanse.jobs.same_columns import joint_statistics
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import Summand

_QUARTILES = {"lower_quartile": 1 / 4, "median": 1 / 2, "upper_quartile": 3 / 4}


class SumByGroup(Message, frozen=True):
    """The request for the moments of some numeric columns in each group."""

    variables: list[int]
    groups: list[Strata]


def own_moments(schema: Schema, rows: Rows, strata: Integers, request: SumByGroup) -> Summand:
    """Give a member's count, sum and sum of squares, for each column of each group in turn."""
    asked = Schema(schema.task, [schema.columns[variable] for variable in request.variables])
    parts = (rows.take(np.flatnonzero(np.isin(strata, group))) for group in request.groups)
    return Summand(totals=[one for part in parts for one in joint_statistics.moments(asked, part)])


@dataclass
class _Part:
    """One column's values in one group, or in all rows."""

    variable: int
    grid: RoundValues
    strata: Strata
    rows: int
    values: int = 0
    quartiles: dict[str, int] = field(default_factory=dict)
    """These are the bins of the quartiles that have enough rows on each side."""
    moments: Moments | None = None

    @property
    def present(self) -> Cell:
        return Cell(self.variable, self.strata, self.grid.present)

    @property
    def unusual(self) -> Cell:
        """The values that equal no quartile. If they are few, a mean and a deviation show them."""
        spans = coarsening.all_but(self.quartiles.values(), self.grid.size)
        return Cell(self.variable, self.strata, spans)


def describe(
    counter: CellCounter, grids: dict[int, RoundValues], groups: Sequence[Group]
) -> list[Described]:
    """Describe the columns with those variables, over all rows and by group.

    The figures of all rows are known, so those of a withheld group would follow from the others'.
    A figure is therefore given for every group or for none.
    """
    everyone = tuple(level for group in groups for level in group.levels)
    overall = {one: _Part(one, grid, everyone, counter.rows) for one, grid in grids.items()}
    by_group = {
        one: [_Part(one, grid, group.levels, group.rows) for group in groups]
        for one, grid in grids.items()
    }
    is_sparse = counter.has_small([[part.present for part in one] for one in by_group.values()])
    for variable in list(compress(by_group, is_sparse)):
        del by_group[variable]

    parts = [*overall.values(), *(part for one in by_group.values() for part in one)]
    for part, values in zip(parts, counter.open([part.present for part in parts]), strict=True):
        part.values = int(values)
    _find_quartiles(counter, parts)

    questions = [[part] for part in overall.values()] + list(by_group.values())
    is_telling = counter.has_small([[part.unusual for part in one] for one in questions])
    for part, telling in zip(overall.values(), is_telling, strict=False):
        part.moments = None if telling else _joint_moments(part.grid.column, part.values)
    with_means = [
        one
        for one, telling in zip(by_group.values(), is_telling[len(overall) :], strict=True)
        if not telling
    ]
    _sum_moments(counter, with_means, groups)
    return [
        _described(overall[one], by_group.get(one, []), groups, counter.min_rows) for one in grids
    ]


def _find_quartiles(counter: CellCounter, parts: Sequence[_Part]) -> None:
    """A quartile is the least value that at least its share of the values do not exceed."""
    searches = [
        (part, name, ceil(fraction * part.values))
        for part in parts
        for name, fraction in _QUARTILES.items()
        if min(fraction, 1 - fraction) * part.values >= counter.min_rows
    ]
    low = np.zeros(len(searches), np.int64)
    high = np.array([part.grid.size - 1 for part, _, _ in searches], np.int64)
    while (low < high).any():
        middle = (low + high) // 2
        up_to = [
            Cell(part.variable, part.strata, ((0, int(last) + 1),))
            for (part, _, _), last in zip(searches, middle, strict=True)
        ]
        reached = counter.at_least(up_to, (rank for _, _, rank in searches))
        high = np.where(reached, middle, high)
        low = np.where(reached, low, middle + 1)
    for (part, name, _), found in zip(searches, high, strict=True):
        part.quartiles[name] = int(found)


def _joint_moments(column: Number, values: int) -> Moments | None:
    if values < 2:
        return None
    return Moments(values, column.mean, column.deviation**2 * values / (values - 1))


def _sum_moments(
    counter: CellCounter, columns: Sequence[Sequence[_Part]], groups: Sequence[Group]
) -> None:
    request = SumByGroup([parts[0].variable for parts in columns], [one.levels for one in groups])
    totals = iter(counter.add_up(request, totals=3 * len(columns) * len(groups)).totals)
    for parts in zip(*columns, strict=True):
        for part in parts:
            count, total, squares = next(totals), next(totals), next(totals)
            if count > 1:
                variance = max(squares - total**2 / count, Fraction(0)) / (count - 1)
                part.moments = Moments(int(count), float(total / count), float(variance))


def _described(
    overall: _Part, by_group: Sequence[_Part], groups: Sequence[Group], min_rows: int
) -> Described:
    parts = [overall, *by_group]
    absent = [Figures() for _ in groups[len(by_group) :]]
    tested = (part for part, group in zip(by_group, groups, strict=False) if group.is_compared)
    comparison = comparisons.of_numbers([part.moments for part in tested if part.moments])
    figures = list(map(_figures, parts))
    missing = [share(part.rows - part.values, part.rows) for part in parts]
    is_small = [0 < part.rows - part.values < min_rows for part in parts]
    if any(is_small):
        shown = 0 if is_small[0] else 1
        figures[shown:] = map(_without_count, figures[shown:])
        missing[shown:] = [Figures() for _ in missing[shown:]]
        comparison = _rounded(comparison)
    lines = [Line(None, figures + absent)]
    if overall.values < overall.rows:
        lines.append(Line(MISSING, missing + absent))
    withheld = not any(part.moments for part in by_group)
    return Described(overall.grid.column.name, lines, comparison, withheld)


def _figures(part: _Part) -> Figures:
    quartiles = {name: float(part.grid.values[one]) for name, one in part.quartiles.items()}
    figures = replace(Figures(part.values), **quartiles)
    if not part.moments:
        return figures
    return replace(figures, mean=part.moments.mean, deviation=sqrt(part.moments.variance))


def _without_count(figures: Figures) -> Figures:
    """Leave the count out, and with it the last digits of the mean, from which it would follow."""
    if not (figures.mean is not None and figures.deviation):
        return replace(figures, count=None)
    decimals = 2 - floor(log10(figures.deviation))
    mean, deviation = round(figures.mean, decimals), round(figures.deviation, decimals)
    return replace(figures, count=None, mean=mean, deviation=deviation)


def _rounded(comparison: GroupComparison) -> GroupComparison:
    difference, p_value = (
        None if one is None else float(f"{one:.2g}")
        for one in (comparison.standardised_difference, comparison.p_value)
    )
    return GroupComparison(difference, comparison.test, p_value)
