"""Compresses a sparse, quantised vector to about its entropy.

The vector holds whole multiples of a step, most of them zero. The gaps between its nonzero entries,
and their sizes, are laid out in byte planes, so that zlib's Huffman codes see each kind of byte
together.
"""

import struct
import zlib

import numpy as np

from hanse.core.arrays import Floats, Integers

_HEAD = struct.Struct("<f")
"""The header, which holds the step."""


def pack(levels: Integers, step: float) -> bytes:
    """Compress the vector `levels * step`. A level's sign goes into the lowest bit of its size."""
    places = np.flatnonzero(levels)
    sizes = (2 * np.abs(levels[places]) - (levels[places] < 0)).clip(max=2**32 - 1)
    words = np.array([np.diff(places, prepend=-1) - 1, sizes], "<u4")
    coder = zlib.compressobj(strategy=zlib.Z_RLE)
    parts = [_HEAD.pack(step)]
    if len(places):
        planes = words.view(np.uint8).reshape(2, -1, 4).swapaxes(1, 2).reshape(8, -1)
        for plane in planes:
            parts += coder.compress(plane.tobytes()), coder.flush(zlib.Z_BLOCK)
    return b"".join([*parts, coder.flush()])


def unpack(raw: bytes, size: int) -> Floats:
    """Decompress a vector. Raise `ValueError` unless it is well formed and fits `size`."""
    try:
        step = _HEAD.unpack_from(raw)
        decoder = zlib.decompressobj()
        planes = np.frombuffer(decoder.decompress(raw[_HEAD.size :], 8 * size + 1), np.uint8)
    except (struct.error, zlib.error):
        raise ValueError("its packed vector is malformed") from None
    if len(planes) % 8 or not decoder.eof:
        raise ValueError("its packed vector is cut short, or too long")
    digits = planes.reshape(2, 4, len(planes) // 8).astype(np.int64)
    gaps, sizes = (digits << np.arange(0, 32, 8)[:, None]).sum(axis=1)
    places = (gaps + 1).cumsum() - 1
    if places.max(initial=0) >= size:
        raise ValueError("its packed vector has another size")
    vector = np.zeros(size, np.float32)
    with np.errstate(all="ignore"):
        vector[places] = step * np.where(sizes % 2, -(sizes + 1) // 2, sizes // 2)
    return vector
