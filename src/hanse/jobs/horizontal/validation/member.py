"""A member's side of validating a final model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from hanse.crypto import stream
from hanse.jobs.horizontal.member import Handlers, MemberContext, SumReply
from hanse.jobs.horizontal.validation import small_counts
from hanse.jobs.horizontal.validation.requests import Spread, SumGroups, TryBands
from hanse.jobs.validation import figures, forecasts
from hanse.jobs.validation.assessment import Assessment
from hanse.jobs.validation.figures import OwnFigures
from hanse.jobs.validation.forecasts import Forecasts, Outputs
from hanse.jobs.validation.report import ScoredOwn, Validated
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.counting import hidden_auc
from hanse.protocols.secure_aggregation.counting.hidden_counts import Blinding
from hanse.protocols.secure_aggregation.sums import Expected, Summand
from hanse.simulation.pool import PooledData

_LARGEST = 1e50  # A sum takes nothing beyond 1e60, which a wild error's fourth power can pass.

Scorers = Callable[[], Sequence[str] | None]
"""This gives the members in the final score, whom every later sum must be over. `None` is all."""


class Assessed(Message, frozen=True):
    """The assessment of the final model, as it may be published."""

    assessment: Assessment


class Validator:
    """An algorithm's member adds these `handlers` to its own, and calls `take` with its model."""

    def __init__(self, member: MemberContext) -> None:
        self._member = member
        self._sums: Handlers = {}

    def take(self, outputs: Outputs, scorers: Scorers = lambda: None) -> None:
        """Score the final model on this member's rows, and make ready to add to its curves."""
        member = self._member
        job = member.job
        data = member.data
        statistics = member.statistics
        if not job.task.learns_from_rows:
            return
        rows = data.test or data.train
        found = outputs(rows)
        metrics = forecasts.metrics(statistics.schema, rows, found)
        member.context.emit(ScoredOwn(metrics, len(rows), "test" if data.test else "training"))

        def scored() -> Forecasts:
            if statistics.test_rows and not data.test:
                return Forecasts.joined([])
            weight = statistics.mean_weight
            return forecasts.forecast(job.data, statistics.schema, rows, found, weight)

        if job.draws_curves(has_shared_test=False):
            self._sums = FiguresResponder(member, scored, scorers).handlers()

    def handlers(self) -> Handlers:
        return {**self._sums, Assessed: self._record}

    def _record(self, assessed: Assessed) -> None:
        self._member.context.emit(Validated(assessed.assessment))


class FiguresResponder:
    """Adds a member's figures to the sums of `figures`. It answers each request once."""

    def __init__(
        self,
        member: MemberContext,
        scored: Callable[[], Forecasts],
        scorers: Scorers = lambda: None,
    ) -> None:
        self._scorers = scorers
        self._member = member
        self._scored = scored
        self._answered: set[type[Message]] = set()

    def handlers(self) -> Handlers:
        return {Spread: self._spread, TryBands: self._try_bands, SumGroups: self._sum_groups}

    @cached_property
    def _figures(self) -> OwnFigures:
        return OwnFigures(self._member.job.task, self._scored())

    def _spread(self, request: Spread) -> SumReply:
        self._note(request)
        totals = *self._figures.overall(request.with_scores), *self._figures.own.ratio
        return _reply(self._member, list(map(float, totals)), self._scorers())

    def _try_bands(self, request: TryBands) -> SumReply:
        self._note(request, request.edges)
        job = self._member.job
        counts = self._figures.run_counts(request.edges)
        small = figures.small_values(job.task, job.min_rows)
        of_each_count = small * (len(counts) // len(small))
        return blinded(self._member, counts, of_each_count, request.members, self._scorers())

    def _sum_groups(self, request: SumGroups) -> SumReply:
        self._note(request, request.edges)
        return _reply(
            self._member,
            list(map(float, chain(*self._figures.groups(request.edges)))),
            self._scorers(),
        )

    def _note(self, request: Message, edges: Sequence[float] = ()) -> None:
        coordinator, kind = self._member.coordinator, type(request)
        coordinator.require(list(edges) == sorted(set(edges)), "its edges do not rise")
        coordinator.require(kind not in self._answered, f"it sent {kind.__name__} twice")
        self._answered.add(kind)


def blinded(
    member: MemberContext,
    counts: Sequence[int],
    small: Sequence[range],
    members: Sequence[str],
    scorers: Sequence[str] | None = None,
) -> SumReply:
    """Give the answer from whose sum the coordinator learns only which counts are small."""
    member.coordinator.require(member.name in members, "it left this member out of its own sum")
    reply = _reply(member, [], scorers)

    def contribute(coordinator: Channel, summand: Summand, cohort: int) -> None:
        key = bytes(stream.SEED_BYTES)
        if member.job.protected:
            key = hidden_auc.take_key(coordinator, member.context.identity)
        has_pads = not isinstance(member.data, PooledData)
        blinding = Blinding(key, members.index(member.name), len(members), has_pads)
        totals = small_counts.blinded(counts, small, blinding)
        reply.summation.contribute(coordinator, Summand(totals=totals), cohort)

    return replace(reply, summation=replace(reply.summation, contribute=contribute))


def _reply(member: MemberContext, totals: list[float], scorers: Sequence[str] | None) -> SumReply:
    expected = Expected(parties=scorers)
    summation = member.job.sums.summation_unread_by_members(member.context, expected=expected)
    bounded = [min(max(total, -_LARGEST), _LARGEST) for total in totals]
    return SumReply(Summand(totals=bounded), member.member_count, summation)
