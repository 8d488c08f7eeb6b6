"""Repeatable randomness, for choices that every party may know. Secrets come from `crypto`."""

import hashlib

import numpy as np


def derive(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed that depends only on its arguments, so that a resume needs no saved state."""
    digest = hashlib.sha256(ascii((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *purpose))
