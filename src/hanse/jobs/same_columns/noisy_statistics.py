"""The joint statistics under `[privacy]`. Every figure has noise, the counts of rows too.

Noise needs a bound on what one row can add, and a column's own extremes are secret. So:

1. Where the job declares no range, the members count values by their power of four. The column's
   span is that of the counts that stand out from the noise.
2. They add up each column's values and their squares, held to its span.
3. With no model, they count histograms, as they do without noise.
"""

from collections.abc import Iterator
from math import sqrt

import numpy as np
from msgspec.structs import replace

from hanse.aggregation.aggregator import Everyone
from hanse.core.arrays import Array, Doubles
from hanse.core.errors import InputError, listing
from hanse.data.rows import Rows
from hanse.data.schema import Number, Schema
from hanse.events import Warned
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import joint_statistics
from hanse.jobs.same_columns.column_statistics import Statistics
from hanse.jobs.same_columns.joint_statistics import Count, JointStatistics
from hanse.jobs.same_columns.spending import GAUGE, Spending
from hanse.kind import Emit
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec

Span = tuple[float, float]

_POWERS = 4.0 ** np.arange(-12, 25)
_EDGES = np.concatenate([-_POWERS[::-1], [0, 0], _POWERS])
"""Of cells that hold their end further from zero. Zero has one of its own."""
_STANDS_OUT = 4.5  # deviations, which noise alone reaches in one column of 4,000
_USUAL_BITS = 8  # a member's rows are held to between 1 and 2^16, where the unit is a party
_ADVICE = "Declare in data.ranges where the values lie, as narrowly as you can."


class Locate(Message, frozen=True):
    pass


class Estimate(Message, frozen=True):
    spans: list[Span]


class Sizes(Message, frozen=True):
    schema: Schema


def take_census(
    cohort: Everyone, job: Horizontal, draft: Schema, spending: Spending, emit: Emit
) -> JointStatistics:
    """The coordinator's side, once it has sent `Sizes`."""
    columns = draft.numeric
    spans = [job.data.span(column.name, draft) for column in columns]
    if unknown := spans.count(None):
        size = unknown * (len(_EDGES) - 1)
        counts, deviation = _sum(cohort, spending, "spans", Locate(), size, sqrt(unknown))
        found = (_span(cells > _STANDS_OUT * deviation) for cells in counts.reshape(unknown, -1))
        spans = [span or next(found) for span in spans]
    known = [span or (0.0, 0.0) for span in spans]
    fits = []
    if columns:
        size = 3 * len(columns)
        sums, deviation = _sum(cohort, spending, "moments", Estimate(known), size, sqrt(size))
        parts = zip(columns, known, sums.reshape(-1, 3), strict=True)
        fits = [_fit(*part, deviation) for part in parts]
    fitted = [column for column, _ in fits]
    if job.model and not draft.image and draft.columns:
        lost = {column.name for column in fitted if not column.deviation}
        if all(column.name in lost for column in draft.columns):
            raise InputError(f"Noise hides where the values of every column lie. {_ADVICE}")
    if isinstance(draft.label, Number) and not fitted[-1].deviation:
        fitted[-1] = replace(fitted[-1], deviation=1.0)
    rows, test_rows = _rows(cohort, job, draft, spending)
    blurred = [column.name for column, clear in fits if not clear]
    warn(census := JointStatistics(draft.with_numeric(fitted), rows, test_rows, blurred), emit)
    return census


def warn(census: JointStatistics, emit: Emit) -> None:
    if census.blurred:
        hidden = f"Noise hides the spread of {listing(census.blurred)}"
        emit(Warned(f"{hidden}. Their deviations may be far off, or zero. {_ADVICE}"))


def own_census(
    coordinator: Channel, job: Horizontal, draft: Schema, holding: LocalData, spending: Spending
) -> Iterator[Summand]:
    """A member's side: its input to each sum in turn."""
    rows, columns = holding.train, list(_weighed(draft, holding.train))
    pairs = zip(draft.numeric, columns, strict=True)
    if unknown := [own for column, own in pairs if not job.data.span(column.name, draft)]:
        coordinator.receive(Locate)
        counts = [np.bincount(_cells(values), each, len(_EDGES) - 1) for values, each in unknown]
        yield spending.figures("spans", np.concatenate(counts), sqrt(len(unknown)), len(rows))
    if columns:
        spans = coordinator.receive(Estimate).spans
        sound = len(spans) == len(columns) and all(-1e30 < a <= b < 1e30 for a, b in spans)
        coordinator.require(sound, "its spans are impossible")
        sums = [_moments(*own, span) for own, span in zip(columns, spans, strict=True)]
        yield spending.figures("moments", np.concatenate(sums), sqrt(3 * len(sums)), len(rows))
    coordinator.receive(joint_statistics.Measure)
    if not _estimates_rows(job, spending):
        yield Summand(totals=[spending.rows, spending.test_rows])
        return
    sizes = np.log2([len(rows), holding.test_rows or 2**_USUAL_BITS]) / _USUAL_BITS - 1
    summand = spending.figures("rows", len(rows) * sizes.clip(-1, 1), sqrt(2), len(rows))
    yield summand.beside(Summand(counts=np.array([int(holding.test_rows > 0)])))


def own_histograms(request: Count, holding: LocalData, spending: Spending) -> Summand:
    counts = joint_statistics.own_histograms(request, holding).counts.astype(np.float64)
    return spending.figures("histograms", counts, _reach(request.schema), len(holding.train))


def describe(
    cohort: Everyone, job: Horizontal, census: JointStatistics, spending: Spending
) -> dict[str, Statistics]:
    """Counts are left as the noise has them, below zero too, so that sums of them are unbiased."""
    assert job.privacy
    schema, size = census.schema, sum(joint_statistics.bins(census.schema))
    counts, noise = _sum(cohort, spending, "histograms", Count(schema), size, _reach(schema))
    rows = census.rows / len(cohort.names) if job.privacy.unit == "party" else 1
    columns = joint_statistics.described(census, np.rint(counts * rows).astype(np.int64))
    unknown = {"mean": None, "deviation": None}
    return {
        name: replace(one, noise=noise * rows, **unknown if one.deviation == 0 else {})
        for name, one in columns.items()
    }


def _rows(cohort: Everyone, job: Horizontal, draft: Schema, spending: Spending) -> tuple[int, int]:
    """The numbers of training and test rows. Where the unit is a party, nothing bounds what one
    adds to those, so they are estimated from the noisy mean of their logarithms."""
    everyone, request = len(cohort.names), joint_statistics.Measure(Schema(draft.task, []))
    order = SumSpec("the rows", everyone, everyone, totals=2)
    if not _estimates_rows(job, spending):
        rows, test_rows = cohort.sum_of_all(request, order).totals
        return int(rows), int(test_rows)
    last = Summand(counts=np.zeros(1, np.int64))
    total, testers = cohort.sum_of_all(request, order.beside(GAUGE).beside(last)).split(last)
    sums, deviation = spending.read("rows", total, sqrt(2))
    members = np.array([everyone, testers.counts[0]])
    means = sums * members / (members**2 + 3 * deviation**2)  # nearer to zero, the more noise
    rows, test_rows = np.ceil(members * 2 ** (_USUAL_BITS * (1 + means.clip(-1, 1)))).tolist()
    return int(rows), int(test_rows)


def _estimates_rows(job: Horizontal, spending: Spending) -> bool:
    assert job.privacy
    return job.privacy.unit == "party" and "rows" in spending.account.plan.releases


def _sum(
    cohort: Everyone, spending: Spending, kind: str, request: Message, size: int, sensitivity: float
) -> tuple[Doubles, float]:
    order = SumSpec(f"the {kind}", len(cohort.names), len(cohort.names), totals=size).beside(GAUGE)
    return spending.read(kind, cohort.sum_of_all(request, order), sensitivity)


def _reach(schema: Schema) -> float:
    return sqrt(max(len(schema.columns), 1))


def _weighed(schema: Schema, rows: Rows) -> Iterator[tuple[Doubles, Doubles]]:
    """Each column's values and their weights. A row weighs one, however many pixels it has."""
    channels = schema.image.channels if schema.image else []
    pairs = zip(schema.numeric, joint_statistics.distinct_values(schema, rows), strict=True)
    for column, (values, repeats) in pairs:
        cells = schema.shape[1] * schema.shape[2] if column in channels else 1
        yield values.astype(np.float64), repeats / cells


def _cells(values: Doubles) -> Array:
    outward = np.searchsorted(_POWERS, np.abs(values)).clip(max=len(_POWERS) - 1) + 1
    return np.asarray(len(_POWERS) + np.sign(values).astype(np.int64) * outward)


def _span(standing_out: Array) -> Span | None:
    cells = np.flatnonzero(standing_out)
    return (float(_EDGES[cells[0]]), float(_EDGES[cells[-1] + 1])) if len(cells) else None


def _moments(values: Doubles, weights: Doubles, span: Span) -> Doubles:
    """Of the values as they lie between -1 and 1 in their span."""
    low, high = span
    inside = (2 * (values.clip(low, high) - low) / (high - low or 1) - 1).clip(-1, 1)
    return np.array([weights.sum(), weights @ inside, weights @ inside**2])


def _fit(column: Number, span: Span, sums: Doubles, deviation: float) -> tuple[Number, bool]:
    """The more noise, the nearer this stays to an even spread over the span. Also says whether
    the column's own spread stands out from the noise."""
    (low, high), count = span, max(sums[0], deviation)
    doubt = (deviation / count) ** 2
    mean = np.clip(sums[1] / count / (1 + 3 * doubt), -1, 1)
    variance = np.clip(sums[2] / count - mean**2, min(sqrt(doubt), 1 / 3), 1)
    half = (high - low) / 2
    fitted = Number(column.name, float(low + half * (1 + mean)), float(half * sqrt(variance)))
    return fitted, bool(half and sums[2] / count - mean**2 > 3 * sqrt(doubt * (2 + 4 * mean**2)))
