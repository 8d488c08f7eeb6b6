"""The joint statistics by which all parties standardise their columns.

One secure sum gives the number of rows, and each numeric column's count, sum and sum of squares.
Everyone learns the joint figures. The sum needs every member, so that all are of the same rows.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import frexp, sqrt
from operator import mul

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse import tasks
from hanse.aggregation.aggregator import AllParties
from hanse.core.arrays import Array, Doubles, slices
from hanse.core.errors import InputError, listing
from hanse.data.rows import Rows
from hanse.data.schema import Number, Schema
from hanse.data.schema.image_inputs import distinct_brightnesses
from hanse.events import Warned
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import Emit
from hanse.net.wire import Message
from hanse.preparation import categories
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec

TOPIC = "the statistics"

_GRID = 2**80  # Its square is 2^160, which is as fine as a sum's totals go.
_DIGIT_BITS = 19
_VALUES_AT_ONCE = 2**14  # So many products of two digits add up to under 2^53.
_WEIGHT_GRID = 2**60  # The least weight that a row may have keeps 30 bits on this.

Moments = Sequence[Fraction]
"""These are the count, the sum and the sum of squares of each numeric column in turn."""


class JointStatistics(msgspec.Struct, frozen=True):
    """What the parties know of their data as a whole, once they have agreed and measured."""

    schema: Schema
    rows: int
    test_rows: int
    blurred: list[str] = []
    """These are the columns whose spread is lost in noise."""
    counts: list[float] = []
    """Each numeric column and a numeric label has so many values, or so much weight, if exact."""
    mean_weight: float = 1.0


class Measure(Message, frozen=True):
    """The request for a member's counts of rows, and for the moments of the schema's columns."""

    schema: Schema


@dataclass(frozen=True)
class Responder:
    """A member's side of measuring."""

    data: LocalData
    spending: Spending | None

    def summand(self, request: Measure) -> Summand:
        """Give the member's numbers of training and test rows, and then its moments.

        If its rows have weights, their total follows, and then each column's number of values.
        """
        if self.spending:
            rows = self.spending.rows, self.spending.test_rows
        else:
            rows = len(self.data.train), self.data.test_rows
        train = self.data.train
        totals: list[float | Fraction] = [*rows, *moments(request.schema, train)]
        if train.weights is not None:
            unweighted = distinct_values(request.schema, dataclasses.replace(train, weights=None))
            totals += [Fraction(train.weights.sum()), *(int(n.sum()) for _, n in unweighted)]
        return Summand(totals=totals)


def measure(
    parties: AllParties, draft: Schema, min_rows: int, is_weighted: bool, emit: Emit
) -> JointStatistics:
    """Sum the members' moments, and give the joint statistics.

    A column with under `min_rows` values is left out, since its mean would give those away.
    """
    total = parties.sum_of_all(Measure(draft), spec(len(parties.names), draft, is_weighted))
    return read(total.totals, draft, min_rows, is_weighted, emit)


def spec(everyone: int, draft: Schema, is_weighted: bool) -> SumSpec:
    extra = 1 + len(draft.numeric) if is_weighted else 0
    return SumSpec(TOPIC, everyone, everyone, totals=2 + 3 * len(draft.numeric) + extra)


def read(
    summed: Sequence[Fraction], draft: Schema, min_rows: int, is_weighted: bool, emit: Emit
) -> JointStatistics:
    """Give the joint statistics from the totals of their sum, or refuse data that has none."""
    rows, test_rows, *totals = summed
    size = 3 * len(draft.numeric)
    joint = totals[:size]
    weight, *values = totals[size:] if is_weighted else (rows, *joint[0::3])
    if tasks.named(draft.task).has_label and rows < min_rows:
        raise InputError(
            f"The parties have fewer rows in all than protection.min_rows, which is {min_rows}."
        )
    counts = zip(draft.numeric, values, strict=True)
    if sparse := [column.name for column, count in counts if count < min_rows]:
        emit(Warned(f"Left out, with under {min_rows} values in all: {listing(sparse)}."))
    mean_weight = float(weight / rows) if is_weighted else 1.0
    found = assembled(draft, int(rows), int(test_rows), joint, mean_weight, sparse)
    schema = found.schema
    categories.checked(schema)
    if isinstance(schema.label, Number) and not schema.label.deviation:
        raise InputError(
            f"The label {schema.label.name!r} never varies: there is nothing to learn."
        )
    return found


def assembled(
    draft: Schema,
    rows: int,
    test_rows: int,
    joint: Moments,
    mean_weight: float,
    left_out: Collection[str],
) -> JointStatistics:
    """Give the statistics that follow from the joint moments, without some of the columns."""
    schema = fitted(draft, joint)
    schema = replace(schema, columns=[one for one in schema.columns if one.name not in left_out])
    weights = dict(zip((one.name for one in draft.numeric), joint[0::3], strict=True))
    counts = [float(weights[column.name]) for column in schema.numeric]
    return JointStatistics(schema, rows, test_rows, counts=counts, mean_weight=mean_weight)


def moments(schema: Schema, rows: Rows) -> Moments:
    """Give the moments of some rows, with each value put on one fine grid and then added exactly.

    So the joint figures depend on the pooled rows alone. Rounded at each party, their last digits
    would tell how the rows are split, and a column near 1e9 would lose a variance near 1.
    """
    if rows.weights is None and rows.images is None:
        return [one for column in schema.numeric for one in _unweighted(rows.numbers(column.name))]
    result = []
    for values, repeats in distinct_values(schema, rows):
        one = 1 if repeats.dtype.kind == "i" else _WEIGHT_GRID
        count = total = squares = 0
        for stretch in slices(len(values), _VALUES_AT_ONCE):
            on_grid = np.rint(values[stretch].astype(np.float64) * float(_GRID))
            units = list(map(int, on_grid.tolist()))
            times = list(map(int, (repeats[stretch] * one).tolist()))
            weighted = list(map(mul, units, times))
            count += sum(times)
            total += sum(weighted)
            squares += sum(map(mul, units, weighted))
        result += [
            Fraction(count, one),
            Fraction(total, _GRID * one),
            Fraction(squares, _GRID**2 * one),
        ]
    return result


def _unweighted(numbers: Doubles) -> Moments:
    """Do as `moments` for one column, a stretch at a time.

    Each value is cut into digits of `_DIGIT_BITS`. Floats add up the products of two such digits
    with no rounding, so only a few sums for each stretch need Python's integers.
    """
    known = numbers[~np.isnan(numbers)]
    total = squares = 0
    for stretch in slices(len(known), _VALUES_AT_ONCE):
        left = np.rint(known[stretch] * float(_GRID))
        digits, places = [], []
        while largest := np.abs(left).max(initial=0):
            places.append(max(frexp(largest)[1] - _DIGIT_BITS, 0))
            digits.append(np.rint(left * 2.0 ** -places[-1]))
            left -= digits[-1] * 2.0 ** places[-1]
        matrix = np.array(digits).reshape(len(places), len(left))
        for first, digit, products in zip(places, matrix, matrix @ matrix.T, strict=True):
            total += int(digit.sum()) << first
            squares += sum(int(one) << first + at for one, at in zip(products, places, strict=True))
    return [Fraction(len(known)), Fraction(total, _GRID), Fraction(squares, _GRID**2)]


def fitted(schema: Schema, joint: Moments) -> Schema:
    """Give the schema with the means and deviations that follow from the moments."""
    triples = zip(joint[0::3], joint[1::3], joint[2::3], strict=True)
    columns = []
    for column, (count, total, squares) in zip(schema.numeric, triples, strict=True):
        if count <= 0:
            columns.append(Number(column.name, 0.0, 0.0))
        else:
            mean = total / count
            variance = max(squares / count - mean**2, Fraction(0))
            columns.append(Number(column.name, float(mean), sqrt(variance)))
    return schema.with_numeric(columns)


def distinct_values(schema: Schema, rows: Rows) -> Iterator[tuple[Array, Array]]:
    """Yield the values that occur and how often, or their weights, for each of `Schema.numeric`."""

    def of_column(column: Number) -> tuple[Array, Array]:
        numbers = rows.numbers(column.name)
        known = ~np.isnan(numbers)
        if rows.weights is None:
            return np.unique(numbers[known], return_counts=True)
        values, places = np.unique(numbers[known], return_inverse=True)
        return values, np.bincount(places, rows.weights[known]).astype(np.float64)

    yield from (of_column(column) for column in schema.columns if isinstance(column, Number))
    if rows.images is not None and schema.image and schema.image.is_measured:
        yield from distinct_brightnesses(rows.images)
    if isinstance(schema.label, Number):
        yield of_column(schema.label)
