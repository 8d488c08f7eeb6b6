"""The ledger of a job that nobody leads. An entry stands once over two thirds have signed it.

Each peer signs a claim about its own turn, and then one entry of all the claims that it has heard.
Any two sets of over two thirds share more than a third. So two entries can stand for one turn only
if that many have signed both, and each pair of signatures is the proof. Nothing more is agreed: a
turn may have no entry, and one that few saw stand can give way to a later one.
"""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from hanse.core import storage
from hanse.core.settings import PartyName
from hanse.ledger import entries
from hanse.ledger.entries import Hash, PrivacySpent, Step
from hanse.ledger.rules import require

EXPOSED = "exposed.jsonl"

Turn = tuple[Step, Step]
"""A turn is a round and 0, or the last round and the attempt at closing. The opening is (0, 0)."""


class Claim(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Holds what a peer signs about its turn. Its vote for an entry is a claim too.

    A peer may keep every other's claims, so the garbage collector is spared them.
    """

    party: PartyName
    key: bytes = b""
    identity: bytes = b""
    """At the opening, `key` is the peer's key for this ledger. This is its certificate's key, which
    signs for the other."""
    model: Hash | None = None
    averaged: tuple[PartyName, ...] = ()
    spent: PrivacySpent | None = None
    entry: Hash | None = None
    signature: bytes = b""

    def text(self, run: str, turn: Turn) -> bytes:
        """Return the bytes that are signed.

        `run` is the opening's hash or, in the opening's own claims, the job's fingerprint.
        """
        return encode(("hanse shared ledger", run, turn, replace(self, signature=b"")))


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Gathers the claims of one turn."""

    kind: Literal["opening", "step", "closing"]
    previous: Hash | None = None
    job: Hash
    turn: Turn
    claims: list[Claim]

    def hash(self) -> str:
        return sha256(encode(self)).hexdigest()


class Record(storage.Stored, frozen=True, kw_only=True):
    """Holds an entry with the signatures that make it stand."""

    entry: Entry
    signatures: list[tuple[PartyName, bytes]]
    """There are exactly a quorum of these, so that none can go missing unnoticed."""


class Exposure(storage.Stored, frozen=True, kw_only=True):
    """Proves that a peer equivocated, by two versions that it signed for one turn."""

    turn: Turn
    claims: tuple[Claim, Claim]


class Chain:
    """Holds one peer's copy of the shared ledger, and checks each record that is added."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.hashes: list[str] = []
        self.keys: dict[str, bytes] = {}

    @property
    def turn(self) -> Turn:
        return self.records[-1].entry.turn

    @property
    def quorum(self) -> int:
        return quorum(len(self.keys))

    def is_signed(self, claim: Claim, turn: Turn, run: str | None = None) -> bool:
        text = claim.text(run or self.hashes[0], turn)
        return entries.is_signed(self.keys.get(claim.party, b""), claim.signature, text)

    def add(self, record: Record) -> None:
        """Check and append a record. One that is `Unsound` changes nothing."""
        self.append(record, self.check(record))

    def check(self, record: Record) -> Hash:
        """Return the hash of a record's entry, or raise `Unsound` unless it may come next."""
        entry = record.entry
        hashed = entry.hash()
        head = self.hashes[-1] if self.hashes else None
        require(entry.previous == head, "it does not follow the entry before it")
        if entry.turn[1]:
            kind = "closing"
        elif self.records:
            kind = "step"
        else:
            kind = "opening"
        require(entry.kind == kind, "it is of the wrong kind")
        require(_in_order([claim.party for claim in entry.claims]), "its claims are out of order")
        if self.records:
            require(entry.turn > self.turn, "it is out of turn")
        keys = self.keys or _keys_in(entry)
        signers = [name for name, _ in record.signatures]
        is_quorum = _in_order(signers) and len(signers) == quorum(len(keys))
        require(is_quorum, "it lacks its signatures")
        run = self.hashes[0] if self.hashes else hashed
        for name, signature in record.signatures:
            vote = Claim(party=name, entry=hashed).text(run, entry.turn)
            has_voted = entries.is_signed(keys.get(name, b""), signature, vote)
            require(has_voted, f"it is not as {name} signed it")
        for claim in entry.claims:
            signed = self.is_signed(claim, entry.turn) if self.records else opens(claim, entry.job)
            require(signed, f"its claim is not as {claim.party} signed it")
        return hashed

    def append(self, record: Record, hashed: Hash) -> None:
        """Append a record for which `check` has returned this hash."""
        self.keys = self.keys or _keys_in(record.entry)
        self.records.append(record)
        self.hashes.append(hashed)

    def until(self, previous: str | None) -> "Chain":
        """Return a copy that ends with the entry of this hash, or raise `ValueError` if none has
        it."""
        length = self.hashes.index(previous or "") + 1
        shorter = Chain()
        shorter.records = self.records[:length]
        shorter.hashes = self.hashes[:length]
        shorter.keys = self.keys
        return shorter

    def proves(self, exposure: Exposure) -> bool:
        """Say whether an exposure has two validly signed claims of one peer that conflict."""
        one, other = (replace(claim, signature=b"") for claim in exposure.claims)
        rivals = one != other and (one.party, bool(one.entry)) == (other.party, bool(other.entry))
        return rivals and all(self.is_signed(claim, exposure.turn) for claim in exposure.claims)

    def signed_both(self, other: "Chain") -> Iterator[str]:
        """Yield the peers that have signed different entries of the two chains for one turn."""
        theirs = {record.entry.turn: record for record in other.records}
        if self.hashes[0] != other.hashes[0]:
            return
        for record in self.records:
            rival = theirs.get(record.entry.turn, record)
            if rival.entry != record.entry:
                yield from dict(record.signatures).keys() & dict(rival.signatures).keys()


def quorum(peers: int) -> int:
    """Return the fewest signatures that are over two thirds of so many peers."""
    return 2 * peers // 3 + 1


def opens(claim: Claim, job: str) -> bool:
    """Say whether a claim for the opening is signed with the certificate's key that it names."""
    return entries.is_signed(claim.identity, claim.signature, claim.text(job, (0, 0)))


def standing(entry: Entry, votes: Mapping[str, Claim], quorum: int) -> Record | None:
    """Return the entry as a record if a quorum has voted for it, and otherwise `None`."""
    hashed = entry.hash()
    signatures = sorted((name, one.signature) for name, one in votes.items() if one.entry == hashed)
    if len(signatures) < quorum:
        return None
    return Record(entry=entry, signatures=signatures[:quorum])


def exposures(ledger: Path) -> storage.Journal[Exposure]:
    """Return the journal of exposures that lies beside a ledger."""
    return storage.Journal(ledger.with_name(EXPOSED), Exposure, durable=True)


def _keys_in(opening: Entry) -> dict[str, bytes]:
    return {claim.party: claim.key for claim in opening.claims}


def _in_order(names: list[str]) -> bool:
    return bool(names) and names == sorted(set(names))
