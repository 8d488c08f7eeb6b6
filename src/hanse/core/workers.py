"""Big-integer and curve work on every core. It holds the interpreter's lock, so it takes processes.

Workers are inside one party's walls: they are given its keys, and nothing from them is sent on
except by that party's own role. The parties of a simulation share them.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager, nullcontext
from itertools import chain, islice
from typing import Any, TypeVar

import loky

from hanse.core import cluster
from hanse.core.errors import RunError

T = TypeVar("T")
R = TypeVar("R")

_IDLE_SECONDS = 30  # after which a worker exits, with its keys and tables


def spread(
    function: Callable[[T], R], tasks: Iterable[T], check: Callable[[], None]
) -> Iterator[R]:
    """Map a function over tasks of about a tenth of a second. `check` may raise to stop early."""
    remaining, away = iter(tasks), current_cluster()
    first, cores = list(islice(remaining, 2)), away.cores if away else loky.cpu_count()
    if len(first) < 2 or (cores < 2 and not away):
        for task in chain(first, remaining):
            check()
            yield function(task)
        return

    pending: deque[Callable[[], R]] = deque()
    with nullcontext(away.submit) if away else _crew.at_work(cores) as submit:
        for task in chain(first, remaining):
            check()
            pending.append(submit(function, task))
            if len(pending) > 2 * cores:
                yield pending.popleft()()
        yield from (result() for result in pending)


@contextmanager
def on(address: str | None) -> Iterator[None]:
    """Within this, the whole process has the cluster at that address for its workers."""
    if not address:
        yield
        return
    with cluster.connected(address) as _crew.cluster:
        try:
            yield
        finally:
            _crew.cluster = None


def current_cluster() -> cluster.Cluster | None:
    return _crew.cluster


def dismiss() -> None:
    """End the workers, with their keys and their memory, unless another run is using them."""
    _crew.dismiss()


def pieces(items: Sequence[T], size: int) -> Iterable[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class _Crew:
    """One pool for the whole process, started when it is first needed."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # an abandoned `spread` may be collected at any moment
        self._pool: Executor | None = None
        self._users = 0
        self.cluster: cluster.Cluster | None = None

    @contextmanager
    def at_work(self, cores: int) -> Iterator[Callable[..., Callable[[], Any]]]:
        with self._lock:
            pool = self._pool = self._pool or loky.ProcessPoolExecutor(
                cores, timeout=_IDLE_SECONDS, initializer=_serve, initargs=(os.getpid(),)
            )
            self._users += 1
        try:
            yield lambda function, task: pool.submit(function, task).result
        except BrokenExecutor:
            self._pool = None
            raise RunError("A worker process was killed, perhaps for want of memory.") from None
        finally:
            with self._lock:
                self._users -= 1

    def dismiss(self) -> None:
        with self._lock:
            if self._pool and not self._users:
                self._pool.shutdown()
                self._pool = None


_crew = _Crew()


def _serve(parent: int) -> None:
    """Ctrl-C reaches every process, as SIGTERM may, and is the parent's to act on. No worker
    outlives it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
