"""Play several parties at once, a thread each, and fail as one."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event
from typing import TypeVar

from hanse.core.errors import HanseError, RunError
from hanse.net.channel import Channel, Closed
from hanse.net.memory import Network

T = TypeVar("T")


def play(network: Network, parts: Mapping[str, Callable[[dict[str, Channel]], T]]) -> dict[str, T]:
    """Return each party's result. If one fails, stop the rest and raise the cause."""

    def perform(party: str) -> T:
        everyone.wait()  # a thread is slow to start while others run
        network.turns.get()
        try:
            return parts[party](network.channels(party))
        except BaseException:
            network.stop()
            raise
        finally:
            network.leave(party)
            network.turns.put(None)

    everyone = Event()
    with ThreadPoolExecutor(len(parts), thread_name_prefix="party") as pool:
        try:
            futures = {party: pool.submit(perform, party) for party in parts}
            everyone.set()
            for future in futures.values():
                # A signal may land on any thread, and Python acts on it only when this one wakes.
                while wait([future], timeout=0.2).not_done:
                    pass
        finally:
            network.stop()
            everyone.set()

    failures = [(party, error) for party in futures if (error := futures[party].exception())]
    if failures:
        party, error = min(failures, key=lambda failure: isinstance(failure[1], Closed))
        if isinstance(error, HanseError) or not isinstance(error, Exception):
            raise error
        raise RunError(f"{party} failed: {type(error).__name__}: {error}") from error
    return {party: future.result() for party, future in futures.items()}
