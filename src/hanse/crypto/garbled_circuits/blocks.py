"""Blocks of 128 bits and a fast hash of them, for garbled circuits and oblivious transfer.

A block is a pair of 64-bit words on an array's last axis.
"""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hanse.crypto import stream

Blocks = np.ndarray[tuple[int, ...], np.dtype[np.uint64]]

KEY_BYTES = 16


class Permutation:
    """AES under a public key, which stands for a random permutation of blocks."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES128(key), modes.ECB()).encryptor()

    def __call__(self, blocks: Blocks) -> Blocks:
        return self.into(blocks, np.empty(blocks.size + 2, np.uint64))

    def into(self, blocks: Blocks, room: Blocks) -> Blocks:
        """Write the permuted blocks at the start of a flat array, and return that part of it.

        The cipher asks for room for one block more, but leaves that alone.
        """
        flat = np.ascontiguousarray(blocks).reshape(-1)
        self._cipher.update_into(flat.view(np.uint8).data, room.view(np.uint8).data)
        return room[: flat.size].reshape(blocks.shape)


class Hash:
    """The fixed-key hash H(x, i) = P(P(x) ^ i) ^ P(x), where P is AES under a public key.

    It is tweakable circular correlation robust, by Guo, Katz, Wang and Yu (2020). No tweak i may be
    used twice.
    """

    def __init__(self, key: bytes) -> None:
        self._permuted = Permutation(key)

    def __call__(self, blocks: Blocks, tweaks: Blocks) -> Blocks:
        once = self._permuted(blocks)
        return self._permuted(once ^ tweaks) ^ once


def random(*shape: int) -> Blocks:
    """Draw an array of secret random blocks."""
    return stream.secret_words(*shape, 2)


def counted(first: int, count: int) -> Blocks:
    """Return `count` tweaks numbered from `first`. Their second words are free for another
    counter."""
    result = np.zeros((count, 2), np.uint64)
    result[:, 0] = np.arange(first, first + count)
    return result


def where(bits: np.ndarray, blocks: Blocks) -> Blocks:
    """Return each block whose bit is set, and zero in place of the others."""
    return np.asarray(blocks * bits[..., None].astype(np.uint64, copy=False))


def stretched(streams: Sequence[stream.Stream], words: slice) -> Blocks:
    """Read the next row of bits from each stream. `words` gives only the row's length."""
    size = 8 * (words.stop - words.start)
    raw = b"".join([one.read(size) for one in streams])
    return np.frombuffer(raw, "<u8").reshape(len(streams), -1)


def across(matrix: Blocks) -> Blocks:
    """Transpose a matrix of bits.

    Each square of 8 x 8 bits is transposed within one word, with the shifts and masks of Warren's
    "Hacker's Delight".
    """
    rows = len(matrix)
    squares = matrix.view(np.uint8).reshape(rows // 8, 8, -1).transpose(2, 0, 1).copy().view("<u8")
    for shift, mask in (7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0x00000000F0F0F0F0):
        swapped = (squares ^ squares >> shift) & mask
        squares ^= swapped ^ swapped << shift
    return squares.view(np.uint8).transpose(0, 2, 1).copy().view("<u8").reshape(-1, rows // 64)
