"""One caller's connection, with limits on how long it may keep us waiting and on what it holds.

uvicorn has only a limit on the time between requests, which any byte calls off. So a caller that
stops in its headers or its body, or never reads its answers, would be kept for ever.
"""

import asyncio
import time
from collections import deque
from http import HTTPStatus

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

SILENCE_SECONDS = 10.0
"""How long a caller may send nothing, when it is its turn."""
TURN_SECONDS = 60.0
"""How long it may take over one request. The largest body then needs 1.1 megabits a second."""
MOST_CONNECTIONS = 1000  # a process may usually open 1,024 files
MOST_HEAD_BYTES = 2**15
MOST_PIPELINED = 16


class Connection(HttpToolsProtocol):
    """It is the caller's turn unless a whole request waits for an answer that could be sent."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._turn_began = self._heard_at = time.monotonic()
        self._unanswered = 0  # whole requests; -1 while the rest of a refused one comes in
        self._in_request = self._unread_answers = False
        self._head_bytes = self._unsent_bytes = 0
        self._requests = deque[RequestResponseCycle]()
        self._timer = self.loop.call_later(SILENCE_SECONDS / 10, self._check)
        if len(self.connections) > MOST_CONNECTIONS:
            self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        for request in self._requests:  # uvicorn tells only the last, and the first would write on
            request.disconnected = True
        self._requests.clear()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MOST_HEAD_BYTES:
            limit = f"The headers are over the limit of {MOST_HEAD_BYTES >> 10} KiB."
            self._hang_up(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, limit)

    def pause_writing(self) -> None:
        self._unread_answers = True
        super().pause_writing()

    def resume_writing(self) -> None:
        self._unread_answers = False
        super().resume_writing()

    def on_message_begin(self) -> None:
        if self._unanswered >= MOST_PIPELINED:
            raise OverflowError  # this stops the parser, and uvicorn answers 400 and closes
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
        self._timer = self.loop.call_later(SILENCE_SECONDS / 10, self._check)
        now = time.monotonic()
        unsent_bytes = self.transport.get_write_buffer_size()
        if unsent_bytes < self._unsent_bytes:  # a caller that reads a long answer is not silent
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
        """Say why if a request is under way, and do not wait for the caller to read that."""
        if self._in_request and not self._unanswered and not self.transport.is_closing():
            body = msgspec.json.encode({"error": error})
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self.transport.abort()
