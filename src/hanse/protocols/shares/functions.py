"""Functions of shared numbers, written once for shares and for their clear twin.

A fraction is held as a whole number of some unit, such as 2^-16. Where a function takes a `width`,
its numbers must lie in [-2^width, 2^width).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import gmpy2
import numpy as np

from hanse.core.arrays import Integers
from hanse.protocols.shares.arithmetic import Bits, Shares
from hanse.protocols.shares.computation import Computation

LOG_BITS = 16
"""A logarithm is a whole number of 2^-LOG_BITS."""
POWER_WIDTH = 28
"""No result of `exp2` is over 2^POWER_WIDTH."""

_NODES = {1: [-sqrt(1 / 3), sqrt(1 / 3)], 2: [-sqrt(3 / 5), 0.0, sqrt(3 / 5)]}
"""A polynomial that meets a function at these points of Gauss has no mean error over its cell."""


def rounded(joint: Computation, values: Shares, shift: int) -> Shares:
    """Divide by 2^shift, to the nearest whole number. A negative shift multiplies."""
    if shift <= 0:
        return values << -shift
    return joint.truncate(values + joint.constant(1 << (shift - 1)), shift)


def choose(joint: Computation, bits: Bits, if_set: Shares, otherwise: Shares) -> Shares:
    """Take each number from the one array or the other, as `numpy.where` does."""
    return otherwise + joint.select(bits, if_set - otherwise)


def negate_where(joint: Computation, bits: Bits, values: Shares) -> Shares:
    return values - 2 * joint.select(bits, values)


def clip(joint: Computation, values: Shares, low: int, high: int, width: int) -> Shares:
    """Bring numbers into the range from `low` to `high`, which have that width too."""
    room = np.stack([values - joint.constant(low), joint.constant(high) - values])
    below, above = joint.select(joint.is_negative(room, width + 1), room)
    return np.asarray(values - below + above)


def max_by_first(joint: Computation, candidates: Shares, width: int) -> Shares:
    """Give the row with the largest first entry, or the first such row, by a tournament.

    The rows run along the last axis but one. With an index as a further entry, this is argmax.
    """
    while (count := candidates.shape[-2]) > 1:
        paired = count - count % 2
        earlier = candidates[..., 0:paired:2, :]
        later = candidates[..., 1:paired:2, :]
        later_wins = joint.is_negative(earlier[..., 0] - later[..., 0], width + 1)
        winners = choose(joint, later_wins, later, earlier)
        candidates = np.concatenate([winners, candidates[..., paired:, :]], axis=-2)
    return candidates[..., 0, :]


def argmax(joint: Computation, values: Shares, width: int) -> Shares:
    """Give the index of the first largest number along the last axis."""
    indices = joint.constant(np.broadcast_to(np.arange(values.shape[-1]), values.shape))
    return max_by_first(joint, np.stack([values, indices], axis=-1), width)[..., 1]


@dataclass(frozen=True)
class PiecewisePolynomial:
    """A curve stands for some smooth functions by a polynomial in each of many equal cells.

    Parties whose tables differed in one bit would get random results. So the functions must use
    only arithmetic and `gmpy2`, whose results are correctly rounded on every machine.
    """

    functions: Callable[[float], Sequence[float]]
    """This gives each function's value, with argument and values counted in their whole units."""
    low: int
    cell_bits: int
    cells: int
    degree: int

    @property
    def high(self) -> int:
        """This is the largest argument."""
        return self.low + (self.cells << self.cell_bits) - 1

    def at(self, joint: Computation, values: Shares) -> Shares:
        """Give the functions along a new last axis, for arguments from `low` to `high`."""
        offsets = values - joint.constant(self.low)
        cells = joint.truncate(offsets, self.cell_bits)
        from_middle = (
            offsets - (cells << self.cell_bits) - joint.constant(1 << (self.cell_bits - 1))
        )
        coefficients = joint.look_up(cells, self._coefficients)
        total = coefficients[..., -1, :]
        for power in reversed(range(self.degree)):
            product = joint.multiply(from_middle, total, self.cell_bits - 1)
            total = product + coefficients[..., power, :]
        return rounded(joint, total, self._guard_bits)

    @property
    def _guard_bits(self) -> int:
        """Coefficients are this much finer than results, so that rounding them does no harm."""
        return self.degree * self.cell_bits

    @cached_property
    def _coefficients(self) -> Integers:
        """Interpolate in each cell, and give cells x powers x functions."""
        half = 1 << (self.cell_bits - 1)
        nodes = [half * node for node in _NODES[self.degree]]
        middles = range(self.low + half, self.high, 2 * half)
        values = np.array([[self.functions(middle + at) for middle in middles] for at in nodes])
        reach = nodes[-1]
        mean = (values[-1] + values[0]) / 2
        slope = (values[-1] - values[0]) / (2 * reach)
        powers = [mean, slope]
        if self.degree == 2:
            powers = [values[1], slope, (mean - values[1]) / (reach * reach)]
        return np.asarray(np.rint(np.stack(powers, axis=1) * 2.0**self._guard_bits), np.int64)


def _log2_of_mantissa(mantissa: float) -> list[float]:
    # A mantissa has been rounded down, by half a unit on average.
    return [float(gmpy2.log2((mantissa + 0.5) / 2**LOG_BITS)) * 2**LOG_BITS]


_LOG2 = PiecewisePolynomial(
    _log2_of_mantissa, low=1 << LOG_BITS, cell_bits=LOG_BITS - 6, cells=64, degree=1
)
# Its 256 cells of an eighth span 32 doublings, and so begin where a power rounds to zero.
_EXP2 = PiecewisePolynomial(
    lambda exponent: [float(gmpy2.exp2(exponent / 2**LOG_BITS))],
    low=(POWER_WIDTH - 32) << LOG_BITS,
    cell_bits=LOG_BITS - 3,
    cells=256,
    degree=2,
)
LOG_WIDTH = LOG_BITS + 8
"""A sum of up to four logarithms has at most this width."""


def log2(joint: Computation, values: Shares, width: int) -> Shares:
    """Give the logarithms of positive numbers, to within 2^-14.

    A binary search moves each number's leading one to the top, and a curve takes what follows it.
    """
    exponents = joint.constant(np.full(values.shape, width - 1))
    for step in reversed([1 << power for power in range((width - 1).bit_length())]):
        is_small = joint.is_negative(values - joint.constant(1 << (width - step)), width)
        steps = joint.constant(np.full(values.shape, step))
        moved = joint.select(is_small, np.stack([(values << step) - values, steps], axis=-1))
        values = values + moved[..., 0]
        exponents = exponents - moved[..., 1]
    spare = width - 1 - LOG_BITS
    mantissas = joint.truncate(values, spare) if spare > 0 else values << -spare
    return np.asarray((exponents << LOG_BITS) + _LOG2.at(joint, mantissas)[..., 0])


def exp2(joint: Computation, exponents: Shares) -> Shares:
    """Give 2 to the power of logarithms, as whole numbers that stop at 2^POWER_WIDTH."""
    within = clip(joint, exponents, _EXP2.low, _EXP2.high, LOG_WIDTH)
    return _EXP2.at(joint, within)[..., 0]
