"""Polynomials modulo x^size + 1 and a product of primes, and the number-theoretic transform (NTT).

A polynomial is held as its residues (RNS form), in an array of primes x size. Further axes in front
hold many polynomials. In *transformed* form a polynomial is held as its values at the roots of
x^size + 1, where multiplication is pointwise.

The butterflies are Harvey's ("Faster arithmetic for number-theoretic transforms", 2014), which
leave values below 4p and so fit a 32-bit word for primes of up to 30 bits. They are laid out as
Pease does: every stage reads two halves and interleaves its results, so each is one plain loop that
the compiler turns into vector instructions.
"""

from collections.abc import Sequence
from itertools import accumulate, count
from math import prod

import numpy as np
from numba import uint32, uint64

from hanse.core.arrays import Array, Integers, Words
from hanse.crypto.compiling import compiled


class Ring:
    """Arithmetic on polynomials of `size` coefficients, modulo the product of `primes`."""

    def __init__(self, size: int, primes: Sequence[int]) -> None:
        if size & size - 1 or any(p % (2 * size) != 1 or p >> 30 for p in primes):
            raise ValueError("a ring needs a power of two, and 30-bit primes of 1 mod twice that")
        self.size = size
        self.primes = np.array(primes, np.uint32)
        self.modulus = prod(primes)
        self.shape = len(primes), size
        roots = [_root(size, p) for p in primes]
        pairs = list(zip(roots, primes, strict=True))
        self._forward = np.array([_twiddles(size, root, p) for root, p in pairs])
        self._inverse = np.array([_twiddles(size, pow(root, -1, p), p) for root, p in pairs])
        self._shrink = np.array([_with_quotient(np.array(pow(size, -1, p)), p) for p in primes])
        rests = ((self.modulus // p, p) for p in primes)
        self._basis = np.array([rest * pow(rest, -1, p) for rest, p in rests], object)

    def residues(self, integers: Array) -> Words:
        """Reduce 64-bit or Python integers by each prime. The primes become the last axis but
        one."""
        if integers.dtype == object:
            return (integers[..., None, :] % self.primes[:, None].astype(object)).astype(np.uint32)
        *outer, length = integers.shape
        flat = np.ascontiguousarray(integers, np.int64).reshape(prod(outer), length)
        return _residues(flat, self.primes).reshape(*outer, len(self.primes), length)

    def integers(self, residues: Array) -> Array:
        """Rebuild Python integers, centred on zero, by the Chinese remainder theorem."""
        whole: Array = (residues.astype(object) * self._basis[:, None]).sum(axis=-2)
        return centred(whole, self.modulus)

    def transform(self, polynomials: Words) -> Words:
        """Apply the NTT in place."""
        _transform(self._stack(polynomials), self.primes, self._forward)
        return polynomials

    def restore(self, transformed: Words) -> Words:
        """Apply the inverse NTT in place."""
        _restore(self._stack(transformed), self.primes, self._inverse, self._shrink)
        return transformed

    def of(self, coefficients: Array) -> Words:
        """Return the transformed polynomials that have these coefficients."""
        return self.transform(self.residues(coefficients))

    def add(self, left: Words, right: Words) -> Words:
        total = left + right
        # If the total is below the prime, the subtraction wraps round and the minimum is the total.
        return np.minimum(total, total - self.primes[:, None], out=total)

    def subtract(self, left: Words, right: Words) -> Words:
        rest = left - right
        return np.minimum(rest, rest + self.primes[:, None], out=rest)

    def times(self, residues: Words, factor: int) -> Words:
        """Multiply polynomials, in either form, by an integer."""
        factors = np.array([factor % p for p in self.primes.tolist()], np.int64)
        flat = np.ascontiguousarray(residues).reshape(-1, *residues.shape[-2:])
        return _times(flat, factors, self.primes).reshape(residues.shape)

    def products(self, left: Words, right: Words) -> Words:
        """Return, at (i, j), the sum over k of left[i, k] right[j, k]. All are transformed."""
        if left.shape[1:] != right.shape[1:] or left.shape[2:] != self.shape:
            raise ValueError("the polynomials do not fit each other")
        return _products(np.ascontiguousarray(left), np.ascontiguousarray(right), self.primes)

    def holds(self, residues: Words) -> bool:
        """Say whether every residue is below its prime."""
        return bool((residues.max(axis=-1, initial=0) < self.primes).all())

    def _stack(self, polynomials: Words) -> Words:
        if polynomials.shape[-2:] != self.shape:
            raise ValueError("the polynomials are of another ring")
        return np.reshape(polynomials, (-1, *self.shape), copy=False)


def mirrored(transformed: Words) -> Words:
    """Turn f(x) into f(1/x). The constant term of f(x) g(1/x) is the inner product of f and g."""
    return np.ascontiguousarray(transformed[..., ::-1])


def centred(integers: Array, modulus: int) -> Array:
    """Reduce integers to the range from -modulus / 2 to modulus / 2."""
    return (integers + modulus // 2) % modulus - modulus // 2


def _root(size: int, prime: int) -> int:
    """Find a root of x^size + 1 modulo the prime."""
    candidates = (pow(base, (prime - 1) // (2 * size), prime) for base in count(2))
    return next(root for root in candidates if pow(root, size, prime) == prime - 1)


def _twiddles(size: int, root: int, prime: int) -> Words:
    """Return the twiddle factors, as stages x (factor, quotient) x butterflies.

    Stage s cycles through 2^s powers of the root.
    """
    stages = size.bit_length() - 1
    powers = np.array([*accumulate([root] * (size - 1), lambda a, b: a * b % prime, initial=1)])
    bit_reversed = powers.reshape([2] * stages).T.ravel()
    cycles = (np.tile(bit_reversed[1 << s : 2 << s], size >> s + 1) for s in range(stages))
    return np.array([_with_quotient(factors, prime) for factors in cycles])


def _with_quotient(factors: Integers, prime: int) -> Words:
    """Pair each factor with the precomputed quotient that `_shoup` needs."""
    return np.array([factors, (factors << 32) // prime], np.uint32)


@compiled
def _shoup(value: int, factor: int, quotient: int, prime: int) -> int:
    """Return value * factor reduced to below 2p, by Shoup's method, which needs no division."""
    estimate = uint32(uint64(value) * uint64(quotient) >> uint64(32))
    return uint32(value * factor - estimate * prime)


@compiled
def _below(bound: int, value: int) -> int:
    """Subtract the bound from a word that has reached it."""
    return min(uint32(value), uint32(value - bound))


@compiled
def reduced(value: int | np.int64, prime: int | np.int64) -> int:
    """Reduce a value within 2^63 of zero modulo a prime.

    A floating-point product gives the quotient to within one, which avoids an integer division.
    """
    rest = value - np.int64(value * (1 / prime)) * prime
    rest += prime * (rest < 0)
    rest += prime * (rest < 0)
    return int(rest - prime * (rest >= prime))


@compiled
def _spread(source: Words, target: Words, twiddles: Words, prime: int) -> None:
    """Do one stage of the forward NTT's butterflies."""
    half, twice = len(source) // 2, uint32(2 * prime)
    lower, upper = source[:half], source[half:]
    for at in range(half):
        x, y = _below(twice, lower[at]), _shoup(upper[at], twiddles[0, at], twiddles[1, at], prime)
        target[2 * at], target[2 * at + 1] = x + y, x - y + twice


@compiled
def _gather(source: Words, target: Words, twiddles: Words, prime: int) -> None:
    """Do one stage of the inverse NTT's butterflies."""
    half, twice = len(source) // 2, uint32(2 * prime)
    lower, upper = target[:half], target[half:]
    for at in range(half):
        x, y = source[2 * at], source[2 * at + 1]
        lower[at] = _below(twice, x + y)
        upper[at] = _shoup(uint32(x - y + twice), twiddles[0, at], twiddles[1, at], prime)


@compiled
def _transform(polynomials: Words, primes: Words, twiddles: Words) -> None:
    spare = np.empty(polynomials.shape[2], np.uint32)
    for index, prime in enumerate(primes):
        for number in range(len(polynomials)):
            source, target = (result := polynomials[number, index]), spare
            for stage in range(twiddles.shape[1]):
                _spread(source, target, twiddles[index, stage], prime)
                source, target = target, source
            for at in range(len(result)):
                result[at] = _below(prime, _below(uint32(2 * prime), source[at]))


@compiled
def _restore(polynomials: Words, primes: Words, twiddles: Words, shrink: Words) -> None:
    spare = np.empty(polynomials.shape[2], np.uint32)
    for index, prime in enumerate(primes):
        factor, quotient = shrink[index]
        for number in range(len(polynomials)):
            source, target = (result := polynomials[number, index]), spare
            for stage in range(twiddles.shape[1] - 1, -1, -1):
                _gather(source, target, twiddles[index, stage], prime)
                source, target = target, source
            for at in range(len(result)):
                result[at] = _below(prime, _shoup(source[at], factor, quotient, prime))


@compiled
def _residues(integers: Integers, primes: Words) -> Words:
    result = np.empty((len(integers), len(primes), integers.shape[1]), np.uint32)
    for number in range(len(integers)):
        for index in range(len(primes)):
            prime = np.int64(primes[index])
            for at in range(integers.shape[1]):
                result[number, index, at] = reduced(integers[number, at], prime)
    return result


@compiled
def _times(residues: Words, factors: Integers, primes: Words) -> Words:
    result = np.empty_like(residues)
    for number in range(len(residues)):
        for index in range(len(primes)):
            factor, prime = factors[index], np.int64(primes[index])
            for at in range(residues.shape[2]):
                result[number, index, at] = reduced(residues[number, index, at] * factor, prime)
    return result


@compiled
def _products(left: Words, right: Words, primes: Words) -> Words:
    """Compute `Ring.products`. A running sum stays below 4p^2, and is reduced once at the end."""
    size = left.shape[3]
    result = np.empty((len(left), len(right), len(primes), size), np.uint32)
    sums = np.empty((len(right), size), np.uint64)
    for index in range(len(primes)):
        prime = np.int64(primes[index])
        bound = uint64(4 * prime * prime)
        for i in range(len(left)):
            sums[:] = 0
            for k in range(left.shape[1]):
                for j in range(len(right)):
                    for at in range(size):
                        more = uint64(left[i, k, index, at]) * uint64(right[j, k, index, at])
                        sums[j, at] = min(sums[j, at] + more, sums[j, at] + more - bound)
            for j in range(len(right)):
                for at in range(size):
                    result[i, j, index, at] = reduced(np.int64(sums[j, at]), prime)
    return result
