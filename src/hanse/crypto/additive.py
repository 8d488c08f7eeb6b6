"""Additive secret sharing of whole numbers, modulo a power of two."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hanse.core.arrays import Array
from hanse.crypto import stream


def split(values: Any, parties: int = 2, bits: int = 64) -> list[Array]:
    """Split values into shares that add up to them. Any fewer than all the shares are uniform."""
    numbers = np.asarray(values)
    if parties < 2 or not 1 <= bits <= 64 or numbers.dtype.kind not in "biu":
        raise ValueError("sharing takes whole numbers of 1 to 64 bits, and two parties or more")
    if numbers.size and not 0 <= int(numbers.min()) <= int(numbers.max()) < 1 << bits:
        raise ValueError(f"a value is not from 0 to 2^{bits} - 1")
    drawn = stream.secret_words(parties - 1, numbers.size) & _mask(bits)
    last = numbers.astype(np.uint64).ravel() - drawn.sum(axis=0) & _mask(bits)
    return [share.reshape(numbers.shape) for share in (*drawn, last)]


def combine(shares: Sequence[Array], bits: int = 64) -> Array:
    """Add shares up. All shares of one secret give that secret, and one party's shares of several
    secrets give its share of their sum."""
    return np.asarray(np.sum(shares, axis=0, dtype=np.uint64) & _mask(bits))


def _mask(bits: int) -> np.uint64:
    if not 1 <= bits <= 64:
        raise ValueError("shares have 1 to 64 bits")
    return np.uint64((1 << bits) - 1)
