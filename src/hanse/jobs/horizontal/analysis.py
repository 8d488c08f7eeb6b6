"""Algorithms that take some sums over all members and publish one result, such as statistics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import msgspec

from hanse.aggregation.aggregator import Ready
from hanse.core.compatibility import Properties, Property
from hanse.events import Event, Loaded
from hanse.jobs import bookkeeping
from hanse.jobs.horizontal.algorithm import Algorithm, Roles
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import Greeting, Handlers, MemberContext, MemberSide, SumReply
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import noisy_statistics
from hanse.jobs.same_columns.loading import JobData
from hanse.kind import Inputs
from hanse.ledger.keeping import Post
from hanse.net import wire
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import Summand

Summands = Mapping[type[Message], Callable[[Any], Summand]]
"""For each type of request, this gives the function from such a request to a member's summand."""


class Published(Message, frozen=True):
    """The result of an analysis, which is an encoded event."""

    result: bytes


class Analysis(Algorithm, frozen=True):
    """An algorithm with no rounds and no model. A resumed run of one begins again.

    It is refused under `[privacy]` unless it says that it adds noise, by a `rules_out` of its own.
    """

    result: ClassVar[type[Event]]
    """Every party records the result as an event of this type, which must be among `events`."""

    rules_out: ClassVar[Properties] = (Property.LOCAL_TRAINING, Property.BOUNDED_SENSITIVITY)

    def analyse(self, coordinator: CoordinatorContext) -> Event:
        """Work the result out, from what `coordinator.aggregate` gives."""
        raise NotImplementedError

    def summands(self, member: MemberContext) -> Summands:
        """Give a member's handler for each request that `analyse` sends."""
        raise NotImplementedError

    def roles(self, job: Horizontal, inputs: Inputs, data: JobData) -> Roles:
        return _AnalysisRoles(self)


@dataclass
class _AnalysisRoles(Roles):
    analysis: Analysis

    greeting = Greeting

    def lead(self, coordinator: CoordinatorContext) -> None:
        context, aggregator = coordinator.context, coordinator.aggregator
        coordinator.measure(coordinator.agree())
        aggregator.ask(Greeting(coordinator.statistics), Ready)
        result = self.analysis.analyse(coordinator)
        with bookkeeping.kept(context, coordinator.job) as booking:
            if coordinator.spending:
                booking.emit(coordinator.spending.spent)
            aggregator.ask(Published(msgspec.msgpack.encode(result)), Ready)
        context.emit(result)

    def join(self, member: MemberContext, greeting: Greeting) -> MemberSide:
        return _AnalysisMember(self.analysis, member)


class _AnalysisMember(MemberSide):
    def __init__(self, analysis: Analysis, member: MemberContext) -> None:
        self._analysis = analysis
        self._member = member
        self._context = member.context
        self._ledger = bookkeeping.copy(member.context, member.job)
        self._context.emit(Loaded(len(member.data.train), 0))
        noisy_statistics.warn(member.statistics, self._context.emit)

    def handlers(self) -> Handlers:
        summands = self._analysis.summands(self._member)
        adding = {kind: partial(self._add, summand) for kind, summand in summands.items()}
        return {**adding, Published: self._record, Post: self._countersign}

    @property
    def is_finished(self) -> bool:
        return self._ledger.complete

    def _add(self, summand: Callable[[Any], Summand], request: Message) -> SumReply:
        summation = self._member.job.sums.summation(self._context)
        return SumReply(summand(request), self._member.member_count, summation)

    def _record(self, published: Published) -> Ready:
        with self._member.coordinator.blamed():
            result = wire.unpack(published.result, self._analysis.result)
        self._context.emit(result)
        return Ready()

    def _countersign(self, post: Post) -> None:
        self._ledger.answer(post)
        if self._ledger.complete:
            bookkeeping.announce(self._context, self._ledger)
