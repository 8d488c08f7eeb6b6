"""Secret primes for RSA and Paillier moduli."""

import secrets
from collections.abc import Callable

import gmpy2
from gmpy2 import mpz

MODULUS_BITS = (2048, 3072)


def prime_for(modulus_bits: int, suits: Callable[[mpz], bool]) -> mpz:
    """Draw a prime that is 3 modulo 4, has half of `modulus_bits`, and satisfies `suits`.

    Its top two bits are set, so a product of two has the full length.
    """
    if modulus_bits not in MODULUS_BITS:
        raise ValueError(f"a modulus has 2048 or 3072 bits, not {modulus_bits}")
    bits = modulus_bits // 2
    while True:
        candidate = mpz(secrets.randbits(bits) | 0b11 << bits - 2 | 0b11)
        if gmpy2.is_prime(candidate, 40) and suits(candidate):
            return candidate
