"""Describing every column over all parties, with a histogram beside its mean and deviation.

The bins are laid out from the joint mean and deviation. Under `[privacy]` they are summed once,
with noise. Otherwise bins of a few rows are merged before any is opened.
"""

from functools import partial
from math import sqrt

import numpy as np
from msgspec.structs import replace

from hanse.aggregation.summation import Summation
from hanse.core.compatibility import Property
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.disclosure import Fact
from hanse.jobs.horizontal.algorithm import AlgorithmDisclosure, Participants
from hanse.jobs.horizontal.algorithms.cells.analysis import CellAnalysis, disclosure
from hanse.jobs.horizontal.algorithms.cells.counting import CellCounter, FineHistograms
from hanse.jobs.horizontal.algorithms.statistics import histograms, report, small_cells
from hanse.jobs.horizontal.algorithms.statistics.column_statistics import Statistics
from hanse.jobs.horizontal.analysis import Summands
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import MemberContext
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import noisy_statistics
from hanse.jobs.same_columns.spending import Spending
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import Summand


class CountBins(Message, frozen=True):
    """The request for a member's histograms, with noise."""


class ColumnStatistics(CellAnalysis, frozen=True, tag="statistics"):
    result = report.Described
    events = report.EVENTS
    sections = report.SECTIONS
    rules_out = (Property.LOCAL_TRAINING,)

    def analyse(self, coordinator: CoordinatorContext) -> report.Described:
        if coordinator.spending:
            return report.Described(_noisy_columns(coordinator, coordinator.spending))
        return report.Described(
            small_cells.merged(CellCounter(coordinator), coordinator.statistics)
        )

    def histograms(self, job: Horizontal, schema: Schema, rows: Rows) -> FineHistograms:
        bins = (histograms.bins_of(column, rows) for column in schema.columns)
        return FineHistograms(np.zeros(len(rows), np.int64), bins)

    def summands(self, member: MemberContext) -> Summands:
        if member.spending:
            return {CountBins: partial(_noisy_histograms, member, member.spending)}
        return super().summands(member)

    def summation(self, member: MemberContext) -> Summation:
        if member.spending:
            return member.job.sums.summation(member.context)
        return super().summation(member)

    def disclose(self, job: Horizontal, participants: Participants) -> AlgorithmDisclosure:
        noisy = AlgorithmDisclosure(
            purpose="compute joint statistics",
            sums=["a histogram of every column"],
            member_learns=[Fact("Joint histograms.", ("CountBins", "Published"))],
        )
        if job.privacy:
            return noisy
        published = f"Joint histograms, whose cells have {job.min_rows} rows or more."
        return disclosure(job, noisy.purpose, ["each column's published histogram"], published)


def _noisy_histograms(member: MemberContext, spending: Spending, request: CountBins) -> Summand:
    schema, rows = member.statistics.schema, member.data.train
    exact = histograms.counted(schema, rows).astype(np.float64)
    return spending.figures("histograms", exact, _sensitivity(schema), len(rows))


def _noisy_columns(coordinator: CoordinatorContext, spending: Spending) -> dict[str, Statistics]:
    """Counts stay as the noise leaves them, below zero too, so that sums of them are unbiased."""
    statistics = coordinator.statistics
    aggregator = coordinator.aggregator
    job = coordinator.job
    assert job.privacy
    size = histograms.size(statistics.schema)
    counts, noise = noisy_statistics.noisy_sum(
        aggregator, spending, "histograms", CountBins(), size, _sensitivity(statistics.schema)
    )
    rows_in_a_unit = statistics.rows / len(aggregator.names) if job.privacy.unit == "party" else 1
    columns = histograms.described(statistics, np.rint(counts * rows_in_a_unit).astype(np.int64))
    for name, column in columns.items():
        columns[name] = replace(column, noise=noise * rows_in_a_unit)
        if column.deviation == 0:  # Noise has hidden where its values lie.
            columns[name] = replace(columns[name], mean=None, deviation=None)
    return columns


def _sensitivity(schema: Schema) -> float:
    """A row adds one to a count of each column."""
    return sqrt(max(len(schema.columns), 1))
