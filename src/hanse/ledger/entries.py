"""The format of `ledger.jsonl`, and the bytes that its hashes and signatures cover.

An entry is the same in every copy, and holds the Merkle root of a `Line` for each party that it
concerns. The keeper's copy has all those lines. Any other has only its own, with the proof: so
nobody else learns what a member is paid. Numbers are decimals, whose text is exact.
"""

import secrets
from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from msgspec.json import encode
from msgspec.structs import replace

from hanse.core import storage
from hanse.core.settings import PartyName
from hanse.crypto import merkle

FILE = "ledger.jsonl"
NOTHING = Decimal(0)

Hash = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Step = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
Occasion = Literal["opening", "step", "forfeit", "shares", "closing"]

_CURVE = ec.SECP256R1()
_ECDSA = ec.ECDSA(hashes.SHA256())


class _Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Every part of an entry derives from this, which refuses decimals that are infinite or
    absurd."""

    def __post_init__(self) -> None:
        for value in msgspec.structs.astuple(self):
            if type(value) is Decimal and not (value.is_finite() and abs(value.adjusted()) < 60):
                raise ValueError("a number is out of range")


class PaymentBudget(_Part, frozen=True, kw_only=True):
    """Says how much the keeper may pay, for each step or for the run, and if pay can be
    forfeited."""

    step_budget: Decimal = NOTHING
    run_budget: Decimal = NOTHING
    forfeits: bool = False

    @property
    def pays(self) -> bool:
        return bool(self.step_budget or self.run_budget)


class Terms(_Part, frozen=True, kw_only=True):
    """States what holds from an opening on. A resume with another job or other keys opens again."""

    job: Hash
    keeper: PartyName
    key: bytes
    budget: PaymentBudget = msgspec.field(name="purse")  # Ledgers are signed with this name.
    simulated: str = ""
    """This says what was only simulated, if the run was played inline."""


class PrivacySpent(_Part, frozen=True, kw_only=True):
    """Gives the differential privacy that has been spent so far."""

    epsilon: Decimal
    delta: Decimal

    def __post_init__(self) -> None:
        # Merely comparing a signalling NaN raises, so a party could stop others by sending one.
        if self.epsilon.is_snan() or self.delta.is_snan():
            raise ValueError("The privacy spent is not a number")


class Line(_Part, frozen=True, kw_only=True):
    """Holds one party's part of an entry, which only that party and the keeper see."""

    party: PartyName
    key: bytes = b""
    """At an opening, this is the party's public key."""
    pay: Decimal = NOTHING
    """This is what the entry pays the party. At a closing, it is all that the party is owed."""
    rho: Decimal | None = None
    spent: PrivacySpent | None = None
    model: Hash | None = None
    """At a closing, this is the checksum of the party's model file."""
    nonce: bytes = msgspec.field(default_factory=lambda: secrets.token_bytes(15))
    """Without this, a neighbour in the Merkle tree could test guesses of the line."""
    signature: bytes = b""


class Entry(_Part, frozen=True, kw_only=True):
    """Holds the part of a record that is the same in every copy, and that the keeper signs."""

    kind: Occasion
    previous: Hash | None = None
    time: Annotated[str, msgspec.Meta(pattern=r"\A[0-9TZ:-]{20}\Z")]
    terms: Terms | None = None
    step: Step = 0
    parties: list[PartyName] = []
    """These are the parties with a line. An opening or a closing concerns all, and lists none."""
    model: Hash | None = None
    spent: PrivacySpent | None = None
    root: bytes


class Record(storage.Stored, frozen=True, kw_only=True):
    """Holds an entry as one copy stores it: with the keeper's signature, and the lines it may
    see."""

    entry: Entry
    signature: bytes
    lines: list[Line]
    proof: list[bytes]

    def hash(self) -> str:
        return sha256(encode(self.entry) + self.signature).hexdigest()

    def root(self) -> bytes:
        """Return the Merkle root that this copy's lines and proof give."""
        if self.proof and len(self.lines) == 1:
            return merkle.root(encode(self.lines[0]), self.proof)
        return b"" if self.proof else tree(self.lines).root


def tree(lines: list[Line]) -> merkle.Tree:
    return merkle.Tree(map(encode, lines))


def of_entry(entry: Entry) -> bytes:
    """Return the bytes that the keeper signs."""
    return encode(("hanse ledger entry", entry))


def of_line(line: Line, kind: Occasion, step: int, previous: str | None) -> bytes:
    """Return the bytes that a party signs. Through `previous`, it vouches for all earlier
    entries."""
    return encode(("hanse ledger line", previous, kind, step, replace(line, signature=b"")))


def sign(key: ec.EllipticCurvePrivateKey, text: bytes) -> bytes:
    """Sign by ECDSA. Of the two valid values of s, the lower is taken, so none can be rewritten."""
    r, s = utils.decode_dss_signature(key.sign(text, _ECDSA))
    return r.to_bytes(32) + min(s, _CURVE.group_order - s).to_bytes(32)


@lru_cache(maxsize=4096)  # All copies of a ledger have the same signatures.
def is_signed(key: bytes, signature: bytes, text: bytes) -> bool:
    """Say whether a signature is valid, and has the one form that `sign` gives."""
    r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
    try:
        _public(key).verify(utils.encode_dss_signature(r, s), text, _ECDSA)
    except (InvalidSignature, ValueError):
        return False
    return len(signature) == 64 and 2 * s < _CURVE.group_order


@lru_cache(maxsize=1024)
def _public(key: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, key)
