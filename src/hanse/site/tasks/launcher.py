"""Starts a site's processes, and makes sure that none outlives its task or its site.

Importing Hanse's runtime takes seconds and much memory. So one worker imports it and forks a
process for each task. It stays while a job may be about to start, and an idle site has none.
"""

import asyncio
import os
import signal
import socket
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from hanse.site.relay.streams import Broken, Stream
from hanse.site.tasks import messages
from hanse.site.views import Progress

_LINGER_SECONDS = 10
"""The worker stays this long after it was last needed, since another job often follows."""
_KILLED = messages.Failed("The job's process was killed.", is_passing=True)


class Process:
    """One task's process."""

    def __init__(self, stream: Stream, advanced: Callable[[Progress], None]) -> None:
        self._stream = stream
        self._advanced = advanced
        self._group: int | None = None
        self._questions: deque[asyncio.Future[None]] = deque()
        self.outcome = asyncio.create_task(self._listen())

    async def is_sound(self) -> bool:
        """Say whether the process is alive now, or else has ended without being killed."""
        answer = asyncio.get_running_loop().create_future()
        self._questions.append(answer)
        with suppress(*Broken):
            await self._stream.write_frame(b"")
        await asyncio.wait([answer, self.outcome], return_when=asyncio.FIRST_COMPLETED)
        return answer.done() or (not self.outcome.cancelled() and self.outcome.result() != _KILLED)

    def interrupt(self) -> None:
        """Ask the process to stop, as Ctrl-C would."""
        if self._group:
            with suppress(ProcessLookupError):
                os.kill(self._group, signal.SIGTERM)

    def kill(self) -> None:
        """End the process and all that it has started."""
        self.outcome.cancel()
        self._stream.abort()
        if self._group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGKILL)

    async def _listen(self) -> messages.Outcome:
        with suppress(*Broken):
            while True:
                match await self._stream.receive(messages.News):
                    case messages.Began(group):
                        self._group = group
                    case messages.Alive():
                        self._questions.popleft().set_result(None)
                    case messages.Advanced(progress):
                        self._advanced(progress)
                    case messages.Done() | messages.Failed() as outcome:
                        return outcome
        return _KILLED


class Launcher:
    """Keeps the worker, and has it fork."""

    def __init__(self) -> None:
        self._worker: tuple[asyncio.subprocess.Process, socket.socket] | None = None
        self._changing = asyncio.Lock()
        self._tasks = 0
        self._needed_at = 0.0

    @asynccontextmanager
    async def running(
        self, task: messages.Task, advanced: Callable[[Progress], None] = lambda progress: None
    ) -> AsyncIterator[Process]:
        """Run a task in a process that lasts no longer than the block."""
        ours, theirs = socket.socketpair()
        stream = Stream(*await asyncio.open_unix_connection(sock=ours))
        process = Process(stream, advanced)
        self._tasks += 1
        try:
            with theirs, suppress(*Broken):  # If the worker has died, the task counts as killed.
                is_job = bytes([isinstance(task, messages.Play)])
                socket.send_fds(await self._channel(), [is_job], [theirs.fileno()])
            with suppress(*Broken):
                await stream.send(task)
            yield process
        finally:
            self._tasks -= 1
            self._needed_at = asyncio.get_running_loop().time()
            process.kill()

    async def do(self, task: messages.Task, tries: int = 3) -> messages.Outcome:
        """Give the outcome of a task that may be done again if its process is killed."""
        for _ in range(tries):
            async with self.running(task) as process:
                outcome = await process.outcome
            if outcome != _KILLED:
                break
        return outcome

    async def tend(self, is_needed: bool) -> None:
        """Have the worker ready if it may be needed, and end it if it has long been idle."""
        now = asyncio.get_running_loop().time()
        if is_needed or self._tasks:
            self._needed_at = now
            await self._channel()
        elif now - self._needed_at > _LINGER_SECONDS:
            await self.close()

    async def close(self) -> None:
        async with self._changing:
            await self._end_worker()

    async def _channel(self) -> socket.socket:
        """Give the socket on which the worker takes tasks, and start one if there is none."""
        async with self._changing:
            if not self._worker or self._worker[0].returncode is not None:
                await self._end_worker()
                ours, theirs = socket.socketpair()
                with theirs:
                    command = sys.executable, "-P", "-m", "hanse.site.tasks.worker"
                    process = await asyncio.create_subprocess_exec(
                        *command, stdin=theirs.fileno(), start_new_session=True
                    )
                self._worker = process, ours
            return self._worker[1]

    async def _end_worker(self) -> None:
        if self._worker:
            process, channel = self._worker
            self._worker = None
            channel.close()
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
