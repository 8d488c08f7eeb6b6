"""The `Transport` for one connection to a peer. It turns frames into packets, and knows no socket.

A small frame is sent at once, unless the peer is far behind in reading. A large one is only
offered, with its kind and size, and is sent when the other side's role asks for just such a
message. So nothing unwanted is ever fetched, and the connection is always being read, which lets
heartbeats through.
"""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from threading import Condition, RLock

import msgspec

from hanse.core import storage
from hanse.core.errors import RunError
from hanse.core.settings import COORDINATOR
from hanse.net import wire
from hanse.net.channel import BrokenOff, Closed, Expectation, Lost, ProtocolError
from hanse.net.remote import packets
from hanse.net.remote.large_frames import Download, Upload
from hanse.net.remote.packets import CHUNK_BYTES, Farewell, Packet
from hanse.net.settings import Timing
from hanse.net.wire import Frame, Raw

BEATS = 8
"""An idle link sends this many heartbeats in the time of `network.silence`."""
MAX_UNREAD = 8 * CHUNK_BYTES
"""A peer may send this many bytes of small frames ahead of what the role has read."""
_MAX_SIGNALS = 1000
"""This bounds the replies that are queued for a peer that keeps asking and never reads."""
_FRAME_OVERHEAD = 64
"""Keeping a frame counts as this many bytes more, so that empty frames count too."""


class Stopped(Closed):
    """The peer has ended the run with a farewell."""

    def __init__(self, farewell: Farewell) -> None:
        super().__init__(farewell.sentence())
        self.farewell = farewell


class Dropped(Lost):
    """We hung up ourselves."""


@dataclass
class LinkContext:
    """Holds the settings and state that all of one party's links share."""

    timing: Timing
    leads: bool
    spool: Path | None
    """Large frames are downloaded to this folder, or else to the system's temporary one."""
    warn: Callable[[str], None]
    waiting: Callable[[list[str]], None]
    """This is called with the parties that the leader says it is waiting for."""
    in_enclave: bool = False
    """If so, nothing that is received goes to `spool`."""
    lock: RLock = field(default_factory=RLock)
    alarm: RunError | None = None
    """This is the error that ended a link that the role needs. It ends the waiting on all the other
    links too."""

    def __post_init__(self) -> None:
        self.news = Condition(self.lock)
        self.max_bytes = self.timing.max_message_mb * 10**6


class Link:
    """Joins a role to one connection.

    The role's thread uses the methods of `Transport`, and the connection's threads use `speak` and
    `hear`. A link that has ended is never reopened.
    """

    def __init__(self, peer: str, context: LinkContext) -> None:
        self.peer = peer
        self.news = context.news
        # Only the leader has a deadline. Others may wait long for a turn, and rely on heartbeats.
        self.deadline = context.timing.deadline if context.leads else None
        self.heard_at = time.monotonic()
        self.ended: RunError | None = None
        self.needed = False
        self.hang_up: Callable[[], object] = lambda: None
        self._context = context
        self._work = Condition(context.lock)  # It is notified when `speak` has something to do.
        self._signals: deque[Packet] = deque()  # These overtake the outbox.
        self._outbox: deque[Packet | Upload] = deque()
        self._inbox: deque[bytes | Download] = deque()
        self._unread_bytes = 0
        self._unreported_bytes = 0  # The role has read these, and the peer has not been told.
        self._unconfirmed_bytes = 0  # We have sent these, and have not heard that they are read.
        # Until the peer has confirmed every dismissal, all that it sends is stale.
        self._unconfirmed_dismissals = 0
        self._dismissed = False
        self._pings = self._pongs = 0
        self._farewell: Farewell | None = None

    # The role calls these methods.

    @property
    def connected(self) -> bool:
        return not self.ended

    def put(self, frame: Frame) -> None:
        if len(frame) > self._context.max_bytes:
            raise RunError(
                f"A message of {len(frame) / 1e6:,.1f} MB is over the limit. "
                "Raise network.max_message_mb."
            )
        small = len(frame) <= CHUNK_BYTES
        with self._work:
            self._raise_if_dismissed()
            self.queue(packets.Whole(frame.whole) if small else Upload(frame))

    def ready(self, wanted: Expectation) -> bool:
        if self.ended or self._dismissed or self._context.alarm:
            return True
        head = self._inbox[0] if self._inbox else None
        if isinstance(head, Download) and not head.file:
            self._fetch(head, wanted)
        return bool(self.ended) or self._has_frame()

    def get(self) -> Raw:
        with self._work:
            if self._dismissed or not self._has_frame():
                self.check()
            head = self._inbox.popleft()
            if isinstance(head, bytes):
                self._count_as_read(len(head) + _FRAME_OVERHEAD)
                return head
        return head.contents()

    def check(self) -> None:
        with self._work:
            self._raise_if_dismissed()
            if error := self.ended or self._context.alarm:
                raise error.with_traceback(None)

    def dismiss(self, late: bool) -> None:
        with self._work:
            self._discard_pending()
            self._unconfirmed_dismissals += 1
            self.signal(packets.Dismiss(late))
        if late:
            self._context.warn(f"{self.peer} missed network.deadline, and was left out of a step.")

    # The connection calls these methods.

    def queue(self, item: Packet | Upload) -> None:
        """Send an item after all that is in the outbox."""
        with self._work:
            if not self.ended:
                self._outbox.append(item)
                self._work.notify()

    def signal(self, packet: Packet) -> None:
        """Send a control packet ahead of all that is in the outbox."""
        with self._work:
            self._signals.append(packet)
            self._work.notify()

    def answers(self) -> bool:
        """Ping the peer, and say whether it is alive. If it is not, wait until the link ends."""
        with self.news:
            self._pings += 1
            ping = self._pings
            self.signal(packets.Ping())
            self.news.wait_for(lambda: self.ended or self._pongs >= ping)
            return not self.ended

    def speak(self) -> Iterator[bytes]:
        """Yield the packets to send. gRPC asks for each only once the one before has gone."""
        while True:
            with self._work:
                pause = self._context.timing.silence / BEATS
                packet = self._work.wait_for(lambda: self.ended or self._next_packet(), pause)
            if isinstance(packet, RunError):
                break
            yield packets.encode(packet or packets.Beat())
        if self._farewell:
            yield packets.encode(self._farewell)

    def hear(self, raw: bytes) -> None:
        """Handle one packet from the peer, and end the link if that fails."""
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

    def end(self, error: RunError, farewell: Farewell | None = None) -> None:
        """End the link, unless it has ended already. Small frames that came can still be read."""
        if isinstance(error, ProtocolError):
            farewell = Farewell("protocol", self.peer)
        with self._work:
            if self.ended:
                return
            self.ended = error
            self._farewell = farewell
            if self.needed and not self._context.alarm:
                self._context.alarm = error
            self._outbox.clear()
            if any(isinstance(item, Download) for item in self._inbox):
                self._discard_pending()
            self._work.notify()
            self.news.notify_all()
        if not farewell:
            self.hang_up()

    def drop(self) -> None:
        self.end(Dropped(f"{self.peer} is not connected."))

    def _count_as_read(self, size: int) -> None:
        self._unread_bytes -= size
        self._unreported_bytes += size
        if self._unreported_bytes >= CHUNK_BYTES:
            self.signal(packets.Read(self._unreported_bytes))
            self._unreported_bytes = 0

    def _next_packet(self) -> Packet | None:
        if self._signals:
            return self._signals.popleft()
        if not self._outbox:
            return None
        head = self._outbox[0]
        if isinstance(head, packets.Whole):
            if self._unconfirmed_bytes >= MAX_UNREAD:
                return None
            self._unconfirmed_bytes += len(head.frame) + _FRAME_OVERHEAD
        if not isinstance(head, Upload):
            self._outbox.popleft()
            return head
        if not head.fetched:
            offer = head.offer
            head.offer = None  # The offer is sent only once.
            return offer
        if len(head.chunks) == 1:
            self._outbox.popleft()
        return packets.Chunk(head.chunks.popleft())

    def _act_on(self, packet: Packet) -> None:
        """Update the link for a packet, or raise `ProtocolError` if it is not allowed now."""
        last = self._inbox[-1] if self._inbox else None
        download = last if isinstance(last, Download) and not last.is_complete else None
        upload = self._outbox[0] if self._outbox else None
        match packet:
            case packets.Beat():
                return
            case packets.Ping() if len(self._signals) < _MAX_SIGNALS:
                self.signal(packets.Pong())
            case packets.Pong() if self._pongs < self._pings:
                self._pongs += 1
            case Farewell("protocol", party) if self._context.leads and party == COORDINATOR:
                raise Stopped(Farewell("accusation", self.peer))
            case Farewell(party=party) if self._context.leads and party != self.peer:
                raise Stopped(Farewell("failure", self.peer))
            case Farewell():
                raise Stopped(packet)
            case packets.Waiting(parties) if not self._context.leads:
                self._context.waiting(parties)
            case packets.Dismiss(late) if (
                not self._context.leads and len(self._signals) < _MAX_SIGNALS
            ):
                self._discard_pending()
                self._dismissed = True
                self.signal(packets.Dismissed())
                if late:
                    self._context.warn(f"We missed network.deadline, and {self.peer} went on.")
            case packets.Dismissed() if self._unconfirmed_dismissals:
                self._unconfirmed_dismissals -= 1
            case _ if self._unconfirmed_dismissals:
                return
            case packets.Whole(frame) if not download and self._unread_bytes < MAX_UNREAD:
                self._inbox.append(frame)
                self._unread_bytes += len(frame) + _FRAME_OVERHEAD
            case packets.Read(size) if size <= self._unconfirmed_bytes:
                self._unconfirmed_bytes -= size
                self._work.notify()
            case packets.Offer() if not download:
                self._inbox.append(Download(packet))
            case packets.Fetch() if isinstance(upload, Upload) and not upload.offer:
                upload.fetched = True
                self._work.notify()
            case packets.Chunk(content) if download and download.file:
                download.received += len(content)
                if download.received > download.offer.size:
                    raise ProtocolError(self.peer, "it sent more than it offered")
                download.file.write(content)
                if not download.is_complete:
                    return
            case _:
                raise ProtocolError(self.peer, "it sent out of turn")
        self.news.notify_all()

    def _fetch(self, download: Download, wanted: Expectation) -> None:
        """Ask for an offered frame if the role wants it, and otherwise end the link."""
        if objection := download.objection(wanted, self._context.max_bytes):
            self.end(ProtocolError(self.peer, objection))
        else:
            download.make_room(self._context.spool, self._context.in_enclave)
            self.signal(packets.Fetch())

    def _has_frame(self) -> bool:
        head = self._inbox[0] if self._inbox else None
        return head.is_complete if isinstance(head, Download) else head is not None

    def _raise_if_dismissed(self) -> None:
        if self._dismissed:
            self._dismissed = False
            raise BrokenOff(f"{self.peer} went on without us.")

    def _discard_pending(self) -> None:
        for item in self._inbox:
            if isinstance(item, Download) and item.file:
                item.file.close()
        self._inbox.clear()
        self._outbox.clear()
        self._unread_bytes = self._unreported_bytes = self._unconfirmed_bytes = 0
