"""The dense product with no protection. Every recipient, and the hub, sees the values."""

import numpy as np

from hanse.core.arrays import Integers
from hanse.core.shifted import Shifted
from hanse.protocols.product import dense
from hanse.protocols.product.dense import Check, Shape, Unmask


class Key:
    """Stands in for both the public and the private key, and encrypts nothing."""

    public = b""

    def encrypt(self, values: Integers, shape: Shape, check: Check) -> bytes:
        return values.astype("<i8").tobytes()

    def add(self, vectors: list[bytes], shape: Shape) -> bytes:
        total: Integers = np.sum([_read(vector, shape) for vector in vectors], axis=0)
        return total.astype("<i8").tobytes()

    def multiply(
        self, matrix: Integers | Shifted, vector: bytes, shape: Shape, check: Check
    ) -> tuple[bytes, Unmask]:
        product = dense.exact(matrix, _read(vector, shape))
        return b"", lambda opened: product

    def open(self, masked: bytes, shape: Shape) -> bytes:
        return b""


def most_lanes(shape: Shape) -> int:
    """Return how many lanes fit in a message of 2^24 values, which is 128 MiB."""
    return max(1, 2**24 // shape.rows)


def _read(vector: bytes, shape: Shape) -> Integers:
    if len(vector) != 8 * shape.rows * shape.lanes:
        raise ValueError("its values do not fit the rows")
    return np.frombuffer(vector, "<i8").reshape(shape.rows, shape.lanes)
