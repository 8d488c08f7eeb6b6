"""The dense product under Paillier. A row's values share one plaintext.

Column j of the product is the product over rows of Enc(v_i)^M_ij. Pippenger's buckets bring that
down to about three multiplications an entry, and to one where a column has few distinct values.
"""

import secrets
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import chain, product

import gmpy2
import numpy as np
from gmpy2 import mpz

from hanse.core import workers
from hanse.core.arrays import Array, Integers
from hanse.core.shifted import Shifted
from hanse.crypto import paillier
from hanse.protocols.paillier_bulk import Packing, buckets, encrypt_all
from hanse.protocols.product.dense import BITS, MAX_SENDERS, Check, Shape, Unmask

_TASK_ROWS, _TASK_COLUMNS = 8192, 3
"""A worker's task is a tile of the matrix with this many rows and columns."""


class PrivateKey:
    """The Paillier engine's `dense.PrivateKey`."""

    def __init__(self, key_bits: int) -> None:
        self._key = key = paillier.PrivateKey.generate(key_bits)
        self.public = key.public.to_bytes([key.public.n, key.base])

    def open(self, masked: bytes, shape: Shape) -> bytes:
        public = self._key.public
        if len(masked) != _ciphertexts(public, shape) * public.ciphertext_bytes:
            raise ValueError("it asked to open another number of ciphertexts than is due")
        if not public.are_ciphertexts(masked):
            raise ValueError("a product is not a ciphertext")
        return public.to_bytes(self._key.decrypt(c) % public.n for c in public.from_bytes(masked))


class PublicKey:
    """The Paillier engine's `dense.PublicKey`."""

    def __init__(self, raw: bytes, key_bits: int) -> None:
        modulus, base = raw[: len(raw) // 2], raw[len(raw) // 2 :]
        self._key = key = paillier.PublicKey(mpz.from_bytes(modulus))
        if key.n.bit_length() != key_bits or len(base) != key.ciphertext_bytes:
            raise ValueError("its key is not of the job's length")
        if not key.are_ciphertexts(base):
            raise ValueError("its key is malformed")
        self._encrypting = paillier.EncryptionKey(key, mpz.from_bytes(base))

    def encrypt(self, values: Integers, shape: Shape, check: Check) -> bytes:
        plaintexts = list(map(self._packing(shape).pack, values.tolist()))
        return encrypt_all(self._encrypting, plaintexts, check)

    def add(self, vectors: list[bytes], shape: Shape) -> bytes:
        if len(vectors) == 1:
            return vectors[0]
        terms = [self._key.from_bytes(self._sized(vector, shape.rows)) for vector in vectors]
        return self._key.to_bytes(
            _product(row, self._key.square) for row in zip(*terms, strict=True)
        )

    def multiply(
        self, matrix: Integers | Shifted, vector: bytes, shape: Shape, check: Check
    ) -> tuple[bytes, Unmask]:
        key = self._key
        packing = self._packing(shape)
        cells = self._cells(matrix, self._sized(vector, shape.rows), check)
        # Padding gives every product the shape's size, whatever this matrix's width is.
        zeros = [mpz(1)] * (shape.width - len(cells))
        pieces = list(workers.pieces(cells + zeros, packing.cells))
        masks = [secrets.randbelow(int(key.n)) - int(key.n >> 1) for _ in pieces]
        masked = workers.spread(
            partial(_mask, key, packing), zip(pieces, masks, strict=True), check
        )

        def unmask(opened: bytes) -> Array:
            plaintexts = key.from_bytes(self._sized(opened, len(masks)))
            half = key.n >> 1
            signed = (
                int((plaintext - mask + half) % key.n - half)
                for plaintext, mask in zip(plaintexts, masks, strict=True)
            )
            lanes = np.array([*chain(*map(packing.unpack, signed))], object)
            return lanes.reshape(-1, shape.lanes)[: len(cells)]

        return key.to_bytes(masked), unmask

    def _cells(self, matrix: Integers | Shifted, vector: bytes, check: Check) -> list[mpz]:
        """Return the encrypted product, as one ciphertext for each column of the matrix."""
        size = self._key.ciphertext_bytes
        rows, width = matrix.shape
        corners = list(product(range(0, rows, _TASK_ROWS), range(0, width, _TASK_COLUMNS)))
        tasks = (
            (
                vector[row * size : (row + _TASK_ROWS) * size],
                matrix[row : row + _TASK_ROWS, column : column + _TASK_COLUMNS],
            )
            for row, column in corners
        )
        done = workers.spread(partial(_weighted_sums, self._key), tasks, check)
        cells = [mpz(1)] * width
        for (_, first), part in zip(corners, done, strict=True):
            for column, cell in enumerate(part, first):
                cells[column] = cells[column] * cell % self._key.square
        return cells

    def _packing(self, shape: Shape) -> Packing:
        return Packing(self._key, _lane_bits(shape), shape.lanes)

    def _sized(self, raw: bytes, count: int) -> bytes:
        if len(raw) != count * self._key.ciphertext_bytes:
            raise ValueError("it sent too few or many ciphertexts")
        return raw


def most_lanes(shape: Shape, key_bits: int) -> int:
    return (key_bits - 2) // _lane_bits(shape)


def _ciphertexts(key: paillier.PublicKey, shape: Shape) -> int:
    """Return how many ciphertexts a product of this shape takes."""
    return -(-shape.width // Packing(key, _lane_bits(shape), shape.lanes).cells)


def _lane_bits(shape: Shape) -> int:
    """Return the bits that hold a signed sum of products over all rows and senders."""
    return 2 * BITS + (shape.rows * MAX_SENDERS).bit_length() + 1


def _weighted_sums(key: paillier.PublicKey, task: tuple[bytes, Integers]) -> list[mpz]:
    """Return, for each column of a tile, the encrypted sum of the values weighted by its
    entries."""
    raw, tile = task
    ciphertexts = key.from_bytes(raw)
    square = key.square
    cells = []
    everything = _product(ciphertexts, square)
    if max(ciphertexts) >= square or gmpy2.gcd(everything, key.n) != 1:
        raise ValueError("a value is not a ciphertext")
    for column in tile.T:
        entries, which = np.unique(column, return_inverse=True)
        above_least = _powers(
            buckets(ciphertexts, which, len(entries), square), entries - entries[0], square
        )
        cells.append(above_least * gmpy2.powmod(everything, int(entries[0]), square) % square)
    return cells


def _powers(bases: Sequence[mpz], exponents: Integers, modulus: mpz) -> mpz:
    """Return the product of the bases, each raised to its exponent, by Pippenger's method."""
    bits = int(exponents.max()).bit_length()
    result = mpz(1)
    window = min(range(1, 14), key=lambda w: -(-bits // w) * (len(bases) + (2 << w)))
    for shift in reversed(range(0, bits, window)):
        by_digit = buckets(bases, exponents >> shift & (1 << window) - 1, 1 << window, modulus)
        result = gmpy2.powmod(result, 1 << window, modulus)
        running = mpz(1)
        for bucket in by_digit[:0:-1]:  # The running product takes bucket d in d times.
            running = running * bucket % modulus
            result = result * running % modulus
    return result


def _product(factors: Iterable[mpz], modulus: mpz) -> mpz:
    return reduce(lambda a, b: a * b % modulus, factors)


def _mask(key: paillier.PublicKey, packing: Packing, task: tuple[Sequence[mpz], int]) -> mpz:
    """Pack encrypted cells into one ciphertext, add a mask, and re-randomise it."""
    cells, mask = task
    return key.rerandomise(packing.join(cells) * key.bare(mask))
