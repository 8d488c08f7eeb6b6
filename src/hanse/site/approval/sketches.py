"""A sketch stands for a set of rows, and tells whether another set differs from it by only a few.

Each row's hash is added into one of 1,024 buckets. Rows that two sets share cancel, so no more
buckets differ than rows do, and for a hundred rows nearly as many. The sketch's size is fixed.
"""

import struct

BUCKETS = 1024
_LAYOUT = struct.Struct(f"<{BUCKETS}I")


def distance(one: bytes, other: bytes) -> int:
    """Estimate how many rows are in one set and not in both. It errs only toward too few."""
    if one == other:
        return 0
    return sum(a != b for a, b in zip(_LAYOUT.unpack(one), _LAYOUT.unpack(other), strict=True))


def are_alike(one: bytes, other: bytes) -> bool:
    """Say whether two sets have nearly the same rows: over half of the filled buckets are equal."""
    first, second = _LAYOUT.unpack(one), _LAYOUT.unpack(other)
    filled = BUCKETS - min(first.count(0), second.count(0))
    return 2 * sum(a == b != 0 for a, b in zip(first, second, strict=True)) > filled
