"""A party's image files, of which only the names and checksums are held in memory."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from hanse.core import compact
from hanse.core.arrays import Array, Floats, Integers
from hanse.core.compact import Deferred
from hanse.core.errors import InputError, ProblemList
from hanse.data.images import LEVELS, Shape, Undecodable
from hanse.data.images.stores import Store

_CHECKSUM = np.dtype("V16")
_MOST_NAMED = 10


@dataclass(frozen=True, eq=False)
class _Reader:
    store: Store
    names: pa.Array
    checksums: Array
    shape: Shape

    def __call__(self, rows: Integers) -> Floats:
        pixels = np.empty((len(rows), *self.shape), np.float32)
        for at, row in enumerate(rows):
            name = self.names[row].as_py()
            try:
                content = self.store.read(name)
                if _checksum(content) != self.checksums[row].tobytes():
                    raise Undecodable("has changed")
            except Undecodable as fault:
                raise InputError(
                    f"{self.store.path / name} {fault}, though it was sound when it was first "
                    "read. Put it back as it was, and then resume."
                ) from None
            pixels[at] = _decode(content, self.shape)
        return pixels


@dataclass(frozen=True, eq=False)
class ImageFiles(Deferred):
    """Images that are decoded whenever they are indexed, to brightness from 0 to 1."""

    read: _Reader

    @classmethod
    def checked(cls, store: Store, names: pa.Array, shape: Shape) -> Self:
        """Decode every file once, so that a broken one is named before any training starts."""
        if shape[0] not in (1, 3):
            raise InputError(f"The model takes {shape[0]} channels, so its images must be arrays.")
        checksums = np.empty(len(names), _CHECKSUM)
        broken = []
        for row, cell in enumerate(names):
            try:
                content = store.read(cell.as_py())
                _decode(content, shape)
                checksums[row] = _checksum(content)
            except Undecodable as fault:
                broken.append(f"{store.path / cell.as_py()} {fault}. Replace it, or remove it.")
        if len(broken) > _MOST_NAMED:
            broken[_MOST_NAMED:] = [f"{len(broken) - _MOST_NAMED:,} more files cannot be used."]
        ProblemList(map(InputError, broken)).raise_any()
        return cls(_Reader(store, names, checksums, shape), np.arange(len(names)))

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self), *self.read.shape

    @property
    def names(self) -> Array:
        """Each file's path, from its folder, archive or table."""
        return np.asarray(self.read.names.take(self.rows).to_numpy(zero_copy_only=False))

    @property
    def checksums(self) -> Array:
        return np.asarray(self.read.checksums[self.rows])

    def distinct_values(self) -> Iterator[tuple[Floats, Integers]]:
        """Yield, for each channel, the brightnesses that occur and how often."""
        counts = np.zeros((self.shape[1], LEVELS + 1), np.int64)
        for batch in compact.batches(self):
            for own, plane in zip(counts, batch.swapaxes(0, 1), strict=True):
                own += np.bincount(np.rint(plane * LEVELS).astype(int).ravel(), None, LEVELS + 1)
        for own in counts:
            levels = np.flatnonzero(own)
            yield levels.astype(np.float32) / np.float32(LEVELS), own[levels]


def _decode(content: bytes, shape: Shape) -> Floats:
    from hanse.data.images import decoding  # Tables are read without Pillow.

    return decoding.decode(content, shape)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[: _CHECKSUM.itemsize]
