"""Reads and verifies TPM 2.0 quotes, offline.

Source. The TCG's "Trusted Platform Module Library, Part 2: Structures" lays out `TPMS_ATTEST`.

As a machine boots, each stage adds the hash of the next to a register (PCR) of the TPM. A quote
signs a digest of some registers, with bytes that the caller chooses. It is sound only if the
attestation key is a restricted key inside a TPM, which signs no forged quote. Whoever pins or
certifies the key vouches for that. A quote hides nothing from the machine's host.
"""

import hashlib
import io
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from hanse.attestation.evidence import UNREADABLE, Chain, Evidence, EvidenceRefused
from hanse.attestation.settings import Tpm

_GENERATED_BY_TPM = 0xFF544347
_ATTEST_QUOTE = 0x8018
_SHA256 = 0x000B
_CLOCK_INFO_BYTES = 17
_LEAST_RSA_BITS = 2048
_LEAST_CURVE_BITS = 256
_FOR_ATTESTATION = x509.ObjectIdentifier("2.23.133.8.3")  # This is tcg-kp-AIKCertificate.


@dataclass(frozen=True)
class Quote:
    """The fields of a quote that are checked."""

    data: bytes
    firmware: str
    pcrs: tuple[int, ...]
    measurement: str
    """This is the SHA-256 of those registers' values, one after another."""

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """Read a quote, without checking its signature."""
        stream = io.BytesIO(raw)

        def take(size: int) -> bytes:
            field = stream.read(size)
            if len(field) < size:
                raise EvidenceRefused("its quote is cut short")
            return field

        def number(size: int) -> int:
            return int.from_bytes(take(size))

        if number(4) != _GENERATED_BY_TPM or number(2) != _ATTEST_QUOTE:
            raise EvidenceRefused("its evidence is not a TPM's quote")
        take(number(2))  # This is the signer's name.
        data = take(number(2))
        take(_CLOCK_INFO_BYTES)
        firmware = take(8).hex()
        if number(4) != 1 or number(2) != _SHA256:
            raise EvidenceRefused("its quote is not of the SHA-256 registers alone")
        selected = int.from_bytes(take(number(1)), "little")
        pcrs = tuple(pcr for pcr in range(selected.bit_length()) if selected >> pcr & 1)
        digest = take(number(2))
        if stream.read(1) or len(digest) != hashes.SHA256.digest_size:
            raise EvidenceRefused("its quote is malformed")
        return cls(data, firmware, pcrs, digest.hex())


@dataclass(frozen=True)
class Claims:
    """What a quote says, once its signature has been followed up to some root."""

    quote: Quote
    root: str


def verify(evidence: Evidence, required: Tpm, data: bytes, now: datetime) -> None:
    """Raise `EvidenceRefused` unless the TPM of a machine that booted as required signed `data`."""
    claims = read(evidence, now)
    quote = claims.quote
    if claims.root != required.root:
        raise EvidenceRefused(
            f"its key or root certificate is {claims.root}, which is not the job's"
        )
    if quote.pcrs != required.pcrs:
        raise EvidenceRefused("its quote is of other registers than attestation.pcrs")
    if quote.measurement != required.measurement:
        raise EvidenceRefused(f"its measurement is {quote.measurement}, which is not the job's")
    if required.firmware and int(quote.firmware, 16) < int(required.firmware, 16):
        raise EvidenceRefused(
            f"its firmware is too old: it is {quote.firmware}, and must be {required.firmware} "
            "or more"
        )
    if quote.data != data:
        raise EvidenceRefused("its quote was not made for this connection, and may be replayed")


def read(evidence: Evidence, now: datetime) -> Claims:
    """Check a quote's signature and any chain, but not whether its root is to be trusted."""
    quote = Quote.parse(evidence.statement)
    key, root = _certified_key(evidence, now) if evidence.chain else _bare_key(evidence)
    sha256 = hashes.SHA256()
    try:
        if isinstance(key, ec.EllipticCurvePublicKey) and key.key_size >= _LEAST_CURVE_BITS:
            key.verify(evidence.signature, evidence.statement, ec.ECDSA(sha256))
        elif isinstance(key, rsa.RSAPublicKey) and key.key_size >= _LEAST_RSA_BITS:
            key.verify(evidence.signature, evidence.statement, padding.PKCS1v15(), sha256)
        else:
            raise EvidenceRefused(
                "its attestation key is neither ECDSA of 256 bits nor RSA of 2,048"
            )
    except InvalidSignature:
        raise EvidenceRefused(
            "its quote's signature is not valid, so it was altered, or is by another key"
        ) from None
    return Claims(quote, root)


def _certified_key(evidence: Evidence, now: datetime) -> tuple[object, str]:
    chain = Chain.checked(evidence.chain, now)
    extensions = (extension.value for extension in chain.signer.extensions)
    uses = next((one for one in extensions if isinstance(one, x509.ExtendedKeyUsage)), ())
    # The same authority may certify keys outside any TPM, which could sign a quote of anything.
    if _FOR_ATTESTATION not in uses:
        raise EvidenceRefused("its certificate is not that of a TPM's attestation key")
    return chain.signer.public_key(), chain.root


def _bare_key(evidence: Evidence) -> tuple[object, str]:
    try:
        key = serialization.load_der_public_key(evidence.key)
    except UNREADABLE:
        raise EvidenceRefused("its attestation key is malformed") from None
    return key, hashlib.sha256(evidence.key).hexdigest()
