"""Shamir's secret sharing of 32-byte seeds (Shamir, "How to share a secret", 1979)."""

import secrets
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import prod

from hanse.crypto.stream import SEED_BYTES

PRIME = 2**256 + 297  # This is the first prime that is larger than every seed.
SHARE_BYTES = 33


def split(seed: bytes, threshold: int, points: Iterable[int]) -> dict[int, bytes]:
    """Return a share for each point. Any `threshold` of them give the seed, and fewer nothing."""
    if len(seed) != SEED_BYTES or threshold < 1:
        raise ValueError(f"sharing takes {SEED_BYTES} bytes, and a threshold of 1 or more")
    coefficients = [secrets.randbelow(PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(seed))
    shares = {}
    for point in points:
        if not 0 < point < PRIME:
            raise ValueError("the share at zero would be the secret itself")
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares[point] = (value % PRIME).to_bytes(SHARE_BYTES)
    return shares


def combine(shares: Mapping[int, bytes], threshold: int) -> bytes:
    """Rebuild a seed from at least `threshold` shares, which are keyed by their points."""
    if len(shares) < threshold:
        raise ValueError(f"{len(shares)} shares are fewer than the threshold of {threshold}")
    points = tuple(sorted(shares)[:threshold])
    terms = zip(points, _lagrange(points), strict=True)
    value = sum(int.from_bytes(shares[point]) * weight for point, weight in terms) % PRIME
    return (value % 2**256).to_bytes(SEED_BYTES)


@lru_cache(maxsize=16)
def _lagrange(points: tuple[int, ...]) -> list[int]:
    """Return the weights that interpolate at zero: products over j != i of x_j / (x_j - x_i)."""
    everything = prod(points)
    return [
        everything // own * pow(prod(x - own for x in points if x != own), -1, PRIME) % PRIME
        for own in points
    ]
