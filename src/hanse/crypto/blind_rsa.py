"""Chaum's blind RSA signatures, with the arithmetic of RFC 9474 and a full-domain hash."""

import hashlib
import secrets
from dataclasses import dataclass
from functools import cached_property

import gmpy2
from gmpy2 import mpz

from hanse.crypto.primes import prime_for

EXPONENT = 65537
"""RSA's usual public exponent, 2^16 + 1."""


@dataclass(frozen=True)
class PublicKey:
    """The key with which a client blinds a message and checks its signature."""

    n: mpz

    @property
    def size(self) -> int:
        """The length of the modulus in bytes."""
        return (int(self.n.bit_length()) + 7) // 8

    def hash(self, message: bytes) -> mpz:
        """Hash a message to a number below n. Sixteen spare bytes make it as good as uniform."""
        keyed = b"hanse full-domain hash" + self.n.to_bytes(self.size) + message
        return mpz.from_bytes(hashlib.shake_256(keyed).digest(self.size + 16)) % self.n

    def new_blind(self) -> mpz:
        """Draw a secret blinding factor, for one message."""
        return mpz(1 + secrets.randbelow(int(self.n) - 1))

    def blind(self, encoded: mpz, blind: mpz) -> mpz:
        """Hide a hashed message from the signer."""
        return encoded * gmpy2.powmod(blind, EXPONENT, self.n) % self.n

    def unblind(self, encoded: mpz, blind_signature: mpz, blind: mpz) -> mpz:
        """Remove the blinding. Raise `ValueError` unless that leaves the signature of `encoded`."""
        signature = blind_signature * gmpy2.powmod(blind, -1, self.n) % self.n
        if gmpy2.powmod(signature, EXPONENT, self.n) != encoded:
            raise ValueError("a blind signature is not valid")
        return signature


@dataclass(frozen=True, repr=False)
class PrivateKey:
    """The signer's key, which is the two primes of the modulus."""

    p: mpz
    q: mpz

    @classmethod
    def generate(cls, bits: int = 2048) -> "PrivateKey":
        return cls(*(prime_for(bits, lambda p: p % EXPONENT != 1) for _ in range(2)))

    @cached_property
    def public(self) -> PublicKey:
        return PublicKey(self.p * self.q)

    @cached_property
    def _inverses(self) -> tuple[mpz, mpz, mpz]:
        """The private exponent modulo p - 1 and q - 1, and the inverse of p modulo q."""
        p, q = self.p, self.q
        return gmpy2.invert(EXPONENT, p - 1), gmpy2.invert(EXPONENT, q - 1), gmpy2.invert(p, q)

    def sign(self, value: mpz) -> mpz:
        """Sign a value, by the Chinese remainder theorem.

        The signature is verified before it is returned, since a fault in one half would give p
        away.
        """
        if not 0 < value < self.public.n:
            raise ValueError("a value to sign is out of range")
        d_p, d_q, lift = self._inverses
        p, q = self.p, self.q
        at_p, at_q = gmpy2.powmod_sec(value, d_p, p), gmpy2.powmod_sec(value, d_q, q)
        signature = at_p + p * ((at_q - at_p) * lift % q)
        if gmpy2.powmod(signature, EXPONENT, self.public.n) != value:
            raise ArithmeticError("signing failed")
        return signature
