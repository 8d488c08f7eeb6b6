"""Questions about joint counts, whose answers the coordinator learns without the counts.

Sources. The comparison is that of Damgard, Geisler and Kroigaard (2007), on additive shares as in
PrivateCompare of SecureNN (Wagh et al., 2019). The test for zero is its last step.

The members share a key. From it and the request, each derives the same secrets, and a pad of its
own. The pads cancel only in a sum over all members who were sent that very request.

Is any of some joint values zero?
1. Each member multiplies its shares of the values by secret factors modulo a prime, and puts them
   in a secret order. In the sum, a zero stays zero and every other value is uniform.

Is a joint count c at least t?
1. The coordinator opens c + r, for a secret r, and takes t from it. That leaves x = (c - t) + r.
2. It deals the members additive shares of the bits of x.
3. The sign of c - t is the top bit of x, plus the top bit of r, plus the borrow between their lower
   bits. From the shares, members work out values of which one is zero if the last two differ.

Assumes. No member gives the coordinator the key, with which it could read the counts.

Who learns what. The coordinator: how many of a question's values are zero, and whether c is at
least t. A member: which counts are asked about, and nothing of t.
"""

from dataclasses import dataclass
from functools import cache

import gmpy2
import numpy as np

from hanse.core.arrays import Array, Integers
from hanse.crypto import stream

MODULUS = 2**64
"""Padded counts add up modulo this."""


@cache
def prime(members: int) -> int:
    """Give the largest prime of 31 bits whose residues so many members can add up in a count.

    A count above it can pass for a small one, which only ever withholds more.
    """
    most = min((2**32 - 1) // members, 2**31)
    return next(number for number in range(most, 1, -1) if gmpy2.is_prime(number))


@dataclass(frozen=True)
class Blinding:
    """One member's secrets for one request."""

    seed: bytes
    place: int
    """This is the member's place among all members, from zero."""
    members: int
    has_pads: bool = True
    """A stand-in has none to cancel, since it adds for all members at once."""

    def padded(self, counts: Integers, offset: bool = False) -> list[int]:
        """Give what the member adds to a sum of counts. With `offset`, the sum is c + r."""
        own, following = (self._words(purpose, len(counts)) for purpose in self._pads("count"))
        padded = counts.astype(np.uint64) + own - following
        if offset and self._is_first:
            padded += self._words("offset", len(counts))
        return list(map(int, padded))

    def tested(self, counts: Integers, values: Integers, questions: Integers) -> Integers:
        """Give what the member adds to the test of whether joint counts equal those values.

        `questions` says which question each belongs to, in rising order.
        """
        return self._blinded(counts - values * self._is_first, questions)

    def compared(self, shares: Integers) -> Integers:
        """Give what the member adds in step 3, from its shares as counts x bits."""
        count, width = shares.shape
        offsets = self._words("offset", count)
        bits = _bits(offsets, width, last=0)
        direction = 1 - 2 * _top_bit(offsets, width)
        differences = np.where(bits, self._is_first - shares, shares)
        earlier = np.cumsum(differences, axis=1) - differences
        values = shares + (direction[:, None] - bits) * self._is_first + 3 * earlier
        return self._blinded(values.ravel(), np.repeat(np.arange(count), width))

    @property
    def _is_first(self) -> int:
        """One at the member that adds the terms which all members know, and zero at the others."""
        return int(self.place == 0)

    def _blinded(self, shares: Integers, questions: Integers) -> Integers:
        size, modulus = len(shares), prime(self.members)
        factors = 1 + _residues(self._words("factors", 2 * size), modulus - 1)
        order = np.lexsort((self._words("order", size), questions))
        own, following = (
            _residues(self._words(purpose, 2 * size), modulus) for purpose in self._pads("test")
        )
        return np.asarray(((shares % modulus)[order] * factors + own - following) % modulus)

    def _pads(self, use: str) -> tuple[str, str]:
        following = (self.place + 1) % self.members if self.has_pads else self.place
        return f"{use} pad {self.place}", f"{use} pad {following}"

    def _words(self, purpose: str, length: int) -> Array:
        drawn = stream.Stream(stream.derive(self.seed, purpose)).read(8 * length)
        return np.frombuffer(drawn, "<u8")


def any_zero(total: Integers, questions: Integers, members: int) -> Array:
    """Say for each question whether one of its values is zero, from the sum of blinded shares."""
    return np.bincount(questions, total % prime(members) == 0) > 0


class CountComparison:
    """The coordinator's side of steps 2 and 3, for several counts at once."""

    def __init__(self, offset_counts: Array, thresholds: Integers, rows: int, members: int) -> None:
        self._shifted = offset_counts - thresholds.astype(np.uint64)
        self._width = width(rows)
        self._members = members

    @property
    def size(self) -> int:
        return len(self._shifted) * self._width

    def shares(self) -> Integers:
        """Give each member's shares of the bits, as members x `size`."""
        modulus = prime(self._members)
        drawn = _residues(stream.secret_words(2 * self._members * self.size), modulus)
        shares = drawn.reshape(self._members, self.size)
        bits = _bits(self._shifted, self._width, last=1).ravel()
        shares[0] = (bits - shares[1:].sum(axis=0)) % modulus
        return shares

    def at_least(self, total: Integers) -> Array:
        """Say whether each count reaches its threshold, from the sum of what `compared` gives."""
        questions = np.repeat(np.arange(len(self._shifted)), self._width)
        found = any_zero(total, questions, self._members)
        return np.asarray(found == _top_bit(self._shifted, self._width))


def width(rows: int) -> int:
    """Give the number of bits that hold the difference of two counts, with its sign."""
    return rows.bit_length() + 1


def _top_bit(words: Array, width: int) -> Integers:
    return (words >> np.uint64(width - 1) & np.uint64(1)).astype(np.int64)


def _bits(words: Array, width: int, last: int) -> Integers:
    """Give the bits below the top one, highest first, and then `last`, which settles a tie."""
    places = np.arange(width - 2, -1, -1).astype(np.uint64)
    lower = (words[:, None] >> places & np.uint64(1)).astype(np.int64)
    return np.column_stack([lower, np.full(len(words), last)])


def _residues(words: Array, modulus: int) -> Integers:
    """Reduce each pair of words as one number of 128 bits, so that no residue is likelier."""
    high, low = (words.reshape(2, -1) % np.uint64(modulus)).astype(np.int64)
    return np.asarray((high * (MODULUS % modulus) + low) % modulus)
