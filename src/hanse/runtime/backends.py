"""The interface of a backend, which is where roles are played, and the backend of threads.

A kind of job gives functions that each play one party, and that talk only through the channels in
their context. A `Backend` gives them that context and runs them. Nothing else knows whether a peer
is a thread or another machine. `networked` and `inline` have the other two backends.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from hanse.core import workers
from hanse.core.errors import RunError
from hanse.crypto.identity import introduce
from hanse.events import Left, Warned
from hanse.kind import (
    Emit,
    Job,
    LocalRoles,
    PartyContext,
    PredictionRoles,
    RoleContext,
    Service,
    Table,
)
from hanse.net import threads
from hanse.net.channel import Channel, Closed
from hanse.net.memory import Network, Tap
from hanse.runtime import job_file
from hanse.runtime.folder import RunFolder
from hanse.runtime.recorder import Recorder

Witness = Callable[[str, str, object], None]
"""Is shown a party, the source of something that it has seen (a peer or itself), and that thing."""
StartThread = Callable[[Callable[[], None]], object]
"""Runs a function in a thread of a server. If the function fails, the server stops."""

# With a cluster, this many parties may run at once, so that their work goes to it together.
_TURNS_WITH_A_CLUSTER = 128
_NOT_ATTESTED = "This is a simulation: nothing was attested, and nothing ran in an enclave."


@dataclass(frozen=True)
class Run:
    """All that a backend needs to play a job."""

    job: Job
    local_roles: LocalRoles
    folder: RunFolder
    recorder: Recorder
    begin: Callable[[], None]
    """Makes the folder ready. It must be called before any role starts, and may be called again."""


class Backend(Protocol):
    """A way to play a kind's roles. Every backend must give the same model."""

    @property
    def plays_all_parties(self) -> bool:
        """Whether every party's folder is here, so that a finished run is finished for all."""

    def play(self, run: Run) -> None:
        """Play each local role to its end in its own folder, or raise what made one fail.

        Each role's events go to the recorder, and the last of them is `Left`.
        """

    def predict(
        self, emit: Emit, model: str, parties: Sequence[str], roles: PredictionRoles
    ) -> Table:
        """Play a joint prediction. Once given `emit`, this is a `kind.JointPrediction`."""

    def serve(
        self, service: Service, timeout: float, emit: Emit, start: StartThread
    ) -> AbstractContextManager[PartyContext]:
        """Keep a served model's parties connected, and give the first local party's context."""


@dataclass(frozen=True)
class Simulated:
    """Plays every party on this machine, each in a thread, with every message encoded."""

    tap: Tap | None = None
    witness: Witness = lambda party, source, thing: None

    @property
    def plays_all_parties(self) -> bool:
        return True

    def play(self, run: Run) -> None:
        run.begin()
        if run.job.relies_on_attestation():
            run.recorder.for_party(None, {})(Warned(_NOT_ATTESTED))
        roles = run.local_roles.roles
        identities = introduce(roles, job_file.fingerprint(job_file.agreed(run.job)))

        def play_party(party: str, channels: dict[str, Channel]) -> None:
            emit = run.recorder.for_party(party, channels)
            for peer, channel in channels.items():
                channel.notice = partial(self.witness, party, peer)
            notice = partial(self.witness, party, party)
            folder = run.folder.path / party
            context = RoleContext(identities[party], channels, emit, notice=notice, folder=folder)
            try:
                roles[party](context)
            finally:
                emit(Left())

        links = run.job.mesh(list(roles)) or _star(list(roles))
        turns = _TURNS_WITH_A_CLUSTER if workers.current_cluster() else 0
        network = Network(links, self.tap, turns)
        threads.play(network, {party: partial(play_party, party) for party in roles})

    def predict(
        self, emit: Emit, model: str, parties: Sequence[str], roles: PredictionRoles
    ) -> Table:
        identities = introduce(parties, model.encode())

        def play_party(party: str, channels: dict[str, Channel]) -> Table:
            return roles[party](PartyContext(identities[party], channels, emit))

        network = Network(_star(parties), self.tap)
        tables = threads.play(network, {party: partial(play_party, party) for party in roles})
        return tables[parties[0]]

    @contextmanager
    def serve(
        self, service: Service, timeout: float, emit: Emit, start: StartThread
    ) -> Iterator[PartyContext]:
        first, *others = service.parties
        network = Network(_star(service.parties))
        identities = introduce(service.parties, service.model.encode())

        def context(party: str) -> PartyContext:
            return PartyContext(identities[party], network.channels(party), emit)

        def respond(party: str) -> None:
            try:
                service.responders[party](context(party))
            except Closed:
                if not network.stopped.is_set():
                    raise RunError(f"{first} has hung up on {party}.") from None
            finally:
                network.leave(party)

        for party in others:
            start(partial(respond, party))
        try:
            yield context(first)
        finally:
            network.stop()


def _star(parties: Sequence[str]) -> list[tuple[str, str]]:
    """Link the first party to each of the others."""
    return [(parties[0], other) for other in parties[1:]]
