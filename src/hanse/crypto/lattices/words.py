"""Ring-LWE messages that are 64-bit words, so that results are additive shares modulo 2^64.

A word m is encoded as the integer nearest to m Q / 2^64, where Q is the ring's modulus. Sums and
multiples then wrap round Q just as words wrap round 2^64, and noise has Q / 2^64 of room.

Two parties that hold x and x + m Q / 2^64 + noise, for a uniform x, each round their own down to a
word. The difference is m, or with a chance of noise / room, off by one (Huang et al., "Cheetah",
2022).
"""

import numpy as np

from hanse.core.arrays import Array, Integers, Words
from hanse.crypto.compiling import compiled
from hanse.crypto.lattices.polynomials import Ring

_WORD = 2**64


def encode(ring: Ring, words: Integers) -> Words:
    """Give the residues of encoded words, with the primes as the last axis but one."""
    # With r the remainder of m Q modulo 2^64 that is nearest zero, the result is (m Q - r) / 2^64.
    remainders = words * np.uint64(ring.modulus % _WORD).astype(np.int64)
    return ring.times(ring.residues(remainders), -pow(_WORD, -1, ring.modulus))


def decode(ring: Ring, residues: Words) -> Integers:
    """Give floor(x 2^64 / Q) for each x, whose residues are on the last axis but one."""
    primes = ring.primes.tolist()
    inverses = np.array([pow(ring.modulus // prime, -1, prime) for prime in primes], np.uint64)
    flat = np.ascontiguousarray(residues).reshape(-1, *residues.shape[-2:])
    words = _leading_bits(flat, ring.primes.astype(np.uint64), inverses)
    return words.view(np.int64).reshape(*residues.shape[:-2], -1)


@compiled
def _leading_bits(residues: Words, primes: Array, inverses: Array) -> Array:
    """Find the first 64 bits of the fraction x / Q.

    By the Chinese remainder theorem, that is the sum of (residue * inverse mod p) / p modulo 1.
    Long division gives each term to 128 bits, in four digits of 32.
    """
    digit_bits = np.uint64(32)
    words = np.empty((len(residues), residues.shape[2]), np.uint64)
    digits = np.empty(4, np.uint64)
    for number in range(len(residues)):
        for at in range(residues.shape[2]):
            digits[:] = 0
            for index, prime in enumerate(primes):
                rest = np.uint64(residues[number, index, at]) * inverses[index] % prime
                for place in range(4):
                    digits[place] += (rest << digit_bits) // prime
                    rest = (rest << digit_bits) % prime
            carried = (digits[2] + (digits[3] >> digit_bits)) >> digit_bits
            words[number, at] = (digits[0] << digit_bits) + digits[1] + carried
    return words
