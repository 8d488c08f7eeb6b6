"""Runs several parties at once, each in a thread, and stops them all if one fails."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event
from typing import TypeVar

from hanse.core import workers
from hanse.core.errors import HanseError, RunError
from hanse.net.channel import Channel, Closed
from hanse.net.memory import Network

T = TypeVar("T")


def play(network: Network, parts: Mapping[str, Callable[[dict[str, Channel]], T]]) -> dict[str, T]:
    """Return each party's result. If one fails, stop the rest and raise the cause."""

    @workers.with_this_cluster
    def perform(party: str) -> T:
        all_started.wait()  # A thread is slow to start while others run.
        network.turns.get()
        try:
            return parts[party](network.channels(party))
        except BaseException:
            network.stop()
            raise
        finally:
            network.leave(party)
            network.turns.put(None)

    all_started = Event()
    with ThreadPoolExecutor(len(parts), thread_name_prefix="party") as pool:
        try:
            futures = {party: pool.submit(perform, party) for party in parts}
            all_started.set()
            for future in futures.values():
                # A signal may land on any thread, and Python acts on it only when this one wakes.
                while wait([future], timeout=0.2).not_done:
                    pass
        finally:
            network.stop()
            all_started.set()

    errors = {party: future.exception() for party, future in futures.items()}
    failures = [(party, error) for party, error in errors.items() if error]
    if failures:
        # `Closed` only follows from another party's failure, so any other error is the cause.
        party, error = min(failures, key=lambda failure: isinstance(failure[1], Closed))
        if isinstance(error, HanseError) or not isinstance(error, Exception):
            raise error
        raise RunError(f"{party} failed: {type(error).__name__}: {error}") from error
    return {party: future.result() for party, future in futures.items()}


def play_plainly(
    network: Network, parts: Mapping[str, Callable[[dict[str, Channel]], T]]
) -> dict[str, T]:
    """Do as `play` does, but raise a party's own exception rather than one that names the party."""
    try:
        return play(network, parts)
    except RunError as error:
        raise error.__cause__ or error from None
