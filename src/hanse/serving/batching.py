"""Requests that come in while one batch is scored make up the next, and share its round trips."""

import asyncio
from collections import deque
from contextlib import suppress

from hanse.core.errors import HanseError, RunError, listing
from hanse.events import Waited
from hanse.kind import Meeting, Service
from hanse.machine import MOST_ROWS
from hanse.serving import forms
from hanse.serving.forms import Form, Row

MOST_WAITING = 20 * MOST_ROWS
_IDLE_SECONDS = 0.2


class Busy(Exception):
    pass


class Batcher:
    """Only its worker touches the links."""

    def __init__(self, service: Service, meeting: Meeting) -> None:
        assert service.desk
        self._service, self._desk, self._meeting = service, service.desk, meeting
        self.form = Form(self._desk, by_id=len(service.parties) > 1 and not self._desk.needs_all)
        self._queue = deque[tuple[list[Row], asyncio.Future[list[Row]]]]()
        self._waiting, self._arrived = 0, asyncio.Event()

    async def answer(self, rows: list[Row]) -> list[Row]:
        """Raises `Busy`, or `RunError` if a party that it needs fails."""
        if self._waiting + len(rows) > MOST_WAITING:
            raise Busy
        self._waiting += len(rows)
        self._queue.append((rows, future := asyncio.Future[list[Row]]()))
        self._arrived.set()
        return await future

    async def work(self) -> None:
        while True:
            if not self._queue:
                self._arrived.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._arrived.wait(), _IDLE_SECONDS)
            rows, takers = list[Row](), []
            while self._queue and len(rows) + len(self._queue[0][0]) <= MOST_ROWS:
                some, future = self._queue.popleft()
                takers.append((future, slice(len(rows), len(rows) + len(some))))
                rows += some
            result = await asyncio.to_thread(self._score, rows)
            self._waiting -= len(rows)
            for future, own in (taker for taker in takers if not taker[0].done()):
                if isinstance(result, RunError):
                    future.set_exception(result)
                else:
                    future.set_result(result[own])

    def _score(self, rows: list[Row]) -> list[Row] | RunError:
        meeting, parties = self._meeting, self._service.parties
        for name in meeting.muster(lambda names: True):
            meeting.emit(Waited(f"{name} is connected."))
        if not rows:
            return []
        try:
            answers = forms.answers(self._desk.answer(self.form.rows(rows), meeting), parties)
        except HanseError as error:
            for channel in meeting.channels.values() if self._desk.needs_all else ():
                channel.hang_up()  # it may be in the middle of an exchange
            self._service.counts["failed"] += len(rows)
            return RunError(f"The model needs {listing(parties)}. {error}")
        whole = sum(len(answer["parties"]) == len(parties) for answer in answers)
        self._service.counts.update(whole=whole, fallback=len(rows) - whole)
        return answers
