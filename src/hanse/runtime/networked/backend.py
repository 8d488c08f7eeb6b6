"""Plays one party over the network: in a run, in a prediction, or behind a server."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from hanse.core.errors import RunError
from hanse.events import Attested, Event, Folded, Left, Stepped, Warned
from hanse.kind import (
    Emit,
    PartyContext,
    PredictionRoles,
    RoleContext,
    Service,
    Table,
)
from hanse.net.channel import Lost
from hanse.net.remote.playing import Remote
from hanse.runtime.backends import Run, Simulated, StartThread
from hanse.runtime.networked.endpoint import Endpoint


@dataclass(frozen=True)
class Networked:
    """Plays one party, whose peers are on other machines."""

    endpoint: Endpoint
    without: Collection[str] = ()
    """The parties that a prediction does without."""
    resumes: bool = False

    @property
    def plays_all_parties(self) -> bool:
        return False

    def play(self, run: Run) -> None:
        ((party, role),) = run.local_roles.roles.items()
        folder = run.folder.path / party
        remote = self.endpoint.connect(folder, run.recorder.for_party(None, {}))
        record = run.recorder.for_party(party, remote.channels)
        returning = self.resumes and run.folder.has_work() and not run.folder.finished()

        def emit(event: Event) -> None:
            record(event)
            if self.endpoint.relay:
                self.endpoint.relay.watch(event)
            if isinstance(event, Stepped | Folded):
                remote.advanced()

        def attempt() -> None:
            run.begin()
            identity = self.endpoint.identity(remote.run)
            try:
                role(RoleContext(identity, remote.channels, emit, remote.muster, folder=folder))
            finally:
                for peer, proved in remote.attested().items():
                    emit(Attested(peer, proved.kind, proved.measurement, proved.root))

        try:
            remote.play(attempt, returning)
        finally:
            emit(Left())

    def predict(
        self, emit: Emit, model: str, parties: Sequence[str], roles: PredictionRoles
    ) -> Table:
        self.endpoint.check_parties(parties, self.without)
        if len(parties) == 1:
            return Simulated().predict(emit, model, parties, roles)
        (role,) = roles.values()
        remote = self.endpoint.without(self.without).connect(None, emit, model)
        return remote.play(lambda: role(self._context(remote, model, emit)))

    @contextmanager
    def serve(
        self, service: Service, timeout: float, emit: Emit, start: StartThread
    ) -> Iterator[PartyContext]:
        """No party of a server ever gives up on another: each waits for the other to come back."""
        self.endpoint.check_parties(service.parties)
        remote = self.endpoint.connect(None, emit, service.model, timeout)
        stopped = threading.Event()

        def respond(responder: Callable[[PartyContext], None]) -> None:
            (leader,) = remote.channels.values()
            while not stopped.is_set():
                remote.muster(bool)
                if remote.refusal:
                    raise remote.refusal
                try:
                    with suppress(Lost):
                        leader.check()  # Fail early, before the responder spends time on keys.
                        responder(self._context(remote, service.model, emit))
                except RunError as error:
                    emit(Warned(str(error)))
                leader.hang_up()

        with remote.standing():
            for responder in service.responders.values():
                start(partial(respond, responder))
            try:
                yield self._context(remote, service.model, emit)
            finally:
                stopped.set()

    def _context(self, remote: Remote, model: str, emit: Emit) -> PartyContext:
        """Give the context for using a model, whose messages are bound to it and not to a job."""
        identity = replace(self.endpoint.identity(remote.run), job=model.encode())
        return PartyContext(identity, remote.channels, emit, remote.muster)
