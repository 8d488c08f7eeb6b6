"""Runs one party's work on a Dask cluster.

The party must trust the cluster as it does its own machine: the workers get its keys and rows.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from hanse.core import extras
from hanse.core.errors import InputError, RunError

T = TypeVar("T")

_WAIT_SECONDS = 30
"""How long to wait for the scheduler, and then for its first worker."""


class Cluster:
    """A connection to a Dask scheduler, which remembers the objects already sent to it."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._sent: dict[int, tuple[object, Any]] = {}

    @property
    def cores(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    def submit(self, function: Callable[..., T], task: object, *shared: object) -> Callable[[], T]:
        """Start `function(task, *shared)`, and return a function that waits for its result.

        Each of `shared` is sent only once, however many tasks use it. The scheduler keeps it, and
        so can send it again if a worker is lost.
        """
        for one in shared:
            if id(one) not in self._sent:
                self._sent[id(one)] = one, self._client.submit(partial(_identity, one), pure=False)
        futures = (self._sent[id(one)][1] for one in shared)
        return partial(_result, self._client.submit(partial(function, task), *futures, pure=False))


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """Connect to the cluster at `address`. Raise `InputError` if it is down or has no worker."""
    extras.require("distributed", "dask", "A cluster")
    from distributed import Client

    try:
        client = Client(address, timeout=_WAIT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, TypeError) as error:
        raise InputError(f"Cannot reach the cluster at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, _WAIT_SECONDS)
        except TimeoutError:
            raise InputError(f"The cluster at {address} has no worker.") from None
        yield Cluster(client)


def _identity(thing: T) -> T:
    return thing


def _result(future: Any) -> Any:
    """Wait for a task, and turn the cluster's failures into Hanse's errors."""
    from distributed import CancelledError, KilledWorker

    try:
        return future.result()
    except InputError as error:
        raise InputError(f"On a worker of the cluster: {error}") from None
    except (CancelledError, KilledWorker, OSError) as error:
        raise RunError(f"The cluster has failed: {error}") from None
