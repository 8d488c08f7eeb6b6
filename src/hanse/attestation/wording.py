"""Says in plain words what a job requires of its parties' hardware, and what that leaves open."""

from collections.abc import Iterator

from hanse.attestation import snp
from hanse.attestation.settings import Attestation, Snp


def requirement(party: str, required: Attestation) -> str:
    """Say what a party must prove."""
    start = f"On each connection, {party} must prove"
    if isinstance(required, Snp):
        return f"{start} that it is an AMD SEV-SNP guest with measurement {required.measurement}."
    return (
        f"{start} by a TPM that it booted with measurement {required.measurement}. That hides "
        "nothing from whoever runs its machine."
    )


def cautions(party: str, required: Attestation | None) -> Iterator[str]:
    """Yield each way in which a job accepts less than it would by default."""
    if not isinstance(required, Snp):
        return
    products = snp.PRODUCTS.values()
    if required.root and required.root not in {product.root for product in products}:
        yield (
            f"The attestation of {party} trusts a root that is not AMD's. Whoever holds that "
            "root's key can make up evidence."
        )
    # Turin counts from its own start, and is the only product with an FMC.
    product = snp.PRODUCTS["Milan" if required.firmware.fmc is None else "Turin"]
    is_old = required.firmware.snp is not None and required.firmware.snp < product.least_snp
    if is_old or not required.alias_check:
        yield f"The attestation of {party} accepts firmware that is open to known attacks."
