"""A linear sketch of tagged counts: the sum of several sketches gives each tag's total.

It is an invertible Bloom lookup table, or IBLT (Goodrich and Mitzenmacher, 2011). A tag is added to
one cell in each of three rows. A *pure* cell, which holds copies of only one tag, reveals that tag,
and subtracting it makes other cells pure. With 1.23 cells to a tag, nearly every sketch decodes
completely.
"""

import hashlib
from collections.abc import Mapping, Sequence
from math import ceil, log
from typing import NamedTuple

import numpy as np

from hanse.core.arrays import Array, Integers

TAG_BYTES = 12
ROWS = 3
# A cell holds how many tags were added to it, and the sums of the 16-bit limbs of those tags, of
# their checksums and of their counts.
_TAG_LIMBS = TAG_BYTES // 2
_KEY_FIELDS = 1 + _TAG_LIMBS + 2
_CELL_FIELDS = _KEY_FIELDS + 2


class Total(NamedTuple):
    """What a sum of sketches says about one tag."""

    holders: int
    """How many of the sketches had the tag."""
    amount: int
    """The sum of their counts for it."""


def size(width: int) -> int:
    """Return the number of integers in a sketch with `width` cells in each row."""
    return ROWS * width * _CELL_FIELDS


def of(counts: Mapping[bytes, int], width: int, holders: Sequence[int] = ()) -> Integers:
    """Return the sketch of each tag's count, as a flat vector.

    With each tag's `holders`, it stands for the sum of the sketches that had the tags.
    """
    table = np.zeros((ROWS * width, _CELL_FIELDS), np.int64)
    places, keys = _entries(list(counts), width)
    if holders:
        keys *= np.array(holders)[:, None]
    limbs = np.divmod(np.array(list(counts.values()), np.int64), 2**16)
    np.add.at(table, places, np.column_stack([keys, *limbs])[:, None])
    return table.ravel()


def totals(summed: Integers) -> dict[bytes, Total] | None:
    """Decode a sum of sketches, or return None if it is too full for that."""
    table = summed.reshape(-1, _CELL_FIELDS).astype(np.int64)
    found = dict[bytes, Total]()
    while pure := {tag: cell for tag, cell in _pure_cells(table).items() if tag not in found}:
        places, _ = _entries(list(pure), len(table) // ROWS)
        np.subtract.at(table, places, np.array(list(pure.values()))[:, None])
        for tag, (holders, *_, high, low) in pure.items():
            found[tag] = Total(holders, high * 2**16 + low)
    return None if table.any() else found


def wider(summed: Integers) -> int:
    """Return a width to try next. The number of empty cells gives an estimate of the tags."""
    counts = summed[::_CELL_FIELDS]
    width = len(counts) // ROWS
    empty = max(int((counts == 0).sum()), 1)
    return max(ceil(1.4 * width * log(len(counts) / empty) / ROWS), 2 * width)


def _pure_cells(table: Integers) -> dict[bytes, list[int]]:
    """Return the cells that hold copies of a single tag, keyed by that tag."""
    filled = table[table[:, 0] > 0]
    single, rest = np.divmod(filled[:, :_KEY_FIELDS], filled[:, :1])
    even = ~rest.any(axis=1)
    filled = filled[even]
    single = single[even]
    tags = [limbs.tobytes() for limbs in single[:, 1 : 1 + _TAG_LIMBS].astype("<u2")]
    pure = np.flatnonzero((_entries(tags, 1)[1] == single).all(axis=1))
    return {tags[at]: filled[at].tolist() for at in pure}


def _entries(tags: list[bytes], width: int) -> tuple[Array, Array]:
    """Return each tag's cells, and what identifies it in them: a 1, its limbs and its checksum."""
    digests = b"".join(hashlib.blake2s(tag, digest_size=16).digest() for tag in tags)
    numbers = np.frombuffer(digests, "<u4").reshape(-1, ROWS + 1).astype(np.int64)
    limbs = np.frombuffer(b"".join(tags), "<u2").reshape(-1, _TAG_LIMBS)
    checksum = np.divmod(numbers[:, ROWS], 2**16)
    entries = np.column_stack([np.ones(len(tags), np.int64), limbs, *checksum])
    return numbers[:, :ROWS] % width + width * np.arange(ROWS), entries
