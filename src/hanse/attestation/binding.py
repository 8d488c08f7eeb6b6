"""Ties evidence to one connection, so that it proves who is at that connection's other end.

The hardware signs a hash of the verifier's fresh nonce and of *both* ends' TLS certificates.

The prover's certificate alone would not do, since its private key may also exist outside the
enclave: `hanse keygen` writes it to a file. Its holder could answer a verifier's call itself, and
pass the nonce to the real enclave over a connection of its own. But attested code signs only for
the certificate that TLS has proved on the connection that brought the nonce. So evidence with the
verifier's certificate comes only from a connection made with the verifier's key, and evidence with
its nonce from this very one.
"""

import hashlib
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from hanse.attestation import devices, snp, tpm
from hanse.attestation.evidence import Evidence, EvidenceRefused
from hanse.attestation.settings import Attestation, Devices, Snp

NONCE_BYTES = 32
Nonce = Annotated[bytes, msgspec.Meta(min_length=NONCE_BYTES, max_length=NONCE_BYTES)]


class Binding(msgspec.Struct, frozen=True, array_like=True):
    """The connection that some evidence is for. Certificates are given by their fingerprints."""

    nonce: Nonce
    prover: str
    verifier: str

    def digest(self) -> bytes:
        return hashlib.sha256(msgspec.msgpack.encode(("hanse attestation", self))).digest()


class Proof(msgspec.Struct, frozen=True):
    """Evidence, with the binding that it is said to hold. That lets a refusal name what differs."""

    binding: Binding
    evidence: Evidence


def prove(required: Attestation, hardware: Devices, binding: Binding) -> Proof:
    """Get evidence from this machine's hardware, or raise `InputError`."""
    if isinstance(required, Snp):
        return Proof(binding, devices.snp_report(hardware, binding.digest()))
    return Proof(binding, devices.tpm_quote(hardware, binding.digest(), required.pcrs))


def verify(proof: Proof, required: Attestation, expected: Binding) -> None:
    """Raise `EvidenceRefused` unless the proof shows what is required, now and on this link."""
    if proof.binding.prover != expected.prover:
        raise EvidenceRefused("its evidence is for another certificate than the one that it shows")
    if proof.binding.verifier != expected.verifier:
        raise EvidenceRefused(
            "its evidence was made for a peer with another certificate, and passed on"
        )
    if proof.binding.nonce != expected.nonce:
        raise EvidenceRefused("its evidence answers another nonce than ours, and so is replayed")
    now = datetime.now(UTC)
    if isinstance(required, Snp):
        snp.verify(proof.evidence, required, expected.digest(), now)
    else:
        tpm.verify(proof.evidence, required, expected.digest(), now)
