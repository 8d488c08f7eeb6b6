"""Spreads big-integer and elliptic-curve work over every core, or over a cluster.

That work holds the GIL, so the workers are processes. They belong to one party: they are given its
keys, and only that party's own role sends their results on. The parties of a simulation share them.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from itertools import chain, islice
from typing import Any, ParamSpec, TypeVar

from hanse.core import cluster
from hanse.core.errors import RunError

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

_IDLE_SECONDS = 30
"""A worker that is idle for this long exits, which frees its keys and tables."""

_cluster: ContextVar[cluster.Cluster | None] = ContextVar("cluster", default=None)


def spread(
    function: Callable[[T], R], tasks: Iterable[T], check: Callable[[], None]
) -> Iterator[R]:
    """Map a function over tasks in parallel, and yield the results in order.

    A task should take about a tenth of a second. `check` is called before each, and may raise to
    stop early. A single task, or a single core, is served in this process.
    """
    import loky  # It is slow to import, and many jobs have no such work.

    remaining = iter(tasks)
    remote = current_cluster()
    first = list(islice(remaining, 2))
    cores = remote.cores if remote else loky.cpu_count()
    if len(first) < 2 or (cores < 2 and not remote):
        for task in chain(first, remaining):
            check()
            yield function(task)
        return

    pending: deque[Callable[[], R]] = deque()
    with nullcontext(remote.submit) if remote else _shared_pool.in_use(cores) as submit:
        for task in chain(first, remaining):
            check()
            pending.append(submit(function, task))
            if len(pending) > 2 * cores:
                yield pending.popleft()()
        yield from (result() for result in pending)


@contextmanager
def on(address: str | None) -> Iterator[None]:
    """Within this context, send work to the cluster at `address`, if there is one.

    A cluster gets keys and rows, so it must get no work from a run that did not name it. Another
    thread therefore uses it only through `with_this_cluster`.
    """
    connection = cluster.connected(address) if address else nullcontext()
    with connection as connected, _using(connected):
        yield


def with_this_cluster(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function use the caller's cluster, if any, in whichever thread it is later called."""
    callers_cluster = current_cluster()

    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        with _using(callers_cluster):
            return function(*arguments, **keywords)

    return call


def current_cluster() -> cluster.Cluster | None:
    """Return the cluster that `on` has connected to, if there is one."""
    return _cluster.get()


def dismiss() -> None:
    """End the workers, which frees their keys and memory, unless another run is using them."""
    _shared_pool.dismiss()


def pieces(items: Sequence[T], size: int) -> Iterable[Sequence[T]]:
    """Cut a sequence into consecutive pieces of `size` items. The last may be shorter."""
    return (items[start : start + size] for start in range(0, len(items), size))


@contextmanager
def _using(chosen: cluster.Cluster | None) -> Iterator[None]:
    token = _cluster.set(chosen)
    try:
        yield
    finally:
        _cluster.reset(token)


class _SharedPool:
    """The one pool of worker processes, which starts when it is first needed."""

    def __init__(self) -> None:
        # The lock is reentrant, since an abandoned `spread` may be collected at any moment.
        self._lock = threading.RLock()
        self._pool: Executor | None = None
        self._users = 0

    @contextmanager
    def in_use(self, cores: int) -> Iterator[Callable[..., Callable[[], Any]]]:
        """Keep the pool alive, and yield a `submit` function like that of `Cluster`."""
        import loky

        with self._lock:
            if not self._pool:
                self._pool = loky.ProcessPoolExecutor(
                    cores,
                    timeout=_IDLE_SECONDS,
                    initializer=_initialise_worker,
                    initargs=(os.getpid(),),
                )
            pool = self._pool
            self._users += 1
        try:
            yield lambda function, task: pool.submit(function, task).result
        except BrokenExecutor:
            with self._lock:
                if self._pool is pool:  # Another run may have started a new one already.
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


_shared_pool = _SharedPool()


def _initialise_worker(parent: int) -> None:
    """Make a new worker ignore signals, and exit when its parent does.

    Ctrl-C reaches every process, as SIGTERM may, and only the parent should act on it.
    """

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
