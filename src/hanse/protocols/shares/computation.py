"""A joint computation, in which every party runs the same program on its own shares.

Two *keepers* hold the shares: the first party, through which all messages pass, and one other. Any
further party is a *feeder*, which gives inputs and gets outputs but holds only zeros. It has a
stream of pads in common with the second keeper, so that the first can read nothing that it passes
on. In the clear twin, the first party is the only keeper and holds the numbers themselves.

Assumes. All follow the program, and the two keepers do not put their shares together.

Who learns what. Each party learns what is opened to it, and the shapes of all arrays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hanse.core.arrays import Array, Integers
from hanse.crypto.identity import Identity
from hanse.crypto.stream import Stream
from hanse.net.channel import Channel, Notice, ProtocolError, unnoticed
from hanse.net.wire import HEAD_BYTES, Large, Message
from hanse.protocols.circle import Circle
from hanse.protocols.shares import common_pads
from hanse.protocols.shares.arithmetic import MOST_WIDTH, Arithmetic, Bits, Clear, Idle, Shares

M = TypeVar("M", bound=Message)
Shape = tuple[int, ...]


class SharedWords(Large, frozen=True):
    """This is a share of some numbers, on its way in from a feeder or out to be opened."""

    words: Integers


class SharedBits(Large, frozen=True):
    """This is a share of a feeder's bits, eight to a byte."""

    bits: bytes


@dataclass(frozen=True)
class Held:
    """This records a share or an opened value, for an audit."""

    values: Array


class Computation:
    """This is one party's part in a computation. All parties must make the same calls in turn."""

    def __init__(
        self,
        circle: Circle,
        parties: Sequence[str],
        keepers: Sequence[str],
        arithmetic: Arithmetic,
        pads: Mapping[str, Stream],
        notice: Notice = unnoticed,
    ) -> None:
        self.circle = circle
        self.parties = parties
        self.keepers = keepers
        self.me = circle.me
        self._arithmetic = arithmetic
        self._pads = pads
        self._notice = notice

    @classmethod
    def begin(
        cls,
        identity: Identity,
        channels: Mapping[str, Channel],
        parties: Sequence[str],
        second_keeper: str | None,
        notice: Notice = unnoticed,
    ) -> Self:
        """Set up a computation among the parties. With no second keeper it is the clear twin."""
        me = identity.name
        first = parties[0]
        circle = Circle(me, first, channels)
        if second_keeper is None:
            return cls(circle, parties, [first], Clear() if me == first else Idle(), {}, notice)

        from hanse.protocols.shares.secure import Secure  # Numba is slow to import.

        keepers = [first, second_keeper]
        feeders = [party for party in parties if party not in keepers]
        pads = common_pads.agree(circle, identity, second_keeper, feeders)
        arithmetic: Arithmetic = Idle()
        if me in keepers:
            arithmetic = Secure(channels[second_keeper if me == first else first], me == first)
        return cls(circle, parties, keepers, arithmetic, pads, notice)

    @property
    def first(self) -> str:
        return self.parties[0]

    @property
    def is_clear(self) -> bool:
        return len(self.keepers) == 1

    def constant(self, values: ArrayLike) -> Shares:
        """Share numbers that all know. A plain number must never be added to a share directly."""
        return _whole(values) * (self.me == self.first)

    def negated(self, bits: Bits) -> Bits:
        """Give the NOT of each bit."""
        return np.asarray(bits ^ (self.me == self.first))

    def input(self, owner: str, values: ArrayLike | None, shape: Shape) -> Shares:
        """Share one party's whole numbers. The others give `None`, or anything, as the values.

        A keeper's numbers are its share, and the other's is zero. Of a feeder's, the second keeper
        has the pad as its share, and the first is sent the numbers less that pad.
        """
        self._check_party(owner)
        share = np.zeros(shape, np.int64)
        if self.me == owner:
            share += _whole(values)
        if owner in self.keepers:
            return share
        pad = self._pad(owner, 8 * share.size).view("<i8").reshape(shape)
        received = self._carry_words(owner, [self.first], share - pad)
        return np.zeros_like(share) if self.me == owner else received + pad

    def input_bits(self, owner: str, bits: ArrayLike | None, shape: Shape) -> Bits:
        """Share one party's bits, as `input` does numbers."""
        self._check_party(owner)
        share = np.zeros(shape, bool)
        if self.me == owner:
            share |= _booleans(bits)
        if owner in self.keepers:
            return share
        packed = self._pad(owner, -(-share.size // 8))
        padded = SharedBits((np.packbits(share) ^ packed).tobytes())
        sent = self.circle.carry(SharedBits, owner, [self.first], padded, len(packed) + HEAD_BYTES)
        if self.me == owner:
            return np.zeros_like(share)
        if sent:
            self.circle.source(owner).require(len(sent.bits) == len(packed), "it gave other bits")
            packed = np.frombuffer(sent.bits, np.uint8)
        return self._held(np.unpackbits(packed, count=share.size).view(bool).reshape(shape))

    def open(self, shares: Shares, to: str) -> Integers:
        """Open numbers to one party. Every other party gets zeros.

        The second keeper sends its share to the first, which passes the total on. On the way to a
        feeder it has that feeder's pad added.
        """
        self._check_party(to)
        pad = self._pad(to, 8 * shares.size).view("<i8").reshape(shares.shape)
        shares = _whole(shares)
        total = shares.copy()
        if not self.is_clear and to != self.keepers[1]:
            total += self._carry_words(self.keepers[1], [self.first], shares + pad)
        if to != self.first:
            total += self._carry_words(self.first, [to], total)
        return self._held(total - pad) if self.me == to else np.zeros_like(total)

    def open_bits(self, bits: Bits, to: str) -> Array:
        """Open bits to one party."""
        return np.asarray(self.open(_as_top_bits(bits), to) != 0)

    def publish(self, shares: Shares) -> Integers:
        """Open numbers to all parties."""
        opened = self.open(shares, self.first)
        return self._carry_words(self.first, self.parties, opened)

    def publish_bits(self, bits: Bits) -> Array:
        """Open bits to all parties."""
        return np.asarray(self.publish(_as_top_bits(bits)) != 0)

    def announce(self, sender: str, kind: type[M], message: M | None) -> M:
        """Give all parties a message that one of them has made."""
        received = self.circle.carry(kind, sender, self.parties, message)
        assert received is not None
        return received

    def expect(self, condition: object) -> None:
        """Stop if what was opened cannot be right, which means that another party has strayed."""
        if not condition:
            suspect = self.keepers[-1] if self.me == self.first else self.first
            raise ProtocolError(suspect, "its shares open to something impossible")

    def is_negative(self, values: Shares, width: int) -> Bits:
        """Compare numbers with zero. Each must lie in [-2^width, 2^width)."""
        _check_width(width)
        if not values.size:
            return np.zeros(values.shape, bool)
        return self._held(
            self._arithmetic.is_negative(_whole(values).ravel(), width).reshape(values.shape)
        )

    def truncate(self, values: Shares, shift: int) -> Shares:
        """Divide by 2^shift and round down. Each number must lie in [-2^62, 2^62)."""
        if not (shift and values.size):
            return values
        _check_width(shift)
        return self._held(
            self._arithmetic.truncate(_whole(values).ravel(), shift).reshape(values.shape)
        )

    def both(self, left: Bits, right: Bits) -> Bits:
        """Give the AND of bits, which are broadcast as NumPy does."""
        left, right = np.broadcast_arrays(_booleans(left), _booleans(right))
        if not left.size:
            return left.copy()
        return self._held(self._arithmetic.both(left.ravel(), right.ravel()).reshape(left.shape))

    def select(self, bits: Bits, values: Shares) -> Shares:
        """Multiply numbers by bits. A bit serves all numbers along any further axes of theirs."""
        if not values.size:
            return values.copy()
        kept = self._arithmetic.select(_booleans(bits).ravel(), _lanes(values, bits.shape))
        return self._held(kept.reshape(values.shape))

    def multiply(self, factors: Shares, values: Shares, width: int) -> Shares:
        """Multiply numbers by factors in [-2^width, 2^width), laid out as for `select`.

        The cost grows with `width`, so the narrower of two numbers should be the factor.
        """
        _check_width(width)
        if not values.size:
            return values.copy()
        products = self._arithmetic.multiply(
            _whole(factors).ravel(), _lanes(values, factors.shape), width
        )
        return self._held(products.reshape(values.shape))

    def look_up(self, indices: Shares, table: Integers) -> Shares:
        """Give `table[indices]`, for a table of whole numbers that all parties have alike."""
        table = _whole(table)
        shape = indices.shape + table.shape[1:]
        if not prod(shape):
            return np.zeros(shape, np.int64)
        rows = self._arithmetic.look_up(_whole(indices).ravel(), table.reshape(len(table), -1))
        return self._held(rows.reshape(shape))

    def cross_term(self, left: Shares, right: Shares, left_keeper: int) -> Shares:
        """Multiply keeper 0's or 1's share of the left matrix by the other's of the right."""
        if not (left.size and right.size):
            return np.zeros((len(left), right.shape[1]), np.int64)
        return self._held(self._arithmetic.cross_term(left, right, left_keeper))

    def _held(self, values: Array) -> Array:
        self._notice(Held(values))
        return values

    def _pad(self, feeder: str, length: int) -> Array:
        """Give the next bytes that a feeder and the second keeper have in common, or else zeros."""
        if feeder not in self._pads:
            return np.zeros(length, np.uint8)
        return np.frombuffer(self._pads[feeder].read(length), np.uint8)

    def _carry_words(self, sender: str, recipients: Sequence[str], words: Integers) -> Integers:
        """Give the sender's words to the recipients, and zeros to every other party."""
        most = words.nbytes + HEAD_BYTES
        sent = self.circle.carry(SharedWords, sender, recipients, SharedWords(words), most)
        if not sent:
            return np.zeros_like(words)
        if sent.words.size != words.size:
            self.circle.source(sender).require(False, "it is at another step of the computation")
        return sent.words.reshape(words.shape)

    def _check_party(self, name: str) -> None:
        if name not in self.parties:
            raise ValueError(f"{name!r} is not a party of the computation")


def _whole(values: ArrayLike | None) -> Integers:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "biu":
        raise ValueError("shares hold only whole numbers, so count fractions in a small unit")
    return array.astype(np.int64, copy=False)


def _booleans(bits: ArrayLike | None) -> Array:
    array = np.asarray(bits)
    if array.size and array.dtype != bool:
        raise ValueError("bits must be booleans")
    return array.astype(bool, copy=False)


def _as_top_bits(bits: Bits) -> Shares:
    """Make shares of bits into shares of words, since the sum of top bits is their XOR."""
    return _booleans(bits).astype(np.int64) << 63


def _lanes(values: Shares, shape: Shape) -> Shares:
    if values.shape[: len(shape)] != shape:
        raise ValueError(f"numbers of shape {values.shape} do not begin with the shape {shape}")
    return _whole(values).reshape(prod(shape), -1)


def _check_width(width: int) -> None:
    if not 1 <= width <= MOST_WIDTH:
        raise ValueError(f"a width or a shift must be from 1 to {MOST_WIDTH}")
