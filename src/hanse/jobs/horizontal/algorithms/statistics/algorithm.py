"""Describing every column over all parties, by one more sum after the means and deviations.

That sum is of histograms, whose bins are laid out from the joint mean and deviation.
"""

from functools import partial
from math import sqrt

import numpy as np
from msgspec.structs import replace

from hanse.core.compatibility import Property
from hanse.data.schema import Schema
from hanse.disclosure import Fact
from hanse.jobs.horizontal.algorithm import AlgorithmDisclosure, Participants
from hanse.jobs.horizontal.algorithms.statistics import histograms, report, small_cells
from hanse.jobs.horizontal.algorithms.statistics.column_statistics import Statistics
from hanse.jobs.horizontal.analysis import Analysis, Summands
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import MemberContext
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import noisy_statistics
from hanse.jobs.same_columns.spending import Spending
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import Summand


class CountBins(Message, frozen=True):
    """The request for a member's histograms."""


class ColumnStatistics(Analysis, frozen=True, tag="statistics"):
    result = report.Described
    events = report.EVENTS
    sections = report.SECTIONS
    rules_out = (Property.LOCAL_TRAINING,)

    def analyse(self, coordinator: CoordinatorContext) -> report.Described:
        if coordinator.spending:
            return report.Described(_noisy_columns(coordinator, coordinator.spending))
        statistics = coordinator.statistics
        counts = coordinator.aggregate(
            CountBins(), counts=histograms.size(statistics.schema)
        ).counts
        exact = histograms.described(statistics, counts)
        min_rows = coordinator.job.min_rows
        return report.Described(
            {name: small_cells.merged(column, min_rows) for name, column in exact.items()}
        )

    def summands(self, member: MemberContext) -> Summands:
        return {CountBins: partial(_own_histograms, member)}

    def disclose(self, job: Horizontal, participants: Participants) -> AlgorithmDisclosure:
        cells = "" if job.privacy else f", whose cells have {job.min_rows} rows or more"
        return AlgorithmDisclosure(
            purpose="compute joint statistics",
            sums=["a histogram of every column"],
            member_learns=[Fact(f"Joint histograms{cells}.", ("CountBins", "Published"))],
        )


def _own_histograms(member: MemberContext, request: CountBins) -> Summand:
    schema, rows = member.statistics.schema, member.data.train
    counts = histograms.counted(schema, rows)
    if not member.spending:
        return Summand(counts=counts)
    exact = counts.astype(np.float64)
    return member.spending.figures("histograms", exact, _sensitivity(schema), len(rows))


def _noisy_columns(coordinator: CoordinatorContext, spending: Spending) -> dict[str, Statistics]:
    """Counts stay as the noise leaves them, below zero too, so that sums of them are unbiased."""
    statistics, aggregator, job = coordinator.statistics, coordinator.aggregator, coordinator.job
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
