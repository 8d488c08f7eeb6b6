"""A server from start to end: check where it listens, link its parties, and run its threads."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread

import uvicorn

from hanse.core.errors import InputError
from hanse.events import Warned
from hanse.kind import Emit, Inputs, Service
from hanse.machine import Serving
from hanse.net.loopback import is_loopback, listen, url_of
from hanse.runtime.endpoint import Endpoint
from hanse.serving import links
from hanse.serving.batching import Batcher
from hanse.serving.connection import Connection
from hanse.serving.routes import Routes

_FEWEST_TOKEN_BYTES = 16
_CHORES_SECONDS = 0.5
_LAST_ANSWERS_SECONDS = 10


@dataclass(frozen=True)
class Server:
    url: str
    _failure: Future[None] = field(default_factory=Future, repr=False)
    _told: Event = field(default_factory=Event, repr=False)

    def wait(self) -> None:
        """Until it fails, and then raise why."""
        while wait([self._failure], 0.2).not_done:  # Python acts on a signal only on waking
            pass
        self._told.set()
        self._failure.result()

    def _start(self, work: Callable[[], None]) -> Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                with suppress(InvalidStateError):
                    self._failure.set_exception(error)

        (thread := Thread(target=guarded, name="server", daemon=True)).start()
        return thread


@contextmanager
def running(
    service: Service, inputs: Inputs, seat: Endpoint | None, host: str, port: int, emit: Emit
) -> Iterator[Server]:
    keys, desk, over = inputs.serving, service.desk, Event()
    token = _token(keys, host)
    if desk and desk.protection == "none":
        emit(Warned("This model was trained with no protection."))
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        server = Server(url_of(listener, "https" if keys.certificate else "http"))
        timeout = keys.timeout or (desk.timeout if desk else 1)
        meeting = stack.enter_context(
            links.across(seat, timeout, service, emit, server._start)
            if seat
            else links.here(service, emit, server._start)
        )
        batcher = Batcher(service, meeting) if desk else None
        web = uvicorn.Server(_configured(Routes(service, meeting, batcher, token), keys))

        def periodic_tasks() -> None:
            while not over.wait(_CHORES_SECONDS):
                for chore in service.periodic_tasks:
                    chore()

        server._start(periodic_tasks)
        thread = server._start(lambda: _run(web, listener, batcher))
        try:
            yield server
        finally:
            over.set()
            web.should_exit = True
            thread.join()
        if server._failure.done() and not server._told.is_set():
            server.wait()


def _token(keys: Serving, host: str) -> bytes | None:
    if not (is_loopback(host) or (keys.token and keys.certificate)):
        raise InputError(
            f"Other machines can reach {host}, so it takes a token and TLS. Set serve.token, "
            "serve.certificate and serve.key in a file, and give that as --local."
        )
    try:
        token = Path(keys.token).read_bytes().strip() if keys.token else None
    except OSError as error:
        raise InputError(f"serve.token must be a file that holds it: {error.strerror}.") from None
    if token is not None and not (len(token) >= _FEWEST_TOKEN_BYTES and token.isascii()):
        raise InputError(f"The token needs {_FEWEST_TOKEN_BYTES} ASCII characters or more.")
    return token


def _configured(routes: Routes, keys: Serving) -> uvicorn.Config:
    config = uvicorn.Config(
        routes.app(),
        ssl_certfile=keys.certificate,
        ssl_keyfile=keys.key,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=Connection,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_LAST_ANSWERS_SECONDS,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"Cannot use serve.certificate and serve.key: {error}") from None
    return config


def _run(web: uvicorn.Server, listener: socket.socket, batcher: Batcher | None) -> None:
    async def both() -> None:
        work = [web.serve([listener]), *([batcher.work()] if batcher else [])]
        tasks = list(map(asyncio.create_task, work))
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    with asyncio.Runner(loop_factory=web.config.get_loop_factory()) as runner:
        runner.run(both())
