"""The peers settle a turn's entry along a tree, if they are those of the last entry.

1. The claims go up the tree, and all of them come down. They make the entry.
2. The votes for it go up. If every peer has voted, a quorum of the votes comes down.

A peer sends four messages on average, however many peers there are. It checks that what comes down
has its own signatures as it made them, and that those of its neighbours are valid. So every
signature is checked by the signer's neighbours, and no peer checks all.

A peer that misses a message, or finds a fault, leaves the tree. Its parent and its children then
miss a message too, and `gossip` takes over. A peer waits for its children and then for its parent,
and neighbours that use the tree have the same one, so there is no deadlock.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Annotated

import msgspec

from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger.gossip import Gossip
from hanse.jobs.swarm.neighbours import N, Neighbours, PhaseMessage
from hanse.jobs.swarm.settings import MOST_PEERS
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Chain, Claim, Entry, Record, Turn

PHASES = 4
"""Each of the two steps takes one phase on the way up, and one on the way down."""


class Votes(PhaseMessage, frozen=True):
    """The votes for one entry: those of the sender's branch on the way up, and then a quorum."""

    entry: Hash
    signatures: Annotated[list[tuple[str, bytes]], msgspec.Meta(max_length=MOST_PEERS)]


class Unsettled(Exception):
    """The tree cannot settle this turn."""


class Forged(Unsettled):
    """A neighbour has passed on a signature that is not valid."""


@dataclass(frozen=True)
class Place:
    """This is one peer's place in a tree of some `members`, whose root is the first by name."""

    members: list[str]
    parent: str | None
    children: list[str]
    watched: set[str]
    """The peer checks the signatures of these, which are itself and its neighbours."""

    @classmethod
    def of(cls, graph: Graph, members: list[str], me: str) -> "Place | None":
        """Give the peer's place, unless it is no member or the members are not connected."""
        parents = graph.tree_among(members)
        if me not in members or len(parents) < len(members) - 1:
            return None
        children = [name for name in graph.neighbours[me] if parents.get(name) == me]
        return cls(members, parents.get(me), children, {me, *graph.neighbours[me]})


@dataclass
class Attempt:
    """One peer's try at settling one turn. If it fails, gossip goes on from how far it got."""

    neighbours: Neighbours
    chain: Chain
    turn: Turn
    own: Claim
    vote_for: Callable[[Hash], Claim]
    entry: Entry | None = None
    vote: Claim | None = None
    """Once the peer has voted for `entry`, it must vote for no other in this turn."""
    record: Record | None = None
    _heard: list[PhaseMessage] = field(default_factory=list)
    _valid: list[Claim] = field(default_factory=list)

    def settle(self, place: Place, entry_of: Callable[[list[Claim]], Entry]) -> None:
        """Take both steps and set `record`, or raise `Unsettled`."""
        self.entry = entry_of(self._gather_claims(place))
        self.vote = self.vote_for(self.entry.hash())
        self.record = Record(entry=self.entry, signatures=self._gather_votes(place, self.vote))

    def heard(self) -> Iterator[Claim]:
        """Yield the claims and votes that have come along the tree. Most are unchecked."""
        for message in self._heard:
            if isinstance(message, Gossip):
                yield from message.claims
            elif isinstance(message, Votes):
                for name, signature in message.signatures:
                    yield Claim(party=name, entry=message.entry, signature=signature)

    def _gather_claims(self, place: Place) -> list[Claim]:
        self._valid.append(self.own)
        claims = [self.own]
        for child, message in self._hear(Gossip, place.children).items():
            self._check(child, (claim for claim in message.claims if claim.party in place.watched))
            claims += message.claims
        if place.parent:
            self.neighbours.tell([place.parent], Gossip(self.neighbours.at, claims))
            claims = self._hear(Gossip, [place.parent])[place.parent].claims
            self._check(place.parent, (claim for claim in claims if claim.party in place.watched))
        else:
            self.neighbours.skip(1)
            claims.sort(key=attrgetter("party"))
        if [claim.party for claim in claims] != place.members:
            raise Unsettled
        self.neighbours.tell(place.children, Gossip(self.neighbours.at, claims))
        return claims

    def _gather_votes(self, place: Place, own: Claim) -> list[tuple[str, bytes]]:
        assert own.entry
        self._valid.append(own)
        signatures = [(own.party, own.signature)]
        signatures += self._hear_votes(place, place.children, own.entry)
        if place.parent:
            self.neighbours.tell([place.parent], Votes(self.neighbours.at, own.entry, signatures))
            signatures = self._hear_votes(place, [place.parent], own.entry)
        elif sorted(name for name, _ in signatures) == place.members:
            self.neighbours.skip(1)
            signatures = sorted(signatures)[: self.chain.quorum]
        else:
            raise Unsettled
        signers = [name for name, _ in signatures]
        is_quorum = len(signers) == self.chain.quorum
        if not (is_quorum and signers == sorted(set(signers).intersection(place.members))):
            raise Unsettled
        self.neighbours.tell(place.children, Votes(self.neighbours.at, own.entry, signatures))
        return signatures

    def _hear_votes(self, place: Place, senders: list[str], entry: Hash) -> list[tuple[str, bytes]]:
        signatures = []
        for sender, message in self._hear(Votes, senders).items():
            if message.entry != entry:
                raise Unsettled
            watched = (
                Claim(party=name, entry=entry, signature=signature)
                for name, signature in message.signatures
                if name in place.watched
            )
            self._check(sender, watched)
            signatures += message.signatures
        return signatures

    def _hear(self, kind: type[N], senders: list[str]) -> dict[str, N]:
        messages = self.neighbours.hear(kind, senders)
        self._heard += messages.values()
        if len(messages) < len(senders):
            raise Unsettled
        return messages

    def _check(self, sender: str, claims: Iterable[Claim]) -> None:
        """Check the signatures of these claims, but for those that the peer knows to be valid."""
        for claim in claims:
            if claim not in self._valid:
                if not self.chain.is_signed_afresh(claim, self.turn):
                    raise Forged(f"{sender} passed on a signature that is not {claim.party}'s.")
                self._valid.append(claim)
