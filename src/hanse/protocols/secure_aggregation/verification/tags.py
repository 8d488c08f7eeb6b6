"""Tags, by which members check a sum that the coordinator shows them.

Source. As in Hahn et al., "VerSA" (2021), each member adds a linear tag of its input to the sum,
under a key that the members share and the coordinator lacks. Here the tag is a fingerprint after
Karp and Rabin. For each session the key gives a secret prime p of 128
bits, secret factors r, and a pad for each member and section.

1. A member reads each run of numbers in a section of its input as one long integer X. It adds
   r X + pad modulo p to its totals, plus a random multiple of p, which hides how the sum wraps.
2. The coordinator keeps the section's sum and the sum of its tags, as a `Receipt`.
3. Any member can check that r X plus the pads of those in the sum is that tag, modulo p.

Two integers of under 2^40 bits agree modulo at most 2^33 of the 2^120 primes, and otherwise a
forger must guess r. So a forgery passes with a chance below 2^-70, uneven gaps between primes
included. The secrets also depend on the sum's name and on the model that the inputs were made from.

Assumes. No member gives the coordinator the key, or adds a false tag.

Who learns what. The coordinator: nothing, as each tag is padded. A member that is shown a receipt:
the sum of that section, and who is in it.
"""

import hashlib
import hmac
import secrets
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate
from math import isqrt

import gmpy2
import msgspec
import numpy as np

from hanse.core.arrays import Array, Words
from hanse.protocols.secure_aggregation import ring
from hanse.protocols.secure_aggregation.ring import SLOT_BYTES, Element, FixedPoint
from hanse.protocols.secure_aggregation.sums import (
    Receipt,
    Section,
    SectionSum,
    Sum,
    SumConfig,
    Summand,
    SumSpec,
)
from hanse.protocols.secure_aggregation.verification import story
from hanse.protocols.secure_aggregation.verification.story import Session

_PRIME_BITS = 128
_CHAINED_FROM = 50  # A smaller cohort's pads take no time. Stored receipts depend on this number.
_PRIME_BYTES = _PRIME_BITS // 8
_MULTIPLE_BITS = 56  # A total has room for 199 bits, of which a sum over all parties takes 14.
_MOST_ROW_WORDS = 4096  # So many products of a word and a byte add up to under 2^52.
_BLOCK_WORDS = 2**16  # So many floats stay in the cache.


def attach(element: Element, vector: int, session: Session, config: SumConfig) -> None:
    """Append a tag for each section to a member's encoded input, whose vector is so long.

    A member of a run that began before there were tags has no key, and its tags are zero.
    """
    encoding = FixedPoint(session.plan.cohort, session.invitation.capacity, config.limit)
    sections = config.expected.sections
    tags = [0] * len(sections)
    if config.key and sections:
        key = _SessionKey(config.key, session.id, session.name, config.model, encoding)
        slots = element.wide_to_bytes()
        pads = _pads(session.members, [config.identity.name], encoding.cohort)
        for number, section in enumerate(sections):
            own = _cut(element.words, slots, vector, section)
            tag = key.tag(number, own, pads)
            tags[number] = tag + key.prime * secrets.randbits(_MULTIPLE_BITS)
    packed = ring.pack(tags)
    element.wide = element.wide << 8 * len(packed) | int.from_bytes(packed)
    element.wide_bytes += len(packed)


def with_room(spec: SumSpec) -> SumSpec:
    """Give the sizes of a sum together with its tags."""
    return replace(spec, totals=spec.totals + len(spec.sections))


def receipt(
    total: Element, spec: SumSpec, session: Session, parties: list[str], limit: float
) -> Receipt:
    """Copy the sections and their tags out of an opened sum."""
    slots = total.wide_to_bytes()
    sections: list[SectionSum | None] = []
    for number, section in enumerate(spec.sections):
        part = _cut(total.words, slots, spec.vector, section)
        tag = _slot(slots, 1 + spec.totals + number)
        sections.append(SectionSum(part.vector.copy(), part.counts.copy(), part.totals, tag))
    bits = story.to_bits(session.members, parties)
    return Receipt(session.id, bits, session.plan.cohort, spec.capacity, limit, sections)


def decoded(
    total: Element, spec: SumSpec, session: Session, parties: list[str], limit: float
) -> Sum:
    """Decode an opened sum, and keep a receipt for any sections. This uses the element up."""
    kept = receipt(total, spec, session, parties, limit) if spec.sections else None
    found = FixedPoint(session.plan.cohort, spec.capacity, limit).decode(total, spec, parties)
    return replace(found, totals=found.totals[: spec.totals], receipt=kept)


def misfit(name: str) -> str:
    """Give the fault of a sum that fails its check."""
    return f"its sum for {name} does not fit the members' tags"


@dataclass(frozen=True)
class Reader:
    """A member's view of a receipt, which it takes to be for the sum of this name and model."""

    receipt: Receipt
    members: Sequence[str]
    key: bytes
    name: str
    model: str = ""

    @cached_property
    def parties(self) -> list[str]:
        return story.from_bits(self.members, self.receipt.parties)

    def section(self, number: int) -> SectionSum | None:
        """Give a section unless it is withheld, and raise `ValueError` if it does not fit its tag.

        A member with no key takes any section as it is.
        """
        sections = self.receipt.sections
        part = sections[number] if number < len(sections) else None
        if not (part and self.key):
            return part
        is_whole = (
            self.parties and len(part.tag) == SLOT_BYTES and not len(part.totals) % SLOT_BYTES
        )
        if is_whole:
            (tag,) = ring.unpack(part.tag, len(self.parties))
            if tag % self._key.prime == self._key.tag(number, part, self._pads):
                return part
        raise ValueError(misfit(self.name))

    def totals(self, number: int) -> Sum | None:
        """Check a section that has only totals, and give their sum, unless it is withheld."""
        part = self.section(number)
        if not part:
            return None
        nothing = Summand()
        totals = ring.unpack(part.totals, len(self.parties))
        return Sum(self.parties, len(self.parties), nothing.vector, nothing.counts, totals)

    def update(self) -> Sum:
        """Check the first section, which has the weight and the vector, and give its sum."""
        part = self.section(0)
        if not (part and part.totals):
            raise ValueError("it has withheld the sum")
        return self._encoding.read(part, self.name, self.parties)

    @property
    def _encoding(self) -> FixedPoint:
        return FixedPoint(self.receipt.cohort, self.receipt.capacity, self.receipt.limit)

    @cached_property
    def _pads(self) -> "_Pads":
        return _pads(self.members, self.parties, self.receipt.cohort)

    @cached_property
    def _key(self) -> "_SessionKey":
        return _SessionKey(self.key, self.receipt.session, self.name, self.model, self._encoding)


_Pads = Mapping[str | int, int]
"""The pads of some members add up to the secrets with these labels, each taken with its sign."""


def _pads(members: Sequence[str], parties: Sequence[str], cohort: int) -> _Pads:
    """Say what the pads of some of the members, who are sorted, add up to.

    In a large sum, member i's pad is secret i less secret i + 1. Those are just as independent, and
    cancel along a run of members. So a sum over all is checked with two secrets.
    """
    if cohort < _CHAINED_FROM:
        return dict.fromkeys(parties, 1)
    places = {bisect_left(members, name) for name in parties}
    ends = places ^ {place + 1 for place in places}
    return {end: 1 if end in places else -1 for end in ends}


class _SessionKey:
    """The secrets of one session's tags."""

    def __init__(
        self, key: bytes, session: bytes, name: str, model: str, encoding: FixedPoint
    ) -> None:
        terms = session, name, model, encoding.cohort, encoding.capacity, float(encoding.limit)
        self._key = hmac.digest(key, msgspec.msgpack.encode(("tags", *terms)), hashlib.sha256)
        start = self._draw("prime") % 2 ** (_PRIME_BITS - 2) + 2 ** (_PRIME_BITS - 1)
        self.prime = int(gmpy2.next_prime(start))

    def tag(self, number: int, part: SectionSum, pads: _Pads) -> int:
        """Give the tag of one member's section, or the sum of the tags of several."""
        sizes = len(part.vector), len(part.counts), len(part.totals)
        runs = (
            remainder(part.vector.view(np.int32), self.prime),
            remainder(part.counts, self.prime),
            int.from_bytes(part.totals),
        )
        tag = sum(self._draw("factor", at) * (run % self.prime) for at, run in enumerate(runs))
        tag += sum(sign * self._draw("pad", number, label, *sizes) for label, sign in pads.items())
        return tag % self.prime

    def _draw(self, *purpose: str | int) -> int:
        drawn = hmac.digest(self._key, msgspec.msgpack.encode(purpose), hashlib.sha256)
        return int.from_bytes(drawn)


def remainder(words: Array, prime: int) -> int:
    """Read 32-bit words as the digits of one integer, lowest first, and give that modulo the prime.

    Each row of words is multiplied by its places' values, a byte of those at a time. Such a product
    has at most 52 bits, so floating point is exact, and several times quicker than a long division.
    """
    if not len(words):
        return 0
    width = min(2 * isqrt(len(words)), _MOST_ROW_WORDS)
    *places, next_row = accumulate(range(width), lambda one, _: (one << 32) % prime, initial=1)
    packed = b"".join(place.to_bytes(_PRIME_BYTES, "little") for place in places)
    factors = np.frombuffer(packed, np.uint8).reshape(width, _PRIME_BYTES).astype(np.float64)

    room = np.empty(_BLOCK_WORDS // width * width)
    products = []
    for start in range(0, len(words), len(room)):
        block = words[start : start + len(room)]
        rows = room[: len(block) + -len(block) % width]
        rows[: len(block)] = block
        rows[len(block) :] = 0
        products.append(rows.reshape(-1, width) @ factors)

    # Long integers are slow, so each two bytes' products are joined while they fit in a word.
    by_byte = np.concatenate(products).astype(np.int64)
    by_pair = by_byte[:, ::2] + (by_byte[:, 1::2] << 8)
    pair_values = np.array([256**at for at in range(0, _PRIME_BYTES, 2)], object)
    row_values = by_pair.astype(object) @ pair_values
    return int(reduce(lambda higher, row: (higher * next_row + row) % prime, row_values[::-1], 0))


def _cut(words: Words, slots: bytes, vector: int, section: Section) -> SectionSum:
    """Give a section of an element, as yet with no tag. The first slot holds the weight."""
    places = [1 + index for index in section.totals]
    if section.has_vector:
        places.insert(0, 0)
    return SectionSum(
        words[: vector if section.has_vector else 0],
        words[vector : vector + section.counts],
        b"".join(_slot(slots, place) for place in places),
        b"",
    )


def _slot(slots: bytes, place: int) -> bytes:
    return slots[SLOT_BYTES * place : SLOT_BYTES * (place + 1)]
