"""The metrics that scripts report, averaged by rows under the job's protection.

1. Each member names the metrics that it has, in the clear.
2. The coordinator keeps those that enough members have, since a mean over fewer would show theirs.
3. One secure sum gives each metric's weighted total and its rows.

The sum is tried only once, and a round goes on without its metrics if it is void.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal

import msgspec

from hanse.aggregation.aggregator import Aggregator
from hanse.aggregation.request import SumRequest
from hanse.events import HISTORY_KEYS, Scored, Warned
from hanse.jobs.horizontal.member import Handlers, SumReply
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import RoleContext
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import (
    Approval,
    Expected,
    Sum,
    Summand,
    SumSpec,
    TooFew,
)
from hanse.protocols.secure_aggregation.verification.journal import StoryJournal
from hanse.script.link import Metrics

MOST_METRICS = 200
_NAME_LENGTH = 64
_LARGEST_VALUE = 1e30  # Times the rows, this is still far within the range of a total.

Name = Annotated[str, msgspec.Meta(pattern=rf"\A[\w ./@%()-]{{1,{_NAME_LENGTH}}}\Z")]
Subject = Literal["reported", "joint"]
"""A metric came with a member's update, or else it is of the joint model."""
Keys = Annotated[list[tuple[Subject, Name]], msgspec.Meta(max_length=2 * MOST_METRICS)]


class ListMetrics(Message, frozen=True):
    """The request of step 1."""


class MetricNames(Message, frozen=True):
    """A member's answer in step 1."""

    keys: Keys


class AddMetrics(Message, frozen=True):
    """The request of step 3."""

    keys: Keys


@dataclass
class OwnMetrics:
    """A member's side, which holds what its script has last reported."""

    job: Horizontal
    context: RoleContext
    _held: dict[tuple[Subject, str], tuple[float, int]] = field(default_factory=dict)
    _cohort: int = 0
    _topic: str = ""

    def hold(self, reported: Metrics, joint: Metrics, step: int, is_final: bool = False) -> None:
        """Keep the metrics that can be averaged, in place of any earlier ones."""
        everyone = len(self.context.identity.roster) - 1
        self._cohort = everyone if is_final else self.job.round_size(everyone)
        self._topic = _topic(step, is_final)
        self._held = {}
        subjects: dict[Subject, Metrics] = {"reported": reported, "joint": joint}
        for subject, metrics in subjects.items():
            if len(metrics) > MOST_METRICS:
                self.context.emit(Warned(f"Only a script's first {MOST_METRICS} metrics are kept."))
            for name, (value, rows) in list(metrics.items())[:MOST_METRICS]:
                if rows > 0 and abs(value) < _LARGEST_VALUE:
                    self._held[subject, _history_key(subject, name)] = value, rows

    def handlers(self) -> Handlers:
        """Metrics have no noise, so under `[privacy]` a request for them breaks the protocol."""
        if not self.job.shows_rounds:
            return {}
        return {ListMetrics: lambda _: MetricNames(sorted(self._held)), AddMetrics: self._add}

    def _add(self, request: AddMetrics) -> SumReply:
        totals: list[Fraction | float] = []
        for key in request.keys:
            value, rows = self._held.get(key, (0.0, 0))
            totals += [value * rows, rows]
        self._held = {}  # A second sum over other members would show the difference.
        expected = Expected(self._topic, self._journal)
        summation = self.job.sums.summation_unread_by_members(self.context, expected=expected)
        return SumReply(Summand(totals=totals), self._cohort, summation)

    @cached_property
    def _journal(self) -> StoryJournal:
        return StoryJournal(self.context.folder)


def _topic(step: int, is_final: bool) -> str:
    return f"the metrics {'after' if is_final else 'of'} round {step}"


def _history_key(subject: Subject, name: str) -> str:
    """Give a metric a name that may travel, and that means nothing else in the history."""
    name = re.sub(r"[^\w ./@%()-]", "_", name)[:_NAME_LENGTH] or "_"
    if (subject, name) == ("joint", "loss"):
        return "test_loss"
    return f"reported_{name}" if name in HISTORY_KEYS else name


@dataclass(frozen=True)
class JointMetrics:
    """The coordinator averages the metrics that the members' scripts have reported."""

    job: Horizontal
    context: RoleContext
    aggregator: Aggregator

    def of_round(self, step: int, members: Sequence[str]) -> list[Scored]:
        """Give the scores of the model that the round began from, and then the round's own."""
        cohort = self.job.round_size(len(self.aggregator.names))
        steps: dict[Subject, int] = {"joint": step - 1, "reported": step}
        return self._means(_topic(step, is_final=False), steps, members, cohort)

    def of_final_model(self, step: int, members: Sequence[str]) -> list[Scored]:
        topic = _topic(step, is_final=True)
        return self._means(topic, {"joint": step}, members, len(self.aggregator.names))

    def _means(
        self, topic: str, steps: dict[Subject, int], members: Sequence[str], cohort: int
    ) -> list[Scored]:
        job, aggregator = self.job, self.aggregator
        if not job.shows_rounds or aggregator.members_of_opened(topic):
            return []
        offers = aggregator.poll(ListMetrics(), MetricNames, members)
        fewest = job.sums.plan(cohort).min_parties if job.protected else job.sums.fewest(cohort)

        def held_by_enough(names: Sequence[str]) -> set[tuple[Subject, str]]:
            holders = Counter(key for name in names for key in set(offers[name].keys))
            return {key for key, count in holders.items() if count >= fewest}

        keys = sorted(held_by_enough(list(offers)))[: 2 * MOST_METRICS]
        if len(offers) == cohort:
            self._warn_of_rare(
                {key for one in offers.values() for key in one.keys} - {*keys}, fewest
            )
        if not keys:
            return []

        def collect(channels: dict[str, Channel], spec: SumSpec, approve: Approval) -> Sum:
            def approve_holders(delivered: list[str]) -> None:
                if not held_by_enough(delivered).issuperset(keys):
                    raise TooFew("too few of those that have a metric have stayed")
                approve(delivered)

            summation = job.sums.summation_unread_by_members(self.context)
            return summation.collect(channels, spec, approve_holders)

        spec = SumSpec(topic, cohort, cohort, totals=2 * len(keys))
        try:
            request = SumRequest(AddMetrics(keys), spec, collect=collect)
            total = aggregator.sum_once(request, sorted(offers))
        except TooFew:
            return []
        sums = dict(
            zip(keys, zip(total.totals[0::2], total.totals[1::2], strict=True), strict=True)
        )
        found = []
        for subject, step in steps.items():
            own = {
                name: pair for (of, name), pair in sums.items() if of == subject and pair[1] >= 1
            }
            if own:
                means = {name: float(value / rows) for name, (value, rows) in own.items()}
                most_rows = int(max(rows for _, rows in own.values()))
                found.append(Scored(step, means, most_rows, subject))
        return found

    def _warn_of_rare(self, rare: set[tuple[Subject, str]], fewest: int) -> None:
        for _, name in sorted(rare):
            text = f"Fewer than {fewest} members report {name!r}, so its mean would show theirs."
            self.context.emit(Warned(f"{text} It is left out."))
