"""The two places where roles are played: all on this machine, or one of them over the network."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from hanse.core import workers
from hanse.crypto.identity import introduce
from hanse.events import Event, Left, Stepped
from hanse.kind import Emit, Job, LocalRoles, Meeting, RoleContext, Table
from hanse.net import threads
from hanse.net.channel import Channel
from hanse.net.memory import Network, Tap
from hanse.runtime import job_file
from hanse.runtime.endpoint import Endpoint
from hanse.runtime.folder import RunFolder
from hanse.runtime.recorder import Recorder

Parts = Mapping[str, Callable[[Meeting], Table]]
Begin = Callable[[], None]
"""To be called before a role touches its folder."""
Witness = Callable[[str, str, object], None]
"""Is shown a party, whom it has something from or else itself again, and that thing."""

_WAITING_ON_A_CLUSTER = 128  # parties, whose turns then go to it together


class Backend(Protocol):
    @property
    def complete(self) -> bool:
        """Whether every party's folder is here, so that a finished run is finished for all."""

    def perform(
        self, job: Job, local_roles: LocalRoles, run: Path, recorder: Recorder, begin: Begin
    ) -> None: ...

    def stage(self, emit: Emit, model: str, parties: Sequence[str], parts: Parts) -> Table:
        """A `kind.Stage`, once given `emit`."""


@dataclass(frozen=True)
class Simulated:
    tap: Tap | None = None
    witness: Witness = lambda party, peer, thing: None
    complete: bool = True

    def perform(
        self, job: Job, local_roles: LocalRoles, run: Path, recorder: Recorder, begin: Begin
    ) -> None:
        begin()
        identities = introduce(local_roles.roles, job_file.fingerprint(job_file.agreed(job)))

        def part(party: str, channels: dict[str, Channel]) -> None:
            emit = recorder.for_party(party, channels)
            for peer, channel in channels.items():
                channel.notice = partial(self.witness, party, peer)
            notice = partial(self.witness, party, party)
            try:
                local_roles.roles[party](
                    RoleContext(
                        identities[party], channels, emit, notice=notice, folder=run / party
                    )
                )
            finally:
                emit(Left())

        links = job.mesh([*local_roles.roles]) or _star([*local_roles.roles])
        network = Network(
            links, self.tap, _WAITING_ON_A_CLUSTER if workers.current_cluster() else 0
        )
        threads.play(network, {party: partial(part, party) for party in local_roles.roles})

    def stage(self, emit: Emit, model: str, parties: Sequence[str], parts: Parts) -> Table:
        identities = introduce(parties, model.encode())

        def part(party: str, channels: dict[str, Channel]) -> Table:
            return parts[party](Meeting(identities[party], channels, emit))

        network = Network(_star(parties), self.tap)
        return threads.play(network, {party: partial(part, party) for party in parts})[parties[0]]


@dataclass(frozen=True)
class Networked:
    seat: Endpoint
    without: Collection[str] = ()
    complete: bool = False
    resumes: bool = False

    def perform(
        self, job: Job, local_roles: LocalRoles, run: Path, recorder: Recorder, begin: Begin
    ) -> None:
        ((party, role),) = local_roles.roles.items()
        remote = self.seat.connect(run / party, recorder.for_party(None, {}))
        record, folder = recorder.for_party(party, remote.channels), RunFolder(run)
        returning = self.resumes and folder.has_work() and not folder.finished()

        def emit(event: Event) -> None:
            record(event)
            if isinstance(event, Stepped):
                remote.advanced()

        def attempt() -> None:
            begin()
            identity = self.seat.identity(remote.run)
            role(RoleContext(identity, remote.channels, emit, remote.muster, folder=run / party))

        try:
            remote.play(attempt, returning)
        finally:
            emit(Left())

    def stage(self, emit: Emit, model: str, parties: Sequence[str], parts: Parts) -> Table:
        self.seat.check_parties(parties, self.without)
        if len(parties) == 1:
            return Simulated().stage(emit, model, parties, parts)
        remote, (part,) = self.seat.without(self.without).connect(None, emit, model), parts.values()

        def attempt() -> Table:
            identity = replace(self.seat.identity(remote.run), job=model.encode())
            return part(Meeting(identity, remote.channels, emit, remote.muster))

        return remote.play(attempt)


def _star(parties: Sequence[str]) -> list[tuple[str, str]]:
    return [(parties[0], other) for other in parties[1:]]
