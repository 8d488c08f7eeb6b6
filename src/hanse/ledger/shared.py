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
"""A round, and then 0. Or the last round, and which try it is at closing. The opening is (0, 0)."""


class Claim(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a peer says in a turn. Its vote for an entry is one too."""

    party: PartyName
    key: bytes = b""
    identity: bytes = b""
    """At the opening: its key for this ledger, and that of its certificate, which signs for it."""
    model: Hash | None = None
    averaged: list[PartyName] = []
    spent: PrivacySpent | None = None
    entry: Hash | None = None
    signature: bytes = b""

    def text(self, run: str, turn: Turn) -> bytes:
        """`run` is the opening's hash, or in the opening's own claims the job's fingerprint."""
        return encode(("hanse shared ledger", run, turn, replace(self, signature=b"")))


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Literal["opening", "step", "closing"]
    previous: Hash | None = None
    job: Hash
    turn: Turn
    claims: list[Claim]

    def hash(self) -> str:
        return sha256(encode(self)).hexdigest()


class Record(storage.Stored, frozen=True, kw_only=True):
    entry: Entry
    signatures: list[tuple[PartyName, bytes]]
    """Just as many as it takes, so that none can go missing unnoticed."""


class Exposure(storage.Stored, frozen=True, kw_only=True):
    """Two versions that one peer has signed."""

    turn: Turn
    claims: tuple[Claim, Claim]


class Chain:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.hashes: list[str] = []
        self.keys: dict[str, bytes] = {}

    @property
    def turn(self) -> Turn:
        return self.records[-1].entry.turn

    @property
    def quorum(self) -> int:
        return 2 * len(self.keys) // 3 + 1

    def is_signed(self, claim: Claim, turn: Turn, run: str | None = None) -> bool:
        text = claim.text(run or self.hashes[0], turn)
        return entries.is_signed(self.keys.get(claim.party, b""), claim.signature, text)

    def add(self, record: Record) -> None:
        """Raises `Unsound`, and then stays as it was, once it has its opening."""
        entry, hashed = record.entry, record.entry.hash()
        require(
            entry.previous == [None, *self.hashes][-1],
            "it does not follow the entry before it",
        )
        kind = "closing" if entry.turn[1] else "step" if self.records else "opening"
        require(entry.kind == kind, "it is of the wrong kind")
        require(_in_order([claim.party for claim in entry.claims]), "its claims are out of order")
        if self.records:
            require(entry.turn > self.turn, "it is out of turn")
        else:
            self.keys = {claim.party: claim.key for claim in entry.claims}
        signers = [name for name, _ in record.signatures]
        require(_in_order(signers) and len(signers) == self.quorum, "it lacks its signatures")
        for name, signature in record.signatures:
            vote, run = (
                Claim(party=name, entry=hashed, signature=signature),
                [*self.hashes, hashed][0],
            )
            require(self.is_signed(vote, entry.turn, run), f"it is not as {name} signed it")
        for claim in entry.claims:
            signed = self.is_signed(claim, entry.turn) if self.records else opens(claim, entry.job)
            require(signed, f"its claim is not as {claim.party} signed it")
        self.records.append(record)
        self.hashes.append(hashed)

    def until(self, previous: str | None) -> "Chain":
        """A copy that ends with that entry. Raises `ValueError` if it has none such."""
        shorter, length = Chain(), self.hashes.index(previous or "") + 1
        shorter.records, shorter.hashes = self.records[:length], self.hashes[:length]
        shorter.keys = self.keys
        return shorter

    def proves(self, exposure: Exposure) -> bool:
        one, other = (replace(claim, signature=b"") for claim in exposure.claims)
        rivals = one != other and (one.party, bool(one.entry)) == (other.party, bool(other.entry))
        return rivals and all(self.is_signed(claim, exposure.turn) for claim in exposure.claims)

    def signed_both(self, other: "Chain") -> Iterator[str]:
        """Those who have signed different entries of the two chains for one turn."""
        theirs = {record.entry.turn: record for record in other.records}
        for record in self.records if self.hashes[0] == other.hashes[0] else ():
            if (rival := theirs.get(record.entry.turn, record)).entry != record.entry:
                yield from dict(record.signatures).keys() & dict(rival.signatures).keys()


def opens(claim: Claim, job: str) -> bool:
    return entries.is_signed(claim.identity, claim.signature, claim.text(job, (0, 0)))


def standing(entry: Entry, votes: Mapping[str, Claim], quorum: int) -> Record | None:
    hashed = entry.hash()
    signatures = sorted((name, one.signature) for name, one in votes.items() if one.entry == hashed)
    return (
        Record(entry=entry, signatures=signatures[:quorum]) if len(signatures) >= quorum else None
    )


def exposures(ledger: Path) -> storage.Journal[Exposure]:
    return storage.Journal(ledger.with_name(EXPOSED), Exposure, durable=True)


def _in_order(names: list[str]) -> bool:
    return bool(names) and names == sorted(set(names))
