"""Keeping step with neighbours that may die or come back, when nobody has the time for all.

A turn is a row of phases. In each, a peer sends every neighbour one message, and then takes one
from each. A message says where its sender is. An earlier one is dropped, and a later one shows that
its sender has passed this phase by. A peer waits only for a neighbour that it has heard from on the
present connection, which has then undertaken to send in every phase. So a wait is always for a
peer that is further behind, and waits cannot form a circle.

A run that has ended is closed again for the sake of a peer that missed its end. That peer has only
the one turn in which to take a model, so then all wait a limited time to hear from each other.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from hanse.events import Warned
from hanse.kind import RoleContext
from hanse.ledger.entries import Step
from hanse.ledger.shared import Turn
from hanse.net.channel import Absent, BrokenOff, Closed, Lost, ProtocolError, first
from hanse.net.wire import Large, Message

Position = tuple[Step, Step, int]


class Note(Large, frozen=True):
    at: Position


class Pass(Note, frozen=True):
    """Nothing, in this phase. Before the first phase of a turn, it says that the sender is away."""


N = TypeVar("N", bound=Note)


class Neighbours:
    def __init__(
        self,
        site: RoleContext,
        kinds: Sequence[type[Message]],
        most: int,
        heard: bool,
        patience: float,
        is_strange: Callable[[Note], bool],
    ) -> None:
        """`heard` says that all have just been heard from. `patience` is in seconds."""
        self._site, self._most, self._patience = site, most, patience
        self._is_strange = is_strange
        self.strangers: set[str] = set()
        """Those whose folders are of another run. Their masks would not cancel with ours."""
        self._kinds: list[type[Message]] = [*kinds, Pass]
        self._active = set(site.channels if heard else ())
        self._ahead: dict[str, Note] = {}
        self._gone: set[str] = set()
        self._at: Position = 0, 0, 0

    def begin(self, turn: Turn) -> bool:
        """Whether any neighbour is there, after a limited wait if none is."""
        self._at = (*turn, -1)
        needed = len(self._site.channels) if self._closes_again else 1
        for name in self._site.muster(lambda names: len(names - self.strangers) >= needed):
            self.strangers.discard(name)
            self._active.discard(name)
            self._gone.discard(name)
            self._ahead.pop(name, None)
        return bool(self._connected())

    def latest(self) -> Turn:
        """The furthest turn that any neighbour is known to be in. Where there is a clock, one may
        have stopped waiting for us long ago, so only its last word counts."""
        for name in self._connected():
            while self._site.channels[name].transport.deadline and (note := self._receive(name)):
                self._ahead[name] = note
        return max(
            one[:2] for one in [self._at, *(n.at for n in self._ahead.values() if n.at[2] >= 0)]
        )

    @property
    def has_clock(self) -> bool:
        """Whether it is on a network, where a neighbour that it has missed can be asked again."""
        return any(channel.transport.deadline for channel in self._site.channels.values())

    @property
    def among_strangers(self) -> bool:
        """Whether all that it has heard from are of another run."""
        return bool(self.strangers) and not self._active

    def leave_until(self, turn: Turn) -> None:
        for channel in self._site.channels.values():
            channel.send(Pass((*turn, -1)))

    def swap(self, kind: type[N], note: Callable[[Position, str], N | None]) -> dict[str, N]:
        """The next phase. Only the first has anything for a neighbour that has not been heard."""
        self._at = at = (*self._at[:2], self._at[2] + 1)
        for name, channel in self._site.channels.items():
            wanted = name in self._active or not at[2]
            channel.send((note(at, name) if wanted else None) or Pass(at))
        if self._closes_again and not at[2]:
            self._await_first_notes()
        if not (self._active or at[2]) and (there := self._connected()):
            with suppress(Absent):
                first([self._site.channels[name] for name in there], *self._kinds, most=self._most)
        heard = {name: self._next(name) for name in self._site.channels if name not in self._gone}
        return {name: one for name, one in heard.items() if isinstance(one, kind)}

    @property
    def _closes_again(self) -> bool:
        return self._at[1] > 1

    def _await_first_notes(self) -> None:
        until = time.monotonic() + self._patience
        for name in set(self._connected()) - self._active:
            left = max(until - time.monotonic(), 0)
            self._site.channels[name].has(*self._kinds, most=self._most, within=left)

    def _connected(self) -> list[str]:
        channels = self._site.channels
        return [name for name in channels if channels[name].connected and name not in self._gone]

    def _next(self, name: str) -> Note | None:
        while note := self._ahead.pop(name, None) or self._receive(name, name in self._active):
            if note.at > self._at:
                self._ahead[name] = note
                return None
            if note.at == self._at:
                return note
        return None

    def _receive(self, name: str, wait: bool = False) -> Note | None:
        channel = self._site.channels[name]
        try:
            if wait or channel.has(*self._kinds, most=self._most):
                note: Note = channel.receive_any(*self._kinds, most=self._most)
                if not self._is_strange(note):
                    self._active.add(name)
                    return note
                self._shun(name)
        except (Lost, Closed, BrokenOff, ProtocolError, Absent) as error:
            self._active.discard(name)
            self._gone |= set() if isinstance(error, Absent) else {name}
            if isinstance(error, ProtocolError | Absent):
                self._site.emit(Warned(f"{error} {self._site.identity.name} goes on without it."))
        return None

    def _shun(self, name: str) -> None:
        self.strangers.add(name)
        self._gone.add(name)
        self._active.discard(name)
        self._ahead.pop(name, None)
        me = self._site.identity.name
        self._site.emit(Warned(f"The folders of {name} and {me} are of different runs."))
