"""An end-to-end encrypted channel between two parties, through a third that relays it.

The two take turns, and each turn travels under AES-GCM with its number as the nonce. So the relay
learns only a turn's length, and cannot change or reorder anything.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hanse.net import wire
from hanse.net.channel import Channel, Expectation, ProtocolError
from hanse.net.wire import Frame, Large


class Passed(Large, frozen=True):
    """One encrypted turn, which holds all the messages that an end sends before it waits."""

    sealed: bytes
    last: bool


def relay(speaker: Channel, listener: Channel) -> None:
    """Pass turns back and forth, starting with `speaker`, until one is marked as the last."""
    last = False
    while not last:
        turn = speaker.receive(Passed)
        listener.send(turn)
        speaker, listener = listener, speaker
        last = turn.last


@contextmanager
def opened(between: Channel, peer: str, key: bytes, speaks: bool) -> Iterator[Channel]:
    """Open a channel to `peer` through the relay `between`. The key must serve only this tunnel.

    Exactly one end `speaks` first. One end must finish by sending, as its turn tells the relay to
    stop.
    """
    end = _End(between, key, speaks)
    yield Channel(peer, end)
    if end.outbox:
        end.pass_on(last=True)


class _End:
    """One end's `Transport`. It holds outgoing messages back until it has to wait for a reply."""

    deadline: float | None = None
    connected = True

    def __init__(self, between: Channel, key: bytes, speaks: bool) -> None:
        self.news = between.transport.news
        self.check = between.check
        self.outbox: list[bytes] = []
        self._between = between
        self._cipher = AESGCM(key)
        self._turns = count()
        self._inbox = deque[bytes]()
        self._speaks = speaks

    def put(self, frame: Frame) -> None:
        self.outbox.append(frame.whole)

    def ready(self, wanted: Expectation) -> bool:
        return True

    def get(self) -> bytes:
        while not self._inbox:
            if self._speaks:
                self.pass_on(last=False)
            sealed = self._between.receive(Passed).sealed
            self._speaks = True
            try:
                turn = self._cipher.decrypt(next(self._turns).to_bytes(12), sealed, None)
                self._inbox.extend(wire.unpack(turn, list[bytes]))
            except (InvalidTag, msgspec.DecodeError):
                raise ProtocolError(self._between.peer, "it changed what it passed on") from None
        return self._inbox.popleft()

    def pass_on(self, last: bool) -> None:
        """Encrypt the messages that were held back, and send them as one turn."""
        turn = msgspec.msgpack.encode(self.outbox)
        self.outbox = []
        sealed = self._cipher.encrypt(next(self._turns).to_bytes(12), turn, None)
        self._between.send(Passed(sealed, last))

    def drop(self) -> None:
        self._between.hang_up()

    def dismiss(self, late: bool) -> None:
        self._between.dismiss(late)
