"""Works out the `attestation` that a job would give for this machine as it runs now."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from hanse.attestation import devices, snp, tpm
from hanse.attestation.binding import NONCE_BYTES
from hanse.attestation.settings import Devices, Firmware, Snp, Tpm


def of_snp(hardware: Devices) -> Snp:
    """Raise `EvidenceRefused` if the guest would not pass a job that pins it and relaxes no check.

    A root that is not AMD's, and the guest's VMPL, are given as they are.
    """
    evidence = devices.snp_report(hardware, secrets.token_bytes(NONCE_BYTES))
    claims = snp.read(evidence, datetime.now(UTC))
    root = None if claims.root == claims.product.root else claims.root
    measurement = claims.report.measurement
    snp.check(claims, Snp(measurement, root, vmpl=claims.report.vmpl))
    return Snp(measurement, root, Firmware(**claims.firmware), claims.report.vmpl)


def of_tpm(hardware: Devices, pcrs: Sequence[int]) -> Tpm:
    """Raise `EvidenceRefused` if the TPM's quote does not verify under its own key or chain."""
    evidence = devices.tpm_quote(hardware, secrets.token_bytes(NONCE_BYTES), pcrs)
    claims = tpm.read(evidence, datetime.now(UTC))
    quote = claims.quote
    return Tpm(quote.measurement, claims.root, quote.firmware, quote.pcrs)
