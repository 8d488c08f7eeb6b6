"""TPM 2.0 quotes, as swtpm makes them through tpm2-tools."""

import hashlib
import struct
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_der_public_key
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import hanse
from hanse.attestation import devices
from hanse.attestation import tpm as quotes
from hanse.attestation.evidence import EvidenceRefused
from hanse.attestation.settings import BOOT_PCRS, Devices, Tpm
from hanse.core.settings import parse
from tests.attestation.hardware import authority, certificate, needs_swtpm, pem

DATA = hashlib.sha256(b"a nonce and two certificates").digest()
FOR_ATTESTATION = x509.ExtendedKeyUsage([x509.ObjectIdentifier("2.23.133.8.3")])


def pinned(local, **options):
    return parse(hanse.attest("tpm", local=local, **options), Tpm)


def verify(evidence, required, data=DATA, days=0):
    quotes.verify(evidence, required, data, datetime.now(UTC) + timedelta(days=days))


@pytest.fixture(scope="module")
def quoted(tpm):
    return devices.tpm_quote(Devices(tcti=tpm.tcti), DATA, BOOT_PCRS), pinned(tpm.local)


@needs_swtpm
class TestQuotes:
    def test_one_verifies_and_says_what_the_tools_say(self, tpm, quoted):
        evidence, required = quoted
        verify(evidence, required)
        tpm.run("tpm2_pcrread", "sha256:0,1,2,3,4,5,6,7,8,9,11", "-o", "pcrs")
        assert (
            required.measurement == hashlib.sha256((tpm.folder / "pcrs").read_bytes()).hexdigest()
        )
        fixed = tpm.run("tpm2_getcap", "properties-fixed")
        assert f"VERSION_1:\n  raw: 0x{int(required.firmware[:8], 16):X}\n" in fixed

    @pytest.mark.parametrize(
        ("change", "reason"),
        [
            ({"measurement": "00" * 32}, "its measurement is"),
            ({"root": "00" * 32}, "its key or root certificate is"),
            ({"root": None}, "its key or root certificate is"),
            ({"firmware": "f" * 16}, "firmware is too old"),
            ({"pcrs": (*BOOT_PCRS[:-1], 12)}, "other registers"),  # They have the same digest.
        ],
    )
    def test_it_is_held_to_the_job(self, quoted, change, reason):
        evidence, required = quoted
        with pytest.raises(EvidenceRefused, match=reason):
            verify(evidence, replace(required, **change))

    def test_it_cannot_be_replayed(self, quoted):
        with pytest.raises(EvidenceRefused, match="may be replayed"):
            verify(*quoted, data=bytes(32))

    def test_booting_something_else_changes_the_measurement(self, tpm):
        required = pinned(tpm.local, pcrs=[14, 0])
        assert required.pcrs == (0, 14)
        tpm.run("tpm2_pcrextend", f"14:sha256={DATA.hex()}")
        register = hashlib.sha256(bytes(32) + DATA).digest()
        now = hashlib.sha256(bytes(32) + register).hexdigest()
        with pytest.raises(EvidenceRefused, match=f"its measurement is {now}"):
            verify(devices.tpm_quote(Devices(tcti=tpm.tcti), DATA, required.pcrs), required)

    def test_an_rsa_key_serves_too_but_not_in_place_of_the_pinned_one(self, tpm, quoted):
        tpm.make_key("0x81010003", "rsa", "rsassa")
        own = {"tcti": tpm.tcti, "handle": "0x81010003"}
        evidence = devices.tpm_quote(Devices(**own), DATA, BOOT_PCRS)
        verify(evidence, pinned({"attestation": own}))
        with pytest.raises(EvidenceRefused, match="which is not the job's"):
            verify(evidence, quoted[1])
        with pytest.raises(EvidenceRefused, match="signature is not valid"):
            verify(replace(evidence, key=quoted[0].key), quoted[1])

    def test_a_certified_key_is_pinned_by_its_root(self, tpm, quoted):
        key, root = load_der_public_key(quoted[0].key), authority("ARK", "ARK")
        Path("chain.pem").write_bytes(pem([certificate("AK", key, "ARK", [FOR_ATTESTATION]), root]))
        own = {"tcti": tpm.tcti, "chain": "chain.pem"}
        required = pinned({"attestation": own})
        assert required.root == hashlib.sha256(root).hexdigest()
        evidence = devices.tpm_quote(Devices(**own), DATA, BOOT_PCRS)
        verify(evidence, required)
        with pytest.raises(EvidenceRefused, match="expired on"):
            verify(evidence, required, days=31)
        with pytest.raises(EvidenceRefused, match="not that of a TPM's attestation key"):
            verify(replace(evidence, chain=(certificate("Web", key, "ARK"), root)), required)

    def test_another_statement_by_the_same_key_is_no_quote(self, tpm, quoted):
        files = "--attestation", "time", "-o", "signature", "-f", "plain"
        tpm.run("tpm2_gettime", "-c", "0x81010002", "-q", DATA.hex(), *files)
        statement, signature = ((tpm.folder / name).read_bytes() for name in files[1:4:2])
        with pytest.raises(EvidenceRefused, match="not a TPM's quote"):
            verify(replace(quoted[0], statement=statement, signature=signature), quoted[1])

    @given(st.sampled_from(["statement", "signature", "key"]), st.randoms(use_true_random=False))
    def test_evidence_with_any_bit_flipped_is_refused(self, quoted, part, random):
        evidence, required = quoted
        changed = bytearray(getattr(evidence, part))
        changed[random.randrange(len(changed))] ^= 1 << random.randrange(8)
        with pytest.raises(EvidenceRefused):
            verify(replace(evidence, **{part: bytes(changed)}), required)

    def test_a_missing_key_or_tool_is_named(self, tpm, monkeypatch):
        with pytest.raises(hanse.InputError, match="by the key 0x81010009"):
            pinned({"attestation": {"tcti": tpm.tcti, "handle": "0x81010009"}})
        monkeypatch.setenv("PATH", ".")
        with pytest.raises(hanse.InputError, match="Install tpm2-tools"):
            pinned(tpm.local)


@st.composite
def written_quotes(draw):
    """A quote as the TCG lays it out, and what it holds."""
    signer, data = draw(st.binary(max_size=66)), draw(st.binary(max_size=66))
    clock, firmware, digest = (draw(st.binary(min_size=n, max_size=n)) for n in (17, 8, 32))
    pcrs = sorted(draw(st.sets(st.integers(0, 23))))
    selection = bytes(sum(1 << pcr % 8 for pcr in pcrs if pcr // 8 == byte) for byte in range(3))
    raw = b"\xffTCG\x80\x18" + struct.pack(">H", len(signer)) + signer
    raw += struct.pack(">H", len(data)) + data + clock + firmware
    raw += struct.pack(">IHB3sH", 1, 0xB, 3, selection, 32) + digest
    return raw, quotes.Quote(data, firmware.hex(), tuple(pcrs), digest.hex())


@given(written_quotes(), st.integers(0, 300))
def test_a_quote_reads_back_as_it_was_written_and_at_no_other_length(written, cut):
    raw, quote = written
    assert quotes.Quote.parse(raw) == quote
    for spoiled in (raw[: cut % len(raw)], raw + b"\0"):
        with pytest.raises(EvidenceRefused):
            quotes.Quote.parse(spoiled)


@given(st.binary(max_size=60))
def test_bytes_too_few_for_a_quote_are_refused_and_nothing_else_is_raised(rest):
    with pytest.raises(EvidenceRefused):
        quotes.Quote.parse(b"\xffTCG\x80\x18" + rest)


@pytest.mark.parametrize("pcrs", [(), (16,), (0, 23), (-1,)])
def test_registers_that_prove_nothing_are_refused(pcrs):
    with pytest.raises(hanse.InputError, match="from 0 to 15"):
        Tpm("00" * 32, pcrs=pcrs)
