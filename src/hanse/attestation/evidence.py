"""Evidence as it travels, and the checks that both kinds of hardware need."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Annotated

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes

# AMD gives each VCEK the serial number 0, which RFC 5280 forbids and nobody else can mend.
warnings.filterwarnings("ignore", "Parsed a serial number", module=r"hanse\.attestation\.")

Blob = Annotated[bytes, msgspec.Meta(max_length=2**13)]
"""A report has 1,184 bytes, and a certificate about 1,700."""
MAX_CHAIN = 6

UNREADABLE = (
    ValueError,
    TypeError,
    KeyError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)
"""These are the errors with which `cryptography` rejects a malformed certificate or key."""


class EvidenceRefused(Exception):
    """Evidence does not prove what the job requires. The message is a clause that says why."""


class Evidence(msgspec.Struct, frozen=True):
    """What a party's hardware has signed, with the certificates that vouch for the signer."""

    statement: Blob
    """This is an SEV-SNP report, which holds its own signature, or a TPM's quote."""
    chain: Annotated[tuple[Blob, ...], msgspec.Meta(max_length=MAX_CHAIN)] = ()
    """These certificates are in DER, with the signer's first and the root last."""
    signature: Blob = b""
    """This is the signature of a TPM's quote."""
    key: Blob = b""
    """This is a TPM's attestation key in DER, if no certificate holds it."""


@dataclass(frozen=True)
class Chain:
    """Certificates of which each is in date, and is signed by the next."""

    certificates: Sequence[x509.Certificate]

    @classmethod
    def checked(cls, encoded: Sequence[bytes], now: datetime) -> "Chain":
        """Check one or more certificates. Whether their root is trusted is left to the caller."""
        try:
            certificates = [x509.load_der_x509_certificate(one) for one in encoded]
            for below, (subject, issuer) in enumerate(pairwise(certificates)):
                _check_may_issue(issuer, authorities_below=below)
                subject.verify_directly_issued_by(issuer)
            for certificate in certificates:
                _check_dates(certificate, now)
            certificates[0].public_key()
            list(certificates[0].extensions)  # These are parsed on first use.
        except InvalidSignature:
            raise EvidenceRefused("a certificate in its chain is not signed by the next") from None
        except UNREADABLE:
            raise EvidenceRefused(
                "its chain of certificates is malformed or out of order"
            ) from None
        return cls(certificates)

    @property
    def signer(self) -> x509.Certificate:
        return self.certificates[0]

    @property
    def root(self) -> str:
        """The SHA-256 of the last certificate, by which a job pins it."""
        return self.certificates[-1].fingerprint(hashes.SHA256()).hex()


def _check_may_issue(issuer: x509.Certificate, authorities_below: int) -> None:
    extensions = {type(extension.value): extension.value for extension in issuer.extensions}
    limits = extensions.get(x509.BasicConstraints)
    usage = extensions.get(x509.KeyUsage)
    is_authority = limits is not None and limits.ca and (usage is None or usage.key_cert_sign)
    most_below = limits.path_length if limits else None
    if not is_authority or (most_below is not None and authorities_below > most_below):
        raise EvidenceRefused("a certificate in its chain is signed by one that may not issue it")


def _check_dates(certificate: x509.Certificate, now: datetime) -> None:
    start = certificate.not_valid_before_utc
    end = certificate.not_valid_after_utc
    if now < start:
        raise EvidenceRefused(
            f"a certificate in its chain is not valid until {start:%Y-%m-%d %H:%M} UTC"
        )
    if now > end:
        raise EvidenceRefused(f"a certificate in its chain expired on {end:%Y-%m-%d}")
