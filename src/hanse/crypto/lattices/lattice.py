"""Ring-LWE encryption that adds, and multiplies by a known polynomial. It is unaudited.

With a ternary secret s and small noise e, a ciphertext of m is (b, a) with

    b = a s + e + room * m   modulo  messages * room,

as in Fan and Vercauteren (2012). Both factors of the modulus are products of primes, so a message
wraps round without touching the noise. Ciphertexts are arrays of count x (b, a) x primes x size, in
transformed form.

Noise tells the key holder how a ciphertext was computed. So the only way for one to go back is
`PublicKey.release`, which masks it uniformly over the whole modulus, noise and all. Each side then
rounds its own share, as in Huang et al., "Cheetah" (2022). `docs/lattice.md` has the budget of each
scheme.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from hanse.core.arrays import Array, Integers, Words
from hanse.crypto import stream
from hanse.crypto.lattices.polynomials import Ring, centred

NOISE_BOUND = 21
"""Noise is the count of heads in twice so many tosses, less this. Its deviation is 3.24."""

_PRIMES_27 = 133857281, 133644289, 133611521, 133513217
_PRIMES_26 = 67043329, 66994177
_PRIMES_30 = 1073692673, 1073643521, 1073479681, 1073430529, 1073299457, 1073233921, 1073184769


@dataclass(frozen=True)
class Scheme:
    size: int
    message_primes: Sequence[int]
    room_primes: Sequence[int]

    @cached_property
    def ring(self) -> Ring:
        return Ring(self.size, [*self.message_primes, *self.room_primes])

    @property
    def messages(self) -> int:
        return prod(self.message_primes)

    @property
    def room(self) -> int:
        return prod(self.room_primes)


INNER = Ring(4096, _PRIMES_27[:2] + _PRIMES_26)
"""In which rows are hidden, when they are to be summed into bins."""
OUTER = Scheme(8192, INNER.primes.tolist(), _PRIMES_30[:2])
"""Whose messages are the numbers of `INNER`."""
WIDE_INNER = Ring(8192, _PRIMES_27)
"""For so many rows that their sums need a larger modulus, and so a larger ring."""
WIDE_OUTER = Scheme(8192, _PRIMES_27, _PRIMES_30[:2])
DENSE = Scheme(8192, _PRIMES_30[:3], _PRIMES_30[3:])
JOINT = Scheme(8192, _PRIMES_30[:2], _PRIMES_30[2:5])
"""Whose secret is shared among many."""


def uniform(ring: Ring, seed: bytes, count: int) -> Words:
    """Polynomials that anyone can make again from the seed. They are uniform in either form."""
    source, result = stream.Stream(seed), np.empty((count, *ring.shape), np.uint32)
    for index, prime in enumerate(ring.primes.tolist()):
        kept = np.zeros(0, np.uint32)
        while (lacking := count * ring.size - len(kept)) > 0:
            words = np.frombuffer(source.read(4 * lacking), "<u4") >> 32 - prime.bit_length()
            kept = np.concatenate([kept, words[words < prime]])
        result[:, index] = kept.reshape(count, ring.size)
    return result


def ternary(*shape: int) -> Integers:
    return (stream.secret_words(*shape) % 3).astype(np.int64) - 1


def noise(*shape: int) -> Integers:
    heads: Array = np.bitwise_count(stream.secret_words(*shape) >> 64 - 2 * NOISE_BOUND)
    return heads.astype(np.int64) - NOISE_BOUND


def masks(modulus: int, *shape: int) -> Array:
    """Python's integers, uniform below the modulus."""
    drawn = [secrets.randbelow(modulus) for _ in range(prod(shape))]
    return np.array(drawn, object).reshape(shape)


def flood(bits: int, *shape: int) -> Array:
    return masks(2 << bits, *shape) - (1 << bits)


def checked(ring: Ring, words: Words, *shape: int) -> Words:
    """A copy of received residues, in an array of that shape. Anything else is a `ValueError`."""
    if len(words) != prod(shape) or not ring.holds(words.reshape(shape)):
        raise ValueError("a ciphertext is malformed")
    return words.reshape(shape).astype(np.uint32)


@dataclass(frozen=True)
class Seeded:
    """Ciphertexts at half their size, with a seed in place of every a."""

    seed: bytes
    b: Words

    def expanded(self, scheme: Scheme, count: int) -> Words:
        if len(self.seed) != stream.SEED_BYTES:
            raise ValueError("a seed is malformed")
        ring = scheme.ring
        b = checked(ring, self.b.ravel(), count, *ring.shape)
        return np.stack([b, uniform(ring, self.seed, count)], axis=1)


@dataclass(frozen=True)
class Released:
    """Ciphertexts of which only every so many coefficients can be decrypted."""

    stride: int
    b: Words  # count x primes x those coefficients
    a: Words


class PublicKey:
    def __init__(self, scheme: Scheme, zero: Seeded) -> None:
        self._scheme, self._zero = scheme, zero.expanded(scheme, 1)[0, :, None]

    def encrypt(self, messages: Integers) -> Words:
        """Of count x size coefficients."""
        ring, size = self._scheme.ring, self._scheme.size
        added = ring.residues(noise(len(messages), 2, size))
        added[:, 0] = ring.add(added[:, 0], ring.times(ring.residues(messages), self._scheme.room))
        blinded = ring.products(ring.of(ternary(len(messages), 1, size)), self._zero)
        return ring.add(blinded, ring.transform(added))

    def release(self, ciphertexts: Words, stride: int) -> tuple[Released, Array]:
        """Re-randomise and mask. Also gives the masks of the messages, as count x (size / stride).

        What the key's holder sees is uniform whatever the ciphertexts' noise was, even if it chose
        that noise itself. The rounded shares are off by one with a chance of noise / room.
        """
        scheme, ring, count = self._scheme, self._scheme.ring, len(ciphertexts)
        fresh = ring.add(ciphertexts, self.encrypt(np.zeros((count, scheme.size), np.int64)))
        b = ring.restore(fresh[:, 0].copy())[..., ::stride]
        drawn = masks(ring.modulus, count, b.shape[-1])
        released = Released(stride, ring.add(b, ring.residues(drawn)), fresh[:, 1])
        return released, drawn // scheme.room


class SecretKey:
    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._secret = scheme, scheme.ring.of(ternary(1, 1, scheme.size))
        self.public = self.encrypt(np.zeros((1, 0, scheme.size), np.uint32))

    def encrypt(self, messages: Words) -> Seeded:
        """Of coefficients, as their residues modulo the message primes."""
        ring, count, seed = self._scheme.ring, len(messages), stream.new_seed()
        padded = np.zeros((count, *ring.shape), np.uint32)
        padded[:, : messages.shape[1]] = messages
        noisy = ring.add(
            ring.times(padded, self._scheme.room), ring.residues(noise(count, ring.size))
        )
        hiding = ring.products(uniform(ring, seed, count)[:, None], self._secret)[:, 0]
        return Seeded(seed, ring.add(hiding, ring.transform(noisy)))

    def phase(self, released: Released, count: int, stride: int) -> Array:
        """b - a s, which is room * m + e and the mask, as Python's integers.

        Each coefficient that is opened tells of the secret. So a release of any other number of
        ciphertexts or coefficients than is due is a `ValueError`.
        """
        ring = self._scheme.ring
        if released.stride != stride:
            raise ValueError("a ciphertext is malformed")
        a = checked(ring, released.a.ravel(), count, 1, *ring.shape)
        b = checked(ring, released.b.ravel(), count, len(ring.primes), ring.size // stride)
        hiding = ring.restore(ring.products(a, self._secret))[:, 0, :, ::stride]
        return ring.integers(b.astype(np.int64) - hiding)

    def decrypt(self, released: Released, count: int, stride: int) -> Array:
        """The masked messages."""
        scheme = self._scheme
        return centred(self.phase(released, count, stride) // scheme.room, scheme.messages)
