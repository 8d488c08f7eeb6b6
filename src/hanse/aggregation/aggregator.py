"""The members as the coordinator sees them: it can tell them, ask them, and have them add up."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Protocol

from hanse.aggregation.policy import SumPolicy
from hanse.aggregation.request import SumRequest
from hanse.aggregation.summation import Collect
from hanse.core.errors import RunError, listing
from hanse.core.storage import Journal, Stored
from hanse.kind import RoleContext
from hanse.net.channel import Absent, Channel, Closed, M, broadcast, first, gather
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import Sum, SumSpec, TooFew

ATTEMPTS = 3
"""An exchange that a lost connection spoils is tried this often, before the run gives up."""


class Opened(Stored, frozen=True, kw_only=True):
    """Whose summands are in a sum. This is written before the sum is unmasked."""

    topic: str
    parties: list[str]
    lineage: str = ""


class Ready(Message, frozen=True):
    """A member's answer to the greeting, and to the coordinator's last message."""


class AllParties(Protocol):
    """What agreeing on the data needs of an aggregator. A swarm stands in for one with this."""

    names: list[str]

    def ask(self, request: Message, reply: type[M]) -> dict[str, M]: ...
    def sum_of_all(self, request: Message, spec: SumSpec) -> Sum: ...


class Aggregator:
    """Gets sums from the members. All are needed until `greet`, and then they may come and go."""

    def __init__(self, policy: SumPolicy, context: RoleContext) -> None:
        self._policy = policy
        self._context = context
        self._channels = context.channels
        self.names = sorted(context.channels)
        self.excluded: set[str] = set()
        """These members are in no new sum, and so are sent no model."""
        self.most_invited = len(self.names)
        self._greeting: Message | None = None
        self._last_added: dict[type[Message], dict[str, str]] = defaultdict(dict)
        """If a member's last request of a type has ended in a sum with it, this is the topic."""

        self._journal = Journal(context.folder / "sums.jsonl", Opened, durable=True)
        records = self._journal.read()
        self._opened = {record.topic: record.parties for record in records}
        self._begun = {topic.partition(",")[0] for topic in self._opened}
        self.lineage = records[0].lineage if records else secrets.token_hex(16)
        """This names the journal of sums. Members refuse a coordinator that has lost it."""

    # These methods exchange plain messages.

    def tell(self, message: Message, names: Iterable[str]) -> None:
        members = self._channels_of(names)
        self._forget(members, [type(message)])
        broadcast(members.values(), message)

    def ask(self, request: Message, reply: type[M]) -> dict[str, M]:
        """Send a request to all members, each of which must reply."""
        self.tell(request, self.names)
        return {name: self._channels[name].receive(reply) for name in self.names}

    def poll(self, request: Message, reply: type[M], names: Iterable[str]) -> dict[str, M]:
        """Send a request to some members, and give the replies of those that answer."""
        members = self._channels_of(names)
        self.tell(request, members)
        return dict(gather(members, reply))

    def confirm(self, message: Message, names: Iterable[str]) -> set[str]:
        """Send a message to some members, and give those that say that they have acted on it."""
        return set(self.poll(message, Ready, names))

    def next_answer(self, names: Iterable[str], expected: type[M], most: int) -> Channel:
        """Wait until one of some members has answered, and give its channel."""
        return first(list(self._channels_of(names).values()), expected, most=most)

    def dismiss(self, names: Iterable[str]) -> None:
        for channel in self._channels_of(names).values():
            channel.dismiss()

    # These methods follow who is there.

    def greet(self, greeting: Message, resumed: bool) -> None:
        """Send the greeting to all members. Any that comes back later is sent the same."""
        self._greeting = greeting
        self._context.muster(lambda names: True)
        if resumed:
            self._greet_again(self.names)
        else:
            self.confirm(greeting, self.names)

    def await_present(
        self,
        enough: Callable[[set[str]], bool],
        on_return: Callable[[str], object] | None = None,
    ) -> set[str]:
        """Give the members that can be asked now, after a limited wait if they are not enough.

        `on_return` is told of each that has a new connection, and so has forgotten any request.
        """
        if not self._context.guards_sweep:
            return self._await(enough, on_return)
        present = self._await(lambda names: names.issuperset(self.names), on_return)
        if away := [name for name in self.names if name not in present]:
            raise Absent(
                away[0],
                f"A sweep needs every member, but {listing(away)} did not come back in time "
                "(network.rejoin). Start every party again with --resume.",
            )
        return present

    def _await(
        self, enough: Callable[[set[str]], bool], on_return: Callable[[str], object] | None
    ) -> set[str]:
        for _ in range(ATTEMPTS):
            returned = self._context.muster(enough)
            self._greet_again(returned)
            if on_return:
                for name in returned:
                    on_return(name)
            present = {name for name in self.names if self._channels[name].connected}
            # A member that came back and was lost again during its greeting is waited for anew.
            if enough(present) or present.issuperset(returned):
                break
        return present

    def await_member(self, name: str, why: str) -> None:
        """Wait for one member, and stop the run if it does not come back."""
        if name not in self.await_present(lambda names: name in names):
            raise Absent(name, f"{name} {why}, but did not come back in time. Resume when it is.")

    # These methods read the journal of sums.

    @property
    def has_summed(self) -> bool:
        return bool(self._opened)

    def members_of_opened(self, topic: str) -> list[str]:
        """Give the members whose summands were in that sum, if its unmasking has begun."""
        return self._opened.get(topic, [])

    def has_begun(self, topic: str) -> bool:
        """Say whether that sum has been opened, or before a resume any sum that is part of it."""
        return topic in self._begun or topic in self._opened

    # These methods take sums.

    def fitted_to(self, spec: SumSpec, most: int) -> SumSpec:
        """Fit a sum to at most so many members.

        A secure sum stays as it was planned, and counts the empty places as dropouts.
        """
        if self._policy.protection.hides_inputs:
            return spec
        most = max(most, len(self.members_of_opened(spec.topic)))
        return replace(spec, cohort=min(spec.cohort, most))

    def spec_of(self, request: SumRequest, attempt: int) -> SumSpec:
        """Give the spec of one attempt at a sum, whose topic ends with the hash of any model."""
        spec = request.spec
        topic = f"{spec.topic}, attempt {attempt}"
        if (spec.model or request.model_digest) and self._policy.protection.hides_inputs:
            topic += f", model {request.model_digest() if request.model_digest else spec.model}"
        return replace(spec, topic=topic, lineage=self.lineage)

    def sum_of_all(self, request: Message, spec: SumSpec, collect: Collect | None = None) -> Sum:
        """Take a sum to which every member must add."""
        try:
            self.tell(request, self.names)
            whole = SumRequest(request, replace(spec, is_fixed=True), collect=collect)
            return self._attempt(whole, self.names, quorum=len(self.names), attempt=1)
        except TooFew:
            for channel in self._channels.values():
                channel.check()  # A lost member says more than a void sum does.
            raise

    def sum_of_same(
        self, request: Message, spec: SumSpec, names: Sequence[str], collect: Collect
    ) -> Sum:
        """Take a sum over the very members of an earlier one, which are all until `greet`.

        Raises `TooFew` if any has left.
        """
        if set(self.members_of_opened(spec.topic) or names) != set(names):
            raise TooFew("the sum was once opened over other members")
        if not self._greeting:
            return self.sum_of_all(request, spec, collect)
        self.tell(request, names)
        whole = SumRequest(request, replace(spec, is_fixed=True), collect=collect)
        return self._attempt(whole, list(names), quorum=len(names), attempt=1)

    def sum(self, request: SumRequest) -> Sum:
        """Take a sum that may have dropouts. Raises `TooFew` if it is void."""
        return self._finish(request, self._invite(request), self._invite)

    def sum_once(self, request: SumRequest, names: list[str]) -> Sum:
        """Try a sum that the run can do without. Raises `TooFew` if it is void, or was opened."""
        fewest = self._policy.fewest(request.spec.cohort)
        if self.members_of_opened(request.spec.topic) or len(names) < fewest:
            raise TooFew("it was opened before, or too few members are left")
        message, _ = request.compose_messages()
        self.tell(message, names)
        return self._attempt(request, names, fewest, attempt=1)

    def sums(self, requests: Sequence[SumRequest], on_invite: Callable[[str], object]) -> list[Sum]:
        """Take several sums, whose members all work at once.

        Void sums are left out, and `TooFew` is raised if all are void. `on_invite` is told of each
        member that is sent a request.
        """

        def invite(request: SumRequest) -> list[str]:
            invited = self._invite(request)
            for name in invited:
                on_invite(name)
            return invited

        invitations = [invite(request) for request in requests]
        totals: list[Sum] = []
        problem = TooFew("nobody is left to invite")
        for request, invited in zip(requests, invitations, strict=True):
            try:
                total = self._finish(request, invited, invite)
            except TooFew as error:
                problem = error
            else:
                totals += total.parts or [total]
        if not totals:
            raise problem
        return totals

    def _invite(self, request: SumRequest) -> list[str]:
        required = self.members_of_opened(request.spec.topic)
        present = self._await_quorum(request.spec.topic, required, self._quorum(request.spec))
        invited = required or request.invite(present - self.excluded)
        message, sequel = request.compose_messages()
        rest = invited
        if sequel:
            added = self._last_added[type(request.message)]
            rest = [name for name in invited if added.get(name) != sequel.after]
            self.tell(sequel.message, [name for name in invited if name not in rest])
        self.tell(message, rest)
        return invited

    def _quorum(self, spec: SumSpec) -> int:
        return len(self.members_of_opened(spec.topic)) or self._policy.quorum(spec.cohort)

    def _finish(
        self, request: SumRequest, invited: list[str], invite: Callable[[SumRequest], list[str]]
    ) -> Sum:
        """Collect a sum, and try again if a lost connection has spoiled it.

        The difference of two sums of the same summands is the summand of whoever is in just one. So
        once the unmasking of a topic has begun, it is only ever summed again over the very same
        parties. That holds after a crash, and after too few answered for the sum to finish.
        """
        topic = request.spec.topic
        for attempt in range(1, ATTEMPTS + 1):
            if attempt > 1:
                invited = invite(request)
            try:
                return self._attempt(request, invited, self._quorum(request.spec), attempt)
            except TooFew as error:
                problem = error
                lost = not all(self._channels[name].connected for name in invited)
                if not (lost or self.members_of_opened(topic)):
                    break
        if not self.members_of_opened(topic):
            raise problem
        raise RunError(
            f"The sum for {topic} needs each of {listing(self.members_of_opened(topic))}, "
            f"but {problem}. Resume when they are all back."
        )

    def _forget(self, names: Collection[str], types: Iterable[type[Message]]) -> None:
        """Stop counting on some members to have their last requests of those types."""
        for kind, name in product(types, names):
            self._last_added[kind].pop(name, None)

    def _greet_again(self, names: list[str]) -> None:
        self._forget(names, self._last_added)
        if names and self._greeting:
            self.tell(self._greeting, names)
        for name in names:
            with suppress(Closed):  # One with changed data cannot go on, but the others can.
                list(gather(self._channels_of([name]), Ready))

    def _await_quorum(self, topic: str, required: list[str], quorum: int) -> set[str]:
        def enough(names: set[str]) -> bool:
            return names.issuperset(required) if required else len(names - self.excluded) >= quorum

        present = self.await_present(enough)
        if enough(present):
            return present
        away = [name for name in required or self.names if name not in present]
        needs = "those whose inputs it has begun to unmask" if required else f"{quorum} parties"
        raise Absent(
            away[0],
            f"The sum for {topic} needs {needs}, but {listing(away)} did not come back in time "
            "(network.rejoin). Start every party again with --resume.",
        )

    def _attempt(self, request: SumRequest, invited: list[str], quorum: int, attempt: int) -> Sum:
        topic = request.spec.topic
        if self._context.guards_sweep and self._policy.protection.hides_inputs:
            quorum = max(quorum, len(invited))

        def approve(delivered: list[str]) -> None:
            if len(delivered) < quorum:
                absent = listing(name for name in invited if name not in delivered)
                raise TooFew(f"{absent} dropped out, and it needs {quorum} parties")
            if topic not in self._opened:
                self._journal.append(Opened(topic=topic, parties=delivered, lineage=self.lineage))
                self._opened[topic] = delivered

        collect = request.collect or self._policy.summation(self._context).collect
        total = collect(self._channels_of(invited), self.spec_of(request, attempt), approve)
        self._last_added[type(request.message)] |= dict.fromkeys(total.parties, topic)
        return total

    def _channels_of(self, names: Iterable[str]) -> dict[str, Channel]:
        return {name: self._channels[name] for name in names}
