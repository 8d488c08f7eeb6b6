"""Carries the connections of one job's process to its peers, through the coordinator.

The process dials a Unix socket for each peer, and listens at one of its own. What it sends is its
own TLS, which goes through a tunnel in frames. An empty frame says that it closed the connection.

A process that dies sends no empty frame, and its peers' connections are then left open. So they
never learn of the loss, and cannot go on without it in the moment before they are stopped.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from hanse.site.relay import messages
from hanse.site.relay.connecting import Dialler
from hanse.site.relay.streams import Broken, Stream

_BLOCK_BYTES = 2**18
_POLL_SECONDS = 0.02


class Tunnels:
    """The sockets and tunnels of one attempt at a job. `broken` is done once a tunnel is lost."""

    def __init__(
        self,
        id: str,
        attempt: int,
        peers: Collection[str],
        sockets: Path,
        dialler: Dialler,
    ) -> None:
        self.attempt = attempt
        self.listen = sockets / f"{id}-{attempt}"
        self.dial = {peer: sockets / f"{id}-{attempt}-{n}" for n, peer in enumerate(peers)}
        loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[None] = loop.create_future()
        self._is_sound: asyncio.Future[Callable[[], Awaitable[bool]]] = loop.create_future()
        self._id = id
        self._dialler = dialler
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._streams: set[Stream] = set()
        self._has_exited = False
        self._is_closed = False

    async def open(self) -> None:
        for peer, path in self.dial.items():
            self._servers.append(await asyncio.start_unix_server(partial(self._call, peer), path))

    def serve(self, is_sound: Callable[[], Awaitable[bool]]) -> None:
        """Take the function that says whether the process is alive, or has ended in good order."""
        self._is_sound.set_result(is_sound)

    def answer(self, token: bytes) -> None:
        """Take a call that a peer has made."""
        if not self._is_closed:
            self._start(self._carry(messages.Answer(token), None))

    async def drain(self, seconds: float) -> None:
        """Wait for the tunnels to deliver the last bytes of a process that has exited."""
        self._has_exited = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def close(self) -> None:
        self._is_closed = True
        for server in self._servers:
            server.close()
        for task in self._tasks:
            task.cancel()
        for stream in self._streams:
            stream.abort()
        for path in (self.listen, *self.dial.values()):
            path.unlink(missing_ok=True)

    def _call(self, peer: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        near = Stream(reader, writer)
        self._streams.add(near)
        self._start(self._carry(messages.Dial(self._id, self.attempt, peer), near))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _carry(self, purpose: messages.Purpose, near: Stream | None) -> None:
        """Join one connection of the process to a tunnel, until both ends have closed it."""
        try:
            far = await self._dialler.open(purpose)
            self._streams.add(far)
            near = near or await self._reach_process()
            async with asyncio.TaskGroup() as directions:
                directions.create_task(self._send(near, far))
                directions.create_task(self._deliver(far, near))
        except* Broken:
            if not self.broken.done():
                self.broken.set_result(None)
        else:
            far.close()
            self._streams -= {near, far}

    async def _reach_process(self) -> Stream | None:
        """Connect to the process as soon as it listens, unless it exits first."""
        while not self._has_exited:
            with suppress(FileNotFoundError, ConnectionRefusedError):
                near = Stream(*await asyncio.open_unix_connection(self.listen))
                self._streams.add(near)
                return near
            await asyncio.sleep(_POLL_SECONDS)
        return None

    async def _send(self, near: Stream | None, far: Stream) -> None:
        """Copy from the process's socket, `near`, into the tunnel, `far`."""
        while near and (block := await _read(near)):
            await far.write_frame(block)
        is_sound = await asyncio.shield(self._is_sound)
        if not await is_sound():
            raise ConnectionResetError
        await far.write_frame(b"")

    async def _deliver(self, far: Stream, near: Stream | None) -> None:
        while block := await far.read_frame():
            if near and not near.writer.is_closing():
                near.writer.write(block)
                with suppress(ConnectionError):  # The other direction finds out why.
                    await near.writer.drain()
        if near:
            near.close()


async def _read(near: Stream) -> bytes:
    try:
        return await near.reader.read(_BLOCK_BYTES)
    except ConnectionError:
        return b""
