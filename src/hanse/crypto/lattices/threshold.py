"""Threshold homomorphic encryption on Ring-LWE, in which no party has the secret key.

It follows Mouchet et al., "An Efficient Threshold Access-Structure for RLWE-Based Multiparty
Homomorphic Encryption" (2023), and is unaudited.

Each party draws a secret s_i, publishes a s_i + e_i, and gives every party a Shamir share of s_i.
The sum of what is published is a public key for s, the sum of all s_i. The sum of the shares that a
party holds is its share of s. Polynomials are in transformed form throughout.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import prod

import numpy as np

from hanse.core.arrays import Integers, Words
from hanse.crypto import stream
from hanse.crypto.lattices import lattice
from hanse.crypto.lattices.lattice import JOINT, PublicKey, Seeded
from hanse.crypto.lattices.polynomials import centred

FLOOD_BITS = 80
"""A partial decryption is flooded with noise of this many bits. `JOINT` has room for 90, which
holds the floods of 128 parties."""
_AT_ONCE = 8
"""How many polynomials are handled together, so that temporaries stay in the processor's cache."""


def deal(seed: bytes, threshold: int, points: Iterable[int]) -> tuple[Words, dict[int, Words]]:
    """Draw one party's secret. Return its part of the public key, and a share for each point.

    All parties pass the same `seed`, which gives the public polynomial a.
    """
    ring = JOINT.ring
    secret = ring.of(lattice.ternary(1, 1, ring.size))
    hiding = ring.products(lattice.uniform(ring, seed, 1)[None], secret)[0, 0]
    coefficients = [*lattice.uniform(ring, stream.new_seed(), threshold - 1), secret[0, 0]]

    def at(point: int) -> Words:
        return reduce(lambda value, more: ring.add(ring.times(value, point), more), coefficients)

    return ring.add(hiding, ring.of(lattice.noise(ring.size))), {p: at(p) for p in points}


def public_key(seed: bytes, parts: Iterable[Words]) -> PublicKey:
    """Add the parties' parts up to the joint public key."""
    return PublicKey(JOINT, Seeded(seed, reduce(JOINT.ring.add, parts)))


def polynomials(values: int) -> int:
    """Return how many polynomials it takes to hold this many values."""
    return -(-values // JOINT.size)


def encrypt(key: PublicKey, values: Integers) -> Words:
    """Encrypt integers. A sum may be over at most 128 parties, and must lie within 2^58 of zero."""
    messages = np.pad(values, (0, -len(values) % JOINT.size)).reshape(-1, JOINT.size)
    result = np.empty((len(messages), 2, *JOINT.ring.shape), np.uint32)
    for at in range(0, len(messages), _AT_ONCE):
        result[at : at + _AT_ONCE] = key.encrypt(messages[at : at + _AT_ONCE])
    return result


def partial(
    share: Words, point: int, points: Sequence[int], a: Words, masks: Iterable[tuple[bytes, int]]
) -> Words:
    """Return one party's partial decryption: its term of a s, among the parties at `points`.

    The share is multiplied by its Lagrange coefficient first, since that would blow the flood up if
    it came later. The flood hides the ciphertext's noise, but is too small to hide a share: x can
    be found from a x + flood. So `masks`, each a seed with a sign, hide every single term, and
    cancel only in the sum of them all.
    """
    ring = JOINT.ring
    others = [other for other in points if other != point]
    lagrange = prod(others) * pow(prod(other - point for other in others), -1, ring.modulus)
    weighted = ring.times(share, lagrange)[None, None]
    result = np.empty_like(a)
    masks = list(masks)
    for at in range(0, len(a), _AT_ONCE):
        some = a[at : at + _AT_ONCE]
        term = ring.add(ring.products(some[:, None], weighted)[:, 0], _flood(len(some)))
        for seed, sign in masks:
            mask = lattice.uniform(ring, stream.derive(seed, f"from {at}"), len(some))
            term = ring.add(term, mask) if sign > 0 else ring.subtract(term, mask)
        result[at : at + _AT_ONCE] = term
    return result


def decode(phase: Words) -> Integers:
    """Recover m from the phase, b - a s = room * m + e, without big integers.

    With t the residues' Chinese remainder weights, phase / room is the sum of t * messages / prime.
    Its fractional part is e / room, which rounding removes.
    """
    ring = JOINT.ring
    messages = JOINT.messages
    whole, fraction = np.zeros((len(phase), ring.size), np.int64), np.zeros((len(phase), ring.size))
    by_prime = ring.restore(phase).swapaxes(0, 1)
    for residues, prime in zip(by_prime, ring.primes.tolist(), strict=True):
        weights = residues.astype(np.int64) * pow(ring.modulus // prime, -1, prime) % prime
        whole += weights * (messages // prime)
        fraction += weights * (messages % prime / prime)
    return centred(whole + np.rint(fraction).astype(np.int64), messages).ravel()


def _flood(count: int) -> Words:
    """Draw polynomials whose coefficients, of two words each, lie within 2^FLOOD_BITS of zero."""
    ring = JOINT.ring
    low_bits = FLOOD_BITS + 1 - 62
    high, low = stream.secret_words(2, count, ring.size)
    upper = ring.times(ring.residues(high.view(np.int64) >> 2), 1 << low_bits)
    return ring.transform(ring.add(upper, ring.residues(low >> 64 - low_bits)))
