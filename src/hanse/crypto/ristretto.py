"""The prime-order group ristretto255 (RFC 9496), from libsodium."""

import hashlib

from hanse.crypto import sodium

rbcl = sodium.bindings()

POINT_BYTES = 32


def new_scalar() -> bytes:
    """Draw a secret scalar, which is uniform and never zero."""
    return bytes(rbcl.crypto_core_ristretto255_scalar_random())


def invert(scalar: bytes) -> bytes:
    return bytes(rbcl.crypto_core_ristretto255_scalar_invert(scalar))


def multiply(scalar: bytes, point: bytes) -> bytes:
    """Multiply a point by a scalar. Raise `ValueError` for the identity or an invalid point."""
    try:
        return bytes(rbcl.crypto_scalarmult_ristretto255(scalar, point))
    except RuntimeError:
        raise ValueError("a value is not a point of the group") from None


def multiply_base(scalar: bytes) -> bytes:
    return bytes(rbcl.crypto_scalarmult_ristretto255_base(scalar))


def add(one: bytes, other: bytes) -> bytes:
    return bytes(rbcl.crypto_core_ristretto255_add(one, other))


def subtract(one: bytes, other: bytes) -> bytes:
    return bytes(rbcl.crypto_core_ristretto255_sub(one, other))


def hash_to_group(message: bytes, domain: bytes) -> bytes:
    """Hash a message to a point, as RFC 9380 specifies.

    With SHA-512, that RFC's expand_message_xmd needs just one block for the 64 bytes.
    """
    suffix = domain + bytes([len(domain)])
    first = hashlib.sha512(bytes(128) + message + b"\x00\x40\x00" + suffix).digest()
    uniform = hashlib.sha512(first + b"\x01" + suffix).digest()
    return bytes(rbcl.crypto_core_ristretto255_from_hash(uniform))
