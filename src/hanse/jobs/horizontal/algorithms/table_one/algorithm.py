"""Table 1: every column by the groups of `statistics.by`, from cells that are all large enough.

A member's strata are the levels of that column, and its variables are the agreed columns.
"""

from collections.abc import Iterator, Mapping, Sequence

from hanse.core.errors import InputError
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import OTHER, Category, Number, Schema
from hanse.jobs.horizontal.algorithm import AlgorithmDisclosure, Participants
from hanse.jobs.horizontal.algorithms.cells import coarsening, groups
from hanse.jobs.horizontal.algorithms.cells.analysis import CellAnalysis, disclosure
from hanse.jobs.horizontal.algorithms.cells.coarsening import Levels
from hanse.jobs.horizontal.algorithms.cells.counting import (
    Cell,
    CellCounter,
    FineHistograms,
    Strata,
)
from hanse.jobs.horizontal.algorithms.table_one import categories, numbers, report
from hanse.jobs.horizontal.algorithms.table_one.categories import Categorical
from hanse.jobs.horizontal.algorithms.table_one.numbers import SumByGroup
from hanse.jobs.horizontal.algorithms.table_one.variables import RoundValues
from hanse.jobs.horizontal.analysis import Summands
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import MemberContext
from hanse.jobs.horizontal.settings import Horizontal
from hanse.protocols.secure_aggregation.sums import Summand
from hanse.results.figures import Row


class TableOne(CellAnalysis, frozen=True, tag="table1"):
    """It is the algorithm of a job that has `[statistics]` and no model."""

    result = report.TableMade
    events = (report.TableMade,)
    sections = (report.SECTION,)

    def refusals(self, job: Horizontal) -> Iterator[str]:
        if not job.statistics:
            yield 'Table 1 compares groups. Add [statistics] with by = "COLUMN".'
        yield from groups.refusals(job, "Table 1")

    def histograms(self, job: Horizontal, schema: Schema, rows: Rows) -> FineHistograms:
        bins = (
            groups.levels(one, rows) if isinstance(one, Category) else RoundValues(one).bins(rows)
            for one in schema.columns
        )
        return FineHistograms(groups.levels(groups.column(job, schema), rows), bins)

    def summands(self, member: MemberContext) -> Summands:
        schema, rows = member.statistics.schema, member.data.train
        strata = groups.levels(groups.column(member.job, schema), rows)
        numeric = {at for at, column in enumerate(schema.columns) if isinstance(column, Number)}

        def moments(request: SumByGroup) -> Summand:
            member.coordinator.require(numeric >= set(request.variables), "it sums no numbers")
            member.coordinator.require(len(request.groups) <= groups.MOST_GROUPS, "too many groups")
            return numbers.own_moments(schema, rows, strata, request)

        return {**super().summands(member), SumByGroup: moments}

    def analyse(self, coordinator: CoordinatorContext) -> report.TableMade:
        columns = coordinator.statistics.schema.columns
        by = groups.column(coordinator.job, coordinator.statistics.schema)
        counter = CellCounter(coordinator)
        everyone = tuple(range(len(groups.level_names(by))))
        found = groups.find(counter, columns.index(by), by, [everyone])
        if len(found) < 2:
            raise InputError(
                f"statistics.by needs two groups with {counter.min_rows} rows each, and none with "
                f"fewer that would join them. {by.name!r} gives only {found[0].name!r}."
            )
        strata = [group.levels for group in found]
        grids = {at: RoundValues(one) for at, one in enumerate(columns) if isinstance(one, Number)}
        categorical = [
            Categorical(one.name, groups.level_names(one), groups.crossed(at, one, strata))
            for at, one in enumerate(columns)
            if isinstance(one, Category) and one is not by
        ]
        for variable in _codes(counter, grids, everyone):
            categorical.append(_as_categories(variable, grids.pop(variable), strata))
        described = categories.describe(counter, categorical, found)
        described += numbers.describe(counter, grids, found)
        names = *(coordinator.job.data.features or ()), *(column.name for column in columns)
        order = list(map(name_key, names))
        return report.TableMade(
            by=by.name,
            groups=[(group.name, group.rows) for group in found],
            columns=sorted(described, key=lambda column: order.index(name_key(column.name))),
            min_rows=counter.min_rows,
            cautions=groups.caution(found, counter.min_rows),
        )

    def sheets(self, result: report.TableMade) -> Mapping[str, Sequence[Row]]:
        return {"table1": report.sheet(result)}

    def disclose(self, job: Horizontal, participants: Participants) -> AlgorithmDisclosure:
        assert job.statistics
        sums = [
            "the published counts of each group and category",
            "each group's sum and sum of squares in a numeric column, with its number of values, "
            "which shows how many are missing, however few",
        ]
        limits = [
            "A quartile is one row's value, rounded to about three digits.",
            "A group that only one member has shows that member's figures.",
            "Means of numbers that are codes can show how many rows have each code. Put such "
            "columns in data.categorical.",
        ]
        published = f"Table 1, whose cells have no row, or {job.min_rows} or more."
        purpose = f"describe their rows by {job.statistics.by!r}"
        return disclosure(job, purpose, sums, published, limits, [SumByGroup])


def _codes(counter: CellCounter, grids: Mapping[int, RoundValues], everyone: Strata) -> list[int]:
    """Find the numeric columns that have only a few whole numbers, such as 0 and 1.

    Their mean and deviation would give each number's count, so they are counted as categories.
    """
    rest = [
        [Cell(variable, everyone, coarsening.all_but(grid.code_bins, grid.size))]
        for variable, grid in grids.items()
    ]
    return [one for one, short in zip(grids, counter.has_short(rest), strict=True) if short]


def _as_categories(variable: int, grid: RoundValues, strata: Sequence[Strata]) -> Categorical:
    levels = [coarsening.spans_of([one]) for one in grid.code_bins]
    levels += [coarsening.all_but(grid.code_bins, grid.size), coarsening.spans_of([grid.size])]
    names = [*grid.code_names, OTHER, groups.MISSING]
    return Categorical(grid.column.name, names, Levels(variable, levels, strata))
