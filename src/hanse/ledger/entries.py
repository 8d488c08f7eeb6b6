"""A line of `ledger.jsonl`, and what its hashes and signatures are of.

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
from cryptography.hazmat.primitives import hashes, serialization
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

_CURVE, _ECDSA = ec.SECP256R1(), ec.ECDSA(hashes.SHA256())


class _Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    def __post_init__(self) -> None:
        for value in msgspec.structs.astuple(self):
            if type(value) is Decimal and not (value.is_finite() and abs(value.adjusted()) < 60):
                raise ValueError("a number is out of range")


class PaymentBudget(_Part, frozen=True, kw_only=True):
    """What the job lets the keeper do with money."""

    step_budget: Decimal = NOTHING
    run_budget: Decimal = NOTHING
    forfeits: bool = False

    @property
    def pays(self) -> bool:
        return bool(self.step_budget or self.run_budget)


class Terms(_Part, frozen=True, kw_only=True):
    """What holds from an opening on. A resume with another job or other keys opens again."""

    job: Hash
    keeper: PartyName
    key: bytes
    purse: PaymentBudget


class PrivacySpent(_Part, frozen=True, kw_only=True):
    """Spent so far."""

    epsilon: Decimal
    delta: Decimal


class Line(_Part, frozen=True, kw_only=True):
    party: PartyName
    key: bytes = b""
    """At an opening."""
    pay: Decimal = NOTHING
    """At a closing, all that it is owed."""
    rho: Decimal | None = None
    spent: PrivacySpent | None = None
    model: Hash | None = None
    """At a closing, the checksum of its model file."""
    nonce: bytes = msgspec.field(default_factory=lambda: secrets.token_bytes(15))
    """Or a neighbour in the tree could test guesses of this line."""
    signature: bytes = b""


class Entry(_Part, frozen=True, kw_only=True):
    kind: Occasion
    previous: Hash | None = None
    time: Annotated[str, msgspec.Meta(pattern=r"\A[0-9TZ:-]{20}\Z")]
    terms: Terms | None = None
    step: Step = 0
    parties: list[PartyName] = []
    """Whom it concerns. An opening and a closing concern all."""
    model: Hash | None = None
    spent: PrivacySpent | None = None
    root: bytes


class Record(storage.Stored, frozen=True, kw_only=True):
    entry: Entry
    signature: bytes
    lines: list[Line]
    proof: list[bytes]

    def hash(self) -> str:
        return sha256(encode(self.entry) + self.signature).hexdigest()

    def root(self) -> bytes:
        """As this copy's lines give it."""
        if self.proof and len(self.lines) == 1:
            return merkle.root(encode(self.lines[0]), self.proof)
        return b"" if self.proof else tree(self.lines).root


def tree(lines: list[Line]) -> merkle.Tree:
    return merkle.Tree(map(encode, lines))


def of_entry(entry: Entry) -> bytes:
    """What the keeper signs."""
    return encode(("hanse ledger entry", entry))


def of_line(line: Line, kind: Occasion, step: int, previous: str | None) -> bytes:
    """What a party signs. With `previous`, it vouches for all that came before."""
    return encode(("hanse ledger line", previous, kind, step, replace(line, signature=b"")))


def point(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint)


def sign(key: ec.EllipticCurvePrivateKey, text: bytes) -> bytes:
    """(r, s) and (r, -s) are both valid ECDSA. We take the lower, so that none can be rewritten."""
    r, s = utils.decode_dss_signature(key.sign(text, _ECDSA))
    return r.to_bytes(32) + min(s, _CURVE.group_order - s).to_bytes(32)


@lru_cache(maxsize=4096)  # simulated parties all check the same entries
def is_signed(key: bytes, signature: bytes, text: bytes) -> bool:
    r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
    try:
        _public(key).verify(utils.encode_dss_signature(r, s), text, _ECDSA)
    except (InvalidSignature, ValueError):
        return False
    return len(signature) == 64 and 2 * s < _CURVE.group_order


@lru_cache(maxsize=1024)
def _public(key: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, key)
