"""The joint statistics under `[privacy]`. Every figure has noise, the counts of rows too.

Noise needs a bound on what one row can add, and a column's own extremes are secret. So:

1. Where the job declares no range, the members count values by their power of four. The column's
   span is that of the counts that stand out from the noise.
2. They add up each column's values and their squares, clipped to its span.
3. They add up their numbers of rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np
from msgspec.structs import replace

from hanse.aggregation.aggregator import AllParties
from hanse.core.arrays import Array, Doubles
from hanse.core.errors import InputError, listing
from hanse.data.schema import Number, Schema
from hanse.events import Warned
from hanse.jobs.same_columns import joint_statistics
from hanse.jobs.same_columns.joint_statistics import JointStatistics, Measure
from hanse.jobs.same_columns.settings import JointTraining
from hanse.jobs.same_columns.spending import GAUGE, Spending
from hanse.kind import Emit
from hanse.net.wire import Message
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec

Span = tuple[float, float]

_POWERS = 4.0 ** np.arange(-12, 25)  # These run from about 6e-8 to 3e14.
_EDGES = np.concatenate([-_POWERS[::-1], [0, 0], _POWERS])
"""A cell between two of these includes the edge further from zero. Zero has a cell of its own."""
_CELLS = len(_EDGES) - 1
_STANDS_OUT = 4.5  # Noise alone reaches this many deviations in one column of 4,000.
_USUAL_BITS = 8  # Where the unit is a party, log2 of its rows is clipped to within 8 of this.
_WIDEST_SPAN = 1e30  # This is far beyond the largest number that a cell may hold.
_ADVICE = "Declare in data.ranges where the values lie, as narrowly as you can."


class Sizes(Message, frozen=True):
    """The schema whose columns are about to be measured with noise."""

    schema: Schema


class Locate(Message, frozen=True):
    """The request of step 1."""


class Estimate(Message, frozen=True):
    """The request of step 2."""

    spans: list[Span]


@dataclass(frozen=True)
class NoisyResponder:
    """A member's side of measuring."""

    job: JointTraining
    draft: Schema
    data: LocalData
    spending: Spending

    def requests(self) -> Iterator[type[Message]]:
        """Yield the requests that the member answers, in the order in which they must come."""
        if self._without_span:
            yield Locate
        if self._columns:
            yield Estimate
        yield Measure

    def is_sound(self, request: Message) -> bool:
        """Say whether any spans in a request are finite and in order, with one for each column."""
        if not isinstance(request, Estimate):
            return True
        in_range = all(-_WIDEST_SPAN < low <= high < _WIDEST_SPAN for low, high in request.spans)
        return in_range and len(request.spans) == len(self._columns)

    def summand(self, request: Message) -> Summand:
        """Give the member's noisy figures for one of the three steps."""
        rows = len(self.data.train)
        if isinstance(request, Locate):
            counts = [
                np.bincount(_cells(values), weights, _CELLS)
                for values, weights in self._without_span
            ]
            return self.spending.figures("spans", np.concatenate(counts), sqrt(len(counts)), rows)
        if isinstance(request, Estimate):
            spans = zip(self._columns, request.spans, strict=True)
            sums = [_moments(values, weights, span) for (values, weights), span in spans]
            return self.spending.figures("moments", np.concatenate(sums), sqrt(3 * len(sums)), rows)
        if not _estimates_rows(self.job, self.spending):
            return Summand(totals=[self.spending.rows, self.spending.test_rows])
        bits = np.log2([rows, self.data.test_rows or 2**_USUAL_BITS])
        sizes = (bits / _USUAL_BITS - 1).clip(-1, 1)
        has_test_rows = Summand(counts=np.array([int(self.data.test_rows > 0)]))
        return self.spending.figures("rows", rows * sizes, sqrt(2), rows).beside(has_test_rows)

    @cached_property
    def _columns(self) -> list[tuple[Doubles, Doubles]]:
        """Each column's values and their weights. A row weighs one, however many pixels it has."""
        schema = self.draft
        channels = schema.image.channels if schema.image else []
        found = joint_statistics.distinct_values(schema, self.data.train)
        columns = []
        for column, (values, repeats) in zip(schema.numeric, found, strict=True):
            cells = schema.shape[1] * schema.shape[2] if column in channels else 1
            columns.append((values.astype(np.float64), repeats / cells))
        return columns

    @cached_property
    def _without_span(self) -> list[tuple[Doubles, Doubles]]:
        pairs = zip(self.draft.numeric, self._columns, strict=True)
        return [own for column, own in pairs if not self.job.data.span(column.name, self.draft)]


def measure(
    parties: AllParties, job: JointTraining, draft: Schema, spending: Spending, emit: Emit
) -> JointStatistics:
    """Take the sums of all three steps, once the members have the schema."""
    spans = _spans(parties, job, draft, spending)
    fits = []
    if draft.numeric:
        size = 3 * len(draft.numeric)
        sums, noise = noisy_sum(parties, spending, "moments", Estimate(spans), size, sqrt(size))
        parts = zip(draft.numeric, spans, sums.reshape(-1, 3), strict=True)
        fits = [_fit(column, span, moments, noise) for column, span, moments in parts]
    fitted = [column for column, _ in fits]
    if job.model and not draft.image and draft.columns:
        lost = {column.name for column in fitted if not column.deviation}
        if all(column.name in lost for column in draft.columns):
            raise InputError(f"Noise hides where the values of every column lie. {_ADVICE}")
    if isinstance(draft.label, Number) and not fitted[-1].deviation:
        fitted[-1] = replace(fitted[-1], deviation=1.0)
    rows, test_rows = _rows(parties, job, draft, spending)
    blurred = [column.name for column, stands_out in fits if not stands_out]
    statistics = JointStatistics(draft.with_numeric(fitted), rows, test_rows, blurred)
    warn(statistics, emit)
    return statistics


def warn(statistics: JointStatistics, emit: Emit) -> None:
    """Warn of any columns whose spread is lost in the noise."""
    if statistics.blurred:
        hidden = f"Noise hides the spread of {listing(statistics.blurred)}"
        emit(Warned(f"{hidden}. Their deviations may be far off, or zero. {_ADVICE}"))


def noisy_sum(
    parties: AllParties,
    spending: Spending,
    release: str,
    request: Message,
    size: int,
    sensitivity: float,
) -> tuple[Doubles, float]:
    """Sum what members give by `Spending.figures`. Also give the deviation of the sum's noise."""
    everyone = len(parties.names)
    spec = SumSpec(f"the {release}", everyone, everyone, totals=size).beside(GAUGE)
    return spending.read(release, parties.sum_of_all(request, spec), sensitivity)


def _spans(
    parties: AllParties, job: JointTraining, draft: Schema, spending: Spending
) -> list[Span]:
    """Give each numeric column's span, as the job declares it or as step 1 finds it."""
    spans = [job.data.span(column.name, draft) for column in draft.numeric]
    if unknown := spans.count(None):
        size = unknown * _CELLS
        counts, noise = noisy_sum(parties, spending, "spans", Locate(), size, sqrt(unknown))
        found = (_span(cells > _STANDS_OUT * noise) for cells in counts.reshape(unknown, -1))
        spans = [span or next(found) for span in spans]
    return [span or (0.0, 0.0) for span in spans]


def _rows(
    parties: AllParties, job: JointTraining, draft: Schema, spending: Spending
) -> tuple[int, int]:
    """Give the numbers of training rows and of test rows.

    Where the unit is a party, nothing bounds what one adds to those. They are then estimated from
    the noisy mean of their logarithms.
    """
    everyone = len(parties.names)
    request = Measure(Schema(draft.task, []))
    spec = SumSpec("the rows", everyone, everyone, totals=2)
    if not _estimates_rows(job, spending):
        rows, test_rows = parties.sum_of_all(request, spec).totals
        return int(rows), int(test_rows)
    tail = Summand(counts=np.zeros(1, np.int64))
    total, testers = parties.sum_of_all(request, spec.beside(GAUGE).beside(tail)).split(tail)
    sums, noise = spending.read("rows", total, sqrt(2))
    members = np.array([everyone, testers.counts[0]])
    means = sums * members / (members**2 + 3 * noise**2)  # More noise shrinks these toward zero.
    rows, test_rows = np.ceil(members * 2 ** (_USUAL_BITS * (1 + means.clip(-1, 1)))).tolist()
    return int(rows), int(test_rows)


def _estimates_rows(job: JointTraining, spending: Spending) -> bool:
    """Say whether the counts of rows are estimated from noisy logarithms, as `_rows` explains."""
    assert job.privacy
    return job.privacy.unit == "party" and "rows" in spending.account.plan.releases


def _cells(values: Doubles) -> Array:
    """Give the cell of `_EDGES` in which each value lies."""
    outward = np.searchsorted(_POWERS, np.abs(values)).clip(max=len(_POWERS) - 1) + 1
    return np.asarray(len(_POWERS) + np.sign(values).astype(np.int64) * outward)


def _span(standing_out: Array) -> Span | None:
    """Give the span from the first cell that stands out to the last, if any does."""
    cells = np.flatnonzero(standing_out)
    return (float(_EDGES[cells[0]]), float(_EDGES[cells[-1] + 1])) if len(cells) else None


def _moments(values: Doubles, weights: Doubles, span: Span) -> Doubles:
    """Give the moments of the values, once their span has been mapped to that from -1 to 1."""
    low, high = span
    inside = (2 * (values.clip(low, high) - low) / (high - low or 1) - 1).clip(-1, 1)
    return np.array([weights.sum(), weights @ inside, weights @ inside**2])


def _fit(column: Number, span: Span, sums: Doubles, noise: float) -> tuple[Number, bool]:
    """Give a column's mean and deviation, and say whether its spread stands out from the noise.

    The more noise there is, the nearer they stay to those of an even spread over the span.
    """
    low, high = span
    half = (high - low) / 2
    count = max(sums[0], noise)
    doubt = (noise / count) ** 2
    mean = np.clip(sums[1] / count / (1 + 3 * doubt), -1, 1)
    raw_variance = sums[2] / count - mean**2
    variance = np.clip(raw_variance, min(sqrt(doubt), 1 / 3), 1)
    fitted = Number(column.name, float(low + half * (1 + mean)), float(half * sqrt(variance)))
    return fitted, bool(half and raw_variance > 3 * sqrt(doubt * (2 + 4 * mean**2)))
