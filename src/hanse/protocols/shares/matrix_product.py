"""The product of one keeper's private matrix and the other's, left as shares modulo 2^64.

Source. The packing and the release are those of Huang et al., "Cheetah" (2022). Both matrices are
cut into blocks that each fill one polynomial, so that the coefficients of a product of polynomials
include the product of the blocks.

1. The keeper with the left matrix encrypts its blocks under a key of its own.
2. The other multiplies them by its blocks and adds up. It releases the results: re-randomised, cut
   down to the coefficients of the product, and masked uniformly over the whole modulus.
3. The first decrypts. Each rounds what it holds to 64 bits, which gives the two shares.

Assumes. Both follow these steps, and Ring-LWE is hard.

Who learns what. Nobody learns anything but the matrices' shapes.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import isqrt

import numpy as np

from hanse.core.arrays import Integers, Words, slices
from hanse.crypto.lattices import words
from hanse.crypto.lattices.lattice import WORDS, PublicKey, Released, SecretKey, Seeded
from hanse.net.channel import Channel
from hanse.net.wire import HEAD_BYTES, Large, Message
from hanse.protocols.shares.arithmetic import Shares

_RING = WORDS.ring
_POLYNOMIALS_AT_ONCE = 64
"""Step 1 sends about so many in one message, and step 2 transforms about so many together."""
# These are rough relative costs, in time and traffic.
_SENDING = 50  # This is for one ciphertext.
_TRANSFORMING = 4  # This is for one of the right matrix's blocks.
_MULTIPLYING = 1  # This is for one product of polynomials.


class ProductKey(Message, frozen=True):
    """This is the public key of the keeper with the left matrix."""

    zero: Seeded


class EncryptedBlocks(Large, frozen=True):
    """Step 1: some of the left matrix's blocks."""

    blocks: Seeded


class MaskedBlocks(Large, frozen=True):
    """Step 2: one column of the product's blocks."""

    blocks: Released


@dataclass(frozen=True)
class Packing:
    """A packing cuts a product of rows x inner by inner x columns into blocks."""

    sizes: tuple[int, int, int]
    block: tuple[int, int, int]

    @property
    def counts(self) -> list[int]:
        """There are so many blocks along the rows, the inner axis and the columns."""
        return [-(-size // block) for size, block in zip(self.sizes, self.block, strict=True)]

    @property
    def ciphertexts(self) -> int:
        rows, inner, columns = self.counts
        return rows * (inner + columns)

    @property
    def cost(self) -> int:
        rows, inner, columns = self.counts
        return _SENDING * self.ciphertexts + inner * columns * (_TRANSFORMING + _MULTIPLYING * rows)

    @property
    def results(self) -> slice:
        """These coefficients of a product of polynomials hold a block, row after row."""
        rows, inner, columns = self.block
        return slice(inner - 1, rows * inner * columns, inner)

    def stretches(self) -> list[slice]:
        """Cut the inner axis into stretches of whole blocks, each of which takes one message."""
        return slices(self.sizes[1], self.block[1] * max(_POLYNOMIALS_AT_ONCE // self.counts[0], 1))

    def left_polynomials(self, left: Integers) -> Integers:
        """Lay each row of a block out backwards, with room after it for the right's columns."""
        rows, inner, columns = self.block
        blocks = _blocks(left, rows, inner)
        spaced = np.zeros((*blocks.shape[:3], columns * inner), np.int64)
        spaced[..., :inner] = blocks[..., ::-1]
        return _polynomials(spaced)

    def right_polynomials(self, right: Integers) -> Integers:
        """Lay the columns of a block end to end."""
        _, inner, columns = self.block
        return _polynomials(_blocks(right.T, columns, inner))

    def assembled(self, results: Integers) -> Integers:
        """Put together the product from column blocks x row blocks x their results."""
        rows, _, columns = self.block
        blocks = results.reshape(*results.shape[:2], rows, columns).transpose(1, 2, 0, 3)
        whole = blocks.reshape(len(blocks) * rows, -1)
        return whole[: self.sizes[0], : self.sizes[2]]


@lru_cache(256)
def packing(rows: int, inner: int, columns: int) -> Packing:
    """Choose the cheapest size of block."""
    packings = (
        Packing((rows, inner, columns), (high, min(inner, WORDS.size // (high * wide)), wide))
        for high in _even_parts(rows)
        for wide in _even_parts(columns)
        if high * wide <= WORDS.size
    )
    return min(packings, key=lambda one: one.cost)


class MatrixProduct:
    """This is one keeper's end of any number of products, with either matrix."""

    def __init__(self, other: Channel) -> None:
        self._other = other
        # Under Python 3.11 a `cached_property` that waited for a peer would hold up other runs.
        self._secret_key: SecretKey | None = None
        self._public_key: PublicKey | None = None

    def with_left(self, left: Integers, columns: int) -> Shares:
        """Run steps 1 and 3, with a right matrix of so many columns."""
        plan = packing(len(left), left.shape[1], columns)
        key = self._own_key()
        for stretch in plan.stretches():
            polynomials = plan.left_polynomials(left[:, stretch]).reshape(-1, WORDS.size)
            self._other.send(EncryptedBlocks(key.hide(words.encode(_RING, polynomials))))
        row_blocks, _, column_blocks = plan.counts
        results = []
        for _ in range(column_blocks):
            masked = self._other.receive(MaskedBlocks, most=_most_bytes(2 * row_blocks)).blocks
            with self._other.blamed():
                results.append(words.decode(_RING, key.unhide(masked, row_blocks, plan.results)))
        return plan.assembled(np.array(results))

    def with_right(self, right: Integers, rows: int) -> Shares:
        """Run step 2, with a left matrix of so many rows."""
        plan = packing(rows, len(right), right.shape[1])
        key = self._other_key()
        row_blocks, _, column_blocks = plan.counts
        sums = np.zeros((column_blocks, 2 * row_blocks, *_RING.shape), np.uint32)
        for stretch in plan.stretches():
            polynomials = plan.right_polynomials(right[stretch])
            left = self._receive_left(row_blocks, polynomials.shape[1])
            for total, column in zip(sums, polynomials, strict=True):
                self._other.check()
                total[:] = _RING.add(total, _RING.products(_RING.of(column)[None], left)[0])
        results = []
        for total in sums:
            masked, masks = key.mask(total.reshape(-1, 2, *_RING.shape), plan.results)
            self._other.send(MaskedBlocks(masked))
            results.append(-words.decode(_RING, masks))
        return plan.assembled(np.array(results))

    def _receive_left(self, row_blocks: int, inner_blocks: int) -> Words:
        """Receive a stretch, as both halves of each row block's ciphertexts x inner blocks."""
        most = _most_bytes(row_blocks * inner_blocks)
        seeded = self._other.receive(EncryptedBlocks, most=most).blocks
        with self._other.blamed():
            left = seeded.expanded(WORDS, row_blocks * inner_blocks)
        by_half = left.reshape(row_blocks, inner_blocks, 2, *_RING.shape).swapaxes(1, 2)
        return np.ascontiguousarray(by_half).reshape(-1, inner_blocks, *_RING.shape)

    def _own_key(self) -> SecretKey:
        """Give this party's key. On its first use it is made, and its public part is sent."""
        if self._secret_key is None:
            key = SecretKey(WORDS)
            self._other.send(ProductKey(key.public))
            self._secret_key = key
        return self._secret_key

    def _other_key(self) -> PublicKey:
        if self._public_key is None:
            with self._other.blamed():
                self._public_key = PublicKey(WORDS, self._other.receive(ProductKey).zero)
        return self._public_key


def _most_bytes(polynomials: int) -> int:
    return polynomials * WORDS.polynomial_bytes + HEAD_BYTES


def _even_parts(size: int) -> list[int]:
    """Give each length of block with which some number of blocks just covers `size`."""
    short = range(1, isqrt(size) + 2)
    return sorted({*(-(-size // count) for count in short), *(min(one, size) for one in short)})


def _blocks(matrix: Integers, rows: int, columns: int) -> Integers:
    """Cut a matrix into blocks down x blocks across x rows x columns, padded with zeros."""
    padded = np.pad(matrix, ((0, -len(matrix) % rows), (0, -matrix.shape[1] % columns)))
    return padded.reshape(len(padded) // rows, rows, -1, columns).swapaxes(1, 2)


def _polynomials(blocks: Integers) -> Integers:
    flat = blocks.reshape(*blocks.shape[:2], -1)
    return np.pad(flat, ((0, 0), (0, 0), (0, WORDS.size - flat.shape[2])))
