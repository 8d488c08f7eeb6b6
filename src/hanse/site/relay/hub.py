"""The coordinator's one port. It takes the sites' standing links, and joins their tunnels.

A tunnel carries the TLS that two parties' own processes have set up between them, with their own
keys. The hub copies those bytes, and can neither read nor alter them.
"""

import asyncio
import secrets
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.net import loopback
from hanse.net.certificates import Certificate
from hanse.site.context import SiteContext
from hanse.site.relay import connecting, messages
from hanse.site.relay.messages import RELEASE, Release
from hanse.site.relay.queue import Attendance, Queue
from hanse.site.relay.streams import SILENCE_SECONDS, Broken, SiteLink, Stream

_MOST_HANDSHAKES = 256
"""Past this many callers that have not proved who they are, the oldest is dropped."""
_MOST_TUNNELS = 8
"""One party of a job may hold this many tunnels to another. It needs one, and a spare."""
_BLOCK_BYTES = 2**18


class Hub:
    """Listens for the federation's sites, and keeps their queue."""

    def __init__(self, context: SiteContext) -> None:
        self._members = context.members
        self._records = context.records
        self._sockets = context.sockets
        self._spawn = context.spawn
        self._queue = Queue(context.members, context.records, context.local.site)
        self._links: dict[str, tuple[SiteLink, Certificate]] = {}
        self._handshakes: dict[socket.socket, None] = {}
        self._tunnels: Counter[tuple[str, messages.Dial]] = Counter()
        self._ringing: dict[tuple[str, bytes], asyncio.Future[Stream]] = {}
        self.renew()
        address = context.local.bind or context.members.address
        try:
            self._port = loopback.listen(*connecting.split(address))
        except InputError as error:
            raise InputError(
                f'{error}. Behind a router or in a container, set bind = "0.0.0.0:PORT" in the '
                "--local file."
            ) from None

    def renew(self) -> None:
        """Take up the certificates as they are now, and hang up on whoever has lost its place."""
        accepted = self._members.accepted
        self._tls = connecting.context(self._members, accepted.values(), listens=True)
        for name, (link, certificate) in list(self._links.items()):
            if name in accepted and accepted[name].parsed == certificate.parsed:
                link.send(self._roster())
            else:
                self._drop(name)
        self._queue.reconsider()

    async def serve(self) -> None:
        """Take connections until cancelled."""

        def welcome(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._spawn(self._serve(COORDINATOR, Stream(reader, writer)))

        loop = asyncio.get_running_loop()
        self._port.setblocking(False)
        own = await asyncio.start_unix_server(welcome, self._sockets / COORDINATOR)
        try:
            while True:
                try:
                    caller, _ = await loop.sock_accept(self._port)
                except OSError as error:
                    self._records.warn(f"Cannot take a connection: {error.strerror}.")
                    await asyncio.sleep(1)
                    continue
                self._spawn(self._identify(caller))
                await asyncio.sleep(0)
        finally:
            own.close()
            self._port.close()

    async def _identify(self, caller: socket.socket) -> None:
        """Serve a caller if it proves that it holds the key of a member."""
        loop = asyncio.get_running_loop()
        if len(self._handshakes) >= _MOST_HANDSHAKES:
            oldest = next(iter(self._handshakes))
            del self._handshakes[oldest]
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        self._handshakes[caller] = None
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        stranger = "Turned away a caller that showed no member's valid certificate."
        try:
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport, _ = await loop.connect_accepted_socket(
                lambda: protocol, caller, ssl=self._tls, ssl_handshake_timeout=SILENCE_SECONDS
            )
        except OSError:
            self._records.warn(stranger)
            return
        finally:
            self._handshakes.pop(caller, None)
        stream = Stream(reader, asyncio.StreamWriter(transport, protocol, reader, loop))
        for name, certificate in self._members.accepted.items():
            if name != COORDINATOR and connecting.shows(stream, certificate):
                await self._serve(name, stream)
                return
        stream.abort()
        self._records.warn(stranger)

    async def _serve(self, name: str, stream: Stream) -> None:
        certificate = self._members.accepted[name]
        purpose = None
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                await stream.send(Release())
                self._compare_releases(name, await stream.receive(Release))
                purpose = await stream.receive(messages.Purpose)
            held = self._members.accepted.get(name)
            if not held or held.parsed != certificate.parsed:
                return
            match purpose:
                case messages.Attend():
                    await self._attend(name, stream, purpose)
                case messages.Dial():
                    await self._connect(name, stream, purpose)
                case messages.Answer(token) if (name, token) in self._ringing:
                    waiting = self._ringing.pop((name, token))
                    if not waiting.done():
                        waiting.set_result(stream)
                        await stream.writer.wait_closed()
        except Broken:
            pass
        finally:
            stream.close()

    def _compare_releases(self, name: str, theirs: Release) -> None:
        if theirs.release != RELEASE:
            trouble = f"it runs {theirs.release}, and the coordinator {RELEASE}"
            self._records.warn(f"Turned {name} away: {trouble}.")
            self._queue.trouble[name] = trouble
            self._queue.reconsider()
            raise ConnectionRefusedError

    async def _attend(self, name: str, stream: Stream, greeting: messages.Attend) -> None:
        """Keep a site's standing link. Of two with one key, the first stays while it lives."""
        if name in self._links:
            self._records.warn(f"Turned away a second site with the key of {name}.")
            await stream.send(messages.Occupied())
            return
        link = SiteLink(stream)
        self._links[name] = link, self._members.accepted[name]
        try:
            link.send(self._roster())
            self._queue.arrive(name, Attendance(link.send, greeting.capacity), greeting.open_jobs)
            self._announce_presence()
            while True:
                message = await link.receive(messages.FromSite)
                if not self._holds(name, link):
                    return
                self._queue.hear(name, message)
        finally:
            if self._holds(name, link):
                self._drop(name)

    def _holds(self, name: str, link: SiteLink) -> bool:
        return name in self._links and self._links[name][0] is link

    def _drop(self, name: str) -> None:
        link, _ = self._links.pop(name)
        link.close()
        self._queue.leave(name)
        self._announce_presence()

    def _announce_presence(self) -> None:
        for link, _ in self._links.values():
            link.send(messages.Presence(list(self._links)))

    def _roster(self) -> messages.Roster:
        accepted = self._members.accepted.items()
        return messages.Roster({name: one.pem for name, one in accepted if name != COORDINATOR})

    async def _connect(self, name: str, near: Stream, dial: messages.Dial) -> None:
        """Have the peer's site answer a tunnel, and then copy between the two ends."""

        def is_wanted() -> bool:
            return self._queue.connects(dial.id, dial.attempt, [name, dial.peer])

        has_room = self._tunnels[name, dial] < _MOST_TUNNELS
        if not (is_wanted() and has_room and dial.peer in self._links):
            return
        token = secrets.token_bytes(16)
        answer = self._ringing[dial.peer, token] = asyncio.get_running_loop().create_future()
        self._tunnels[name, dial] += 1
        try:
            self._links[dial.peer][0].send(messages.Ring(dial.id, dial.attempt, token))
            async with asyncio.timeout(SILENCE_SECONDS):
                far = await answer
            await _splice(near, far, is_wanted)
        finally:
            self._ringing.pop((dial.peer, token), None)
            self._tunnels -= Counter([(name, dial)])


async def _splice(one: Stream, other: Stream, is_wanted: Callable[[], bool]) -> None:
    """Copy both ways until either end closes, or the tunnel's attempt is over."""
    copies = [asyncio.create_task(_copy(one, other)), asyncio.create_task(_copy(other, one))]
    try:
        while is_wanted():
            done, _ = await asyncio.wait(
                copies, timeout=SILENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                break
    finally:
        for copy in copies:
            copy.cancel()
        other.close()


async def _copy(source: Stream, sink: Stream) -> None:
    with suppress(*Broken):
        while (block := await source.reader.read(_BLOCK_BYTES)) and not sink.writer.is_closing():
            sink.writer.write(block)
            await sink.writer.drain()
