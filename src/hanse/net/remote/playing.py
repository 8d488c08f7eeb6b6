"""Plays one party over the network: waits for its peers, restarts after a loss, and says farewell.

There is one way to recover. When a connection that a role needs is lost, both ends go back to the
start of their roles, on a new connection, and the roles go on from their checkpoints. So a cut
cable, a restarted process and a resumed run are all the same case. A leader that can do without a
peer need not go back: it calls `muster`, and greets those who have returned.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from hanse.attestation.settings import Attestation, Snp
from hanse.core.errors import HanseError, InputError, RunError
from hanse.net.channel import Absent, BrokenOff, Channel, Fault, Lost, ProtocolError
from hanse.net.remote import packets
from hanse.net.remote.admissions import AlreadyRunning
from hanse.net.remote.connections import ConnectionManager
from hanse.net.remote.link import Link, LinkContext, Stopped
from hanse.net.remote.packets import MAX_NAMED, Farewell, Hello
from hanse.net.remote.party import LocalParty
from hanse.net.remote.position import Detour, Position, Skip
from hanse.net.settings import UNIX, Timing

T = TypeVar("T")

MAX_SETBACKS = 10
"""The leader gives up after this many restarts with no progress between them."""
_ANNOUNCE_AFTER_SECONDS = 0.5  # A shorter wait is not worth announcing.


class Remote:
    """Runs one party's role over the network, and gives it a channel to each peer."""

    def __init__(
        self,
        party: LocalParty,
        terms: Mapping[str, str],
        model: str | None,
        timing: Timing,
        spool: Path | None,
        warn: Callable[[str], None],
        say: Callable[[str], None],
        position: Position | None = None,
    ) -> None:
        self._party = party
        self._timing = timing
        self._say = say
        in_enclave = isinstance(party.attestation, Snp)
        self._context = LinkContext(
            timing, party.leads, spool, warn, self._told_to_wait, in_enclave
        )
        run = secrets.token_bytes(32)
        self._hello = Hello(
            packets.PROTOCOL, dict(terms), run, model, started=time.time(), position=position
        )
        self._setbacks = 0
        self._links = {peer: Link(peer, self._context) for peer in sorted(party.peers)}
        for link in self._links.values():
            link.drop()
        self.channels = {peer: Channel(peer, link) for peer, link in self._links.items()}
        self.run = self._hello.run
        """This identifies the run. A party that does not lead takes it from the leader."""

    def play(self, role: Callable[[], T], returning: bool = False) -> T:
        """Run the role to its end, starting it again after each loss, and return its result.

        A party that does not lead has finished only when the leader says that all have. `returning`
        says that the party left in the middle of the run, which may have ended since.
        """
        me = self._party.name
        farewell = None
        connections = self._connect()
        try:
            result = self._until_done(role, returning)
            farewell = Farewell("finished", me)
            return result
        except AlreadyRunning:
            raise  # A farewell would stop the run, which belongs to the other process.
        except Exception as error:
            if isinstance(detour := self._admissions.refusal, Detour):
                # Peers that are waiting for us follow when we go back, and so get no farewell.
                farewell = Farewell("failure", detour.party) if isinstance(detour, Skip) else None
                raise detour from None
            farewell = _farewell_for(error, me)
            if isinstance(error, HanseError | OSError):
                raise
            raise RunError(f"{me} failed: {type(error).__name__}: {error}") from error
        finally:
            # With no farewell, as on Ctrl-C, the peers take us for lost, and we may come back.
            connections.close(farewell)

    @contextmanager
    def standing(self) -> Iterator[None]:
        """Keep the connections open for a server, whose role has no end.

        Its peers may outlive it, and so get no farewell when it leaves.
        """
        connections = self._connect()
        try:
            yield
        finally:
            connections.close(None)

    @property
    def refusal(self) -> HanseError | None:
        """Return the reason why this party can never join, if there is one."""
        return self._admissions.refusal

    def attested(self) -> dict[str, Attestation]:
        """Return what each peer that has been admitted so far has had to prove."""
        admitted = self._admissions.latest
        return {
            name: peer.attestation
            for name, peer in self._party.peers.items()
            if peer.attestation and name in admitted
        }

    def muster(self, enough: Callable[[set[str]], bool]) -> list[str]:
        """Wait up to `network.rejoin` for enough peers, and return those newly connected.

        By calling this, a role declares that it can do without some of its peers.
        """
        self._set_needed(False)
        return self._muster(enough, self._timing.rejoin)

    def advanced(self) -> None:
        """Note that the run has made progress, which resets the count of setbacks."""
        self._setbacks = 0

    def _connect(self) -> ConnectionManager:
        """Start to listen and to dial. The caller must close what this returns."""
        connections = ConnectionManager(self._party, self._hello, self._context)
        self._admissions = connections.admissions
        return connections

    def _until_done(self, role: Callable[[], T], returning: bool) -> T:
        needed = 1 if self._party.equal else len(self._links)
        # Equals go on without each other, so one that returns need not wait long to find them.
        key = "rejoin" if returning and self._party.equal else "wait"
        while True:
            seconds = getattr(self._timing, key)
            self._muster(lambda connected: len(connected) >= needed, seconds)
            if refusal := self._admissions.refusal:
                under_way = key == "rejoin" and isinstance(refusal, InputError)
                raise RunError(str(refusal)) if under_way else refusal
            self._set_needed(True)
            absent = [peer for peer, link in self._links.items() if link.ended]
            try:
                if len(absent) == len(self._links):
                    raise Lost
                result = role()
                if not self._party.leads:
                    self._await_farewell()
                return result
            except (Lost, BrokenOff) as error:
                if absent:
                    came = "come" if key == "wait" else "come back"
                    advice = self._advice(key, returning)
                    text = f"{self._describe(absent)} did not {came} within {seconds:g} s"
                    raise Absent(absent[0], f"{text} (network.{key}).{advice}") from None
                if self._party.leads:
                    self._setbacks += 1
                if self._setbacks >= MAX_SETBACKS:
                    raise RunError(f"{MAX_SETBACKS} tries made no headway. {error}") from None
            for link in self._links.values():
                link.drop()
            key = "rejoin"

    def _advice(self, key: str, returning: bool) -> str:
        """Say what the user can do after the wait that `network.KEY` limits has run out."""
        me = self._party.name
        if returning and self._party.equal:
            return (
                f" They may have finished without {me}, which has no final model. Have its "
                f"neighbours join again with --resume, and then {me}: they wait for it, and it "
                "takes up their model and their ledger. If they have not finished either, start "
                "all within that time, or raise it."
            )
        if key == "rejoin":
            return " Start every party again with --resume."
        if returning:
            return " If the run has ended meanwhile, start every party again with --resume."
        return ""

    def _muster(self, enough: Callable[[set[str]], bool], seconds: float) -> list[str]:
        """Wait for enough peers, move their channels to any new links, and return who has one."""
        admissions = self._admissions
        news = self._context.news
        started = time.monotonic()

        def connected() -> set[str]:
            return {peer for peer, (link, _) in admissions.latest.items() if not link.ended}

        with news:
            said: list[str] = []
            while not (enough(connected()) or admissions.refusal):
                waited = time.monotonic() - started
                if waited >= seconds:
                    break
                absent = sorted(self._links.keys() - connected())
                if waited >= _ANNOUNCE_AFTER_SECONDS and absent != said:
                    self._announce(absent)
                    said = absent
                news.wait((seconds if said else min(seconds, _ANNOUNCE_AFTER_SECONDS)) - waited)
            if isinstance(admissions.refusal, AlreadyRunning):
                raise admissions.refusal
            new = sorted(
                peer for peer in connected() if admissions.latest[peer][0] is not self._links[peer]
            )
            for peer in new:
                link, hello = admissions.latest[peer]
                self.channels[peer].transport = self._links[peer] = link
                if not self._party.leads:
                    self.run = hello.run
        return new

    def _set_needed(self, needed: bool) -> None:
        """Set whether the loss of any one link ends the role's waiting on all the others."""
        with self._context.news:
            self._context.alarm = None
            for link in self._links.values():
                link.needed = needed

    def _announce(self, absent: list[str]) -> None:
        self._say(f"Waiting for {self._describe(absent)}.")
        if self._party.leads and not self._party.equal:
            for link, _ in self._admissions.latest.values():
                link.signal(packets.Waiting(absent[:MAX_NAMED]))

    def _told_to_wait(self, parties: list[str]) -> None:
        self._say(f"Waiting for {', '.join(parties)}.")

    def _describe(self, absent: list[str]) -> str:
        """List absent peers for a message, with their addresses and what is known to be wrong."""

        def name(peer: str) -> str:
            address = self._party.peers[peer].address
            trouble = self._admissions.trouble.get(peer) or self._admissions.unreached.get(peer)
            where = f"{peer} at {address}" if address and not address.startswith(UNIX) else peer
            return f"{where} ({trouble})" if trouble else where

        more = f" and {len(absent) - MAX_NAMED} more" if len(absent) > MAX_NAMED else ""
        return ", ".join(map(name, absent[:MAX_NAMED])) + more

    def _await_farewell(self) -> None:
        """Wait until the leader ends the link, and raise unless it says that the run finished."""
        (link,) = self._links.values()
        with self._context.news:
            end = self._context.news.wait_for(lambda: link.ended)
        if end and not (isinstance(end, Stopped) and end.farewell.reason == "finished"):
            raise end


def _farewell_for(error: Exception, me: str) -> Farewell:
    """Return the farewell that tells the peers who caused an error, and in what way."""
    match error:
        case Stopped(farewell=farewell) if farewell.reason != "finished":
            return farewell
        case Fault(party=party):
            return Farewell("protocol" if isinstance(error, ProtocolError) else "absence", party)
    return Farewell("input" if isinstance(error, InputError) else "failure", me)
