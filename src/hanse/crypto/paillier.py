"""Paillier's additively homomorphic encryption (1999): multiplying ciphertexts adds plaintexts.

    Enc(m) = (1 + m n) r^n  mod n^2

Encryption is that of Damgard, Jurik and Nielsen ("A Generalization of Paillier's Public-Key
System", 2010): with p = q = 3 mod 4 and gcd(p - 1, q - 1) = 2, r^n is a fixed base (-x^2)^n raised
to a random exponent half as long as n. A fixed base allows tables, and knowing p and q allows
working modulo their squares. Neither runs in constant time.

Plaintexts are signed, from -n/2 to n/2.
"""

import operator
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import SupportsIndex

import gmpy2
import numpy as np
from gmpy2 import mpz

from hanse.crypto.primes import MODULUS_BITS, prime_for


@dataclass(frozen=True)
class PublicKey:
    """The modulus n, which is enough to compute on ciphertexts and to re-randomise them."""

    n: mpz

    def __post_init__(self) -> None:
        if self.n.bit_length() not in MODULUS_BITS or self.n.is_even():
            raise ValueError("a Paillier modulus is odd, and has 2048 or 3072 bits")

    @cached_property
    def square(self) -> mpz:
        return self.n * self.n

    @property
    def ciphertext_bytes(self) -> int:
        return int(self.n.bit_length()) // 4

    def bare(self, plaintext: SupportsIndex) -> mpz:
        """Return 1 + m n, a ciphertext with no randomness, which hides nothing yet."""
        value = mpz(operator.index(plaintext))
        if abs(value) > self.n >> 1:
            raise ValueError("a plaintext is too large for the key")
        return 1 + value % self.n * self.n

    def rerandomise(self, ciphertext: mpz) -> mpz:
        """Multiply by a fresh, full-size r^n, which hides how the ciphertext was computed."""
        r = 1 + secrets.randbelow(int(self.n) - 1)
        return ciphertext * gmpy2.powmod(r, self.n, self.square) % self.square

    def to_bytes(self, ciphertexts: Iterable[mpz]) -> bytes:
        return b"".join([ciphertext.to_bytes(self.ciphertext_bytes) for ciphertext in ciphertexts])

    def from_bytes(self, raw: bytes) -> list[mpz]:
        size = self.ciphertext_bytes
        return [mpz.from_bytes(raw[start : start + size]) for start in range(0, len(raw), size)]

    def are_ciphertexts(self, raw: bytes) -> bool:
        """Say whether all values are below n^2 and coprime to n. One gcd of their product does."""
        product = mpz(1)
        values = self.from_bytes(raw)
        for value in values:
            product = product * value % self.n
        return all(value < self.square for value in values) and gmpy2.gcd(product, self.n) == 1


@dataclass(frozen=True)
class EncryptionKey:
    """A public key with the fixed base, so that anyone can encrypt quickly from tables."""

    public: PublicKey
    base: mpz

    def encrypt(self, plaintexts: Iterable[SupportsIndex], window: int = 6) -> list[mpz]:
        square = self.public.square
        table = _table(self.public, self.base, square, window)
        ciphertexts = []
        for plaintext in plaintexts:
            ciphertext = self.public.bare(plaintext)
            for row, digit in zip(table, _digits(len(table), window), strict=True):
                ciphertext = ciphertext * row[digit] % square
            ciphertexts.append(ciphertext)
        return ciphertexts


@dataclass(frozen=True, repr=False)
class PrivateKey:
    """The two primes and the fixed base. It encrypts faster than `EncryptionKey` does."""

    p: mpz
    q: mpz
    base: mpz

    @classmethod
    def generate(cls, bits: int = 2048) -> "PrivateKey":
        p = prime_for(bits, lambda p: True)
        q = prime_for(bits, lambda q: gmpy2.gcd(p - 1, q - 1) == 2)
        n = p * q
        x = 1 + secrets.randbelow(int(n) - 1)
        return cls(p, q, gmpy2.powmod(-x * x % n, n, n * n))

    @cached_property
    def public(self) -> PublicKey:
        return PublicKey(self.p * self.q)

    def encrypt(self, plaintexts: Iterable[SupportsIndex], window: int = 6) -> list[mpz]:
        """Encrypt modulo p^2 and q^2, and join the halves by the Chinese remainder theorem.

        A wider window takes fewer products for each plaintext, but longer to make its tables.
        """
        p2 = self.p**2
        q2 = self.q**2
        public = self.public
        table_p, table_q = (_table(public, self.base, square, window) for square in (p2, q2))
        lift = gmpy2.invert(p2, q2)
        ciphertexts = []
        for plaintext in plaintexts:
            at_p = at_q = public.bare(plaintext)
            digits = _digits(len(table_p), window)
            for row_p, row_q, digit in zip(table_p, table_q, digits, strict=True):
                at_p = at_p * row_p[digit] % p2
                at_q = at_q * row_q[digit] % q2
            ciphertexts.append(at_p + p2 * ((at_q - at_p) * lift % q2))
        return ciphertexts

    def decrypt(self, ciphertext: mpz) -> int:
        p, q, n = self.p, self.q, self.public.n
        at_p, at_q = _plaintext_modulo(p, q, ciphertext), _plaintext_modulo(q, p, ciphertext)
        value = at_p + p * ((at_q - at_p) * gmpy2.invert(p, q) % q)
        return int(value - n if value > n >> 1 else value)


def _plaintext_modulo(p: mpz, q: mpz, ciphertext: mpz) -> mpz:
    """Return the plaintext modulo p. Modulo p^2, c^(p-1) = 1 + m n (p - 1) = 1 - m q p."""
    return (gmpy2.powmod(ciphertext, p - 1, p * p) - 1) // p * gmpy2.invert(-q, p) % p


def _digits(count: int, window: int) -> list[int]:
    """Draw a secret random exponent, as `count` digits of `window` bits."""
    words = np.frombuffer(secrets.token_bytes(2 * count), np.uint16)
    digits: list[int] = (words % (1 << window)).tolist()
    return digits


@lru_cache(maxsize=6)  # The parties of a simulation share their workers, and so this cache.
def _table(key: PublicKey, base: mpz, modulus: mpz, window: int) -> list[list[mpz]]:
    """Precompute the base's powers. Entry d of row i is base^(d * 2^(i * window))."""
    result = []
    step = base % modulus
    for _ in range(-(-key.n.bit_length() // 2 // window)):
        powers = [mpz(1)]
        for _ in range(1 << window):
            powers.append(powers[-1] * step % modulus)
        step = powers.pop()
        result.append(powers)
    return result
