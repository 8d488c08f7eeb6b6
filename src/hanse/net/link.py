"""One connection to a peer, as a `Transport`. It turns frames into packets, and knows no socket.

A small frame is sent at once. A large one is only offered, with its kind and size, and is sent when
the other side's role asks for just such a message. So nothing unwanted is ever fetched, and the
connection is always being read, which lets heartbeats through. Chunks collect in a nameless file:
all peers can upload at once, and yet only the message in hand is in memory.
"""

import mmap
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from threading import Condition, RLock
from typing import IO

import msgspec

from hanse.core import storage
from hanse.core.errors import RunError
from hanse.net import packets, wire
from hanse.net.channel import BrokenOff, Closed, Lost, ProtocolError, Wanted
from hanse.net.packets import CHUNK_BYTES, Farewell, Packet
from hanse.net.settings import Timing
from hanse.net.wire import Frame, Raw

BEATS = 8
"""In the time of `network.silence`."""
MAX_UNREAD = 8 * CHUNK_BYTES
_MOST_SIGNALS = 1000  # in answer to a peer that asks and does not read
_OVERHEAD = 64  # of keeping a frame, so that empty ones count too


class Stopped(Closed):
    def __init__(self, farewell: Farewell) -> None:
        super().__init__(farewell.sentence())
        self.farewell = farewell


class Dropped(Lost):
    """We hung up ourselves."""


@dataclass
class LinkContext:
    """What all of one party's links share."""

    timing: Timing
    leads: bool
    spool: Path | None
    warn: Callable[[str], None]
    waiting: Callable[[list[str]], None]
    lock: RLock = field(default_factory=RLock)
    alarm: RunError | None = None
    """Why a link that is needed has ended. That stops the waiting on all the others too."""

    def __post_init__(self) -> None:
        self.news = Condition(self.lock)
        self.most = self.timing.max_message_mb * 10**6


class _Upload:
    def __init__(self, frame: Frame) -> None:
        self.offer: packets.Offer | None = packets.Offer(frame.kind, len(frame))
        self.fetched = False
        self.chunks = deque(
            memoryview(part)[start : start + CHUNK_BYTES]
            for part in frame.parts
            for start in range(0, len(part), CHUNK_BYTES)
        )


@dataclass
class _Download:
    offer: packets.Offer
    file: IO[bytes] | None = None
    received: int = 0


class Link:
    def __init__(self, peer: str, context: LinkContext) -> None:
        self.peer, self.news = peer, context.news
        # Others may wait long for their next turn. They rely on the leader's heartbeat.
        self.deadline = context.timing.deadline if context.leads else None
        self.heard_at = time.monotonic()
        self.ended: RunError | None = None
        self.needed = False
        self.hang_up: Callable[[], object] = lambda: None
        self._context, self._work = context, Condition(context.lock)
        self._signals: deque[Packet] = deque()  # these overtake the outbox
        self._outbox: deque[Packet | _Upload] = deque()
        self._inbox: deque[bytes | _Download] = deque()
        self._unread = 0
        self._unconfirmed = 0  # dismissals, until which all that the peer sends is stale
        self._dismissed = False
        self._pings = self._pongs = 0
        self._last_word: Farewell | None = None

    # The role's side.

    @property
    def connected(self) -> bool:
        return not self.ended

    def put(self, frame: Frame) -> None:
        if len(frame) > self._context.most:
            raise RunError(
                f"A message of {len(frame) / 1e6:,.1f} MB is over the limit. "
                "Raise network.max_message_mb."
            )
        small = len(frame) <= CHUNK_BYTES
        with self._work:
            self._heed_dismissal()
            self.queue(packets.Whole(frame.whole) if small else _Upload(frame))

    def ready(self, wanted: Wanted) -> bool:
        if self.ended or self._dismissed or self._context.alarm:
            return True
        if self._inbox and isinstance(head := self._inbox[0], _Download) and not head.file:
            self._fetch(head, wanted)
        return bool(self.ended) or self._has_frame()

    def get(self) -> Raw:
        with self._work:
            if self._dismissed or not self._has_frame():
                self.check()
            if isinstance(head := self._inbox.popleft(), bytes):
                self._unread -= len(head) + _OVERHEAD
                return head
        assert head.file
        with head.file as file:
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def check(self) -> None:
        with self._work:
            self._heed_dismissal()
            if error := self.ended or self._context.alarm:
                raise error.with_traceback(None)

    def dismiss(self, late: bool) -> None:
        with self._work:
            self._forget()
            self._unconfirmed += 1
            self.signal(packets.Dismiss(late))
        if late:
            self._context.warn(f"{self.peer} missed network.deadline, and was left out of a step.")

    # The connection's side.

    def queue(self, item: Packet | _Upload) -> None:
        with self._work:
            if not self.ended:
                self._outbox.append(item)
                self._work.notify()

    def signal(self, packet: Packet) -> None:
        with self._work:
            self._signals.append(packet)
            self._work.notify()

    def answers(self) -> bool:
        """Whether the peer is alive. If it is not, this waits until the link has ended."""
        with self.news:
            self._pings += 1
            ping = self._pings
            self.signal(packets.Ping())
            self.news.wait_for(lambda: self.ended or self._pongs >= ping)
            return not self.ended

    def speak(self) -> Iterator[bytes]:
        """The packets to send. It is asked for each only as the network takes the one before."""
        while True:
            with self._work:
                pause = self._context.timing.silence / BEATS
                packet = self._work.wait_for(lambda: self.ended or self._next(), pause)
            if isinstance(packet, RunError):
                break
            yield packets.encode(packet or packets.Beat())
        if self._last_word:
            yield packets.encode(self._last_word)

    def hear(self, raw: bytes) -> None:
        try:
            packet = wire.unpack(raw, Packet)
            with self._work:
                if not self.ended:
                    self.heard_at = time.monotonic()
                    self._act_on(packet)
        except msgspec.DecodeError:
            self.end(ProtocolError(self.peer, "it sent a malformed packet"))
        except RunError as error:
            self.end(error)
        except OSError as error:
            self.end(storage.unwritable(self._context.spool or Path(tempfile.gettempdir()), error))

    def end(self, error: RunError, last_word: Farewell | None = None) -> None:
        """The first reason stands. Small frames that have arrived can still be read."""
        if isinstance(error, ProtocolError):
            last_word = Farewell("protocol", self.peer)
        with self._work:
            if self.ended:
                return
            self.ended, self._last_word = error, last_word
            self._context.alarm = self._context.alarm or (error if self.needed else None)
            self._outbox.clear()
            if any(isinstance(item, _Download) for item in self._inbox):
                self._forget()
            self._work.notify()
            self.news.notify_all()
        if not last_word:
            self.hang_up()

    def drop(self) -> None:
        self.end(Dropped(f"{self.peer} is not connected."))

    def _next(self) -> Packet | None:
        if self._signals or not self._outbox:
            return self._signals.popleft() if self._signals else None
        if not isinstance(head := self._outbox[0], _Upload):
            self._outbox.popleft()
            return head
        if not head.fetched:
            offer, head.offer = head.offer, None
            return offer
        if len(head.chunks) == 1:
            self._outbox.popleft()
        return packets.Chunk(head.chunks.popleft())

    def _act_on(self, packet: Packet) -> None:
        last = self._inbox[-1] if self._inbox else None
        download = last if isinstance(last, _Download) and last.received < last.offer.size else None
        upload = self._outbox[0] if self._outbox else None
        match packet:
            case packets.Beat():
                return
            case packets.Ping() if len(self._signals) < _MOST_SIGNALS:
                self.signal(packets.Pong())
            case packets.Pong() if self._pongs < self._pings:
                self._pongs += 1
            case Farewell(party=party) if self._context.leads and party != self.peer:
                raise Stopped(Farewell("failure", self.peer))
            case Farewell():
                raise Stopped(packet)
            case packets.Waiting(parties) if not self._context.leads:
                self._context.waiting(parties)
            case packets.Dismiss(late) if (
                not self._context.leads and len(self._signals) < _MOST_SIGNALS
            ):
                self._forget()
                self._dismissed = True
                self.signal(packets.Dismissed())
                if late:
                    self._context.warn(f"We missed network.deadline, and {self.peer} went on.")
            case packets.Dismissed() if self._unconfirmed:
                self._unconfirmed -= 1
            case _ if self._unconfirmed:
                return
            case packets.Whole(frame) if not download and self._unread < MAX_UNREAD:
                self._inbox.append(frame)
                self._unread += len(frame) + _OVERHEAD
            case packets.Offer() if not download:
                self._inbox.append(_Download(packet))
            case packets.Fetch() if isinstance(upload, _Upload) and not upload.offer:
                upload.fetched = True
                self._work.notify()
            case packets.Chunk(content) if download and download.file:
                download.received += len(content)
                if download.received > download.offer.size:
                    raise ProtocolError(self.peer, "it sent more than it offered")
                download.file.write(content)
                if download.received < download.offer.size:
                    return
            case _:
                raise ProtocolError(self.peer, "it sent out of turn")
        self.news.notify_all()

    def _fetch(self, download: _Download, wanted: Wanted) -> None:
        kind, size = download.offer.kind, download.offer.size
        if kind not in wanted.kinds:
            fault = f"its message is {kind}, and not {' or '.join(wanted.kinds)}"
        elif size > self._context.most:
            fault = f"its message of {size:,} bytes is over network.max_message_mb"
        elif size > (wanted.most or size):
            fault = f"its message of {size:,} bytes is too large"
        else:
            download.file = tempfile.TemporaryFile(dir=self._context.spool)  # noqa: SIM115
            self.signal(packets.Fetch())
            return
        self.end(ProtocolError(self.peer, fault))

    def _has_frame(self) -> bool:
        head = self._inbox[0] if self._inbox else None
        return head.received == head.offer.size if isinstance(head, _Download) else head is not None

    def _heed_dismissal(self) -> None:
        if self._dismissed:
            self._dismissed = False
            raise BrokenOff(f"{self.peer} went on without us.")

    def _forget(self) -> None:
        for item in self._inbox:
            if isinstance(item, _Download) and item.file:
                item.file.close()
        self._inbox.clear()
        self._outbox.clear()
        self._unread = 0
