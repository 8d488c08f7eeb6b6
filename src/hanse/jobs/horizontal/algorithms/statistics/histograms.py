"""The histograms of all columns, laid end to end in one vector of counts."""

from math import ceil, floor

import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Integers
from hanse.data.rows import Rows
from hanse.data.schema import Category, Number, Schema
from hanse.jobs.horizontal.algorithms.cells import groups
from hanse.jobs.horizontal.algorithms.cells.analysis import round_width
from hanse.jobs.horizontal.algorithms.statistics.column_statistics import Statistics
from hanse.jobs.same_columns.joint_statistics import JointStatistics


def size(schema: Schema) -> int:
    return sum(map(bin_count, schema.columns))


def counted(schema: Schema, rows: Rows) -> Integers:
    counts = [_histogram(column, rows) for column in schema.columns]
    return np.concatenate([np.zeros(0, np.int64), *counts])


def described(statistics: JointStatistics, joint: Integers) -> dict[str, Statistics]:
    """Give each column's statistics, from the sum of what `counted` gives."""
    schema = statistics.schema
    histograms = np.split(joint, np.cumsum(list(map(bin_count, schema.columns))))
    result = {}
    for column, counts in zip(schema.columns, histograms, strict=False):
        count = int(counts.sum().clip(0, statistics.rows))
        counted = Statistics(count, statistics.rows - count, counts=counts.tolist())
        if isinstance(column, Category):
            result[column.name] = replace(counted, categories=column.values)
        else:
            result[column.name] = replace(
                counted, mean=column.mean, deviation=column.deviation, edges=edges(column)
            )
    return result | of_channels(statistics)


def of_channels(statistics: JointStatistics) -> dict[str, Statistics]:
    """Give the statistics of each channel, if the rows are images."""
    image = statistics.schema.image
    return {
        channel.name: Statistics(statistics.rows, 0, channel.mean, channel.deviation)
        for channel in (image.channels if image else [])
    }


def bin_count(column: Number | Category) -> int:
    return len(column.values) if isinstance(column, Category) else len(edges(column)) + 1


def edges(column: Number) -> list[float]:
    """Give round numbers that span three deviations each way. A minimum would be a row's value."""
    if not column.deviation:
        return []
    width, decimals = round_width(column.deviation / 4)
    first = floor((column.mean - 3 * column.deviation) / width)
    last = ceil((column.mean + 3 * column.deviation) / width)
    return [round(index * width, decimals) for index in range(first, last + 1)]


def bins_of(column: Number | Category, rows: Rows) -> Integers:
    """Give each row's bin. A missing value is in one more, after the last."""
    if isinstance(column, Category):
        return groups.levels(column, rows)
    values = rows.numbers(column.name)
    bins = np.searchsorted(edges(column), values, side="right")
    return np.where(np.isnan(values), bin_count(column), bins)


def _histogram(column: Number | Category, rows: Rows) -> Integers:
    return np.bincount(bins_of(column, rows), minlength=bin_count(column) + 1)[:-1]
