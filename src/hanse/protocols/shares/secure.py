"""The two keepers' `Arithmetic`, from the small protocols in `transfers` and from Ring-LWE.

Source. Comparison and exact truncation are those of Rathee et al., "CrypTFlow2" (2020). A narrow
number's wrap-around follows from its shares' top bits, as in Rathee et al., "SIRNN" (2021). Tables
are read through a shared one-hot row, as in Wagh, "Pika" (2022).

Assumes. Both follow these steps, and no number is wider than its caller says.

Who learns what. Nobody learns anything but the arrays' shapes.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from hanse.core.arrays import Array, Integers, slices
from hanse.crypto.compiling import compiled
from hanse.net.channel import Channel
from hanse.protocols.mpc.oblivious import Longs
from hanse.protocols.shares.arithmetic import MOST_WIDTH, Bits, Shares
from hanse.protocols.shares.matrix_product import MatrixProduct
from hanse.protocols.shares.transfers import DIGIT_BITS, Transfers

_WORDS_AT_ONCE = 2**20
"""A step works on about so many words of pads at once, which bounds its memory and its messages."""
_LEAST_INDEX_BITS = 6  # A one-hot row is at least one word.


class Secure:
    """This is one keeper's `Arithmetic`. Making one sets up transfers with the other keeper."""

    def __init__(self, other: Channel, is_first: bool) -> None:
        self._other = other
        self._is_first = is_first
        self._transfers = Transfers(other, is_first)

    def is_negative(self, values: Shares, width: int) -> Bits:
        """The sign is bit number `width` of the sum: that of each share, and the carry into it."""
        carries = _in_pieces(partial(self._carry, bits=width), width, values)
        return np.asarray(carries ^ _bit(values, width))

    def truncate(self, values: Shares, shift: int) -> Shares:
        return _in_pieces(partial(self._truncate, shift=shift), shift + 2, values)

    def both(self, left: Bits, right: Bits) -> Bits:
        return _in_pieces(lambda one, other: self._both(one, other[None])[0], 2, left, right)

    def select(self, bits: Bits, lanes: Shares) -> Shares:
        return _in_pieces(self._select, 2 * lanes.shape[1], bits, lanes)

    def multiply(self, factors: Shares, lanes: Shares, width: int) -> Shares:
        words = 2 * (width + 2) * lanes.shape[1]
        return _in_pieces(partial(self._multiply, width=width), words, factors, lanes)

    def look_up(self, indices: Shares, table: Integers) -> Shares:
        index_bits = max((len(table) - 1).bit_length(), _LEAST_INDEX_BITS)
        counted = np.zeros((1 << index_bits, table.shape[1] + 1), np.int64)
        counted[: len(table), :-1] = table
        counted[:, -1] = 1
        step = partial(self._look_up, sums=_sums_by_byte(counted), index_bits=index_bits)
        return _in_pieces(step, index_bits * len(counted) // 64, indices)

    def cross_term(self, left: Shares, right: Shares, left_keeper: int) -> Shares:
        if (left_keeper == 0) == self._is_first:
            return self._matrix_product.with_left(left, right.shape[1])
        return self._matrix_product.with_right(right, len(left))

    @cached_property
    def _matrix_product(self) -> MatrixProduct:
        return MatrixProduct(self._other)

    def _both(self, bits: Bits, lanes: Bits) -> Bits:
        return np.asarray((bits & lanes) ^ self._transfers.conjunctions(bits, lanes))

    def _select(self, bits: Bits, lanes: Shares) -> Shares:
        """With b ours and c theirs, (b ^ c) x = b x + c (1 - 2 b) x, for each keeper's share x."""
        kept = bits[:, None] * lanes
        return np.asarray(kept + self._transfers.products(bits, lanes - 2 * kept))

    def _carry(self, values: Shares, bits: int) -> Bits:
        """Share whether the lowest `bits` bits of the two shares add up to 2^bits or more."""
        count = -(-bits // DIGIT_BITS)
        aligned = values << (count * DIGIT_BITS - bits)
        digits = (aligned >> (DIGIT_BITS * np.arange(count)[:, None])).astype(np.uint8) & 15
        carries, passes_on = self._transfers.digit_carries(digits.ravel())
        # The axes are whether a stretch of digits carries or passes on, the stretch, and the row.
        stretches = np.stack([carries, passes_on]).reshape(2, count, -1)
        while (count := stretches.shape[1]) > 1:
            paired = count - count % 2
            lower = stretches[:, 0:paired:2]
            upper = stretches[:, 1:paired:2]
            joined = self._both(upper[1].ravel(), lower.reshape(2, -1)).reshape(lower.shape)
            joined[0] ^= upper[0]
            stretches = np.concatenate([joined, stretches[:, paired:]], axis=1)
        return np.asarray(stretches[0, 0])

    def _truncate(self, values: Shares, shift: int) -> Shares:
        """Shift each share, add the carry from below, and take off the shares' wrap-around.

        The number is first lifted into [0, 2^63). Its shares then wrap round exactly if either has
        its top bit set.
        """
        lift = int(self._is_first) << MOST_WIDTH
        lifted = values + lift
        carry = self._carry(lifted, shift)
        top = _bit(lifted, 63)
        wrap = top.astype(np.int64) << (64 - shift)
        # XOR is c + d - 2 c d, and OR is s + t - s t. One exchange gives both products.
        choices, offered = (top, -2 * carry) if self._is_first else (carry, wrap)
        products = self._transfers.products(choices, offered[:, None])[:, 0]
        shifted = (lifted.view(np.uint64) >> shift).view(np.int64)
        return np.asarray(shifted + carry - wrap + products - (lift >> shift))

    def _multiply(self, factors: Shares, lanes: Shares, width: int) -> Shares:
        """Multiply by the lowest bits of each keeper's share, one transfer for each bit.

        Lifted by 2^width, a factor is below 2^(width + 1). So with n = width + 2 of each share's
        bits, it is low + other low - 2^n wrap, where wrap is the OR of their top bits.
        """
        count = width + 2
        lifted = factors + (int(self._is_first) << width)
        low = (lifted.view(np.uint64) & ((1 << count) - 1)).view(np.int64)
        places = np.arange(count)[:, None]
        choices = ((low >> places) & 1).astype(bool)
        offered = lanes << places[..., None]
        products = self._transfers.products(choices.ravel(), offered.reshape(-1, lanes.shape[1]))
        by_other_low = products.reshape(offered.shape).sum(axis=0)

        top = choices[-1]
        firsts_top, seconds_top = (top, top & False) if self._is_first else (top & False, top)
        wraps = top ^ self._both(firsts_top, seconds_top[None])[0]
        wrapped = self._select(wraps, lanes) << count
        return np.asarray((low - (1 << width))[:, None] * lanes + by_other_low - wrapped)

    def _look_up(self, indices: Shares, sums: Integers, index_bits: int) -> Shares:
        """Each keeper adds up the table's rows where its share of the one-hot row has a one.

        The two sums differ by the wanted row or by its negative. The last lane counts the ones, so
        its shares add up to 1 or -1, and their second bits are shares of that sign.
        """
        added = _add_rows(self._transfers.one_hot(indices, index_bits).view(np.uint8), sums)
        signed = added if self._is_first else -added
        rows = signed[:, :-1]
        return rows - 2 * self._select(_bit(signed[:, -1], 1), rows)


def _bit(values: Integers, place: int) -> Array:
    return ((values >> place) & 1).astype(bool)


def _in_pieces(step: Callable[..., Array], words_a_row: int, *arrays: Array) -> Array:
    pieces = slices(len(arrays[0]), _WORDS_AT_ONCE // words_a_row)
    return np.concatenate([step(*(array[piece] for array in arrays)) for piece in pieces])


def _sums_by_byte(table: Integers) -> Integers:
    """Add up every subset of each eight rows of a table, as eights x 256 subsets x lanes."""
    subsets = (np.arange(256)[:, None] >> np.arange(8)) & 1
    return np.asarray(subsets @ table.reshape(-1, 8, table.shape[1]))


@compiled
def _add_rows(one_hot_bytes: Longs, sums: Integers) -> Integers:
    added = np.zeros((len(one_hot_bytes), sums.shape[2]), np.uint64)
    for row in range(len(added)):
        for eight in range(len(sums)):
            for lane in range(sums.shape[2]):
                added[row, lane] += np.uint64(sums[eight, one_hot_bytes[row, eight], lane])
    return added.view(np.int64)
