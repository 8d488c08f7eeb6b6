"""`[compression]`: a member's update in fewer bytes.

In the clear, each member picks its own quantisation step or coordinates. Secure aggregation needs
all to agree on those beforehand, so each kind has a second codec for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, log2
from typing import Annotated

import msgspec
import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Array, Floats, Integers
from hanse.core.compatibility import Option, Property
from hanse.models.boosting import Portion
from hanse.protocols.secure_aggregation import sparse
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec
from hanse.training.parts import READABLE_TRAINING, State

REACH = "reach"
"""This entry of the model's state is the largest deviation that `PackedQuantiser` has room for."""
SHORTENED = (
    "Compression cut a change to under half its length, since it was far longer than the last "
    "round's. If parties differ much in size, invite all to each round, or remove [compression]."
)

_FEWEST_BITS = 2048  # A vector in fewer bits would be small beside the rest of its message.
_SAMPLE = 20_000  # About this many values are enough to estimate the entropy.
_BISECTIONS = 11  # These find the step to about 1%, within 30 powers of two.
_SMALLEST_STEP = 1e-30  # A float32 still holds this.
_HEADROOM = 1.25  # As a rule of thumb, the next round's updates may be this much longer.
_SMALLEST_REACH = 1e-12  # Updates are divided by the reach, so it must stay above zero.


class Quantise(Option, frozen=True, tag="quantise"):
    """Updates are quantised. In the clear, a value then takes about `bits` bits."""

    bits: Annotated[float, msgspec.Meta(ge=0.01, le=16)] = 0.5

    table = "compression"
    needs = READABLE_TRAINING
    rules_out = (Property.WHOLE_UPDATES, Property.UNROUNDED_UPDATES)

    def codec(self, shape: "RoundShape", protected: bool) -> "Codec":
        return PackedQuantiser(shape) if protected else EntropyQuantiser(shape, self.bits)


class TopK(Option, frozen=True, tag="topk"):
    """Updates are sparsified to a fraction of their coordinates: top-k, or random-k if masked."""

    fraction: Portion = 0.1

    table = "compression"
    needs = READABLE_TRAINING
    rules_out = (Property.WHOLE_UPDATES,)

    def codec(self, shape: "RoundShape", protected: bool) -> "Codec":
        count = ceil(self.fraction * shape.size)
        return RandomKCodec(shape, count) if protected else TopKCodec(shape, count)


@dataclass(frozen=True)
class RoundShape:
    """What all parties know of a round's updates before any is made."""

    size: int
    """An update has this many parameters."""
    cohort: int
    """The round's sum is planned for this many members."""
    usual_rows: float
    """This is the mean number of training rows that a member has."""
    seed: int = 0
    reach: float = 0.0
    """This is the largest root mean square of an update that `PackedQuantiser` has room for."""


@dataclass(frozen=True)
class Codec:
    """A codec turns an update into a summand, and a sum into the mean update.

    This base class does not compress.
    """

    shape: RoundShape

    def spec(self, spec: SumSpec) -> SumSpec:
        """Add the sizes of an encoded update to a sum's specification."""
        return replace(spec, vector=self.shape.size)

    def encode(self, update: Floats, rows: int, memory: State, seed: int) -> Summand:
        return Summand(rows, update)

    def decode(self, total: Sum) -> Floats:
        return total.mean

    def carry_over(self, totals: Sequence[Sum], state: State) -> None:
        """Put what the next round's codec needs into the model's state."""


@dataclass(frozen=True)
class EntropyQuantiser(Codec):
    """This rounds without bias, to the step at which a value has about `bits` bits of entropy."""

    bits: float

    def encode(self, update: Floats, rows: int, memory: State, seed: int) -> Summand:
        dither = np.random.default_rng(seed).random(self.shape.size)
        step = self._step(update, dither)
        return Summand(rows, packed=sparse.pack(_rounded(update / step, dither), step))

    def _step(self, update: Floats, dither: Array) -> float:
        """Find the step by bisection on its logarithm."""
        stride = self.shape.size // _SAMPLE | 1
        wanted = max(self.bits, _FEWEST_BITS / self.shape.size)
        high = log2(float(np.abs(update).max()) or 1) + 4
        low = high - 30
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            levels = _rounded(update[::stride] / 2**middle, dither[::stride])
            shares = np.unique(levels, return_counts=True)[1] / len(levels)
            if -shares @ np.log2(shares) > wanted:
                low = middle
            else:
                high = middle
        return float(np.float32(max(2**high, _SMALLEST_STEP)))


@dataclass(frozen=True)
class TopKCodec(Codec):
    """This sends the largest coordinates, and keeps the rest as error feedback for later rounds.

    Source. Stich et al., "Sparsified SGD with Memory" (2018).
    """

    count: int

    def encode(self, update: Floats, rows: int, memory: State, seed: int) -> Summand:
        update = update + memory.get("unsent", 0)
        kept = np.argpartition(-np.abs(update), self.count - 1)[: self.count]
        sizes = np.abs(update[kept])
        # The median kept value gets eight levels, and no level exceeds a float32's 24 bits.
        step = float(np.float32(max(np.median(sizes) / 8, sizes.max() / 2**24, _SMALLEST_STEP)))
        levels = np.zeros(self.shape.size, np.int64)
        levels[kept] = np.rint(update[kept] / step)
        memory["unsent"] = (update - levels * step).astype(np.float32)
        return Summand(rows, packed=sparse.pack(levels, step))


@dataclass(frozen=True)
class RandomKCodec(Codec):
    """All members send the same coordinates, which the seed draws for each round.

    The rest is dropped. If it were kept for a turn that comes by chance, it would pile up and
    overshoot.
    """

    count: int

    def spec(self, spec: SumSpec) -> SumSpec:
        return replace(spec, vector=self.count)

    def encode(self, update: Floats, rows: int, memory: State, seed: int) -> Summand:
        return Summand(rows, update[self._kept()])

    def decode(self, total: Sum) -> Floats:
        update = np.zeros(self.shape.size, np.float32)
        update[self._kept()] = total.mean
        return update

    def _kept(self) -> Integers:
        random = np.random.default_rng(self.shape.seed)
        return random.choice(self.shape.size, self.count, replace=False)


@dataclass(frozen=True)
class RangeFinder(Codec):
    """This sends whole updates, and finds the reach for `PackedQuantiser` in the next round."""

    def spec(self, spec: SumSpec) -> SumSpec:
        return replace(super().spec(spec), totals=1)

    def encode(self, update: Floats, rows: int, memory: State, seed: int) -> Summand:
        deviation = _root_mean_square(update.astype(np.float64)) * rows / self.shape.usual_rows
        return Summand(rows, update, totals=[Fraction(deviation**4)])

    def carry_over(self, totals: Sequence[Sum], state: State) -> None:
        PackedQuantiser(self.shape).carry_over(totals, state)


@dataclass(frozen=True)
class PackedQuantiser(Codec):
    """This packs several values into a word, as digits that have room for all members' sum.

    A rotation by random signs and a cosine transform makes every coordinate about normal (Suresh et
    al., 2017), so that a few levels cover them all. Their range follows from the last round's sum
    of fourth powers, which bounds the longest update. One that is longer still is shortened to fit.
    """

    def spec(self, spec: SumSpec) -> SumSpec:
        return replace(spec, counts=ceil(self.shape.size / len(self._place_values)), totals=1)

    def encode(self, update: Floats, rows: int, memory: State, seed: int) -> Summand:
        size = self.shape.size
        weighted = update.astype(np.float64) * rows / self.shape.usual_rows
        deviation = _root_mean_square(weighted)
        excess = max(deviation / self.shape.reach, 1)
        rotated = scipy.fft.dct(weighted * self._signs(), norm="ortho") / excess
        levels = _rounded(rotated / self._step, np.random.default_rng(seed).random(size))
        digits = levels.clip(-self._top_level, self._top_level) + self._top_level
        per_word = len(self._place_values)
        words = np.pad(digits, (0, -size % per_word)).reshape(-1, per_word) @ self._place_values
        return Summand(rows, counts=words, totals=[Fraction(deviation**4)])

    def decode(self, total: Sum) -> Floats:
        digits = total.counts[:, None] // self._place_values % self._base
        levels = digits.ravel()[: self.shape.size] - len(total.parties) * self._top_level
        rotated = levels * self._step * self.shape.usual_rows / total.weight
        return np.asarray(scipy.fft.idct(rotated, norm="ortho") * self._signs(), np.float32)

    def carry_over(self, totals: Sequence[Sum], state: State) -> None:
        longest = np.median([abs(float(total.totals[0])) for total in totals]) ** 0.25
        state[REACH] = np.array([max(_HEADROOM * longest, _SMALLEST_REACH)], np.float32)

    @property
    def _base(self) -> int:
        """The smallest base whose digits fill a word, and have seven levels for each member."""
        bases = (int(2 ** (32 / digits)) for digits in range(8, 0, -1))
        return next(base for base in bases if base > 6 * self.shape.cohort)

    @property
    def _place_values(self) -> Integers:
        return np.asarray(self._base ** np.arange(round(32 / log2(self._base))))

    @property
    def _top_level(self) -> int:
        return (self._base - 1) // self.shape.cohort // 2

    @property
    def _step(self) -> float:
        """The levels span four deviations each way."""
        return 4 * self.shape.reach / self._top_level

    def _signs(self) -> Array:
        return np.random.default_rng(self.shape.seed).choice([-1, 1], self.shape.size)


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _rounded(values: Array, dither: Array) -> Integers:
    """Round stochastically, given a uniform number from 0 to 1 for each value."""
    return np.asarray(np.floor(values + dither), np.int64)
