"""`[compression]`: a member's change in fewer bytes.

In the clear, each member picks its own step or coordinates. A protected sum needs all to agree on
those beforehand, so each kind has a second form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, log2
from typing import Annotated

import msgspec
import numpy as np
import scipy  # whose parts load when they are first used

from hanse.core.arrays import Array, Floats, Integers
from hanse.core.settings import Choice
from hanse.models.boosting import Portion
from hanse.protocols.secure_aggregation import sparse
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec
from hanse.training.parts import State

REACH = "reach"
"""In the model's state: the largest deviation of a change that `NarrowRing` has room for."""
SHORTENED = (
    "Compression cut a change to under half its length, since it was far longer than the last "
    "round's. If parties differ much in size, invite all to each round, or remove [compression]."
)

_FEWEST_BITS = 2048  # of a whole vector: to send less would save nothing beside the rest
_SAMPLE = 20_000


class Quantise(Choice, frozen=True, tag="quantise"):
    bits: Annotated[float, msgspec.Meta(ge=0.01, le=16)] = 0.5


class TopK(Choice, frozen=True, tag="topk"):
    fraction: Portion = 0.1


@dataclass(frozen=True)
class Whole:
    """No compression. There is one of these for each round."""

    size: int
    cohort: int
    rows: float  # of the usual member
    seed: int
    reach: float

    def order(self, order: SumSpec) -> SumSpec:
        return replace(order, vector=self.size)

    def pack(self, change: Floats, rows: int, memory: State, seed: int) -> Summand:
        return Summand(rows, change)

    def unpack(self, total: Sum) -> Floats:
        """The mean change."""
        return total.mean

    def note(self, totals: Sequence[Sum], state: State) -> None:
        """Keep what the next round needs."""


@dataclass(frozen=True)
class Rounded(Whole):
    """Unbiased rounding to the step at which the result has about so many bits of entropy."""

    bits: float

    def pack(self, change: Floats, rows: int, memory: State, seed: int) -> Summand:
        dither, every = np.random.default_rng(seed).random(self.size), self.size // _SAMPLE | 1
        high = log2(float(np.abs(change).max()) or 1) + 4
        low, wanted = high - 30, max(self.bits, _FEWEST_BITS / self.size)
        for _ in range(11):
            levels = _rounded(change[::every] / 2 ** (middle := (low + high) / 2), dither[::every])
            shares = np.unique(levels, return_counts=True)[1] / len(levels)
            fine = -shares @ np.log2(shares) > wanted
            low, high = (middle, high) if fine else (low, middle)
        step = float(np.float32(max(2**high, 1e-30)))
        return Summand(rows, packed=sparse.pack(_rounded(change / step, dither), step))


@dataclass(frozen=True)
class Largest(Whole):
    """Stich et al., "Sparsified SGD with Memory" (2018): what is not sent now goes later."""

    fraction: float

    def pack(self, change: Floats, rows: int, memory: State, seed: int) -> Summand:
        change, levels = change + memory.get("unsent", 0), np.zeros(self.size, np.int64)
        kept = np.argpartition(-np.abs(change), (count := self._count) - 1)[:count]
        sizes = np.abs(change[kept])
        step = float(np.float32(max(np.median(sizes) / 8, sizes.max() / 2**24, 1e-30)))
        levels[kept] = np.rint(change[kept] / step)
        memory["unsent"] = (change - levels * step).astype(np.float32)
        return Summand(rows, packed=sparse.pack(levels, step))

    @property
    def _count(self) -> int:
        return ceil(self.fraction * self.size)


@dataclass(frozen=True)
class Drawn(Largest):
    """All members send the same coordinates, which the seed draws for each round. The rest is
    dropped: kept for a turn that comes by chance, it would pile up and overshoot."""

    def order(self, order: SumSpec) -> SumSpec:
        return replace(order, vector=self._count)

    def pack(self, change: Floats, rows: int, memory: State, seed: int) -> Summand:
        return Summand(rows, change[self._kept()])

    def unpack(self, total: Sum) -> Floats:
        change = np.zeros(self.size, np.float32)
        change[self._kept()] = total.mean
        return change

    def _kept(self) -> Integers:
        return np.random.default_rng(self.seed).choice(self.size, self._count, replace=False)


@dataclass(frozen=True)
class NarrowRing(Whole):
    """Several values to a word, as digits with room for the whole cohort's sum.

    A rotation by random signs and a cosine transform makes every coordinate about normal (Suresh et
    al., 2017), so that a few levels cover them all. Their range follows from the last round's sum
    of fourth powers, which bounds the longest change. One that is longer still is shortened to fit.
    """

    def order(self, order: SumSpec) -> SumSpec:
        return replace(order, counts=ceil(self.size / len(self._places)), totals=1)

    def pack(self, change: Floats, rows: int, memory: State, seed: int) -> Summand:
        weighted = change.astype(np.float64) * rows / self.rows
        deviation = float(np.sqrt(np.square(weighted).mean()))
        turned = scipy.fft.dct(weighted * self._signs(), norm="ortho") / max(
            deviation / self.reach, 1
        )
        levels = _rounded(turned / self._step, np.random.default_rng(seed).random(self.size))
        digits = levels.clip(-self._half, self._half) + self._half
        digits = np.pad(digits, (0, -self.size % len(self._places))).reshape(-1, len(self._places))
        return Summand(rows, counts=digits @ self._places, totals=[Fraction(deviation**4)])

    def unpack(self, total: Sum) -> Floats:
        digits = (total.counts[:, None] // self._places % self._base).ravel()[: self.size]
        turned = (digits - len(total.parties) * self._half) * self._step * self.rows / total.weight
        return np.asarray(scipy.fft.idct(turned, norm="ortho") * self._signs(), np.float32)

    def note(self, totals: Sequence[Sum], state: State) -> None:
        longest = np.median([abs(float(total.totals[0])) for total in totals]) ** 0.25
        state[REACH] = np.array([max(1.25 * longest, 1e-12)], np.float32)

    @property
    def _base(self) -> int:
        """The smallest of those that fill a word, and have seven levels for each member."""
        bases = (int(2 ** (32 / digits)) for digits in range(8, 0, -1))
        return next(base for base in bases if base > 6 * self.cohort)

    @property
    def _places(self) -> Integers:
        return np.asarray(self._base ** np.arange(round(32 / log2(self._base))))

    @property
    def _half(self) -> int:
        return (self._base - 1) // self.cohort // 2

    @property
    def _step(self) -> float:
        return 4 * self.reach / self._half

    def _signs(self) -> Array:
        return np.random.default_rng(self.seed).choice([-1, 1], self.size)


def codec(keys: Quantise | TopK | None, protected: bool, whole: Whole) -> Whole:
    shape = whole.size, whole.cohort, whole.rows, whole.seed, whole.reach
    if isinstance(keys, Quantise):
        return NarrowRing(*shape) if protected else Rounded(*shape, keys.bits)
    if isinstance(keys, TopK):
        return (Drawn if protected else Largest)(*shape, keys.fraction)
    return whole


def _rounded(values: Array, dither: Array) -> Integers:
    return np.asarray(np.floor(values + dither), np.int64)
