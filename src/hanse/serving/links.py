"""Keeps a served model's parties connected for as long as the server runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from threading import Event

from hanse.core.errors import RunError
from hanse.crypto.identity import introduce
from hanse.events import Warned
from hanse.kind import Emit, Meeting, Service
from hanse.net.channel import Closed, Lost
from hanse.net.memory import Network
from hanse.runtime.endpoint import Endpoint

Start = Callable[[Callable[[], None]], object]
"""This function runs another in a thread. If that one fails, the server stops."""


@contextmanager
def simulated(service: Service, emit: Emit, start: Start) -> Iterator[Meeting]:
    """Run all the model's parties on this machine, and yield the first one's meeting."""
    first, *others = service.parties
    network = Network((first, other) for other in others)
    identities = introduce(service.parties, service.model.encode())

    def attend(name: str) -> None:
        try:
            service.attendants[name](Meeting(identities[name], network.channels(name), emit))
        except Closed:
            if not network.stopped.is_set():
                raise RunError(f"{first} has hung up on {name}.") from None
        finally:
            network.leave(name)

    for name in others:
        start(partial(attend, name))
    try:
        yield Meeting(identities[first], network.channels(first), emit)
    finally:
        network.stop()


@contextmanager
def networked(
    endpoint: Endpoint, timeout: float, service: Service, emit: Emit, start: Start
) -> Iterator[Meeting]:
    """Run one of the model's parties over the network, and yield its meeting.

    No party ever gives up on another: each waits for the other to come back.
    """
    endpoint.check_parties(service.parties)
    remote = endpoint.connect(None, emit, service.model, timeout)
    stopped = Event()

    def meeting() -> Meeting:
        identity = replace(endpoint.identity(remote.run), job=service.model.encode())
        return Meeting(identity, remote.channels, emit, remote.muster)

    def attend(attendant: Callable[[Meeting], None]) -> None:
        (leader,) = remote.channels.values()
        while not stopped.is_set():
            remote.muster(bool)
            if remote.refusal:
                raise remote.refusal
            try:
                with suppress(Lost):
                    leader.check()  # Fail early, before the attendant spends time on keys.
                    attendant(meeting())
            except RunError as error:
                emit(Warned(str(error)))
            leader.hang_up()

    with remote.standing():
        for attendant in service.attendants.values():
            start(partial(attend, attendant))
        try:
            yield meeting()
        finally:
            stopped.set()
