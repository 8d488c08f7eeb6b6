"""Play one party over the network: wait for its peers, start again after a loss, and take leave.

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

from hanse.core.errors import HanseError, InputError, RunError
from hanse.net import packets
from hanse.net.channel import Absent, BrokenOff, Channel, Fault, Lost, ProtocolError
from hanse.net.connections import AlreadyRunning, ConnectionManager, LocalParty
from hanse.net.link import Link, LinkContext, Stopped
from hanse.net.packets import Farewell, Hello
from hanse.net.settings import Timing

T = TypeVar("T")

MAX_SETBACKS = 10
_QUIET_SECONDS = 0.5  # a shorter wait is not worth a word


class Remote:
    def __init__(
        self,
        party: LocalParty,
        terms: Mapping[str, str],
        model: str | None,
        timing: Timing,
        spool: Path | None,
        warn: Callable[[str], None],
        say: Callable[[str], None],
    ) -> None:
        self._party, self._timing, self._say = party, timing, say
        self._context = LinkContext(timing, party.leads, spool, warn, self._told_to_wait)
        run = secrets.token_bytes(32)
        self._hello = Hello(packets.PROTOCOL, dict(terms), run, model, started=time.time())
        self._setbacks = 0
        self._links = {peer: Link(peer, self._context) for peer in sorted(party.peers)}
        for link in self._links.values():
            link.drop()
        self.channels = {peer: Channel(peer, link) for peer, link in self._links.items()}
        self.run = self._hello.run
        """The leader's name for the run."""

    def play(self, role: Callable[[], T], returning: bool = False) -> T:
        """A party that does not lead has finished only when the leader says that all have.

        `returning` says that it left in the middle of the run, which may have ended since.
        """
        me, farewell = self._party.name, None
        self._connections = ConnectionManager(self._party, self._hello, self._context)
        try:
            result = self._until_done(role, returning)
            farewell = Farewell("finished", me)
            return result
        except AlreadyRunning:
            raise  # a farewell would stop the run, which is the other process's
        except Exception as error:
            farewell = _blame(error, me)
            if isinstance(error, HanseError | OSError):
                raise
            raise RunError(f"{me} failed: {type(error).__name__}: {error}") from error
        finally:
            # With no farewell, as on Ctrl-C, the peers take us for lost, and we may come back.
            self._connections.close(farewell)

    @contextmanager
    def standing(self) -> Iterator[None]:
        """For a server, which has no end to its role. Its peers may outlive it, and so are not
        told that it leaves."""
        self._connections = ConnectionManager(self._party, self._hello, self._context)
        try:
            yield
        finally:
            self._connections.close(None)

    @property
    def refusal(self) -> HanseError | None:
        return self._connections.refusal

    def muster(self, enough: Callable[[set[str]], bool]) -> list[str]:
        """A role that calls this can do without some of its peers."""
        self._need_all(False)
        return self._muster(enough, self._timing.rejoin)

    def advanced(self) -> None:
        """Note that a step has been made, so that earlier setbacks are forgiven."""
        self._setbacks = 0

    def _until_done(self, role: Callable[[], T], returning: bool) -> T:
        needed = 1 if self._party.equal else len(self._links)
        # Equals go on without each other. So any that are still at work are there to be found.
        key = "rejoin" if returning and self._party.equal else "wait"
        while True:
            seconds = getattr(self._timing, key)
            self._muster(lambda here: len(here) >= needed, seconds)
            if refusal := self._connections.refusal:
                under_way = key == "rejoin" and isinstance(refusal, InputError)
                raise RunError(str(refusal)) if under_way else refusal
            self._need_all(True)
            absent = [peer for peer, link in self._links.items() if link.ended]
            try:
                if len(absent) == len(self._links):
                    raise Lost
                result = role()
                if not self._party.leads:
                    self._await_the_end()
                return result
            except (Lost, BrokenOff) as error:
                if absent:
                    came = "come" if key == "wait" else "come back"
                    advice = self._way_forward(key, returning)
                    text = f"{self._named(absent)} did not {came} within {seconds:g} s"
                    raise Absent(absent[0], f"{text} (network.{key}).{advice}") from None
                self._setbacks += self._party.leads
                if self._setbacks >= MAX_SETBACKS:
                    raise RunError(f"{MAX_SETBACKS} tries made no headway. {error}") from None
            for link in self._links.values():
                link.drop()
            key = "rejoin"

    def _way_forward(self, key: str, returning: bool) -> str:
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
        connections, news, started = self._connections, self._context.news, time.monotonic()

        def here() -> set[str]:
            return {peer for peer, (link, _) in connections.latest.items() if not link.ended}

        with news:
            said: list[str] = []
            while not (enough(here()) or connections.refusal):
                if (waited := time.monotonic() - started) >= seconds:
                    break
                absent = sorted(self._links.keys() - here())
                if waited >= _QUIET_SECONDS and absent != said:
                    self._announce(said := absent)
                news.wait((seconds if said else min(seconds, _QUIET_SECONDS)) - waited)
            if isinstance(connections.refusal, AlreadyRunning):
                raise connections.refusal
            new = sorted(
                peer for peer in here() if connections.latest[peer][0] is not self._links[peer]
            )
            for peer in new:
                link, hello = connections.latest[peer]
                self.channels[peer].transport = self._links[peer] = link
                self.run = self.run if self._party.leads else hello.run
        return new

    def _need_all(self, needed: bool) -> None:
        with self._context.news:
            self._context.alarm = None
            for link in self._links.values():
                link.needed = needed

    def _announce(self, absent: list[str]) -> None:
        self._say(f"Waiting for {self._named(absent)}.")
        if self._party.leads and not self._party.equal:
            for link, _ in self._connections.latest.values():
                link.signal(packets.Waiting(absent[:8]))

    def _told_to_wait(self, parties: list[str]) -> None:
        self._say(f"Waiting for {', '.join(parties)}.")

    def _named(self, absent: list[str]) -> str:
        def name(peer: str) -> str:
            address = self._party.peers[peer].address
            trouble = self._connections.trouble.get(peer) or self._connections.unreached.get(peer)
            where = f"{peer} at {address}" if address else peer
            return f"{where} ({trouble})" if trouble else where

        more = f" and {len(absent) - 8} more" if absent[8:] else ""
        return ", ".join(map(name, absent[:8])) + more

    def _await_the_end(self) -> None:
        (link,) = self._links.values()
        with self._context.news:
            end = self._context.news.wait_for(lambda: link.ended)
        if end and not (isinstance(end, Stopped) and end.farewell.reason == "finished"):
            raise end


def _blame(error: Exception, me: str) -> Farewell:
    match error:
        case Stopped(farewell=farewell) if farewell.reason != "finished":
            return farewell
        case Fault(party=party):
            return Farewell("protocol" if isinstance(error, ProtocolError) else "absence", party)
    return Farewell("input" if isinstance(error, InputError) else "failure", me)
