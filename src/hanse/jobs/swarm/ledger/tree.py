"""The peers settle a turn's entry along a tree, if they are those of the last entry.

1. The claims go up the tree, and all of them come down. They make the entry.
2. The votes for it go up. If every peer has voted, a quorum of the votes comes down.

A peer sends four messages on average, however many peers there are. It checks that what comes down
has its own signatures as it made them, and that those of its neighbours are valid. So every
signature is checked by the signer's neighbours, and no peer checks all. The other claims it only
hashes, stores and passes on, as the JSON that the root has made of them.

A peer that misses a message, or finds a fault, leaves the tree. Its parent and its children then
miss a message too, and `gossip` takes over. A peer waits for its children and then for its parent,
and neighbours that use the tree have the same one, so there is no deadlock.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from operator import attrgetter
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from hanse.jobs.swarm.graph import Graph
from hanse.jobs.swarm.ledger.copy import Signers, Unread
from hanse.jobs.swarm.ledger.gossip import Gossip
from hanse.jobs.swarm.neighbours import N, Neighbours, PhaseMessage
from hanse.jobs.swarm.settings import MOST_PEERS
from hanse.ledger.entries import Hash
from hanse.ledger.shared import Claim, Entry, Record, Turn

PHASES = 4
"""Each of the two steps takes one phase on the way up, and one on the way down."""


T = TypeVar("T")


class Proposal(PhaseMessage, frozen=True):
    """Each member's claim as JSON, in the order of their names. The claims went up as `Gossip`."""

    claims: Annotated[list[bytes], msgspec.Meta(max_length=MOST_PEERS)]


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
    """The peer checks the signatures of these, which are itself and its neighbours among them."""

    @classmethod
    def of(cls, graph: Graph, members: list[str], me: str) -> "Place | None":
        """Give the peer's place, unless it is no member or the members are not connected."""
        parents = graph.tree_among(members)
        if me not in members or len(parents) < len(members) - 1:
            return None
        children = [name for name in graph.neighbours[me] if parents.get(name) == me]
        return cls(
            members, parents.get(me), children, {me, *graph.neighbours[me]}.intersection(members)
        )


@dataclass
class Attempt:
    """One peer's try at settling one turn. If it fails, gossip goes on from how far it got."""

    neighbours: Neighbours
    signers: Signers
    turn: Turn
    own: Claim
    vote_for: Callable[[Hash], Claim]
    entry: bytes = b""
    """This is the JSON of the entry, once its claims have come down."""
    vote: Claim | None = None
    """Once the peer has voted for `entry`, it must vote for no other in this turn."""
    record: Unread | None = None
    _heard: list[PhaseMessage] = field(default_factory=list)
    _valid: list[Claim] = field(default_factory=list)

    def settle(self, place: Place, empty: Entry) -> None:
        """Fill an entry that has no claims yet and set `record`, or raise `Unsettled`."""
        self.entry = encode(replace(empty, claims=[_as_it_is(self._gather_claims(place))]))
        hashed = sha256(self.entry).hexdigest()
        self.vote = self.vote_for(hashed)
        record = Record(
            entry=_as_it_is(self.entry), signatures=self._gather_votes(place, self.vote)
        )
        self.record = Unread(self.turn, hashed, encode(record))

    def heard(self) -> Iterator[Claim]:
        """Yield the claims and votes that have come along the tree. Most are unchecked."""
        for message in self._heard:
            if isinstance(message, Gossip):
                yield from message.claims
            elif isinstance(message, Proposal):
                yield from filter(None, (read(text, Claim) for text in message.claims))
            elif isinstance(message, Votes):
                for name, signature in message.signatures:
                    yield Claim(party=name, entry=message.entry, signature=signature)

    def _gather_claims(self, place: Place) -> bytes:
        """Take step 1, and give the JSON of all the claims with commas between them."""
        self._valid.append(self.own)
        claims = [self.own]
        for child, message in self._hear(Gossip, place.children).items():
            self._check(child, (claim for claim in message.claims if claim.party in place.watched))
            claims += message.claims
        if place.parent:
            self.neighbours.tell([place.parent], Gossip(self.neighbours.at, claims))
            texts = self._hear(Proposal, [place.parent])[place.parent].claims
            self._check(place.parent, _watched_claims(place, texts))
        elif sorted(claim.party for claim in claims) == place.members:
            self.neighbours.skip(1)
            texts = list(map(encode, sorted(claims, key=attrgetter("party"))))
        else:
            raise Unsettled
        joined = b",".join(texts)
        if b"\n" in joined:  # It would end the record's line in the file.
            raise Unsettled
        self.neighbours.tell(place.children, Proposal(self.neighbours.at, texts))
        return joined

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
            signatures = sorted(signatures)[: self.signers.quorum]
        else:
            raise Unsettled
        signers = [name for name, _ in signatures]
        is_quorum = len(signers) == self.signers.quorum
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
                if not self.signers.have_signed(claim, self.turn):
                    raise Forged(f"{sender} passed on a signature that is not {claim.party}'s.")
                self._valid.append(claim)


def read(text: bytes, kind: type[T]) -> T | None:
    """Read JSON that came along the tree, or give `None` unless it is as Hanse writes it."""
    try:
        value = msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return value if encode(value) == text else None


def _watched_claims(place: Place, texts: list[bytes]) -> Iterator[Claim]:
    """Read the claims that the peer checks. Raise `Unsettled` unless each is in its place."""
    if len(texts) != len(place.members):
        raise Unsettled
    for name in sorted(place.watched):
        claim = read(texts[bisect_left(place.members, name)], Claim)
        if not claim or claim.party != name:
            raise Unsettled
        yield claim


def _as_it_is(text: bytes) -> Any:
    """Give a value that stands for this JSON, and is encoded by copying it."""
    return msgspec.Raw(text)
