"""The members as the coordinator sees them: it can tell, ask, and have them add things up."""

import secrets
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from hanse.errors import RunError, listing
from hanse.horizontal.settings import Horizontal
from hanse.horizontal.summation import Collect, summation
from hanse.kind import Site
from hanse.net.channel import Absent, Channel, Closed, M, broadcast, gather
from hanse.net.wire import Message
from hanse.protocols.sums import Order, Sum, TooFew
from hanse.storage import Journal, Stored

ATTEMPTS = 3


class Opened(Stored, frozen=True, kw_only=True):
    """Written before a sum is unmasked."""

    topic: str
    parties: list[str]
    lineage: str = ""


class Ready(Message, frozen=True):
    """A member's answer to the greeting, and to the last word."""


class Cohort:
    """Until `greet`, every member is needed. From then on, they may come and go."""

    def __init__(self, job: Horizontal, site: Site) -> None:
        self.names = sorted(site.channels)
        self._job, self._channels, self._muster = job, site.channels, site.muster
        self._site = site
        self._journal = Journal(site.folder / "sums.jsonl", Opened, durable=True)
        records = self._journal.read()
        earlier = {record.topic: record.parties for record in records}
        self._opened = ChainMap({}, earlier)  # of this start's topics, only the last can recur
        self.lineage = records[0].lineage if records else secrets.token_hex(16)
        """Names this record of sums. Members refuse a coordinator that has lost it."""

    def tell(self, message: Message, names: Iterable[str]) -> None:
        broadcast(self._some(names).values(), message)

    def ask(self, request: Message, reply: type[M]) -> dict[str, M]:
        self.tell(request, self.names)
        return {name: self._channels[name].receive(reply) for name in self.names}

    def sum_of_all(self, request: Message, order: Order) -> Sum:
        try:
            return self._try(request, order, self.names, 1, len(self.names), None)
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

    def present(self, enough: Callable[[set[str]], bool]) -> set[str]:
        """Who can be asked now, after a limited wait if they are not enough."""
        self._greet_again(self._muster(enough))
        return {name for name in self.names if self._channels[name].connected}

    def need(self, name: str, why: str) -> None:
        if name not in self.present(lambda names: name in names):
            raise Absent(name, f"{name} {why}, but did not come back in time. Resume when it is.")

    @property
    def has_summed(self) -> bool:
        return bool(self._opened)

    def has_opened(self, topic: str) -> bool:
        return topic in self._opened

    def sum(
        self,
        request: Message,
        order: Order,
        invite: Callable[[set[str]], list[str]] = sorted,
        collect: Collect | None = None,
    ) -> Sum:
        """Raises `TooFew` if the sum is void. One that a lost connection spoiled is tried again.

        The difference of two sums of the same inputs is the input of whoever is in just one. So
        once the unmasking of a topic has begun, it is only ever summed again over the very same
        parties: after a crash, and after too few answered for it to finish.
        """
        for attempt in range(1, ATTEMPTS + 1):
            required = self._opened.get(order.topic, [])
            quorum = len(required) or self._job.quorum(order.cohort)
            present = self._quorate(order.topic, required, quorum)
            invited = required or invite(present)
            try:
                return self._try(request, order, invited, attempt, quorum, collect)
            except TooFew as error:
                problem = error
                lost = not all(self._channels[name].connected for name in invited)
                if not (lost or self.has_opened(order.topic)):
                    break
        if not self.has_opened(order.topic):
            raise problem
        raise RunError(
            f"The sum for {order.topic} needs each of {listing(self._opened[order.topic])}, "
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
            return len(names) >= quorum and names.issuperset(required)

        if enough(present := self.present(enough)):
            return present
        away = [name for name in required or self.names if name not in present]
        needs = "those whose inputs it has begun to unmask" if required else f"{quorum} parties"
        raise Absent(
            away[0],
            f"The sum for {topic} needs {needs}, but {listing(away)} did not come back in time "
            "(network.rejoin). Start every party again with --resume.",
        )

    def _try(
        self,
        request: Message,
        order: Order,
        invited: list[str],
        attempt: int,
        quorum: int,
        collect: Collect | None,
    ) -> Sum:
        def approve(delivered: list[str]) -> None:
            if len(delivered) < quorum:
                absent = listing(name for name in invited if name not in delivered)
                raise TooFew(f"{absent} dropped out, and it needs {quorum} parties")
            if order.topic not in self._opened:
                self._journal.append(
                    Opened(topic=order.topic, parties=delivered, lineage=self.lineage)
                )
                self._opened.maps[0] = {order.topic: delivered}

        self.tell(request, invited)
        once = replace(order, topic=f"{order.topic}, attempt {attempt}")
        collect = collect or summation(self._job, self._site).collect
        return collect(self._some(invited), once, approve)

    def _some(self, names: Iterable[str]) -> dict[str, Channel]:
        return {name: self._channels[name] for name in names}
