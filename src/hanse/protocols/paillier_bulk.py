"""Paillier in bulk: packs many numbers into a plaintext, and spreads many rows over workers."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from io import BytesIO
from itertools import chain

import gmpy2
from gmpy2 import mpz

from hanse.core import workers
from hanse.core.arrays import Array
from hanse.crypto.paillier import EncryptionKey, PrivateKey, PublicKey


class Packing:
    """Packs signed integers side by side into one plaintext.

    A *lane* holds one integer of `lane_bits`, sign included. A *cell* is `lanes` lanes, and a
    plaintext holds `cells` cells.
    """

    def __init__(self, key: PublicKey, lane_bits: int, lanes: int) -> None:
        self._key = key
        self._lane_bits = lane_bits
        self._lanes = lanes
        self.cells = int(key.n.bit_length() - 2) // (lanes * lane_bits)

    def pack(self, lanes: Iterable[int]) -> int:
        """Pack integers into one plaintext, with the first in the lowest bits."""
        return sum(value << index * self._lane_bits for index, value in enumerate(lanes))

    def join(self, cells: Sequence[mpz]) -> mpz:
        """Pack encrypted cells into one ciphertext. Raising to 2^b shifts a plaintext by b bits."""
        joined = cells[-1]
        shift = 1 << self._lanes * self._lane_bits
        square = self._key.square
        for cell in reversed(cells[:-1]):
            joined = gmpy2.powmod(joined, shift, square) * cell % square
        return joined

    def unpack(self, plaintext: int) -> list[int]:
        """Return every lane of a plaintext. Raise `ValueError` if it has bits beyond them."""
        lanes = []
        half = 1 << self._lane_bits - 1
        for _ in range(self.cells * self._lanes):
            plaintext, lane = divmod(plaintext + half, 2 * half)
            lanes.append(lane - half)
        if plaintext:
            raise ValueError("a ciphertext does not hold sums")
        return lanes


def encrypt_all(
    key: PrivateKey | EncryptionKey, plaintexts: Sequence[int], check: Callable[[], None]
) -> bytes:
    """Encrypt plaintexts in parallel, and return the ciphertexts end to end."""
    window = 9 if len(plaintexts) > 1000 else 6  # Larger tables pay only for many plaintexts.
    encrypt = partial(_encrypt, key, window)
    joined = BytesIO()  # `bytes.join` would hold every ciphertext twice.
    joined.writelines(workers.spread(encrypt, workers.pieces(plaintexts, 512), check))
    return joined.getvalue()


def decrypt_all(key: PrivateKey, raw: bytes, check: Callable[[], None]) -> list[int]:
    """Decrypt, in parallel, ciphertexts that are laid end to end."""
    tasks = workers.pieces(key.public.from_bytes(raw), 24)
    return [*chain(*workers.spread(partial(_decrypt, key), tasks, check))]


def buckets(ciphertexts: Sequence[mpz], places: Array, count: int, modulus: mpz) -> list[mpz]:
    """Return `count` encrypted sums. Each ciphertext is added to the one that `places` names."""
    sums = [mpz(1)] * count
    for at, ciphertext in zip(places.tolist(), ciphertexts, strict=True):
        sums[at] = sums[at] * ciphertext % modulus
    return sums


def _decrypt(key: PrivateKey, ciphertexts: Sequence[mpz]) -> list[int]:
    return list(map(key.decrypt, ciphertexts))


def _encrypt(key: PrivateKey | EncryptionKey, window: int, plaintexts: Sequence[int]) -> bytes:
    return key.public.to_bytes(key.encrypt(plaintexts, window))
