"""The histograms of all columns, laid end to end in one vector of counts."""

from math import ceil, floor, log10

import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Integers
from hanse.data.rows import Rows
from hanse.data.schema import Category, Number, Schema
from hanse.jobs.horizontal.algorithms.statistics.column_statistics import Statistics
from hanse.jobs.same_columns.joint_statistics import JointStatistics


def size(schema: Schema) -> int:
    return sum(map(_bins, schema.columns))


def counted(schema: Schema, rows: Rows) -> Integers:
    counts = [_histogram(column, rows) for column in schema.columns]
    return np.concatenate([np.zeros(0, np.int64), *counts])


def described(statistics: JointStatistics, joint: Integers) -> dict[str, Statistics]:
    """Give each column's statistics, from the sum of what `counted` gives."""
    schema = statistics.schema
    histograms = np.split(joint, np.cumsum(list(map(_bins, schema.columns))))
    result = {}
    for column, counts in zip(schema.columns, histograms, strict=False):
        count = int(counts.sum().clip(0, statistics.rows))
        counted = Statistics(count, statistics.rows - count, counts=counts.tolist())
        if isinstance(column, Category):
            result[column.name] = replace(counted, categories=column.values)
        else:
            result[column.name] = replace(
                counted, mean=column.mean, deviation=column.deviation, edges=_edges(column)
            )
    for channel in schema.image.channels if schema.image else []:
        result[channel.name] = Statistics(statistics.rows, 0, channel.mean, channel.deviation)
    return result


def _bins(column: Number | Category) -> int:
    return len(column.values) if isinstance(column, Category) else len(_edges(column)) + 1


def _edges(column: Number) -> list[float]:
    """Give round numbers that span three deviations each way. A minimum would be a row's value."""
    if not column.deviation:
        return []
    narrowest = column.deviation / 4
    power = floor(log10(narrowest))
    widths = (multiple * 10.0**power for multiple in (1, 2, 5, 10))
    width = next(width for width in widths if width >= narrowest)
    first = floor((column.mean - 3 * column.deviation) / width)
    last = ceil((column.mean + 3 * column.deviation) / width)
    return [round(index * width, -power) for index in range(first, last + 1)]


def _histogram(column: Number | Category, rows: Rows) -> Integers:
    if isinstance(column, Category):
        indices = column.positions(rows)
        return np.bincount(indices[indices >= 0], minlength=len(column.values))
    values = rows.numbers(column.name)
    edges = _edges(column)
    bins = np.searchsorted(edges, values[~np.isnan(values)], side="right")
    return np.bincount(bins, minlength=len(edges) + 1)
