"""The members as the coordinator sees them: it can tell, ask, and have them add things up."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from hanse.aggregation.summation import Collect, summation
from hanse.core.errors import RunError, listing
from hanse.core.storage import Journal, Stored
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import RoleContext
from hanse.net.channel import Absent, Channel, Closed, M, broadcast, first, gather
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import Sum, SumSpec, TooFew
from hanse.training.global_model import Model

ATTEMPTS = 3


class Opened(Stored, frozen=True, kw_only=True):
    """Written before a sum is unmasked."""

    topic: str
    parties: list[str]
    lineage: str = ""


class Ready(Message, frozen=True):
    """A member's answer to the greeting, and to the last word."""


@dataclass(frozen=True)
class SumRequest:
    """One sum, and how to come by it."""

    request: Message
    order: SumSpec
    invite: Callable[[set[str]], list[str]] = sorted
    """From among those who are present."""
    collect: Collect | None = None
    model: Model | None = None
    """That the request holds, to which the sum is then bound."""


class Everyone(Protocol):
    """All the members, as agreeing and measuring need them."""

    names: list[str]

    def ask(self, request: Message, reply: type[M]) -> dict[str, M]: ...
    def sum_of_all(self, request: Message, order: SumSpec) -> Sum: ...


class Aggregator:
    """Until `greet`, every member is needed. From then on, they may come and go."""

    def __init__(self, job: Horizontal, site: RoleContext) -> None:
        self.names = sorted(site.channels)
        self.excluded: set[str] = set()
        """They are in no new sum, and so are sent no model."""
        self.room = len(self.names)
        """The most that a round may invite."""
        self._job, self._channels, self._muster = job, site.channels, site.muster
        self._site = site
        self._journal = Journal(site.folder / "sums.jsonl", Opened, durable=True)
        records = self._journal.read()
        self._opened = {record.topic: record.parties for record in records}
        self._begun = {topic.partition(",")[0] for topic in self._opened}
        self.lineage = records[0].lineage if records else secrets.token_hex(16)
        """Names this record of sums. Members refuse a coordinator that has lost it."""

    def tell(self, message: Message, names: Iterable[str]) -> None:
        broadcast(self._some(names).values(), message)

    def ask(self, request: Message, reply: type[M]) -> dict[str, M]:
        self.tell(request, self.names)
        return {name: self._channels[name].receive(reply) for name in self.names}

    def sum_of_all(self, request: Message, order: SumSpec, collect: Collect | None = None) -> Sum:
        try:
            self.tell(request, self.names)
            return self._try(
                SumRequest(request, order, collect=collect), self.names, len(self.names), 1
            )
        except TooFew:
            for channel in self._channels.values():
                channel.check()
            raise

    def greet(self, greeting: Message, resumed: bool) -> None:
        """Whoever comes back later is sent the same."""
        self._greeting = greeting
        self._muster(lambda names: True)
        if resumed:
            self._greet_again(self.names)
        else:
            self.confirm(greeting, self.names)

    def confirm(self, message: Message, names: Iterable[str]) -> set[str]:
        """Those of the named who say that they have acted on the message."""
        self.tell(message, members := self._some(names))
        return {name for name, _ in gather(members, Ready)}

    def present(
        self, enough: Callable[[set[str]], bool], returned: Callable[[str], object] = id
    ) -> set[str]:
        """Who can be asked now, after a limited wait if they are not enough. `returned` is told
        of each that has a new connection, and so has forgotten what it was asked."""
        self._greet_again(new := self._muster(enough))
        for name in new:
            returned(name)
        return {name for name in self.names if self._channels[name].connected}

    def need(self, name: str, why: str) -> None:
        if name not in self.present(lambda names: name in names):
            raise Absent(name, f"{name} {why}, but did not come back in time. Resume when it is.")

    @property
    def has_summed(self) -> bool:
        return bool(self._opened)

    def opened(self, topic: str) -> list[str]:
        """Whose inputs were in that sum, if its unmasking has begun."""
        return self._opened.get(topic, [])

    def has_begun(self, topic: str) -> bool:
        """Whether that sum was opened before a resume, or any that is a part of it."""
        return topic in self._begun or topic in self._opened

    def next_answer(self, names: Iterable[str], expected: type[M], most: int) -> Channel:
        return first(list(self._some(names).values()), expected, most=most)

    def dismiss(self, names: Iterable[str]) -> None:
        for channel in self._some(names).values():
            channel.dismiss()

    def within(self, order: SumSpec, most: int) -> SumSpec:
        """A protected sum stays as planned, and counts the empty places as dropouts."""
        most = max(most, len(self.opened(order.topic)))
        return order if self._job.protected else replace(order, cohort=min(order.cohort, most))

    def sum(self, team: SumRequest) -> Sum:
        """Raises `TooFew` if the sum is void."""
        return self._settle(team, self._invite(team), self._invite)

    def sums(self, teams: Sequence[SumRequest], asked: Callable[[str], object]) -> list[Sum]:
        """All work at once. Void sums are left out, and `TooFew` is raised if all are.
        `asked` is told of each member that is sent a request."""

        def invite(team: SumRequest) -> list[str]:
            for name in (invited := self._invite(team)):
                asked(name)
            return invited

        totals, problem = list[Sum](), TooFew("nobody is left to invite")
        for team, invited in zip(teams, list(map(invite, teams)), strict=True):
            try:
                total = self._settle(team, invited, invite)
            except TooFew as error:
                problem = error
            else:
                totals += total.parts or [total]
        if not totals:
            raise problem
        return totals

    def _invite(self, team: SumRequest) -> list[str]:
        required = self.opened(team.order.topic)
        present = self._quorate(team.order.topic, required, self._quorum(team.order))
        self.tell(team.request, invited := required or team.invite(present - self.excluded))
        return invited

    def _quorum(self, order: SumSpec) -> int:
        return len(self.opened(order.topic)) or self._job.quorum(order.cohort)

    def _settle(
        self, team: SumRequest, invited: list[str], invite: Callable[[SumRequest], list[str]]
    ) -> Sum:
        """A sum that a lost connection spoiled is tried again.

        The difference of two sums of the same inputs is the input of whoever is in just one. So
        once the unmasking of a topic has begun, it is only ever summed again over the very same
        parties: after a crash, and after too few answered for it to finish.
        """
        topic = team.order.topic
        for attempt in range(1, ATTEMPTS + 1):
            invited = invite(team) if attempt > 1 else invited
            try:
                return self._try(team, invited, self._quorum(team.order), attempt)
            except TooFew as error:
                problem = error
                lost = not all(self._channels[name].connected for name in invited)
                if not (lost or self.opened(topic)):
                    break
        if not self.opened(topic):
            raise problem
        raise RunError(
            f"The sum for {topic} needs each of {listing(self.opened(topic))}, "
            f"but {problem}. Resume when they are all back."
        )

    def _greet_again(self, names: list[str]) -> None:
        if names:
            self.tell(self._greeting, names)
        for name in names:
            with suppress(Closed):  # it cannot go on, as with changed data, but the others can
                list(gather(self._some([name]), Ready))

    def _quorate(self, topic: str, required: list[str], quorum: int) -> set[str]:
        def enough(names: set[str]) -> bool:
            return names.issuperset(required) if required else len(names - self.excluded) >= quorum

        if enough(present := self.present(enough)):
            return present
        away = [name for name in required or self.names if name not in present]
        needs = "those whose inputs it has begun to unmask" if required else f"{quorum} parties"
        raise Absent(
            away[0],
            f"The sum for {topic} needs {needs}, but {listing(away)} did not come back in time "
            "(network.rejoin). Start every party again with --resume.",
        )

    def _try(self, team: SumRequest, invited: list[str], quorum: int, attempt: int) -> Sum:
        order = team.order

        def approve(delivered: list[str]) -> None:
            if len(delivered) < quorum:
                absent = listing(name for name in invited if name not in delivered)
                raise TooFew(f"{absent} dropped out, and it needs {quorum} parties")
            if order.topic not in self._opened:
                self._journal.append(
                    Opened(topic=order.topic, parties=delivered, lineage=self.lineage)
                )
                self._opened[order.topic] = delivered

        bound = f", model {team.model.digest()}" if team.model and self._job.protected else ""
        once = replace(order, topic=f"{order.topic}, attempt {attempt}{bound}")
        collect = team.collect or summation(self._job, self._site).collect
        return collect(self._some(invited), once, approve)

    def _some(self, names: Iterable[str]) -> dict[str, Channel]:
        return {name: self._channels[name] for name in names}
