"""The dense product on the lattice engine, with the matrix packed into coefficients.

The rows are cut into *stretches* of equal length. One stretch of the values is a polynomial v. The
same stretch of several columns, laid end to end, is a polynomial m. In m(x) v(1/x), the coefficient
at each column's start is that column's inner product with v, and only those coefficients are
released. The columns that fit one polynomial make a *band*.
"""

from functools import reduce

import numpy as np

from hanse.core.arrays import Array, Integers, Words
from hanse.core.shifted import Shifted
from hanse.crypto.lattices import lattice
from hanse.crypto.lattices.lattice import DENSE, Released, Seeded
from hanse.crypto.lattices.polynomials import centred
from hanse.net import wire
from hanse.net.wire import Message
from hanse.protocols.product import LATTICE_ROWS
from hanse.protocols.product.dense import Check, Shape, Unmask

MOST_STRETCHES = LATTICE_ROWS // DENSE.size
"""The most stretches in one product. The noise budget in `docs/lattice.md` relies on it."""


class _Key(Message, frozen=True):
    zero: Seeded


class _Masked(Message, frozen=True):
    product: Released


class _Opened(Message, frozen=True):
    words: Words


class PrivateKey:
    """The lattice engine's `dense.PrivateKey`."""

    def __init__(self) -> None:
        self._key = lattice.SecretKey(DENSE)
        self.public = wire.encode(_Key(self._key.public)).whole

    def open(self, masked: bytes, shape: Shape) -> bytes:
        """Decrypt a masked product, and zero the coefficients that are beyond the shape's
        columns."""
        length, _ = _layout(shape)
        columns_per_band = DENSE.size // length
        bands = -(-shape.width // columns_per_band)
        opened = self._key.decrypt(
            wire.decode(masked, _Masked).product, bands * shape.lanes, length
        )
        columns = np.arange(bands * columns_per_band).reshape(bands, columns_per_band)
        opened[columns.repeat(shape.lanes, axis=0) >= shape.width] = 0
        return wire.encode(_Opened(DENSE.ring.residues(opened))).whole


class PublicKey:
    """The lattice engine's `dense.PublicKey`."""

    def __init__(self, raw: bytes) -> None:
        self._key = lattice.PublicKey(DENSE, wire.decode(raw, _Key).zero)

    def encrypt(self, values: Integers, shape: Shape, check: Check) -> bytes:
        length, count = _layout(shape)
        messages = np.zeros((shape.lanes, count, DENSE.size), np.int64)
        messages[..., :length] = _stretches(values, length)
        messages[..., 1:] = -messages[..., :0:-1]  # This gives v(1/x), since x^size = -1.
        return _bytes(self._key.encrypt(messages.reshape(-1, DENSE.size)))

    def add(self, vectors: list[bytes], shape: Shape) -> bytes:
        return _bytes(reduce(DENSE.ring.add, (_read(vector, shape) for vector in vectors)))

    def multiply(
        self, matrix: Integers | Shifted, vector: bytes, shape: Shape, check: Check
    ) -> tuple[bytes, Unmask]:
        ring = DENSE.ring
        length, count = _layout(shape)
        width = matrix.shape[1]
        factors = _read(vector, shape).swapaxes(1, 2).reshape(-1, count, *ring.shape)
        columns_per_band = ring.size // length
        products = []
        for first in range(0, shape.width, columns_per_band):
            check()
            stretches = _stretches(matrix[:, first : first + columns_per_band], length)
            tiles = np.zeros((1, count, ring.size), np.int64)
            filled = len(stretches) * length
            tiles[0, :, :filled] = stretches.swapaxes(0, 1).reshape(count, filled)
            products.append(ring.products(ring.of(tiles), factors))
        released, masks = self._key.release(
            np.array(products, np.uint32).reshape(-1, 2, *ring.shape), length
        )

        def unmask(opened: bytes) -> Array:
            words = wire.decode(opened, _Opened).words
            masked = ring.integers(
                lattice.checked(ring, words, len(masks), len(ring.primes), columns_per_band)
            )
            sums = centred(masked - masks, DENSE.messages)
            by_band = sums.reshape(-1, shape.lanes, columns_per_band)
            return by_band.swapaxes(1, 2).reshape(-1, shape.lanes)[:width]

        return wire.encode(_Masked(released)).whole, unmask


def most_lanes(shape: Shape) -> int:
    return MOST_STRETCHES // _layout(shape)[1]


def _layout(shape: Shape) -> tuple[int, int]:
    """Choose the length of a stretch and the number of stretches, for the least traffic.

    Short stretches make the reply short, but the values then take many ciphertexts.
    """
    if shape.rows > LATTICE_ROWS:
        raise ValueError(f"the lattice engine takes up to {LATTICE_ROWS:,} rows")
    lengths = (1 << bits for bits in range(DENSE.size.bit_length()))
    candidates = ((length, -(-shape.rows // length)) for length in lengths)
    layouts = [(length, count) for length, count in candidates if count <= MOST_STRETCHES]
    return min(layouts, key=lambda one: 2 * one[1] - (-shape.width * one[0] // DENSE.size))


def _stretches(columns: Integers, length: int) -> Integers:
    """Cut rows x columns into columns x stretches x length, padded with zeros."""
    padded = np.pad(columns.T, ((0, 0), (0, -len(columns) % length)))
    return padded.reshape(len(padded), padded.shape[1] // length, length)


def _bytes(ciphertexts: Words) -> bytes:
    return ciphertexts.astype("<u4", copy=False).tobytes()


def _read(vector: bytes, shape: Shape) -> Words:
    ring = DENSE.ring
    words = np.frombuffer(vector, "<u4")
    return lattice.checked(ring, words, shape.lanes, _layout(shape)[1], 2, *ring.shape)
