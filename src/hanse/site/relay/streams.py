"""Frames on a connection, each a length in four bytes and then that many bytes."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec

from hanse.net import wire

MAX_BYTES = 2**21
"""This limits a frame. It holds the largest job, or the certificates of a thousand members."""
SILENCE_SECONDS = 15
"""A link that carries nothing for this long counts as lost. It is less than the default of
`network.silence`, so that a job is paused before it would go on without a party."""
_BEAT_SECONDS = 4
_MAX_BACKLOG = 100_000
"""A peer that leaves this many messages unread is hung up on."""

LENGTH_BYTES = 4
Broken = (OSError, asyncio.IncompleteReadError, msgspec.DecodeError)
"""These errors mean that a connection is of no more use. A timeout is among them."""


def framed(content: bytes) -> bytes:
    return len(content).to_bytes(LENGTH_BYTES) + content


class Stream:
    """Sends and receives frames, or messages that each fill one."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    async def read_frame(self) -> bytes:
        size = int.from_bytes(await self.reader.readexactly(LENGTH_BYTES))
        if size > MAX_BYTES:
            raise msgspec.DecodeError("The frame is too large")
        return await self.reader.readexactly(size)

    async def write_frame(self, content: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(framed(content))
        await self.writer.drain()

    async def receive(self, expected: Any) -> Any:
        return wire.unpack(await self.read_frame(), expected)

    async def send(self, message: object) -> None:
        await self.write_frame(msgspec.msgpack.encode(message))

    def close(self) -> None:
        """Close the connection once all that was written has been sent."""
        self.writer.close()

    def abort(self) -> None:
        self.writer.transport.abort()


class SiteLink:
    """A standing connection between two sites. Sending never waits, and heartbeats fill pauses."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._outbox: asyncio.Queue[object] = asyncio.Queue()
        self._speaking = asyncio.create_task(self._speak())

    def send(self, message: object) -> None:
        if self._outbox.qsize() >= _MAX_BACKLOG:
            self.close()
        else:
            self._outbox.put_nowait(message)

    async def receive(self, expected: Any) -> Any:
        """Wait for the next message, or raise one of `Broken`."""
        frame = b""
        while not frame:
            await asyncio.sleep(0)  # A peer that never pauses must not hold up the others.
            async with asyncio.timeout(SILENCE_SECONDS):
                frame = await self._stream.read_frame()
        return wire.unpack(frame, expected)

    def close(self) -> None:
        self._speaking.cancel()
        self._stream.abort()

    async def _speak(self) -> None:
        with suppress(*Broken):
            while True:
                frame = b""  # An empty frame is a heartbeat.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_BEAT_SECONDS):
                        frame = msgspec.msgpack.encode(await self._outbox.get())
                await self._stream.write_frame(frame)
