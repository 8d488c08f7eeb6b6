"""Routes messages between any two parties of a star network, through the party at its hub.

The hub sees what it passes on, so that must be public, encrypted or masked.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hanse.net.channel import Channel, broadcast
from hanse.net.wire import Large, Message

M = TypeVar("M", bound=Message)

Post = dict[str, bytes]
"""Payloads, or *parcels*, keyed by a party's name."""


class Parcels(Large, frozen=True):
    """Parcels keyed by recipient on the way to the hub, and by sender on the way from it."""

    parcels: Post


@dataclass(frozen=True)
class Circle:
    """One party's view of the star. All parties in a step make the same call, with the same
    routes."""

    me: str
    hub: str
    channels: Mapping[str, Channel]

    def carry(
        self,
        kind: type[M],
        sender: str,
        recipients: Collection[str],
        mine: M | None,
        most: int | None = None,
    ) -> M | None:
        """Take the sender's message to the recipients. Return it to those, and `None` to others.

        The message may have up to `most` bytes.
        """
        others = [name for name in recipients if name != sender]
        message = mine
        if others and self.me != sender and self.me in (self.hub, *others):
            message = self.source(sender).receive(kind, most=most)
        if others and self.me in (self.hub, sender):
            assert message is not None
            onward = [name for name in others if name != self.hub]
            peers = onward if self.me == self.hub else [self.hub]
            broadcast([self.channels[name] for name in peers], message)
        return message if self.me in recipients else None

    def source(self, sender: str) -> Channel:
        """Give the channel on which another party's messages arrive."""
        return self.channels[sender if self.me == self.hub else self.hub]

    def swap(self, kind: type[Parcels], routes: Collection[tuple[str, str]], mine: Post) -> Post:
        """Send a parcel along each (sender, recipient) route.

        `mine` is this party's parcels by recipient. Return the parcels that it receives, by sender.
        """
        outgoing: dict[str, set[str]] = {}
        incoming: dict[str, list[str]] = {}
        for sender, recipient in routes:
            outgoing.setdefault(sender, set()).add(recipient)
            incoming.setdefault(recipient, []).append(sender)
        post = self._collect(kind, outgoing, mine)
        return self._deliver(kind, incoming, lambda to, senders: {s: post[s][to] for s in senders})

    def publish(
        self,
        kind: type[Parcels],
        senders: Sequence[str],
        recipients: Sequence[str],
        mine: bytes,
        merge: Callable[[list[bytes]], bytes] | None = None,
    ) -> Post:
        """Send each sender's parcel to every recipient but itself. Return those received, by
        sender.

        With `merge`, the hub combines a recipient's parcels into one, under the first sender's
        name.
        """
        post = self._collect(kind, {sender: {sender} for sender in senders}, {self.me: mine})
        others = {to: [sender for sender in senders if sender != to] for to in recipients}

        def bundle(to: str, senders: Sequence[str]) -> Post:
            return {sender: post[sender][sender] for sender in senders}

        if merge is None:
            return self._deliver(kind, others, bundle)
        return self._deliver(
            kind,
            {to: theirs[:1] for to, theirs in others.items()},
            lambda to, first: {first[0]: merge([*bundle(to, others[to]).values()])},
        )

    def _collect(
        self, kind: type[Parcels], outgoing: Mapping[str, Collection[str]], mine: Post
    ) -> dict[str, Post]:
        """Send this party's parcels to the hub. At the hub, return what each party has sent."""
        if self.me != self.hub:
            if self.me in outgoing:
                self.channels[self.hub].send(kind(mine))
            return {}
        return {
            sender: mine if sender == self.me else self._receive(sender, kind, names)
            for sender, names in outgoing.items()
        }

    def _deliver(
        self,
        kind: type[Parcels],
        incoming: Mapping[str, Sequence[str]],
        bundle: Callable[[str, Sequence[str]], Post],
    ) -> Post:
        """Have the hub send each recipient its bundle, and return this party's own."""
        senders = incoming.get(self.me)
        if self.me != self.hub:
            return self._receive(self.hub, kind, senders) if senders else {}
        for recipient, theirs in incoming.items():
            if theirs and recipient != self.me:
                self.channels[recipient].send(kind(bundle(recipient, theirs)))
        return bundle(self.me, senders) if senders else {}

    def _receive(self, peer: str, kind: type[Parcels], names: Collection[str]) -> Post:
        parcels = self.channels[peer].receive(kind).parcels
        self.channels[peer].require(parcels.keys() == set(names), "its parcels are misaddressed")
        return parcels
