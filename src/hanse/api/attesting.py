"""Finding out what this machine's hardware would prove."""

from collections.abc import Sequence
from typing import Any

import msgspec

from hanse.attestation import pinning
from hanse.attestation.evidence import EvidenceRefused
from hanse.attestation.settings import BOOT_PCRS, checked_pcrs
from hanse.core.errors import InputError, listing
from hanse.runtime import job_file
from hanse.runtime.job_file import Document


def attest(
    kind: str, *, pcrs: Sequence[int] | None = None, local: Document | None = None
) -> dict[str, Any]:
    """Give the `attestation` with which a job would pin this machine, as it runs now.

    Args:
        kind: `"snp"` or `"tpm"`.
        pcrs: The registers that a TPM is to quote, in place of those of the boot.
        local: This machine's own settings, whose `[attestation]` says where the hardware is.

    Raises:
        InputError: The hardware gives no evidence, or none that a peer should accept.
    """
    if kind not in ("snp", "tpm"):
        raise InputError(f"The kind cannot be {listing([kind])}. Choose from 'snp', 'tpm'.")
    if kind == "snp" and pcrs:
        raise InputError("Only a TPM has registers to choose. Remove --pcr.")
    own, home = job_file.machine(local)
    devices = own.attestation.beside(home)
    try:
        if kind == "snp":
            found = msgspec.json.encode(pinning.of_snp(devices))
        else:
            found = msgspec.json.encode(pinning.of_tpm(devices, checked_pcrs(pcrs or BOOT_PCRS)))
    except EvidenceRefused as error:
        raise InputError(f"Peers would refuse this machine, since {error}.") from None
    return dict(msgspec.json.decode(found))
