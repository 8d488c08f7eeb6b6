"""Secret seeds, key derivation, and the pseudorandom generator (PRG) that expands a seed."""

import secrets
from math import prod
from typing import Annotated

import msgspec
import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from hanse.core.arrays import Array

SEED_BYTES = 32

Seed = Annotated[bytes, msgspec.Meta(min_length=SEED_BYTES, max_length=SEED_BYTES)]
"""A message's field of this type is refused unless it has the length of a seed."""

BLOCK_BYTES = 1 << 17
"""The most bytes that a `Stream` makes at once, which is few enough to stay in the cache."""

_ZEROS = memoryview(bytes(BLOCK_BYTES))


def new_seed() -> bytes:
    return secrets.token_bytes(SEED_BYTES)


def derive(seed: bytes, purpose: str, length: int = SEED_BYTES) -> bytes:
    """Derive an independent key for each purpose. Seeds are uniform, so HKDF need not extract."""
    return HKDFExpand(hashes.SHA256(), length, purpose.encode()).derive(seed)


def secret_words(*shape: int) -> Array:
    """Draw an array of secret 64-bit words, from a fresh seed."""
    return np.frombuffer(Stream(new_seed()).read(8 * prod(shape)), np.uint64).reshape(shape)


class Stream:
    """The AES-256-CTR keystream of a seed. A seed must serve one stream and nothing else."""

    def __init__(self, seed: bytes) -> None:
        self._cipher = Cipher(algorithms.AES256(seed), modes.CTR(bytes(16))).encryptor()

    def read(self, length: int) -> bytes:
        blocks = range(length, 0, -BLOCK_BYTES)
        return b"".join([self._cipher.update(_ZEROS[:left]) for left in blocks])

    def read_into(self, block: Array) -> None:
        """Fill an array of at most `BLOCK_BYTES`. Allocating one would cost as much as the
        cipher."""
        self._cipher.update_into(_ZEROS[: block.nbytes], block.view(np.uint8).data)
