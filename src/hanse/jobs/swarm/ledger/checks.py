"""What a peer signs for the ledger, and how it checks all that the others have signed.

In a turn it signs up to three things, each in the form of a `Claim`:
- Its *claim* says what it did in the turn.
- Its *receipt* says which entry came to it along the tree. This binds it to nothing.
- Its *vote* is for one entry, and it never gives a second.
"""

from dataclasses import dataclass
from hashlib import sha256
from typing import Literal, TypeVar

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.json import encode
from msgspec.structs import replace

from hanse.crypto.identity import SIGNATURE_BYTES
from hanse.jobs.swarm.once import once_per_process
from hanse.ledger import entries
from hanse.ledger.entries import Hash
from hanse.ledger.rules import Unsound, require
from hanse.ledger.shared import Chain, Claim, Entry, Record, Turn

T = TypeVar("T")

MOST_CLAIM_BYTES = 2**15
"""A claim's JSON has room for the longest names of all other peers. A larger one is not passed on,
or a cheat could make an honest peer's message too large for its neighbours."""


@dataclass(frozen=True)
class Checked:
    """Holds a record that has passed `Chain.check`, with its entry's hash and its JSON."""

    record: Record
    hash: Hash
    text: bytes


def signed(claim: Claim, key: ec.EllipticCurvePrivateKey, run: str, turn: Turn) -> Claim:
    return replace(claim, signature=entries.sign(key, claim.text(run, turn)))


def receipts_of(run: Hash) -> str:
    """Give what a receipt is signed for in place of the run, so that it is never a valid vote."""
    return f"receipts of {run}"


def opening(record: Record) -> Checked:
    """Check a ledger's first record, or raise `Unsound`."""
    text = encode(record)
    return once_per_process(("opening", text), lambda: Checked(record, Chain().check(record), text))


class TurnChecks:
    """Checks what comes for one turn's entry, which is to follow the last of a chain."""

    def __init__(self, chain: Chain, turn: Turn) -> None:
        self.turn = turn
        self.quorum = chain.quorum
        self._chain = chain
        self._last = chain.records[-1].entry
        self._head = chain.hashes[-1]

    def entry_of(self, claims: list[Claim]) -> Entry:
        """Give the turn's entry with these claims, which are in the order of their peers' names."""
        kind: Literal["closing", "step"] = "closing" if self.turn[1] else "step"
        return Entry(
            kind=kind, previous=self._head, job=self._last.job, turn=self.turn, claims=claims
        )

    def is_claim(self, claim: Claim) -> bool:
        text = encode(claim)
        if claim.entry or len(text) > MOST_CLAIM_BYTES:
            return False
        # A message can hold a number that the ledger's JSON cannot.
        return _read(text, Claim) == claim and self._chain.is_signed(claim, self.turn)

    def is_receipt(self, claim: Claim) -> bool:
        run = receipts_of(self._chain.hashes[0])
        return _names_an_entry(claim) and self._chain.is_signed(claim, self.turn, run)

    def is_vote(self, claim: Claim) -> bool:
        return _names_an_entry(claim) and self._chain.is_signed(claim, self.turn)

    def proposed(self, text: bytes) -> tuple[Entry, Hash]:
        """Read an entry and give its hash. Raise `Unsound` unless it has every member's claim."""

        def check() -> tuple[Entry, Hash]:
            claims = _required(text, Entry).claims
            entry = self.entry_of(claims)
            require(encode(entry) == text, "it is not an entry for this turn")
            self._require_every_member(claims)
            for claim in claims:
                require(self.is_claim(claim), f"its claim is not as {claim.party} signed it")
            return entry, sha256(text).hexdigest()

        return once_per_process(("entry", self._head, self.turn, text), check)

    def receipts(self, text: bytes, entry: Hash) -> list[Claim]:
        """Read receipts. Raise `Unsound` unless every member has signed one for this entry."""

        def check() -> list[Claim]:
            receipts = _required(text, list[Claim])
            self._require_every_member(receipts)
            for one in receipts:
                is_valid = one.entry == entry and self.is_receipt(one)
                require(is_valid, f"its receipt is not as {one.party} signed it")
            return receipts

        return once_per_process(("receipts", entry, text), check)

    def committed(self, text: bytes, entry: Entry, hashed: Hash) -> Checked:
        """Read the signatures of a proposed entry. Raise `Unsound` unless they make it stand."""

        def check() -> Checked:
            record = Record(entry=entry, signatures=_required(text, list[tuple[str, bytes]]))
            return Checked(record, self._chain.check(record), encode(record))

        return once_per_process(("votes", hashed, text), check)

    def _require_every_member(self, claims: list[Claim]) -> None:
        members = [claim.party for claim in self._last.claims]
        require(
            [claim.party for claim in claims] == members, "it has other peers than the last entry"
        )


def _names_an_entry(claim: Claim) -> bool:
    """Say whether a vote or receipt has an entry and nothing more. A record keeps nothing more."""
    bare = Claim(party=claim.party, entry=claim.entry, signature=claim.signature)
    return bool(claim.entry) and claim == bare and len(claim.signature) == SIGNATURE_BYTES


def _read(text: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _required(text: bytes, kind: type[T]) -> T:
    value = _read(text, kind)
    if value is None:
        raise Unsound("it cannot be read")
    return value
