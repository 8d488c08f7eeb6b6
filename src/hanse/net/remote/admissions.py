"""Decides which connections a party keeps, and remembers why each other peer has none.

Only one process may play a party at a time. When a second one calls, the listener pings the first.
If the first answers, it keeps its place. If its link ends instead, the second is taken for its
restart and is admitted.
"""

import time
from threading import Event

from hanse.core.errors import HanseError, InputError
from hanse.net.channel import Lost
from hanse.net.remote import packets
from hanse.net.remote.link import Dropped, Link, LinkContext, Stopped
from hanse.net.remote.packets import Hello
from hanse.net.remote.party import LocalParty
from hanse.net.remote.position import BETWEEN_POINTS, Position, Skip


class AlreadyRunning(InputError):
    """Another process is playing this party. The run belongs to that process, and goes on."""


class NotAdmitted(InputError):
    """The leader will never admit this party, as its job or its certificate is another."""


class Admissions:
    """Keeps one link to one process of each peer. The threads of all connections share it."""

    def __init__(
        self, party: LocalParty, hello: Hello, context: LinkContext, closing: Event
    ) -> None:
        self.latest: dict[str, tuple[Link, Hello]] = {}
        """This holds each peer's last connection whose greeting was accepted."""
        self.trouble: dict[str, str] = {}
        """This says why each peer was last turned away, or why it left."""
        self.unreached: dict[str, str] = {}
        """This says why our last call to each peer did not get through."""
        self.refusal: HanseError | None = None
        """This is set if the leader will never admit us. The leader itself waits for a peer to put
        things right, and is refused only if it is running already, or must leave its point of a
        sweep."""
        self._party = party
        self._hello = hello
        self._context = context
        self._closing = closing
        self._warned: set[str] = set()

    def read_greeting(self, peer: str, raw: bytes) -> Hello | None:
        """Return a peer's greeting, unless it has another job or is at another point of a sweep."""
        try:
            hello = packets.greeting(raw, self._hello)
        except ValueError as error:
            self.turn_away(peer, error)
            return None
        own = self._hello.position
        theirs = hello.position
        if not (own and theirs) or own.point == theirs.point:
            return hello
        with self._context.news:
            self.refusal = self.refusal or own.detour(peer, theirs)
            self._context.news.notify_all()
        return None

    def position(self) -> Position | None:
        """Give our place in a sweep, which we are leaving as soon as a farewell has passed."""
        with self._context.news:
            is_told = any(isinstance(link.ended, Stopped) for link, _ in self.latest.values())
            is_leaving = self._closing.is_set() or is_told
        return BETWEEN_POINTS if self._hello.position and is_leaving else self._hello.position

    def turn_away(self, peer: str, error: Exception) -> None:
        """Refuse a peer, or only warn if another process of it is connected."""
        if peer in self.latest and self.latest[peer][0].connected:
            self.warn_once(f"Turned away a second process of {peer}: {error}.")
        else:
            self.refuse(peer, f"{error}.")

    def admit_unless_running(self, link: Link, hello: Hello) -> Hello | None:
        """Admit a caller, or return the greeting of the live process that holds its place."""
        with self._context.news:
            while link.peer in self.latest:
                held, rival = self.latest[link.peer]
                if held.ended or rival.run == hello.run:
                    break
                if held.answers():
                    self.warn_once(f"Turned away a second process of {link.peer}.")
                    return rival
            self.admit(link, hello)
        return None

    def admit(self, link: Link, hello: Hello) -> None:
        """Make a link the peer's current one, and end any earlier."""
        with self._context.news:
            if link.ended:
                return
            link.heard_at = time.monotonic()  # It may have waited for an earlier link to end.
            if earlier := self.latest.get(link.peer):
                earlier[0].end(Lost(f"{link.peer} has connected anew."))
            self.latest[link.peer] = link, hello
            self.trouble.pop(link.peer, None)
            self.unreached.pop(link.peer, None)
            self._context.news.notify_all()

    def give_way(self, peer: str, rival_started: float) -> None:
        """Leave the party's place to the process that holds it at this peer.

        A later process may have slipped in while one of our connections was down, or two may each
        have reached some of the peers. So the older one keeps trying, if any peer admitted it.
        """
        me = self._party.name
        with self._context.news:
            if self.latest and self._hello.started < rival_started:
                self.trouble[peer] = f"another process is connected there as {me}"
                self.warn_once(f"Another process has taken the place of {me} at {peer}.")
            else:
                self.refusal = AlreadyRunning(
                    f"{me} is running already: another process with its key is connected to "
                    f"{peer}, and carries on. To move {me} here, stop that one first, bring its "
                    "folder, and give --resume."
                )
            self._context.news.notify_all()

    def refuse(self, peer: str, why: str) -> None:
        """Record that a peer cannot be joined. That is final unless this party leads."""
        with self._context.news:
            if not self._party.leads:
                self.refusal = NotAdmitted(f"Cannot join {peer}: {why}")
            elif self.trouble.get(peer) != why.rstrip("."):
                self._context.warn(f"Turned {peer} away: {why}")
            self.trouble[peer] = why.rstrip(".")
            self._context.news.notify_all()

    def warn_once(self, text: str) -> None:
        with self._context.news:
            if text not in self._warned:
                self._warned.add(text)
                self._context.warn(text)

    def note_end(self, link: Link) -> None:
        """Record why a link that was admitted has ended."""
        end = link.ended
        with self._context.news:
            if not (self._party.leads or isinstance(end, Lost)):
                self.refusal = end
            elif isinstance(end, Stopped) and end.farewell.reason == "finished":
                self.trouble[link.peer] = "it has finished"
            elif isinstance(end, Stopped) and self._hello.position:
                self.refusal = self.refusal or Skip(link.peer)
            elif isinstance(end, Stopped):
                self.trouble[link.peer] = "it stopped, and its own output says why"
                self._context.warn(f"{link.peer} has stopped. Its own output says why.")
            elif not (isinstance(end, Dropped) or self._closing.is_set()):
                self._context.warn(str(end))
            self._context.news.notify_all()
