"""Reads and verifies AMD SEV-SNP attestation reports, offline.

Sources. AMD's "SEV Secure Nested Paging Firmware ABI Specification" (56860) lays out the report,
and its "VCEK Certificate and KDS Interface Specification" (57230) the certificates.

AMD's root key (ARK) certifies a signing key (ASK), which certifies one key for each chip and level
of firmware (VCEK). With that the chip signs the guest's launch measurement, its policy, and 64
bytes that the guest chooses. No list of revoked certificates is consulted.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from hanse.attestation.evidence import Chain, Evidence, EvidenceRefused
from hanse.attestation.settings import Snp

REPORT_BYTES = 0x4A0
DATA_BYTES = 64
_SIGNED_BYTES = 0x2A0
_VERSIONS = range(2, 6)  # These have all the fields that are read here in the same places.
_ECDSA_P384 = 1
_BY_VCEK = 0

_REFUSED_POLICIES = {
    19: "debugging is on, so the host can read the guest's memory",
    18: "its policy allows a migration agent, which can export the guest's memory",
    21: "its policy allows memory and devices on CXL, outside the processor's protection",
}
"""These bits of the guest's policy must be clear. The other known bits allow SMT, or tighten it."""
_KNOWN_POLICY_BITS = 26
_ALIAS_CHECK_COMPLETE = 1 << 5

_AMD = "1.3.6.1.4.1.3704.1"
_PRODUCT_NAME = f"{_AMD}.2"
_CHIP_ID = f"{_AMD}.4"
_LEVELS = {
    "bootloader": f"{_AMD}.3.1",
    "tee": f"{_AMD}.3.2",
    "snp": f"{_AMD}.3.3",
    "microcode": f"{_AMD}.3.8",
    "fmc": f"{_AMD}.3.9",
}
"""A VCEK's certificate gives the level of each part of the firmware in these extensions."""


@dataclass(frozen=True)
class Product:
    """One generation of EPYC processors."""

    root: str
    """This is the SHA-256 of AMD's root certificate for it."""
    layout: Mapping[str, int]
    """This gives the byte of a TCB version that holds each part's level."""
    least_snp: int
    """Firmware below this level lacks the fix of AMD's security bulletin 3020."""


_BEFORE_TURIN = {"bootloader": 0, "tee": 1, "snp": 6, "microcode": 7}
_TURIN = {"fmc": 0, "bootloader": 1, "tee": 2, "snp": 3, "microcode": 7}
_MILAN_ROOT = "69d063b45344d26a2e94e1f4210de49ef555308287d4c174445c95639a540bcd"
_GENOA_ROOT = "4c6598d19c18719c5dfd4a7d335f674e5bfe1d8f800cea2cf270c10d103db2f1"
_TURIN_ROOT = "1f084161a44bb6d93778a904877d4819cafa5d05ef4193b2ded9dd9c73dd3f6a"
PRODUCTS = {
    "Milan": Product(_MILAN_ROOT, _BEFORE_TURIN, 27),
    "Genoa": Product(_GENOA_ROOT, _BEFORE_TURIN, 27),
    "Siena": Product(_GENOA_ROOT, _BEFORE_TURIN, 27),
    "Turin": Product(_TURIN_ROOT, _TURIN, 4),
}


@dataclass(frozen=True)
class Report:
    """The fields of a report that are checked."""

    policy: int
    vmpl: int
    platform_info: int
    data: bytes
    measurement: str
    chip_id: bytes
    reported_tcb: bytes
    """The VCEK that signs is derived from this version."""
    other_tcbs: tuple[bytes, ...]
    """These are the version that runs, the oldest to which the host can go back, and the one under
    which the guest was launched."""
    signature: bytes

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """Read a report, without checking its signature."""

        def number(start: int, size: int) -> int:
            return int.from_bytes(raw[start : start + size], "little")

        if len(raw) != REPORT_BYTES:
            raise EvidenceRefused(
                f"its report has {len(raw)} bytes, and SEV-SNP's have {REPORT_BYTES}"
            )
        if number(0x00, 4) not in _VERSIONS:
            raise EvidenceRefused(
                f"its report is of version {number(0x00, 4)}, which Hanse does not know"
            )
        signing_key = number(0x48, 4) >> 2 & 0b111
        if signing_key != _BY_VCEK or number(0x34, 4) != _ECDSA_P384:
            raise EvidenceRefused(
                "its report is not signed by the chip's own key (VCEK) with ECDSA P-384"
            )
        if any(raw[0x330:]):
            raise EvidenceRefused("its report has been altered after the signature")
        return cls(
            policy=number(0x08, 8),
            vmpl=number(0x30, 4),
            platform_info=number(0x40, 8),
            data=raw[0x50:0x90],
            measurement=raw[0x90:0xC0].hex(),
            chip_id=raw[0x1A0:0x1E0],
            reported_tcb=raw[0x180:0x188],
            other_tcbs=(raw[0x38:0x40], raw[0x1E0:0x1E8], raw[0x1F0:0x1F8]),
            signature=encode_dss_signature(number(0x2A0, 72), number(0x2E8, 72)),
        )


@dataclass(frozen=True)
class Claims:
    """What a report says, once its signature has been followed up to some root."""

    report: Report
    product: Product
    root: str

    @property
    def firmware(self) -> dict[str, int]:
        """The lowest level of each part in any of the report's versions."""
        versions = self.report.reported_tcb, *self.report.other_tcbs
        layout = self.product.layout
        return {part: min(version[byte] for version in versions) for part, byte in layout.items()}

    @property
    def checked_for_aliases(self) -> bool:
        return bool(self.report.platform_info & _ALIAS_CHECK_COMPLETE)


def verify(evidence: Evidence, required: Snp, data: bytes, now: datetime) -> None:
    """Raise `EvidenceRefused` unless a guest as required has had its chip sign these bytes."""
    claims = read(evidence, now)
    check(claims, required)
    if claims.report.data != data.ljust(DATA_BYTES, b"\0"):
        raise EvidenceRefused("its report was not made for this connection, and may be replayed")


def read(evidence: Evidence, now: datetime) -> Claims:
    """Check a report's signature and chain, but not whether its root is to be trusted."""
    report = Report.parse(evidence.statement)
    if len(evidence.chain) != 3:
        raise EvidenceRefused("its chain does not have the three certificates VCEK, ASK and ARK")
    chain = Chain.checked(evidence.chain, now)
    key = chain.signer.public_key()
    if not (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp384r1"):
        raise EvidenceRefused("the first certificate of its chain is no VCEK")
    try:
        signed = evidence.statement[:_SIGNED_BYTES]
        key.verify(report.signature, signed, ec.ECDSA(hashes.SHA384()))
    except InvalidSignature:
        raise EvidenceRefused(
            "its report's signature is not valid, so it was altered, or the VCEK is another chip's "
            "or another firmware's"
        ) from None
    return Claims(report, _certified_product(chain.signer, report), chain.root)


def check(claims: Claims, required: Snp) -> None:
    """Hold a report's claims against what the job requires."""
    report = claims.report
    if claims.root != (required.root or claims.product.root):
        trusted = "the job's" if required.root else "AMD's"
        raise EvidenceRefused(f"its chain ends in the root {claims.root}, which is not {trusted}")
    for bit, danger in _REFUSED_POLICIES.items():
        if report.policy >> bit & 1:
            raise EvidenceRefused(danger)
    if report.policy >> _KNOWN_POLICY_BITS:
        raise EvidenceRefused(f"its policy {report.policy:#x} has bits that Hanse does not know")
    if report.vmpl > required.vmpl:
        raise EvidenceRefused(
            f"its report was asked for at VMPL {report.vmpl}, and attestation.vmpl is "
            f"{required.vmpl}"
        )
    if report.measurement != required.measurement:
        raise EvidenceRefused(f"its measurement is {report.measurement}, which is not the job's")
    if required.firmware.fmc is not None and "fmc" not in claims.firmware:
        # Turin's levels are low, and would let in the oldest firmware of an earlier product.
        raise EvidenceRefused(
            "attestation.firmware is for Turin, as it has fmc, and this chip is older"
        )
    for part, level in claims.firmware.items():
        least = getattr(required.firmware, part)
        if least is None:
            least = claims.product.least_snp if part == "snp" else 0
        if level < least:
            raise EvidenceRefused(
                f"its firmware is too old: {part} is {level}, and must be {least} or more"
            )
    if required.alias_check and not claims.checked_for_aliases:
        raise EvidenceRefused("its firmware has not checked the memory for aliases")


def _certified_product(vcek: x509.Certificate, report: Report) -> Product:
    """Give the product that a VCEK is of, and check that it is for this chip and firmware.

    Otherwise a key that has leaked from old firmware could sign a report of new firmware.
    """
    extensions = {
        extension.oid.dotted_string: extension.value.value
        for extension in vcek.extensions
        if isinstance(extension.value, x509.UnrecognizedExtension)
    }
    # The name is a DER string such as "Milan-B0", after its tag and length.
    name = extensions.get(_PRODUCT_NAME, b"")[2:].partition(b"-")[0].decode(errors="replace")
    if name not in PRODUCTS:
        raise EvidenceRefused("its VCEK is of a processor that Hanse does not know")
    product = PRODUCTS[name]
    for part, byte in product.layout.items():
        if extensions.get(_LEVELS[part]) != _der_integer(report.reported_tcb[byte]):
            raise EvidenceRefused(f"its VCEK is for another level of {part} than its report gives")
    chip_id = extensions.get(_CHIP_ID)
    is_masked = not any(report.chip_id)  # A host may have the chip leave its id out.
    if not (chip_id and (is_masked or report.chip_id.startswith(chip_id))):
        raise EvidenceRefused("its VCEK is for another chip than its report gives")
    return product


def _der_integer(level: int) -> bytes:
    content = level.to_bytes(level.bit_length() // 8 + 1)
    return bytes([0x02, len(content)]) + content
