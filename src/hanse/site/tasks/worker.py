"""The process that forks for each of a site's tasks. It exits when its site does.

Its input is a socket, over which the site passes one end of a new socket for each task. It never
reads a job, a key or any data, so no task inherits anything of another.
"""

import gc
import os
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import msgspec

from hanse.core.errors import HanseError, InputError
from hanse.site.relay.streams import LENGTH_BYTES, framed
from hanse.site.tasks import messages

_LIKELY_NEEDED = ("dp_accounting",)
"""Most jobs import these. From its second job on, the worker imports them ahead of its forks."""
_QUIET_SECONDS = 0.5
_MOST_ERROR_LENGTH = 20_000


def main() -> None:
    """Fork for each socket that the site passes, until the site is gone."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    _warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the children.
    site = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    unimported = list(_LIKELY_NEEDED)
    jobs = 0
    while True:
        while jobs > 1 and unimported and not select.select([site], [], [], _QUIET_SECONDS)[0]:
            import_module(unimported.pop(0))
        is_job, descriptors, _, _ = socket.recv_fds(site, 1, 1)
        if not descriptors:
            return
        jobs += any(is_job)
        with socket.socket(fileno=descriptors[0]) as connection:
            if not os.fork():
                site.close()
                _Child(connection).live()


def _warm_up() -> None:
    """Do once what every task would do first. None of it may start a thread or draw a secret."""
    import pyarrow
    import scipy.special  # noqa: F401

    from hanse.jobs.horizontal.algorithms.fedavg import roles  # noqa: F401
    from hanse.net.remote import rpc  # noqa: F401
    from hanse.runtime import job_file, kinds
    from hanse.site.tasks import parsing, playing  # noqa: F401

    pyarrow.array([0]).to_numpy()  # This makes Arrow import pandas, if that is installed.
    job_file.machine(None)
    for kind in kinds.KINDS:
        with suppress(InputError):  # The description of the kind's settings is cached all the same.
            job_file.parse({"kind": kind}, {})
    gc.freeze()  # Otherwise each child's collector would touch, and so copy, all of this.


class _Child:
    """Does one task. It ends itself, and all that it has started, when its site hangs up."""

    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self._connection = connection
        self._incoming = connection.makefile("rb")
        self._sending = threading.Lock()

    def live(self) -> NoReturn:
        os.setsid()
        try:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            self._send(messages.Began(os.getpid()))
            task = msgspec.msgpack.decode(self._read_frame(), type=messages.Task)
            watcher = threading.Thread(target=self._answer_site, daemon=True)
            watcher.start()
            self._send(self._do(task))
            watcher.join()
        finally:
            _end_group()

    def _do(self, task: messages.Task) -> messages.Outcome:
        from hanse.site.tasks import parsing, playing

        try:
            match task:
                case messages.Parse():
                    return messages.Done(parsing.submitted(task))
                case messages.Review():
                    return messages.Done(parsing.consider(task))
                case messages.Play():
                    playing.play(task, lambda progress: self._send(messages.Advanced(progress)))
                    return messages.Done()
        except Exception as error:
            if not isinstance(error, HanseError | OSError):
                traceback.print_exc()
            party = "" if isinstance(task, messages.Parse) else task.request.party
            failure = playing.failure(error, party)
            return msgspec.structs.replace(failure, error=failure.error[:_MOST_ERROR_LENGTH])

    def _answer_site(self) -> NoReturn:
        with suppress(OSError, EOFError):
            while True:
                self._read_frame()
                self._send(messages.Alive())
        _end_group()

    def _read_frame(self) -> bytes:
        length = self._incoming.read(LENGTH_BYTES)
        if not length:
            raise EOFError
        return self._incoming.read(int.from_bytes(length))

    def _send(self, news: messages.News) -> None:
        with self._sending:
            self._connection.sendall(framed(msgspec.msgpack.encode(news)))


def _end_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise AssertionError


if __name__ == "__main__":
    main()
