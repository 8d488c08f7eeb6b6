"""Keeps one party connected to its peers: it listens, dials, and watches for silence."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from queue import SimpleQueue
from threading import Event, Thread
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hanse.core.errors import InputError
from hanse.net.channel import Lost
from hanse.net.remote import handshake, packets, proxy
from hanse.net.remote.admissions import Admissions
from hanse.net.remote.link import BEATS, Link, LinkContext
from hanse.net.remote.packets import Farewell, Hello
from hanse.net.remote.party import LocalParty
from hanse.net.remote.position import BETWEEN_POINTS

if TYPE_CHECKING:  # gRPC is slow to import, and a simulation needs none of it.
    from hanse.net.remote import rpc

_REFUSALS = 5
"""A peer must refuse our certificate this many times in a row, to rule out a cut connection."""
_HANDSHAKE_SECONDS = 5
"""A caller that has not proved who it is after this long is reported as turned away."""

_Outgoing = SimpleQueue[Iterable[bytes] | None]
"""This holds the runs of packets that a call is to send, and then `None`."""


class ConnectionManager:
    """Runs the threads that accept, dial and monitor one party's connections."""

    def __init__(self, party: LocalParty, hello: Hello, context: LinkContext) -> None:
        self._party = party
        self._hello = hello
        self._context = context
        self._links: set[Link] = set()
        self._closing = Event()
        self.admissions = Admissions(party, hello, context, self._closing)
        self._listener: rpc.Listener | None = None
        self._quiet_until = 0.0

        peers = party.peers
        if callers := {name: p.certificate for name, p in peers.items() if not p.address}:
            assert party.bind
            own = party.key, party.certificate
            from hanse.net.remote.rpc import Listener

            self._listener = Listener(party.bind, *own, callers, self._serve)
        self._threads = [_start(self._dial, name) for name in peers.keys() - callers.keys()]
        self._threads.append(_start(self._watch))

    def close(self, farewell: Farewell | None) -> None:
        """Send the farewell, if there is one, and close every connection.

        A peer hangs up once it has the farewell, which shows that all before it has arrived.
        """
        news = self._context.news
        with news:
            self._closing.set()
            if farewell:
                finished = farewell.reason == "finished"
                told = [link for link, _ in self.admissions.latest.values()]
                for link in told:
                    if finished:
                        link.queue(farewell)
                    else:
                        link.signal(farewell)
                patience = self._context.timing.silence if finished else 2
                news.wait_for(lambda: all(link.ended for link in told), patience)
            links = list(self._links)
        for link in links:
            link.drop()
            link.hang_up()
        for thread in self._threads:
            thread.join()
        self._report_strangers(0)
        if self._listener:
            self._listener.close()

    def _serve(
        self, peer: str, incoming: Iterator[bytes], hang_up: Callable[[], object]
    ) -> Iterator[bytes]:
        """Handle an incoming call: check its greeting, answer it, and run its link if admitted."""
        link = self._new_link(peer)
        link.hang_up = hang_up
        try:
            yield from self._attest(peer, incoming)
        except (handshake.Interrupted, handshake.Failed, InputError) as error:
            self._note_unattested(peer, error)
            return
        first = next(incoming, None)
        if first is None:
            return
        position = self.admissions.position()
        hello = self.admissions.read_greeting(peer, first) if position != BETWEEN_POINTS else None
        rival = self.admissions.admit_unless_running(link, hello) if hello else None
        admitted = hello and not rival
        if admitted:
            _start(self._listen, link, incoming)
        answer = replace(self._hello, rival_started=rival.started if rival else None)
        yield packets.encode(replace(answer, position=position))
        if admitted:
            yield from link.speak()

    def _dial(self, peer: str) -> None:
        """Keep calling a peer, with a growing pause, until we close or are refused for good."""
        party = self._party
        from hanse.net.remote.rpc import Call

        pause = 0.0
        refusals = 0
        address = party.peers[peer].address
        certificate = party.peers[peer].certificate
        assert address
        via = proxy.choose(address, self.admissions.warn_once)
        while not (self._closing.wait(pause) or self.admissions.refusal):
            link = self._new_link(peer)
            pause = min(2 * pause + 0.05, 1)
            to_send: _Outgoing = SimpleQueue()
            outgoing = chain.from_iterable(iter(to_send.get, None))
            call = Call(address, party.key, party.certificate, certificate, outgoing, via)
            link.hang_up = call.hang_up
            if link.ended:
                call.hang_up()
            first = self._greet(link, call, to_send)
            if first is None:
                failure = call.failure()
                refusals = refusals + 1 if failure.cause == "certificate" else 0
                self._note_failure(peer, failure, refusals)
            elif hello := self.admissions.read_greeting(peer, first):
                if hello.rival_started is not None:
                    self.admissions.give_way(peer, hello.rival_started)
                else:
                    self.admissions.admit(link, hello)
                    self._listen(link, call.incoming)
                    pause = 0.02
            link.drop()
            call.close()

    def _greet(self, link: Link, call: "rpc.Call", to_send: _Outgoing) -> bytes | None:
        """Send our greeting once any attestation has passed, and give the listener's, if any."""
        try:
            for packet in self._attest(link.peer, call.incoming):
                to_send.put([packet])
        except (handshake.Interrupted, handshake.Failed, InputError) as error:
            to_send.put(None)
            for _ in call.incoming:
                pass  # The listener hangs up once it has all that we sent, with any verdict.
            self._note_unattested(link.peer, error)
            return None
        to_send.put(chain([packets.encode(self._hello)], link.speak()))
        to_send.put(None)
        return next(call.incoming, None)

    def _attest(self, peer: str, incoming: Iterator[bytes]) -> Iterator[bytes]:
        """Yield our side of the handshake, if either end of the connection is attested."""
        party = self._party
        own = handshake.End(party.certificate, party.attestation)
        other = handshake.End(party.peers[peer].certificate, party.peers[peer].attestation)
        if own.attestation or other.attestation:
            yield from handshake.exchange(own, other, party.devices, incoming)

    def _note_unattested(self, peer: str, error: Exception) -> None:
        """Record a failed attestation. After a cut or a fault of our hardware, we try again."""
        if isinstance(error, handshake.Failed):
            self.admissions.turn_away(peer, error)
        elif isinstance(error, InputError):
            self.admissions.warn_once(str(error))

    def _note_failure(self, peer: str, failure: "rpc.Failure", refusals: int) -> None:
        """Record why a call did not get through, and give up on a certificate that is refused."""
        if refusals >= _REFUSALS and peer not in self.admissions.latest:
            self.admissions.refuse(
                peer, f"{failure.text}. Do both have the same job and certificates?"
            )
        elif failure.cause != "certificate":
            self.admissions.unreached[peer] = failure.text
        if failure.cause == "proxy":
            self.admissions.warn_once(f"Cannot reach {peer}: {failure.text}.")

    def _listen(self, link: Link, incoming: Iterator[bytes]) -> None:
        """Feed a link the packets that arrive, and then record why it ended."""
        for raw in incoming:
            link.hear(raw)
        link.end(Lost(f"The connection to {link.peer} was cut."))
        self.admissions.note_end(link)

    def _new_link(self, peer: str) -> Link:
        link = Link(peer, self._context)
        with self._context.news:
            self._links.add(link)
            if self._closing.is_set():
                link.drop()
        return link

    def _watch(self) -> None:
        """End the links that have fallen silent, and report callers that were turned away."""
        silence = self._context.timing.silence
        news = self._context.news
        while not self._closing.wait(min(silence / BEATS, 1)):
            with news:
                now = time.monotonic()
                silent = {link for link in self._links if now - link.heard_at > silence}
                self._links -= silent
                news.notify_all()  # Python acts on Ctrl-C only when the main thread wakes.
            for link in silent:
                link.end(Lost(f"{link.peer} has been silent for {silence:g} s (network.silence)."))
                link.hang_up()
            if now > self._quiet_until:
                self._report_strangers(_HANDSHAKE_SECONDS)

    def _report_strangers(self, seconds: float) -> None:
        if self._listener and self._listener.turned_away(seconds):
            # Warn once a minute at most, so that strangers cannot fill the disk.
            self._quiet_until = time.monotonic() + 60
            self._context.warn(
                "Turned away a caller that showed no valid certificate, or was cut off."
            )


def _start(function: Callable[..., None], *arguments: object) -> Thread:
    thread = Thread(target=function, args=arguments, name="link", daemon=True)
    thread.start()
    return thread
