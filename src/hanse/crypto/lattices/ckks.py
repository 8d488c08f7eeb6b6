"""CKKS homomorphic encryption (Cheon et al., 2017) of a vector, to which affine maps are applied.

Microsoft SEAL does the arithmetic.

A matrix is applied by its diagonals, in baby and giant steps (Halevi and Shoup, 2018). The vector
is repeated through all slots, so a diagonal's polynomial has only 2 * width coefficients to round.
That is why a small matrix needs as few as 14 bits, and one prime of the modulus lasts four maps.
"""

import tempfile
from functools import lru_cache
from math import ceil, isqrt, sqrt
from pathlib import Path
from typing import Any

import numpy as np
from tenseal import sealapi as seal

from hanse.core.arrays import Doubles

_PRIME_BITS = 57
"""The most bits in one of the modulus's middle primes, which the maps use up."""
_SCALE_BITS = 36  # A fresh vector is scaled by two to this power.
_LAST_PRIME_BITS = 48  # This prime is left at the end, with 12 bits above the scale for values.
_SPECIAL_PRIME_BITS = 58  # This prime serves key switching, and is larger than all the others.
_SHOWN_BITS = 12
"""The bits after the point that decryption keeps. The noise begins some five bits further down."""

Ciphertext = Any


class Scheme:
    """CKKS parameters with room for `maps` products by matrices of `matrix_bits` of precision.

    SEAL refuses any modulus that is too large for 128-bit security.
    """

    def __init__(self, maps: int, width: int, matrix_bits: int) -> None:
        self._bits = matrix_bits
        self._maps_per_prime = _PRIME_BITS // matrix_bits
        levels = [matrix_bits * self._maps_per_prime] * ceil(maps / self._maps_per_prime)
        bits = [_LAST_PRIME_BITS, *levels, _SPECIAL_PRIME_BITS]
        security = seal.SEC_LEVEL_TYPE.TC128
        fits = (
            n
            for n in (8192, 16384, 32768)
            if sum(bits) <= seal.CoeffModulus.MaxBitCount(n, security)
        )
        size = next(fits, 0)
        if not size:
            raise ValueError(f"no ring has room for {maps} maps")
        parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.CKKS)
        parameters.set_poly_modulus_degree(size)
        parameters.set_coeff_modulus(seal.CoeffModulus.Create(size, bits))
        self._context = seal.SEALContext(parameters, True, security)
        self._encoder = seal.CKKSEncoder(self._context)
        self._evaluator = seal.Evaluator(self._context)
        self._size = size
        self._maps = maps
        self.width = _padded(width)
        self._baby_steps = 1 << isqrt(self.width).bit_length() - 1

    def generate(self) -> tuple[bytes, bytes, bytes]:
        """Return a new secret key, public key and rotation (Galois) keys, all serialised."""
        generator = seal.KeyGenerator(self._context)
        public = seal.PublicKey()
        generator.create_public_key(public)
        elements = [pow(3, step, 2 * self._size) for step in (1, self._baby_steps)]
        keys = generator.secret_key(), public, generator.create_galois_keys(elements)
        secret_bytes, public_bytes, rotation_bytes = map(write, keys)
        return secret_bytes, public_bytes, rotation_bytes

    def load(self, kind: str, raw: bytes) -> Any:
        """Deserialise an object of the SEAL class named `kind`.

        Raise `ValueError` unless it is whole, and made for these parameters.
        """
        loaded = getattr(seal, kind)()
        with tempfile.TemporaryDirectory() as folder:  # The binding reads only files.
            path = Path(folder, "object")
            path.write_bytes(raw)
            try:
                loaded.load(self._context, str(path))
            except (RuntimeError, ValueError):
                raise ValueError(f"its {kind} is malformed") from None
        return loaded

    def encrypt(self, public: Any, vector: Doubles) -> Ciphertext:
        return self._encrypt(public, vector, self._context.first_parms_id(), 2.0**_SCALE_BITS)

    def multiply(
        self, public: Any, rotations: Any, matrix: Doubles, vector: Ciphertext
    ) -> Ciphertext:
        """Multiply an encrypted vector by a matrix that is in the clear.

        A fresh encryption of zero is added last. Without that, whoever sent the vector could solve
        for the matrix with no key at all.
        """
        self._require_level(vector)
        evaluator = self._evaluator
        level = vector.parms_id()
        rotated = [vector]
        for _ in range(1, self._baby_steps):
            following = seal.Ciphertext()
            evaluator.rotate_vector(rotated[-1], 1, rotations, following)
            rotated.append(following)
        padded = np.pad(matrix, (0, self.width - len(matrix)))
        places = np.arange(self.width)
        scale = vector.scale * 2**self._bits
        total, zero = (self._encrypt(public, np.zeros(1), level, scale) for _ in range(2))
        for giant in reversed(range(0, self.width, self._baby_steps)):
            for baby, factor in enumerate(rotated):
                diagonal = padded[(places - giant) % self.width, (places + baby) % self.width]
                plain = self._encode(diagonal, level, 2.0**self._bits)
                if not plain.is_zero():
                    product = seal.Ciphertext()
                    evaluator.multiply_plain(factor, plain, product)
                    evaluator.add_inplace(total, product)
            if giant:
                evaluator.rotate_vector_inplace(total, self._baby_steps, rotations)
        evaluator.add_inplace(total, zero)
        return total

    def begin(self, vector: Ciphertext) -> Ciphertext:
        """Start a sum of products with the vector times the identity, which has their scale."""
        self._require_level(vector)
        one = self._encode(np.ones(self.width), vector.parms_id(), 2.0**self._bits)
        product = seal.Ciphertext()
        self._evaluator.multiply_plain(vector, one, product)
        return product

    def add(self, total: Ciphertext, product: Ciphertext) -> None:
        """Add a product to `total`. Raise `ValueError` unless their levels and scales agree."""
        if product.size() != 2:
            raise ValueError("its ciphertext is not a product")
        self._evaluator.add_inplace(total, product)

    def end(self, total: Ciphertext) -> Ciphertext:
        """Finish a sum of products, and rescale it if it has used up its prime."""
        if total.scale > 2 ** (_SCALE_BITS + self._bits * (self._maps_per_prime - 0.5)):
            self._evaluator.rescale_to_next_inplace(total)
        return total

    def decrypt(self, secret: Any, vector: Ciphertext) -> Doubles:
        """Decrypt a vector and round it.

        An exact decryption would give the key away (Li and Micciancio, 2021).
        """
        plain = seal.Plaintext()
        seal.Decryptor(self._context, secret).decrypt(vector, plain)
        slots = np.reshape(self._encoder.decode_double(plain), (-1, self.width))
        return np.asarray(np.rint(slots.mean(axis=0) * 2**_SHOWN_BITS) / 2**_SHOWN_BITS)

    def _require_level(self, vector: Ciphertext) -> None:
        if vector.coeff_modulus_size() < 2:
            raise ValueError(f"the vector has been through all of its {self._maps} maps")

    def _encrypt(self, public: Any, vector: Doubles, level: Any, scale: float) -> Ciphertext:
        plain = self._encode(np.pad(vector, (0, self.width - len(vector))), level, scale)
        result = seal.Ciphertext()
        seal.Encryptor(self._context, public).encrypt(plain, result)
        return result

    def _encode(self, vector: Doubles, level: Any, scale: float) -> Any:
        slots = vector.tolist() * (self._size // 2 // self.width)
        plain = seal.Plaintext()
        self._encoder.encode(slots, level, scale, plain)
        return plain


scheme = lru_cache(maxsize=2)(Scheme)


def rounding(width: int, matrix_bits: int) -> float:
    """Return the standard deviation of the error that encoding adds to each entry of a matrix."""
    return sqrt(2 * _padded(width) / 12) / (1 << matrix_bits)


def _padded(width: int) -> int:
    """Round a width up to a power of two, and to at least 4."""
    return max(4, 1 << (width - 1).bit_length())


def write(thing: Any) -> bytes:
    """Serialise a SEAL object. The binding writes only to files."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "object")
        thing.save(str(path))
        return path.read_bytes()
