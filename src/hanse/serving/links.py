"""A served model's parties, kept in touch for as long as the server runs."""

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
"""Runs a function in a thread. If that fails, the server stops."""


@contextmanager
def here(service: Service, emit: Emit, start: Start) -> Iterator[Meeting]:
    """All of them on this machine. Gives the first one's place."""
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
def across(
    seat: Endpoint, timeout: float, service: Service, emit: Emit, start: Start
) -> Iterator[Meeting]:
    """One of them, over the network. None ever gives up on another."""
    seat.check_parties(service.parties)
    remote, over = seat.connect(None, emit, service.model, timeout), Event()

    def meeting() -> Meeting:
        identity = replace(seat.identity(remote.run), job=service.model.encode())
        return Meeting(identity, remote.channels, emit, remote.muster)

    def attend(attendant: Callable[[Meeting], None]) -> None:
        (leader,) = remote.channels.values()
        while not over.is_set():
            remote.muster(bool)
            if remote.refusal:
                raise remote.refusal
            try:
                with suppress(Lost):
                    leader.check()  # before an attendant makes keys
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
            over.set()
