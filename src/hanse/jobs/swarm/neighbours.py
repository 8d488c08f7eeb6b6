"""Keeping step with neighbours that may die or come back, with no shared clock and no leader.

A turn is a sequence of phases. In each, a peer sends every neighbour one message, and then takes
one from each. A message carries its sender's position. One from an earlier position is dropped, and
one from a later position shows that its sender has skipped this phase. A peer waits only for a
neighbour that it has heard from on the present connection, which has then undertaken to send in
every phase. So a wait is always for a peer that is further behind, and there is no deadlock.

The phases of a `tree` differ: a peer hears from only some neighbours, and then tells some others.

A run that has ended is closed again for the sake of a peer that missed its end. That peer has only
the one turn in which to take a model, so then all wait a limited time to hear from each other.
"""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from hanse.events import Warned
from hanse.kind import RoleContext
from hanse.ledger.entries import Step
from hanse.ledger.shared import Turn
from hanse.net.channel import Absent, BrokenOff, Closed, Lost, ProtocolError, broadcast, first
from hanse.net.wire import Large, Message

Position = tuple[Step, Step, int]
"""A position is a turn, which has two numbers, and a phase in that turn."""


class PhaseMessage(Large, frozen=True):
    """A message between neighbours, which says where its sender is."""

    at: Position


class Pass(PhaseMessage, frozen=True):
    """The sender has nothing to send in this phase. In phase -1, it is away until that turn."""


N = TypeVar("N", bound=PhaseMessage)


class Neighbours:
    """A peer exchanges messages with its neighbours through this, one phase at a time."""

    def __init__(
        self,
        context: RoleContext,
        kinds: Sequence[type[Message]],
        most: int,
        heard: bool,
        patience: float,
        is_strange: Callable[[PhaseMessage], bool],
    ) -> None:
        """Set up to receive messages of these `kinds`, of up to `most` bytes.

        `heard` says that all neighbours have just been heard from. `patience` is the seconds to
        wait for them in a repeated closing. `is_strange` tells a message from another run.
        """
        self._context = context
        self._most = most
        self._patience = patience
        self._is_strange = is_strange
        self.strangers: set[str] = set()
        """These have folders of another run, so their masks would not cancel with ours."""
        self._kinds: list[type[Message]] = [*kinds, Pass]
        self._active = set(context.channels if heard else ())
        """These have been heard from on their present connection, so they are waited for."""
        self._ahead: dict[str, PhaseMessage] = {}
        """These messages have come from later positions, and are kept until then."""
        self._gone: set[str] = set()
        """These are ignored until they connect again."""
        self._at: Position = 0, 0, 0

    def begin(self, turn: Turn) -> bool:
        """Begin a turn, and say whether any neighbour is there after a limited wait for one."""
        self._at = (*turn, -1)
        needed = len(self._context.channels) if self._closes_again else 1
        for name in self._context.muster(lambda names: len(names - self.strangers) >= needed):
            self.strangers.discard(name)
            self._active.discard(name)
            self._gone.discard(name)
            self._ahead.pop(name, None)
        return bool(self._connected())

    def latest(self) -> Turn:
        """Give the furthest turn that any neighbour is known to be in.

        On a network, one may have stopped waiting for us long ago, so only its last message counts.
        """
        for name in self._connected():
            if not self._context.channels[name].transport.deadline:
                continue
            while message := self._receive(name):
                self._ahead[name] = message
        ahead = [message.at for message in self._ahead.values() if message.at[2] >= 0]
        return max(position[:2] for position in [self._at, *ahead])

    @property
    def has_clock(self) -> bool:
        """Whether the peer is on a real network, where it can ask a neighbour again later."""
        return any(channel.transport.deadline for channel in self._context.channels.values())

    @property
    def among_strangers(self) -> bool:
        """Whether every neighbour that the peer has heard from belongs to another run."""
        return bool(self.strangers) and not self._active

    def leave_until(self, turn: Turn) -> None:
        """Tell the neighbours not to wait for this peer before that turn."""
        for channel in self._context.channels.values():
            channel.send(Pass((*turn, -1)))

    def exchange(self, kind: type[N], message: Callable[[Position, str], N | None]) -> dict[str, N]:
        """Play the next phase: send `message(position, neighbour)` to each, and give theirs.

        After a turn's first phase, a neighbour that has not been heard from is sent only `Pass`.
        """
        self.skip(1)
        at = self._at
        is_first_phase = at[2] == 0
        for name, channel in self._context.channels.items():
            wanted = name in self._active or is_first_phase
            channel.send((message(at, name) if wanted else None) or Pass(at))
        if is_first_phase and self._closes_again:
            self._await_first_messages()
        if is_first_phase and not self._active:
            self._await_any_message()
        return self._messages(kind, self._context.channels)

    @property
    def at(self) -> Position:
        return self._at

    def skip(self, phases: int) -> None:
        """Move on by some phases. The neighbours see that from the peer's next message."""
        step, closing, phase = self._at
        self._at = step, closing, phase + phases

    def hear(self, kind: type[N], senders: Collection[str]) -> dict[str, N]:
        """Begin the next phase by taking these neighbours' messages, before sending any.

        A sender may be held up by a distant peer that is waiting out the deadline for a silent one.
        So it is given twice the deadline.
        """
        self.skip(1)
        for name in self._active.intersection(senders) - self._ahead.keys():
            channel = self._context.channels[name]
            if deadline := channel.transport.deadline:
                channel.has(*self._kinds, most=self._most, within=deadline)
        return self._messages(kind, senders)

    def tell(self, names: Collection[str], message: PhaseMessage) -> None:
        """Send one message to these neighbours, in the phase that `hear` has begun."""
        if names:
            broadcast([self._context.channels[name] for name in names], message)

    def _messages(self, kind: type[N], senders: Iterable[str]) -> dict[str, N]:
        heard = {name: self._next(name) for name in senders if name not in self._gone}
        return {name: one for name, one in heard.items() if isinstance(one, kind)}

    @property
    def _closes_again(self) -> bool:
        return self._at[1] > 1

    def _await_any_message(self) -> None:
        if channels := [self._context.channels[name] for name in self._connected()]:
            with suppress(Absent):
                first(channels, *self._kinds, most=self._most)

    def _await_first_messages(self) -> None:
        until = time.monotonic() + self._patience
        for name in set(self._connected()) - self._active:
            left = max(until - time.monotonic(), 0)
            self._context.channels[name].has(*self._kinds, most=self._most, within=left)

    def _connected(self) -> list[str]:
        channels = self._context.channels
        return [name for name in channels if channels[name].connected and name not in self._gone]

    def _next(self, name: str) -> PhaseMessage | None:
        """Give a neighbour's message for this phase, or `None` if it has skipped it or is away."""
        while message := self._ahead.pop(name, None) or self._receive(name, name in self._active):
            if message.at > self._at:
                self._ahead[name] = message
                return None
            if message.at == self._at:
                return message
        return None

    def _receive(self, name: str, wait: bool = False) -> PhaseMessage | None:
        """Take a neighbour's next message, if there is one. A neighbour that fails is dropped."""
        channel = self._context.channels[name]
        try:
            if wait or channel.has(*self._kinds, most=self._most):
                message: PhaseMessage = channel.receive_any(*self._kinds, most=self._most)
                if not self._is_strange(message):
                    self._active.add(name)
                    return message
                self._shun(name)
        except (Lost, Closed, BrokenOff, ProtocolError, Absent) as error:
            self._active.discard(name)
            if not isinstance(error, Absent):
                self._gone.add(name)
            if isinstance(error, ProtocolError | Absent):
                self._context.emit(
                    Warned(f"{error} {self._context.identity.name} goes on without it.")
                )
        return None

    def _shun(self, name: str) -> None:
        """Ignore a neighbour whose folder belongs to another run, and warn of it."""
        self.strangers.add(name)
        self._gone.add(name)
        self._active.discard(name)
        self._ahead.pop(name, None)
        me = self._context.identity.name
        self._context.emit(Warned(f"The folders of {name} and {me} are of different runs."))
