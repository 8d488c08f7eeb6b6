"""What a member does for every algorithm: enrol, agree on the data, and then answer requests.

An algorithm's handlers only say what to answer. `answer` is the one place that takes a request off
the channel and puts a summand into a sum.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hanse.aggregation.aggregator import Ready
from hanse.aggregation.summation import Summation
from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.events import Loaded, Warned
from hanse.jobs import enrolment
from hanse.jobs.horizontal import text_agreement
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.verification import setup as verification
from hanse.jobs.horizontal.verification import statistics as verified_statistics
from hanse.jobs.same_columns import agreement, cross_check, joint_statistics, noisy_statistics
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import RoleContext
from hanse.net.channel import BrokenOff, Channel
from hanse.net.wire import Message
from hanse.preparation import cautions, labels
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.sums import Summand
from hanse.protocols.secure_aggregation.verification import evidence, requests


class Greeting(Message, frozen=True):
    """The coordinator opens an algorithm with this, and greets a returning member with it again."""

    statistics: JointStatistics

    @property
    def members_score(self) -> bool:
        """Whether the members are to score a model, and so must keep some budget for that."""
        return False


@dataclass(frozen=True)
class MemberContext:
    """What an algorithm has at a member."""

    context: RoleContext
    job: Horizontal
    data: LocalData
    statistics: JointStatistics
    spending: Spending | None
    """Under `[privacy]`, this adds noise to the member's figures and keeps its budget."""

    @property
    def name(self) -> str:
        return self.context.identity.name

    @property
    def coordinator(self) -> Channel:
        return self.context.channels[COORDINATOR]

    @property
    def member_count(self) -> int:
        return len(self.context.identity.roster) - 1

    def announce_rows(self) -> None:
        """Tell the member's owner what it will train on, and of anything doubtful in that."""
        data = self.data
        schema = self.statistics.schema
        emit = self.context.emit
        emit(Loaded(len(data.train), data.test_rows, labels.counts(schema, data.train)))
        labels.announce(schema, emit)
        for caution in cautions.of_training(self.job.data, schema, data):
            emit(caution)


@dataclass(frozen=True)
class SumReply:
    """A handler's answer, where that is a summand."""

    summand: Summand
    cohort: int
    """The sum is planned for this many members, as the member has worked out from the job."""
    summation: Summation
    sending: AbstractContextManager[None] = field(default_factory=nullcontext)
    """This is entered while the summand is sent, for what the member does before and after."""
    request: Message | None = None
    """This stands for the request, if that is large and the sum is bound to its model already."""


Handlers = Mapping[type[Message], Callable[[Any], SumReply | Message | None]]
"""For each type of request, this gives the function from such a request to the answer."""


class MemberSide(ABC):
    """One member's side of an algorithm."""

    most_bytes: int | None = None
    """This bounds the size of the next request, in place of the usual limits."""

    @abstractmethod
    def handlers(self) -> Handlers:
        """Give a handler for each request that may come next. Any other breaks the protocol."""

    @property
    @abstractmethod
    def is_finished(self) -> bool:
        """Whether the member expects no further request."""


def take_part(
    context: RoleContext,
    job: Horizontal,
    data: LocalData,
    greetings: Sequence[type[Greeting]],
    join: Callable[[MemberContext, Any], MemberSide],
) -> None:
    """Play a member. One that comes back to a run under way is greeted at once."""
    coordinator = context.channels[COORDINATOR]
    message = enrol(context, data, agreement.Survey, *greetings)
    if isinstance(message, agreement.Survey):
        draft = agreement.answer(coordinator, job, data)
        requests.begin(coordinator, draft)
        verification.take_key(context, job)
        data = _measure(context, job, data, _agree_on_values(context, job, data, draft))
        if job.cross_checks:
            _cross_check(context, job, data, draft.schema)
        message = coordinator.receive_any(*greetings)
    verification.require_key(context, job)
    verified_statistics.require_checked(context, job, message.statistics)
    requests.begin(coordinator, message)

    spending = None
    if job.privacy:
        spending = Spending(job, context, message.statistics.schema, data, message.members_score)
    side = join(MemberContext(context, job, data, message.statistics, spending), message)
    answer_requests(coordinator, side)


def enrol(
    context: RoleContext, data: LocalData, opening: type[Message], *greetings: type[Greeting]
) -> Any:
    """Enrol, and give the next message: the opening of a new run, or else a greeting."""
    coordinator = context.channels[COORDINATOR]
    evidence.refuse_after_a_cheat(context.folder)
    message = coordinator.receive_any(enrolment.Enrol, *greetings)
    if isinstance(message, enrolment.Enrol):
        enrolment.answer(context, data.parts, coordinator, message)
        return coordinator.receive_any(opening, *greetings)
    if not context.is_inline:
        enrolment.returning(context, data.parts)
    return message


def answer_requests(coordinator: Channel, side: MemberSide) -> None:
    """Answer the greeting, and then each request until the algorithm is finished."""
    coordinator.send(Ready())
    while not side.is_finished:
        with suppress(BrokenOff):  # The coordinator has gone on to another request.
            answer(coordinator, side.handlers(), side.most_bytes)


def answer(coordinator: Channel, handlers: Handlers, most_bytes: int | None = None) -> None:
    """Take one request, and send what its handler gives."""
    request = coordinator.receive_any(*handlers, most=most_bytes)
    reply = handlers[type(request)](request)
    if isinstance(reply, SumReply) and reply.summation.binds_request:
        requests.bind(coordinator, "request", reply.request or request)
    del request  # It may hold a large model, and masking needs the room.
    if isinstance(reply, SumReply):
        with reply.sending:
            reply.summation.contribute(coordinator, reply.summand, reply.cohort)
    elif reply is not None:
        coordinator.send(reply)


def _agree_on_values(
    context: RoleContext, job: Horizontal, data: LocalData, draft: agreement.Draft
) -> Spending | None:
    """Agree on categories and words. Under `[privacy]`, this opens the budget."""
    spending = Spending(job, context, draft.schema, data, draft.scored) if job.privacy else None
    text_agreement.offer_categories(context, job, draft.schema, data, spending)
    if job.agrees_words:
        text_agreement.offer_words(context, job, data.train)
    for caution in cautions.of_ranges(job.data, data.train):
        context.emit(Warned(caution))
    return spending


def _measure(
    context: RoleContext, job: Horizontal, data: LocalData, spending: Spending | None
) -> LocalData:
    """Take the protection's keys, add to the joint statistics, and give the rows in those."""
    coordinator = context.channels[COORDINATOR]
    job.protection.take_keys(context, job.training.rounds)

    def contribute(summand: Summand) -> None:
        everyone = len(context.identity.roster) - 1
        job.sums.summation(context).contribute(coordinator, summand, everyone)

    if spending and job.noised_scales:
        sizes = coordinator.receive(noisy_statistics.Sizes)
        requests.begin(coordinator, sizes)
        responder = noisy_statistics.NoisyResponder(job, sizes.schema, data, spending)
        for request in map(coordinator.receive, responder.requests()):
            coordinator.require(responder.is_sound(request), "its spans are impossible")
            requests.bind(coordinator, "request", request)
            contribute(responder.summand(request))
    else:
        measure = coordinator.receive(joint_statistics.Measure)
        requests.bind(coordinator, "request", measure)
        if job.keeps_complete_cases:
            _warn_of_incomplete(context, job, data.train, measure.schema)
            data = complete_cases(data, measure.schema)
        summand = joint_statistics.Responder(data, spending).summand(measure)
        if job.verifies_statistics:
            verified_statistics.contribute(context, job, measure.schema, summand)
        else:
            contribute(summand)
    return data


def complete_cases(data: LocalData, schema: Schema) -> LocalData:
    """Keep the training rows that have no missing value."""
    rows = data.train
    is_complete = schema.is_complete(rows)
    if not is_complete.any():
        raise InputError(
            f"Every row of {rows.source} has a missing value. Leave out the columns that it "
            'lacks, or remove model.missing = "drop".'
        )
    return replace(data, train=rows.take(is_complete))


def _warn_of_incomplete(context: RoleContext, job: Horizontal, rows: Rows, schema: Schema) -> None:
    """Say how many rows complete cases leave out, and name any unlisted values that cause that."""
    if incomplete := int((~schema.is_complete(rows)).sum()):
        for column in filter(lambda one: job.data.declared(one.name), schema.columns):
            for caution in cautions.of_text(job.data, rows, column.name):
                context.emit(caution)
        left_out = f"{incomplete:,} of the {len(rows):,} training rows of {rows.source}"
        context.emit(Warned(f"{left_out} have a missing value, and are left out."))


def _cross_check(context: RoleContext, job: Horizontal, data: LocalData, draft: Schema) -> None:
    """Hold the member's columns against the joint figures, and stop if they disagree."""
    coordinator = context.channels[COORDINATOR]
    joint = coordinator.receive(cross_check.CrossCheck)
    counts = len(joint.statistics.counts)
    coordinator.require(counts in (0, len(joint.statistics.schema.numeric)), "it miscounts columns")
    found = cross_check.findings(job, data.train, draft, joint, context.emit)
    found.sure.raise_any()
    coordinator.send(Ready())
    coordinator.receive(cross_check.Confirm)
    found.unsure.raise_any()
    coordinator.send(Ready())
