"""The transport of a simulation, whose queues between threads carry the frames a network would.

It has no clock. Nobody is ever late, and messages are taken in a fixed order, so runs are
reproducible.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Condition, Event
from typing import Literal

from hanse.net.channel import BrokenOff, Channel, Closed, Expectation
from hanse.net.wire import Frame

Tap = Callable[[str, str, bytes], None]
"""A tap is called with the sender, the recipient and the bytes of every frame."""

_Item = bytes | Literal["dismiss", "dismissed", "left"]


class Network:
    """Links simulated parties in pairs, with a queue in each direction."""

    def __init__(
        self, links: Iterable[tuple[str, str]], tap: Tap | None = None, at_once: int = 0
    ) -> None:
        """Let `at_once` parties work at the same time, or by default as many as there are cores."""
        self.tap = tap
        self.stopped = Event()
        self.turns = SimpleQueue[None]()
        """A party holds one of these tokens except while it waits for a message. Without them, many
        threads would spend the interpreter's time on waking up, and all hold a model at once."""
        for _ in range(at_once or max(os.cpu_count() or 1, 2)):
            self.turns.put(None)
        self.queues: dict[str, dict[str, SimpleQueue[_Item]]] = {}
        for one, other in links:
            self.queues.setdefault(one, {})[other] = SimpleQueue()
            self.queues.setdefault(other, {})[one] = SimpleQueue()

    def channels(self, party: str) -> dict[str, Channel]:
        """Return a party's channels, by the name of the peer."""
        news = Condition()
        peers = sorted(self.queues.get(party, ()))
        return {peer: Channel(peer, _QueueTransport(self, party, peer, news)) for peer in peers}

    def leave(self, party: str) -> None:
        """End a party's links. Its peers still get what it has sent, and `Closed` after that."""
        for queue in self.queues.get(party, {}).values():
            queue.put("left")

    def stop(self) -> None:
        """Make every party's next use of a channel raise `Closed`."""
        if not self.stopped.is_set():
            self.stopped.set()
            for party in self.queues:
                self.leave(party)


@dataclass
class _QueueTransport:
    """Implements `Transport` for one party's end of a simulated link."""

    network: Network
    party: str
    peer: str
    news: Condition
    deadline: float | None = None
    connected: bool = True
    _unconfirmed_dismissals: int = 0

    def put(self, frame: Frame) -> None:
        self.check()
        if self.network.tap is not None:
            self.network.tap(self.party, self.peer, frame.whole)
        self._post(frame.whole)

    def ready(self, wanted: Expectation) -> bool:
        return True

    def get(self) -> bytes:
        inbox = self.network.queues[self.peer][self.party]
        turns = self.network.turns
        while True:
            self.check()
            turns.put(None)  # Another party may work while this one waits.
            item = inbox.get()
            turns.get()
            match item:
                case "left":
                    inbox.put("left")
                    raise Closed(f"{self.peer} has left the run.")
                case "dismiss":
                    self._post("dismissed")
                    raise BrokenOff(f"{self.peer} went on without us.")
                case "dismissed":
                    self._unconfirmed_dismissals -= 1
                case bytes(frame) if not self._unconfirmed_dismissals:
                    return frame

    def check(self) -> None:
        if self.network.stopped.is_set():
            raise Closed("The run was stopped.")

    def dismiss(self, late: bool) -> None:
        self._unconfirmed_dismissals += 1
        self._post("dismiss")

    def drop(self) -> None:
        self.connected = False
        self._post("left")

    def _post(self, item: _Item) -> None:
        self.network.queues[self.party][self.peer].put(item)
