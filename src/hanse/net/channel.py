"""One party's end of its link to another. Role code sees this and nothing of the transport."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from operator import or_
from threading import Condition
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from hanse.core.errors import RunError
from hanse.net import wire
from hanse.net.wire import Frame, Message, Raw

M = TypeVar("M", bound=Message)


class BrokenOff(RunError):
    """One side has left the current exchange. The link is good for the next one."""


class Lost(RunError):
    """The connection is gone. The peer may make another."""


class Closed(RunError):
    """The peer has ended its run."""


class Fault(RunError):
    """A failure that is another party's doing."""

    def __init__(self, party: str, text: str) -> None:
        super().__init__(text)
        self.party = party


class Absent(Fault):
    """A party that is needed has not come, or not answered, in time."""


class ProtocolError(Fault):
    """A party sent something that the protocol does not allow."""

    def __init__(self, sender: str, fault: str) -> None:
        super().__init__(sender, f"{sender} broke the protocol: {fault}.")


class BreakOff(Message, frozen=True):
    pass


@dataclass(frozen=True)
class Wanted:
    """What a role is waiting for, so that anything else can be refused before it is fetched."""

    kinds: tuple[str, ...]
    most: int | None = None  # bytes


class Transport(Protocol):
    """Carries frames in order. Sending never waits, and a failure shows when receiving."""

    news: Condition
    """Shared by all of a party's links, and notified whenever one may have become `ready`."""
    deadline: float | None
    """How many seconds to wait for one message."""

    @property
    def connected(self) -> bool: ...

    def put(self, frame: Frame) -> None: ...

    def ready(self, wanted: Wanted) -> bool:
        """Whether to call `get` now. A transport with no clock always says so, and waits there."""

    def get(self) -> Raw: ...

    def check(self) -> None: ...

    def dismiss(self, late: bool) -> None: ...

    def drop(self) -> None: ...


Muster = Callable[[Callable[[set[str]], bool]], list[str]]
"""Waits a limited time until the peers that are connected are enough, and names those whose
connection is new. Such a peer is at the start of its role."""


Notice = Callable[[object], None]
"""Is shown what a role receives, and what it works out from that. Only an audit looks."""


def unnoticed(thing: object) -> None:
    pass


class Channel:
    def __init__(self, peer: str, transport: Transport) -> None:
        self.peer = peer
        self.transport = transport
        self.bytes_sent = 0
        self.notice: Notice = unnoticed
        self.missed: Literal["late", "away"] | None = None
        """Why the peer has not sent the last thing that was wanted of it."""
        self._sends_left: int | None = None

    @property
    def connected(self) -> bool:
        return self.transport.connected

    def send(self, message: Message) -> None:
        if self._sends_left == 0:
            self.break_off()
            raise BrokenOff(f"The link to {self.peer} dropped.")
        if self._sends_left:
            self._sends_left -= 1
        broadcast([self], message)

    def receive(self, expected: type[M], *, most: int | None = None) -> M:
        message: M = self.receive_any(expected, most=most)
        return message

    def receive_any(self, *expected: type[Message], most: int | None = None) -> Any:
        """The next message, which must be of an expected type, and of `most` bytes at most."""
        deadline, wanted = self.transport.deadline, _wanted(expected, most)
        if not _first_ready([self], wanted, deadline):
            self.missed = "late"
            raise Absent(
                self.peer,
                f"{self.peer} is connected, but has not answered in {deadline:g} s. "
                "If its work takes that long, raise network.deadline.",
            )
        frame = self.transport.get()
        self.require(len(frame) <= (wanted.most or len(frame)), "its message is too large")
        try:
            message = wire.decode(frame, reduce(or_, expected, BreakOff))
        except msgspec.DecodeError as error:
            kinds = " or ".join(wanted.kinds)
            raise ProtocolError(self.peer, f"its message is not {kinds} ({error!r:.200})") from None
        self.missed = "away" if isinstance(message, BreakOff) else None
        if self.missed:
            raise BrokenOff(f"{self.peer} broke off.")
        self.notice(message)
        return message

    def has(self, *expected: type[Message], most: int | None = None, within: float = 0) -> bool:
        """Whether to receive would not wait, now or `within` so many seconds. With no clock, that
        is taken for granted."""
        return bool(_first_ready([self], _wanted(expected, most), within))

    def require(self, condition: object, fault: str) -> None:
        """Check something that the peer sent."""
        if not condition:
            raise ProtocolError(self.peer, fault)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Lay a `ValueError`, such as from a key or a signature that does not hold, on the peer."""
        try:
            yield
        except ValueError as error:
            raise ProtocolError(self.peer, str(error)) from None

    def check(self) -> None:
        """Raise if nobody waits for the result now. Long local work calls this often."""
        self.transport.check()

    def break_off(self) -> None:
        """Leave the current exchange, in place of a message that the peer is waiting for."""
        self._sends_left = None
        self.send(BreakOff())

    def dismiss(self, late: bool = False) -> None:
        """As the leader, end the peer's part in the current exchange, wherever it has got to.

        The peer gets `BrokenOff`, and whatever it has sent until then is dropped. So a late answer
        can never be taken for one to the next question.
        """
        self.missed = "late" if late else self.missed
        self.transport.dismiss(late)

    def hang_up(self) -> None:
        """Over a network, the peer may then connect anew."""
        self.transport.drop()

    def drop_after(self, sends: int | None) -> None:
        """Simulate a dropout: break off in place of a later message. `None` calls that off."""
        self._sends_left = sends


def broadcast(channels: Iterable[Channel], message: Message) -> None:
    """One frame serves all, so a model is in memory once however many are to get it."""
    frame = wire.encode(message)
    for channel in channels:
        channel.transport.put(frame)
        channel.bytes_sent += len(frame)


def gather(
    channels: Mapping[str, Channel],
    expected: type[M],
    *,
    most: int | None = None,
    enough: int | None = None,
) -> Iterator[tuple[str, M]]:
    """One message from each peer, one at a time, as they come. With no clock, in the given order.

    Peers that break off or are lost are passed over. Those that have not answered by the deadline,
    or once `enough` others have, are dismissed.
    """
    waiting, wanted, started = dict(channels), _wanted([expected], most), time.monotonic()
    needed = enough or len(waiting)
    while waiting and needed:
        deadline = next(iter(waiting.values())).transport.deadline
        left = deadline and started + deadline - time.monotonic()
        if not (channel := _first_ready(waiting.values(), wanted, left)):
            break
        del waiting[channel.peer]
        with suppress(BrokenOff, Lost):
            yield channel.peer, channel.receive(expected, most=most)
            needed -= 1
    for channel in waiting.values():
        channel.dismiss(late=needed > 0)


def first(channels: Sequence[Channel], *expected: type[Message], most: int) -> Channel:
    """One that has something to receive, or has ended. With no clock, the first."""
    deadline = channels[0].transport.deadline
    if not (channel := _first_ready(channels, _wanted(expected, most), deadline)):
        raise Absent(channels[0].peer, f"Nobody has answered in {deadline:g} s (network.deadline).")
    return channel


def _wanted(expected: Sequence[type[Message]], most: int | None) -> Wanted:
    if not (most or any(issubclass(kind, wire.Large) for kind in expected)):
        most = wire.USUAL_BYTES
    return Wanted(tuple(kind.__name__ for kind in expected), most)


def _first_ready(
    channels: Iterable[Channel], wanted: Wanted, seconds: float | None
) -> Channel | None:
    def look() -> Channel | None:
        return next((channel for channel in channels if channel.transport.ready(wanted)), None)

    with (news := next(iter(channels)).transport.news):
        return news.wait_for(look, seconds)
