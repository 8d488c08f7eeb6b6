"""SEV-SNP reports: AMD's real ones, those of a chip that the tests make, and configfs-tsm."""

import tomllib
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import hanse
from hanse.attestation import devices, snp
from hanse.attestation.evidence import Evidence, EvidenceRefused
from hanse.attestation.settings import Devices, Firmware, Snp
from hanse.cli.commands import app
from hanse.core.settings import parse
from hanse.net.settings import Contact
from tests.attestation.hardware import (
    CHIP_ID,
    DEBUG,
    MEASUREMENT,
    MILAN_LEVELS,
    USUAL_POLICY,
    Chip,
    authority,
    host_table,
    pem,
)
from tests.support import ROOT

DATA = b"a nonce and two certificates"
REAL = ROOT.parent / "shared/data/attestation"
WHEN_REAL = datetime(2025, 1, 1, tzinfo=UTC)
REAL_MEASUREMENT = (
    "7a1e5c266c0108dbc9bb94fa926951320940915d0aafb42464bd88b579ea158d"
    "3e1a0dc39b2c60bd95b9c480cd81841f"
)
AS_IT_WAS = Snp(REAL_MEASUREMENT, firmware=Firmware(snp=8), alias_check=False)
"""The real report is from before the fixes that a job requires by default."""

needs_real_reports = pytest.mark.skipif(
    not REAL.is_dir(), reason="AMD's reports are not in a folder 'shared' beside the checkout"
)
pytestmark = pytest.mark.filterwarnings("ignore:Parsed a serial number")

chip = cache(Chip)


def real(report="snp_report_milan.hex", vcek="snp_vcek_milan.der"):
    raw = (REAL / report).read_bytes()
    above = x509.load_pem_x509_certificates((REAL / "snp_chain_milan.pem").read_bytes())
    chain = (REAL / vcek).read_bytes(), *(one.public_bytes(Encoding.DER) for one in above)
    return Evidence(bytes.fromhex(raw.decode()) if report.endswith("hex") else raw, chain)


def verify_real(evidence, required=AS_IT_WAS, now=WHEN_REAL):
    snp.verify(evidence, required, evidence.statement[0x50:0x90], now)


def verify(evidence, **keys):
    snp.verify(evidence, Snp(MEASUREMENT, chip().root, **keys), DATA, datetime.now(UTC))


def flipped(raw, bit):
    changed = bytearray(raw)
    changed[bit // 8 % len(raw)] ^= 1 << bit % 8
    return bytes(changed)


@needs_real_reports
class TestRealReports:
    def test_one_verifies_under_amds_pinned_root(self):
        verify_real(real())
        claims = snp.read(real(), WHEN_REAL)
        assert claims.firmware == {"bootloader": 3, "tee": 0, "snp": 8, "microcode": 115}

    def test_one_with_debugging_on_is_refused(self):
        evidence = real("snp_debug_report.bin", "snp_debug_vcek.der")
        measurement = evidence.statement[0x90:0xC0].hex()
        with pytest.raises(EvidenceRefused, match="debugging is on"):
            verify_real(evidence, Snp(measurement, firmware=Firmware(snp=0), alias_check=False))

    @pytest.mark.parametrize(
        ("change", "reason"),
        [
            ({"measurement": MEASUREMENT}, f"its measurement is {REAL_MEASUREMENT}"),
            ({"firmware": Firmware()}, "too old: snp is 8, and must be 27"),
            ({"firmware": Firmware(microcode=100)}, "too old: snp is 8"),
            ({"firmware": Firmware(snp=8, microcode=116)}, "too old: microcode is 115"),
            ({"alias_check": True}, "aliases"),
            ({"root": "ab" * 32}, "is not the job's"),
        ],
    )
    def test_it_is_held_to_the_job(self, change, reason):
        with pytest.raises(EvidenceRefused, match=reason):
            verify_real(real(), replace(AS_IT_WAS, **change))

    @pytest.mark.parametrize(
        ("year", "reason"), [(2031, "expired on 2030-04-03"), (2022, "not valid until 2023-04-03")]
    )
    def test_its_dates_are_checked(self, year, reason):
        with pytest.raises(EvidenceRefused, match=reason):
            verify_real(real(), now=WHEN_REAL.replace(year=year))

    def test_it_cannot_be_replayed(self):
        with pytest.raises(EvidenceRefused, match="may be replayed"):
            snp.verify(real(), AS_IT_WAS, DATA, WHEN_REAL)

    def test_another_chips_certificate_does_not_fit(self):
        with pytest.raises(EvidenceRefused, match="signature is not valid"):
            verify_real(real(vcek="snp_debug_vcek.der"))

    def test_amds_root_does_not_vouch_for_a_made_up_chip(self):
        made_up = chip().evidence(DATA)
        grafted = replace(made_up, chain=(made_up.chain[0], *real().chain[1:]))
        with pytest.raises(EvidenceRefused, match="chain"):
            snp.verify(grafted, Snp(MEASUREMENT), DATA, datetime.now(UTC))

    @pytest.mark.slow
    def test_a_change_to_any_byte_is_refused(self):
        evidence = real()
        for byte in range(snp.REPORT_BYTES):
            with pytest.raises(EvidenceRefused):
                verify_real(replace(evidence, statement=flipped(evidence.statement, byte * 8)))

    def test_it_comes_whole_through_the_hosts_table(self, tsm):
        tsm.answer = lambda data, vmpl: real().statement
        tsm.table = lambda: host_table(real().chain)
        verify_real(devices.snp_report(Devices(str(tsm.folder)), DATA))


OLD_TCB = bytes([4, 0, 0, 0, 0, 0, 26, 222])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"policy": USUAL_POLICY | DEBUG}, "debugging is on"),
        ({"policy": USUAL_POLICY | 1 << 18}, "migration agent"),
        ({"policy": USUAL_POLICY | 1 << 21}, "CXL"),
        ({"policy": USUAL_POLICY | 1 << 26}, "bits that Hanse does not know"),
        ({"vmpl": 1}, "VMPL 1"),
        ({"vmpl": 2**32 - 1}, "VMPL 4294967295"),  # The host itself has asked for such a report.
        ({"measurement": bytes(48)}, f"measurement is {'0' * 96}"),
        ({"current": OLD_TCB}, "too old: snp is 26"),
        ({"committed": OLD_TCB}, "too old: snp is 26"),
        ({"launch": OLD_TCB}, "too old: snp is 26"),
        ({"reported": bytes([4, 0, 0, 0, 0, 0, 30, 222])}, "another level of snp"),
        ({"chip_id": bytes(reversed(CHIP_ID))}, "another chip"),
        ({"platform": 1}, "aliases"),
        ({"signer": 1 << 2}, "chip's own key"),
        ({"algorithm": 2}, "ECDSA P-384"),
        ({"version": 1}, "version 1"),
        ({"version": 6}, "version 6"),
    ],
)
def test_a_signed_report_of_an_unsafe_guest_is_refused(fields, reason):
    with pytest.raises(EvidenceRefused, match=reason):
        verify(chip().evidence(DATA, **fields))


def test_what_is_harmless_or_allowed_passes():
    verify(chip().evidence(DATA))
    verify(chip().evidence(DATA, policy=1 << 17 | 1 << 20 | 0b1111 << 22, chip_id=bytes(64)))
    verify(chip().evidence(DATA, vmpl=2), vmpl=2)
    verify(chip().evidence(DATA, launch=OLD_TCB), firmware=Firmware(snp=26))


def test_turin_lays_out_its_levels_in_its_own_way():
    turin = Chip("Turin", {"3.9": 1, "3.1": 2, "3.2": 3, "3.3": 4, "3.8": 81}, CHIP_ID[:8])
    tcb = bytes([1, 2, 3, 4, 0, 0, 0, 81])
    versions = dict.fromkeys(("current", "reported", "committed", "launch"), tcb)
    evidence = turin.evidence(DATA, chip_id=CHIP_ID[:8], **versions)
    verify(evidence, firmware=Firmware(fmc=1, microcode=81))
    with pytest.raises(EvidenceRefused, match="fmc is 1"):
        verify(evidence, firmware=Firmware(fmc=2))
    with pytest.raises(EvidenceRefused, match="is for Turin"):
        verify(chip().evidence(DATA, launch=OLD_TCB), firmware=Firmware(fmc=1, snp=4))


def test_a_root_that_is_not_amds_needs_the_jobs_word():
    with pytest.raises(EvidenceRefused, match="which is not AMD's"):
        snp.verify(chip().evidence(DATA), Snp(MEASUREMENT), DATA, datetime.now(UTC))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda vcek, ask, ark: (vcek, ask), "three certificates"),
        (lambda vcek, ask, ark: (vcek, ark, ask), "out of order"),
        (lambda vcek, ask, ark: (ask, ark, ark), "no VCEK"),
        (lambda vcek, ask, ark: (flipped(vcek, -8), ask, ark), "not signed by the next"),
        (lambda vcek, ask, ark: (vcek, authority("ASK", "ARK", ca=False), ark), "may not issue"),
        (lambda vcek, ask, ark: (vcek, ask, authority("ARK", "ARK", True, 0)), "may not issue"),
        (lambda vcek, ask, ark: (vcek, authority("ASK", "ARK", days=(-9, -2)), ark), "expired"),
    ],
)
def test_a_broken_chain_is_refused(spoil, reason):
    with pytest.raises(EvidenceRefused, match=reason):
        verify(Evidence(chip().report(DATA), spoil(*chip().chain)))


def test_a_vcek_must_name_a_known_product_and_every_level():
    with pytest.raises(EvidenceRefused, match="processor that Hanse does not know"):
        verify(Chip("Rome").evidence(DATA))
    with pytest.raises(EvidenceRefused, match="another level of tee"):
        verify(Chip(levels={k: v for k, v in MILAN_LEVELS.items() if k != "3.2"}).evidence(DATA))


@given(st.integers(0, 3), st.randoms(use_true_random=False))
def test_evidence_with_any_bit_flipped_is_refused(part, random):
    parts = [chip().report(DATA), *chip().chain]
    # A certificate ends in its signature, after a count of unused bits that means nothing there.
    meaningless = len(parts[part]) - 257 if part else None
    byte = random.choice([one for one in range(len(parts[part])) if one != meaningless])
    parts[part] = flipped(parts[part], 8 * byte + random.randrange(8))
    with pytest.raises(EvidenceRefused):
        verify(Evidence(parts[0], tuple(parts[1:])))


@given(st.binary(max_size=1300), st.lists(st.binary(max_size=60), max_size=4), st.booleans())
def test_any_bytes_are_refused_and_nothing_else_is_raised(report, chain, has_good_report):
    with pytest.raises(EvidenceRefused):
        verify(Evidence(chip().report(DATA) if has_good_report else report, tuple(chain)))


@given(st.integers(0, 2**64 - 1), st.integers(0, 2**32 - 1), st.binary(min_size=64, max_size=64))
def test_a_report_reads_back_as_it_was_written(policy, vmpl, data):
    report = snp.Report.parse(chip().report(data, policy=policy, vmpl=vmpl))
    assert (report.policy, report.vmpl, report.data) == (policy, vmpl, data)


@given(st.integers(0, 4000))
def test_a_hosts_table_that_is_cut_short_gives_nothing_that_verifies(length):
    table = host_table(chip().chain)
    chain = devices._chain_in(table[: length % len(table)])
    with pytest.raises(EvidenceRefused):
        verify(Evidence(chip().report(DATA), chain))


def test_the_command_prints_what_a_job_can_pin(tsm):
    Path("local.toml").write_text('[attestation]\ntsm = "tsm"')
    printed = CliRunner().invoke(app, ["attest", "snp", "--local", "local.toml"]).output
    required = parse(tomllib.loads(printed), Contact).attestation
    levels = Firmware(bootloader=4, tee=0, snp=29, microcode=222)
    assert required == Snp(MEASUREMENT, tsm.chip.root, levels)
    assert not list(tsm.folder.iterdir())


def test_a_guest_above_a_service_module_asks_at_its_own_level(tsm):
    tsm.floor = 2
    assert hanse.attest("snp", local=tsm.local)["vmpl"] == 2


def test_no_pin_is_offered_for_a_guest_that_can_be_debugged(tsm):
    tsm.chip.fields["policy"] = USUAL_POLICY | DEBUG
    with pytest.raises(hanse.InputError, match="debugging is on"):
        hanse.attest("snp", local=tsm.local)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"Saved by a tool\r\n"])
def test_a_file_stands_in_for_a_host_that_has_no_certificates(tsm, start):
    tsm.table = bytes
    with pytest.raises(hanse.InputError, match=r"attestation\.chain"):
        hanse.attest("snp", local=tsm.local)
    Path("chain.pem").write_bytes(start + pem(tsm.chip.chain).replace(b"\n", b"\r\n"))
    tsm.local["attestation"]["chain"] = "chain.pem"
    assert hanse.attest("snp", local=tsm.local)["measurement"] == MEASUREMENT


def test_a_machine_without_the_hardware_is_told_so(tsm):
    with pytest.raises(hanse.InputError, match="Cannot get an SEV-SNP report from"):
        hanse.attest("snp", local={"attestation": {"tsm": "missing"}})
    Path("vcek.der").write_bytes(tsm.chip.chain[0])
    with pytest.raises(hanse.InputError, match="does not hold certificates in PEM"):
        hanse.attest("snp", local={"attestation": {"tsm": "tsm", "chain": "vcek.der"}})
    tsm.provider = b"tdx_guest\n"
    with pytest.raises(hanse.InputError, match="not that of an AMD SEV-SNP guest"):
        hanse.attest("snp", local=tsm.local)
    assert not list(tsm.folder.iterdir())


def test_hexadecimal_is_taken_as_other_tools_print_it():
    assert Snp(f"0x{MEASUREMENT.upper()}", ":".join(["AB"] * 32)) == Snp(MEASUREMENT, "ab" * 32)
    with pytest.raises(hanse.InputError, match="96 hexadecimal digits"):
        Snp(MEASUREMENT[:64])
