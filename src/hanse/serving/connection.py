"""Limits how long an HTTP caller may keep the server waiting, and how much memory it may hold.

uvicorn has only a limit on the time between requests, which any byte cancels. So a caller that
stops in its headers or its body, or never reads its answers, would be kept for ever.
"""

import asyncio
import time
from collections import deque
from http import HTTPStatus

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

SILENCE_SECONDS = 10.0
"""A caller may send nothing for this long, when it is its turn."""
TURN_SECONDS = 60.0
"""A caller may take this long over one request. The largest body then needs 1.1 Mbit/s."""
MAX_CONNECTIONS = 1000  # A process may usually open 1,024 files.
MAX_HEAD_BYTES = 2**15
"""This limits a request's headers, which uvicorn would otherwise buffer without end."""
MAX_PIPELINED = 16
"""A caller may have this many requests unanswered on one connection."""


class Connection(HttpToolsProtocol):
    """Adds those limits to uvicorn's HTTP protocol.

    Time counts against the caller only in its turn. It is the caller's turn unless a whole request
    is waiting for an answer that could be sent.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._turn_began = self._heard_at = time.monotonic()
        # This counts whole requests. It is -1 while the rest of a refused one comes in.
        self._unanswered = 0
        self._in_request = self._unread_answers = False
        self._head_bytes = self._unsent_bytes = 0
        self._requests = deque[RequestResponseCycle]()
        self._timer = self.loop.call_later(SILENCE_SECONDS / 10, self._check)
        if len(self.connections) > MAX_CONNECTIONS:
            self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        # uvicorn tells only the last request, so an earlier one would go on writing.
        for request in self._requests:
            request.disconnected = True
        self._requests.clear()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            limit = f"The headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB."
            self._hang_up(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, limit)

    def pause_writing(self) -> None:
        self._unread_answers = True
        super().pause_writing()

    def resume_writing(self) -> None:
        self._unread_answers = False
        super().resume_writing()

    def on_message_begin(self) -> None:
        if self._unanswered >= MAX_PIPELINED:
            raise OverflowError  # This stops the parser, and uvicorn answers 400 and closes.
        self._in_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._requests.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_request = False
        self._head_bytes = 0
        self._unanswered += 1
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._turn_began = self._heard_at = time.monotonic()
        self._unanswered -= 1
        self._requests.popleft()
        super().on_response_complete()

    @property
    def _callers_turn(self) -> bool:
        return self._unanswered <= 0 or self._unread_answers

    def _check(self) -> None:
        """Hang up if the caller has been silent or slow for too long in its turn."""
        self._timer = self.loop.call_later(SILENCE_SECONDS / 10, self._check)
        now = time.monotonic()
        unsent_bytes = self.transport.get_write_buffer_size()
        if unsent_bytes < self._unsent_bytes:  # A caller that reads a long answer is not silent.
            self._heard_at = now
        self._unsent_bytes = unsent_bytes
        late = now - self._heard_at > SILENCE_SECONDS or now - self._turn_began > TURN_SECONDS
        if late and self._callers_turn:
            self._hang_up(HTTPStatus.REQUEST_TIMEOUT, "The request did not arrive in time.")

    def _make_room(self) -> None:
        """Drop the caller that has been silent for longest, or else this one."""
        ours = (one for one in self.connections if isinstance(one, Connection))
        silent = min((one for one in ours if one._callers_turn), key=lambda one: one._heard_at)
        self.connections.discard(silent)
        silent._hang_up(HTTPStatus.TOO_MANY_REQUESTS, "Too many connections are open.")

    def _hang_up(self, status: HTTPStatus, error: str) -> None:
        """Close the connection at once, first saying why if a request is under way."""
        if self._in_request and not self._unanswered and not self.transport.is_closing():
            body = msgspec.json.encode({"error": error})
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self.transport.abort()
