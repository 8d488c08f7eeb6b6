"""Repeatable randomness, for choices that every party may know. Secrets come from `crypto`."""

import hashlib

import numpy as np


def derive(seed: int, *purpose: str | int) -> int:
    """Return a 63-bit seed that depends only on the arguments, so a resume needs no saved state."""
    digest = hashlib.sha256(ascii((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return a NumPy generator that is the same for the same seed and purpose."""
    return np.random.default_rng(derive(seed, *purpose))
