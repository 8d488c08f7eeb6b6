"""Joint statistics of the members' columns, through the job's sum.

One sum gives the rows, and each numeric column's count, sum and sum of squares. A job with no
model takes a second, of histograms whose bins are laid out from the first. Everyone learns the
joint figures. Both sums need every member, so that all figures are of the same rows.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import ceil, floor, log10, sqrt
from operator import mul

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse.aggregation.aggregator import Everyone
from hanse.core.arrays import Array, Integers
from hanse.core.errors import InputError, listing
from hanse.data.rows import Rows
from hanse.data.schema import Category, Number, Schema, brightness
from hanse.events import Warned
from hanse.jobs.horizontal.algorithms import small_cells
from hanse.jobs.same_columns.column_statistics import Statistics
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import Emit
from hanse.net.wire import Message
from hanse.preparation import categories
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec
from hanse.tasks import LABELLED

_GRID = 2**80  # squared, this is as fine as a sum's totals go

Moments = Sequence[Fraction]
"""The count, the sum and the sum of squares of each numeric column in turn."""


class JointStatistics(msgspec.Struct, frozen=True):
    """What the parties know of their data as a whole, once they have agreed and measured."""

    schema: Schema
    rows: int
    test_rows: int
    blurred: list[str] = []
    """The columns whose spread is lost in noise."""


class Measure(Message, frozen=True):
    schema: Schema


class Count(Message, frozen=True):
    schema: Schema


class Published(Message, frozen=True):
    census: JointStatistics
    columns: dict[str, Statistics]


def own_census(request: Measure, holding: LocalData, spending: Spending | None) -> Summand:
    rows = (
        (spending.rows, spending.test_rows) if spending else (len(holding.train), holding.test_rows)
    )
    return Summand(totals=[*rows, *moments(request.schema, holding.train)])


def take_census(cohort: Everyone, draft: Schema, min_rows: int, emit: Emit) -> JointStatistics:
    """A column with under `min_rows` values is left out, since its mean would be of so few."""
    everyone = len(cohort.names)
    order = SumSpec("the statistics", everyone, everyone, totals=2 + 3 * len(draft.numeric))
    rows, test_rows, *joint = cohort.sum_of_all(Measure(draft), order).totals
    if draft.task in LABELLED and rows < min_rows:
        raise InputError(
            f"The parties have fewer rows in all than protection.min_rows, which is {min_rows}."
        )
    counts = zip(draft.numeric, joint[0::3], strict=True)
    if sparse := [column.name for column, count in counts if count < min_rows]:
        emit(Warned(f"Left out, with under {min_rows} values in all: {listing(sparse)}."))
    schema = fitted(draft, joint)
    schema = replace(schema, columns=[one for one in schema.columns if one.name not in sparse])
    categories.checked(schema)
    if isinstance(schema.label, Number) and not schema.label.deviation:
        raise InputError(
            f"The label {schema.label.name!r} never varies: there is nothing to learn."
        )
    return JointStatistics(schema, int(rows), int(test_rows))


def own_histograms(request: Count, holding: LocalData) -> Summand:
    counts = [_histogram(column, holding.train) for column in request.schema.columns]
    return Summand(counts=np.concatenate([np.zeros(0, np.int64), *counts]))


def describe(cohort: Everyone, census: JointStatistics, min_rows: int) -> dict[str, Statistics]:
    everyone = len(cohort.names)
    order = SumSpec("the histograms", everyone, everyone, counts=sum(bins(census.schema)))
    exact = described(census, cohort.sum_of_all(Count(census.schema), order).counts)
    return {name: small_cells.merged(column, min_rows) for name, column in exact.items()}


def bins(schema: Schema) -> list[int]:
    return [
        len(c.values) if isinstance(c, Category) else len(_edges(c)) + 1 for c in schema.columns
    ]


def described(census: JointStatistics, joint: Integers) -> dict[str, Statistics]:
    result, parts = {}, np.split(joint, np.cumsum(bins(census.schema)))
    for column, counts in zip(census.schema.columns, parts, strict=False):
        count = int(counts.sum().clip(0, census.rows))
        shared = Statistics(count, census.rows - count, counts=counts.tolist())
        result[column.name] = (
            replace(shared, categories=column.values)
            if isinstance(column, Category)
            else replace(shared, mean=column.mean, deviation=column.deviation, edges=_edges(column))
        )
    for channel in census.schema.image.channels if census.schema.image else []:
        result[channel.name] = Statistics(census.rows, 0, channel.mean, channel.deviation)
    return result


def moments(schema: Schema, rows: Rows) -> Moments:
    """Each value is put on one fine grid, and from there on the arithmetic is exact.

    So the joint figures depend on the pooled rows alone. Rounded at each party, their last digits
    would tell how the rows are split, and a column near 1e9 would lose a variance near 1.
    """
    result = []
    for values, repeats in distinct_values(schema, rows):
        units = list(map(int, np.rint(values.astype(np.float64) * float(_GRID)).tolist()))
        weighted = list(map(mul, units, repeats.tolist()))
        total, squares = sum(weighted), sum(map(mul, units, weighted))
        result += [
            Fraction(int(repeats.sum())),
            Fraction(total, _GRID),
            Fraction(squares, _GRID**2),
        ]
    return result


def fitted(schema: Schema, joint: Moments) -> Schema:
    triples = iter(zip(joint[0::3], joint[1::3], joint[2::3], strict=True))

    def fit(column: Number) -> Number:
        count, total, squares = next(triples)
        if count <= 0:
            return Number(column.name, 0.0, 0.0)
        mean = total / count
        variance = max(squares / count - mean**2, Fraction(0))
        return Number(column.name, float(mean), sqrt(variance))

    return schema.with_numeric(list(map(fit, schema.numeric)))


def distinct_values(schema: Schema, rows: Rows) -> Iterator[tuple[Array, Array]]:
    """For each of `Schema.numeric` in turn, the values that occur and how often."""

    def of_column(column: Number) -> tuple[Array, Array]:
        numbers = rows.numbers(column.name)
        return np.unique(numbers[~np.isnan(numbers)], return_counts=True)

    yield from (of_column(column) for column in schema.columns if isinstance(column, Number))
    for channel in () if rows.images is None else rows.images.swapaxes(0, 1):
        yield np.unique(brightness(channel), return_counts=True)
    if isinstance(schema.label, Number):
        yield of_column(schema.label)


def _edges(column: Number) -> list[float]:
    """Round numbers that span three deviations each way. A minimum would be one row's value."""
    if not column.deviation:
        return []
    power = floor(log10(column.deviation / 4))
    width = next(w for m in (1, 2, 5, 10) if (w := m * 10.0**power) >= column.deviation / 4)
    first = floor((column.mean - 3 * column.deviation) / width)
    last = ceil((column.mean + 3 * column.deviation) / width)
    return [round(index * width, -power) for index in range(first, last + 1)]


def _histogram(column: Number | Category, rows: Rows) -> Integers:
    if isinstance(column, Category):
        indices = column.positions(rows)
        return np.bincount(indices[indices >= 0], minlength=len(column.values))
    values, edges = rows.numbers(column.name), _edges(column)
    bins = np.searchsorted(edges, values[~np.isnan(values)], side="right")
    return np.bincount(bins, minlength=len(edges) + 1)
