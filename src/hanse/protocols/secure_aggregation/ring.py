"""The fixed-point encoding of secure aggregation, which turns summands into integers to mask.

An input that could make a sum wrap round is refused.

The vector and the counts become words modulo 2^32. The weight and the totals become the slots of
one wide integer. Splitting a large total over several words would be simpler, but the sums of its
digits say more than the sum itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from hanse.core.arrays import Floats, Words, blocks
from hanse.core.errors import RunError
from hanse.crypto.stream import BLOCK_BYTES, Stream
from hanse.protocols.secure_aggregation import sums
from hanse.protocols.secure_aggregation.sums import (
    OutOfRange,
    SectionSum,
    Sum,
    Summand,
    SumSpec,
    Unsummable,
)

SLOT_BYTES = 48
"""The width of one total in the wide integer, which is 384 bits."""
_ONE = 1 << 160
"""The fixed-point unit of a total, which leaves 160 bits after the point."""
_BIAS = 1 << 360
"""It lifts totals of up to 2^200 above zero, and leaves room in a slot for 2^23 parties."""


@dataclass
class Element:
    """An encoded summand or sum: words modulo 2^32, and one integer of `wide_bytes` bytes."""

    words: Words
    wide: int
    wide_bytes: int

    @classmethod
    def zero(cls, spec: SumSpec) -> "Element":
        words = np.zeros(spec.vector + spec.counts, np.uint32)
        return cls(words, 0, SLOT_BYTES * (1 + spec.totals))

    def add(self, words: Words, wide: bytes) -> None:
        self.words += words
        self.wide += int.from_bytes(wide)

    def mask(self, seed: bytes, sign: int) -> None:
        """Add (+1) or subtract (-1) the uniformly random element that the seed stands for."""
        self.mask_all([(seed, sign)])

    def mask_all(self, seeds: Iterable[tuple[bytes, int]]) -> None:
        """Do as `mask` for each seed and sign. A block takes all masks while it is in the cache."""
        streams = [(Stream(seed), sign) for seed, sign in seeds]
        drawn = np.empty(BLOCK_BYTES // 4, "<u4")
        for start in range(0, len(self.words), BLOCK_BYTES // 4):
            block = self.words[start : start + BLOCK_BYTES // 4]
            mask = drawn[: len(block)]
            for stream, sign in streams:
                stream.read_into(mask)
                (np.add if sign > 0 else np.subtract)(block, mask, out=block)

        # Long integers are slow to read, so their 32-bit digits are added up first.
        digits = np.zeros(self.wide_bytes // 4, np.uint64)
        for stream, sign in streams:
            mask = np.frombuffer(stream.read(self.wide_bytes), ">u4")
            digits += mask if sign > 0 else ~mask  # The complement is the negative, less one.
        low, carried = (
            int.from_bytes(one.astype(">u4").tobytes()) for one in (digits, digits >> 32)
        )
        self.wide += low + (carried << 32) + sum(sign < 0 for _, sign in streams)

    def wide_to_bytes(self) -> bytes:
        return (self.wide & (1 << 8 * self.wide_bytes) - 1).to_bytes(self.wide_bytes)


@dataclass(frozen=True)
class FixedPoint:
    """The encoding for `cohort` parties, with weights that add up to at most `capacity` and vectors
    within `limit` of zero."""

    cohort: int
    capacity: int
    limit: float

    @property
    def scale(self) -> float:
        """The factor for weighted values at which their sum stays within a signed word.

        The weights reach at most `capacity`, the values at most `limit`, and rounding adds under
        one for each party.
        """
        return (2**31 - 1 - self.cohort) / (self.capacity * self.limit)

    def encode(self, summand: Summand) -> Element:
        """Encode one party's input. Raise `Unsummable` if it could make the sum wrap round."""
        sums.check(summand)
        if summand.weight > self.capacity:
            raise Unsummable(f"its weight is above the {self.capacity} of all parties together")
        vector = summand.vector
        largest = float(max(vector.max(initial=0), -vector.min(initial=0)))
        if largest > self.limit:
            raise OutOfRange(f"a value of {largest:.3g} is outside the range of {self.limit:g}")
        most = (2**32 - 1) // self.cohort
        if summand.counts.max(initial=0) > most:
            raise Unsummable(f"a count is above {most}, the most for {self.cohort} parties")

        words = np.empty(len(vector) + len(summand.counts), np.uint32)
        for block in blocks(len(vector)):
            scaled = np.multiply(vector[block], summand.weight * self.scale, dtype=np.float64)
            words.view(np.int32)[block] = np.rint(scaled, out=scaled)
        words[len(vector) :] = summand.counts
        wide = pack([summand.weight, *summand.totals])
        return Element(words, int.from_bytes(wide), len(wide))

    def decode(self, element: Element, spec: SumSpec, parties: list[str]) -> Sum:
        """Decode an unmasked sum. This uses the element up, as the mean overwrites its words."""
        vector, counts = np.split(element.words, [spec.vector])
        total = SectionSum(vector, counts, element.wide_to_bytes(), tag=b"")
        return self.read(total, spec.topic, parties, mean=vector.view(np.float32))

    def read(
        self, total: SectionSum, topic: str, parties: list[str], mean: Floats | None = None
    ) -> Sum:
        """Decode the parts of an unmasked sum. Its mean goes into a new array, or the given one."""
        weight, *totals = unpack(total.totals, len(parties))
        if weight.denominator != 1 or not len(parties) <= weight <= self.capacity:
            raise RunError(
                f"The sum for {topic} has an impossible weight: "
                "a party sent a wrong value or a wrong share."
            )
        step = 1 / (int(weight) * self.scale)
        signed = total.vector.view(np.int32)
        if mean is None:
            mean = np.empty(len(signed), np.float32)
        for block in blocks(len(signed)):
            mean[block] = signed[block] * step
        counts = total.counts.astype(np.int64)
        return Sum(parties, int(weight), mean, counts, totals, len(parties) * step / 2)


def most_bytes(spec: SumSpec) -> int:
    """Return a bound on the size of one party's input as a message, masked or not."""
    return 4 * (spec.vector + spec.counts) + SLOT_BYTES * (1 + spec.totals) + 256


def pack(totals: Sequence[float | Fraction]) -> bytes:
    """Encode totals in fixed point, one to a slot."""
    return b"".join((_fixed(total) + _BIAS).to_bytes(SLOT_BYTES) for total in totals)


def _fixed(total: float | Fraction) -> int:
    """Return a total in units of 1 / `_ONE`."""
    if not -1e60 < total < 1e60:
        raise Unsummable("a total is not a number, or is beyond 1e60")
    if isinstance(total, int):
        return total * _ONE  # A padded histogram has thousands of these, and fractions are slow.
    # Floats go on a coarser grid, or the digit at which their sum ends would tell the smallest.
    if not isinstance(total, Fraction):
        return round(total * 2**32) * (_ONE >> 32)
    return round(total * _ONE)


def unpack(wide: bytes, parties: int = 1) -> list[Fraction]:
    """Decode the totals from the sum of what this many parties packed."""
    slots = (wide[start : start + SLOT_BYTES] for start in range(0, len(wide), SLOT_BYTES))
    return [Fraction(int.from_bytes(slot) - parties * _BIAS, _ONE) for slot in slots]
