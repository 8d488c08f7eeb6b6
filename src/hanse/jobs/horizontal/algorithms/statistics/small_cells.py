"""The histograms of all columns, with cells of too few rows merged before they are opened."""

from msgspec.structs import replace

from hanse.core.arrays import Integers
from hanse.data.schema import OTHER, Category, Number
from hanse.data.text import value_key
from hanse.jobs.horizontal.algorithms.cells import coarsening
from hanse.jobs.horizontal.algorithms.cells.coarsening import Axis, Levels
from hanse.jobs.horizontal.algorithms.cells.counting import ONE_STRATUM, Cell, CellCounter
from hanse.jobs.horizontal.algorithms.statistics import histograms
from hanse.jobs.horizontal.algorithms.statistics.column_statistics import Statistics
from hanse.jobs.same_columns.joint_statistics import JointStatistics


def merged(counter: CellCounter, statistics: JointStatistics) -> dict[str, Statistics]:
    """Give each column's statistics. A column of text with only a few values is left out."""
    columns = statistics.schema.columns
    present = [
        Cell(variable, ONE_STRATUM, ((0, histograms.bin_count(column)),))
        for variable, column in enumerate(columns)
    ]
    is_sparse = counter.has_small([[cell] for cell in present])
    axes = {}
    tables = {}
    for variable, column in enumerate(columns):
        bins = histograms.bin_count(column)
        if isinstance(column, Number):
            axes[column.name] = Axis(variable, ONE_STRATUM, range(1, bins), [0, bins])
        elif not is_sparse[variable]:
            levels = [coarsening.spans_of([level]) for level in range(bins)]
            tables[column.name] = Levels(variable, levels, [ONE_STRATUM], _other(column))
    coarsening.split_intervals(counter, list(axes.values()))
    coarsening.pool_small_levels(counter, list(tables.values()))
    counts = dict(zip(tables, coarsening.open_levels(counter, list(tables.values())), strict=True))

    result = {}
    for column in columns:
        if isinstance(column, Number):
            result[column.name] = _numbers(column, axes[column.name], statistics.rows)
        elif column.name in tables:
            table = tables[column.name]
            result[column.name] = _categories(column, table, counts[column.name], statistics.rows)
    return result | histograms.of_channels(statistics)


def _other(column: Category) -> int | None:
    keys = list(map(value_key, column.values))
    return keys.index(OTHER) if OTHER in keys else None


def _counted(counts: Integers, rows: int) -> Statistics:
    count = int(counts.sum())
    return Statistics(count, rows - count, counts=counts.ravel().tolist())


def _numbers(column: Number, axis: Axis, rows: int) -> Statistics:
    edges = histograms.edges(column)
    kept = [edges[first_bin - 1] for first_bin in axis.edges[1:-1]]
    counted = _counted(axis.table(), rows)
    return replace(counted, mean=column.mean, deviation=column.deviation, edges=kept)


def _categories(column: Category, table: Levels, counts: Integers, rows: int) -> Statistics:
    names = [column.values[level] for level in table.apart]
    if table.pool:
        names.append(OTHER if table.catch_all is None else column.values[table.catch_all])
    return replace(_counted(counts, rows), categories=names)
