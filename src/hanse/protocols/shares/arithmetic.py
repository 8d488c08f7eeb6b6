"""The steps that shares cannot take by themselves, and their clear twin.

A number is the sum of two shares modulo 2^64, and a bit is the XOR of two. Sums and public
multiples need no talk, so they are plain NumPy. All else is built from the few steps here, and
each of those is exact: on shares it gives the very integers that `Clear` gives.

Arrays are flat here, or have a second axis of *lanes* that share their row's bit, factor or index.
"""

from typing import Protocol

import numpy as np

from hanse.core.arrays import Array, Integers

Shares = Integers
"""This is one party's share of each of some numbers."""
Bits = Array
"""This is one party's share of each of some bits, as booleans."""

MOST_WIDTH = 62
"""No number that is compared or truncated may reach 2^MOST_WIDTH in size."""


class Arithmetic(Protocol):
    """A number has some *width* if it lies in [-2^width, 2^width)."""

    def is_negative(self, values: Shares, width: int) -> Bits:
        """Compare numbers of that width with zero."""

    def truncate(self, values: Shares, shift: int) -> Shares:
        """Divide by 2^shift, and round down."""

    def both(self, left: Bits, right: Bits) -> Bits:
        """Give the AND of two bits."""

    def select(self, bits: Bits, lanes: Shares) -> Shares:
        """Keep each row of lanes whose bit is set, and make the others zero."""

    def multiply(self, factors: Shares, lanes: Shares, width: int) -> Shares:
        """Multiply each row of lanes by its factor, which has that width."""

    def look_up(self, indices: Shares, table: Integers) -> Shares:
        """Give the rows of a public table at these indices."""

    def cross_term(self, left: Shares, right: Shares, left_keeper: int) -> Shares:
        """Multiply keeper 0's or 1's share of the left matrix by the other's of the right."""


class Clear:
    """This is the clear twin, in which one party's shares are the numbers themselves.

    Shares would silently go wrong on a number that is wider than was said. The twin raises
    `ValueError`, so a program that runs on it is right on shares too.
    """

    def is_negative(self, values: Shares, width: int) -> Bits:
        _check_width(values, width)
        return values < 0

    def truncate(self, values: Shares, shift: int) -> Shares:
        _check_width(values, MOST_WIDTH)
        return values >> shift

    def both(self, left: Bits, right: Bits) -> Bits:
        return np.asarray(left & right)

    def select(self, bits: Bits, lanes: Shares) -> Shares:
        return np.asarray(bits[:, None] * lanes)

    def multiply(self, factors: Shares, lanes: Shares, width: int) -> Shares:
        _check_width(factors, width)
        return factors[:, None] * lanes

    def look_up(self, indices: Shares, table: Integers) -> Shares:
        if ((indices < 0) | (indices >= len(table))).any():
            raise ValueError("an index is outside its table")
        return table[indices]

    def cross_term(self, left: Shares, right: Shares, left_keeper: int) -> Shares:
        """The twin has no second share, so this term is zero."""
        return np.zeros((len(left), right.shape[1]), np.int64)


class Idle:
    """A party that keeps no shares runs the same program as the others, on zeros."""

    def is_negative(self, values: Shares, width: int) -> Bits:
        return np.zeros(len(values), bool)

    def truncate(self, values: Shares, shift: int) -> Shares:
        return np.zeros_like(values)

    def both(self, left: Bits, right: Bits) -> Bits:
        return np.zeros_like(left)

    def select(self, bits: Bits, lanes: Shares) -> Shares:
        return np.zeros(lanes.shape, np.int64)

    def multiply(self, factors: Shares, lanes: Shares, width: int) -> Shares:
        return np.zeros(lanes.shape, np.int64)

    def look_up(self, indices: Shares, table: Integers) -> Shares:
        return np.zeros((len(indices), table.shape[1]), np.int64)

    def cross_term(self, left: Shares, right: Shares, left_keeper: int) -> Shares:
        return np.zeros((len(left), right.shape[1]), np.int64)


def _check_width(values: Integers, width: int) -> None:
    if values.min(initial=0) < -(1 << width) or values.max(initial=0) >= 1 << width:
        raise ValueError(f"a number does not fit in {width} bits and a sign")
