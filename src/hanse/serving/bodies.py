"""The bodies of requests as they come in, within one budget of memory for all."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

MOST_BYTES = 2**23
BUDGET_BYTES = 8 * MOST_BYTES
SMALL_BYTES = 2**16
"""A body up to this size does not count. The limit on connections bounds those."""


class Bodies:
    """Over the budget, the body that has stood still for longest gives way. If the newest did,
    a few stalled callers would shut out all the others."""

    def __init__(self) -> None:
        # By the timeout that can end its reading, with the one that grew last at the end.
        self._large: dict[asyncio.Timeout, bytearray] = {}

    async def read(self, request: Request) -> bytearray:
        body, reading = bytearray(), asyncio.timeout(None)
        try:
            async with reading:
                async for chunk in request.stream():
                    if reading.when() is not None:
                        raise TimeoutError  # it gave way just as this chunk came
                    body += chunk
                    self._count(reading, body)
        except TimeoutError:
            busy = "Too many large requests are coming in at once."
            raise HTTPException(429, busy, {"Retry-After": "1"}) from None
        except ClientDisconnect:
            raise HTTPException(408, "The request did not arrive in time.") from None
        finally:
            self._large.pop(reading, None)
        return body

    def _count(self, reading: asyncio.Timeout, body: bytearray) -> None:
        if len(body) > MOST_BYTES:
            raise HTTPException(413, f"The body is over the limit of {MOST_BYTES >> 20} MiB.")
        if len(body) <= SMALL_BYTES:
            return
        self._large.pop(reading, None)
        self._large[reading] = body
        while sum(map(len, self._large.values())) > BUDGET_BYTES:
            stillest = next(iter(self._large))
            self._large.pop(stillest).clear()
            stillest.reschedule(0)
