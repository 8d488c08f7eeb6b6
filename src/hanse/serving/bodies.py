"""Reads the bodies of requests, within one budget of memory for them all."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

MAX_BYTES = 2**23
"""One body may be 8 MiB."""
BUDGET_BYTES = 8 * MAX_BYTES
"""All the large bodies that are being read may hold this much together."""
SMALL_BYTES = 2**16
"""A body up to this size is outside the budget. The limit on connections bounds those."""


class Bodies:
    """Tracks the large bodies that are being read.

    Over the budget, the body that has stalled for longest is refused. If the newest were, a few
    stalled callers would shut out all the others.
    """

    def __init__(self) -> None:
        # Each body's key is the timeout that can end its reading. The last to grow is at the end.
        self._large: dict[asyncio.Timeout, bytearray] = {}

    async def read(self, request: Request) -> bytearray:
        """Return a request's body, or raise the `HTTPException` that refuses it."""
        body = bytearray()
        reading = asyncio.timeout(None)
        try:
            async with reading:
                async for chunk in request.stream():
                    if reading.when() is not None:
                        raise TimeoutError  # The body was refused just as this chunk came.
                    body += chunk
                    self._enforce_limits(reading, body)
        except TimeoutError:
            busy = "Too many large requests are coming in at once."
            raise HTTPException(429, busy, {"Retry-After": "1"}) from None
        except ClientDisconnect:
            raise HTTPException(408, "The request did not arrive in time.") from None
        finally:
            self._large.pop(reading, None)
        return body

    def _enforce_limits(self, reading: asyncio.Timeout, body: bytearray) -> None:
        if len(body) > MAX_BYTES:
            raise HTTPException(413, f"The body is over the limit of {MAX_BYTES >> 20} MiB.")
        if len(body) <= SMALL_BYTES:
            return
        self._large.pop(reading, None)
        self._large[reading] = body
        while sum(map(len, self._large.values())) > BUDGET_BYTES:
            stalled = next(iter(self._large))
            self._large.pop(stalled).clear()
            stalled.reschedule(0)
