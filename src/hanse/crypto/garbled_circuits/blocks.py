"""Blocks of 128 bits, as pairs of words on an array's last axis, and a fast hash of those."""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hanse.crypto import stream

Blocks = np.ndarray[tuple[int, ...], np.dtype[np.uint64]]

KEY_BYTES = 16


class Hash:
    """H(x, i) = P(P(x) ^ i) ^ P(x), with P as AES under a public key. That is tweakable and
    circularly correlation robust, by Guo, Katz, Wang and Yu (2020). No tweak may serve twice."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES128(key), modes.ECB()).encryptor()

    def __call__(self, blocks: Blocks, tweaks: Blocks) -> Blocks:
        once = self._permuted(blocks)
        return self._permuted(once ^ tweaks) ^ once

    def _permuted(self, blocks: Blocks) -> Blocks:
        raw = self._cipher.update(np.ascontiguousarray(blocks).reshape(-1).view(np.uint8).data)
        return np.frombuffer(raw, "<u8").reshape(blocks.shape)


def random(*shape: int) -> Blocks:
    return stream.secret_words(*shape, 2)


def counted(first: int, count: int) -> Blocks:
    """Tweaks, whose second words are free for another count."""
    result = np.zeros((count, 2), np.uint64)
    result[:, 0] = np.arange(first, first + count)
    return result


def where(bits: np.ndarray, blocks: Blocks) -> Blocks:
    """Each block if its bit is set, and else zero."""
    return np.asarray(blocks * bits[..., None].astype(np.uint64, copy=False))


def stretched(streams: Sequence[stream.Stream], words: slice) -> Blocks:
    """A row of bits from each stream."""
    size = 8 * (words.stop - words.start)
    raw = b"".join([one.read(size) for one in streams])
    return np.frombuffer(raw, "<u8").reshape(len(streams), -1)


def across(matrix: Blocks) -> Blocks:
    """From rows of bits to a row for each column. Squares of 8 x 8 bits are turned within a word,
    as in Warren's "Hacker's Delight"."""
    rows = len(matrix)
    squares = matrix.view(np.uint8).reshape(rows // 8, 8, -1).transpose(2, 0, 1).copy().view("<u8")
    for shift, mask in (7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0x00000000F0F0F0F0):
        swapped = (squares ^ squares >> shift) & mask
        squares ^= swapped ^ swapped << shift
    return squares.view(np.uint8).transpose(0, 2, 1).copy().view("<u8").reshape(-1, rows // 64)
