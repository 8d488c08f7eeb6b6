"""Attestation between parties on loopback: in training, after a cut, in predictions and serving."""

import errno
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import hanse
from hanse.attestation import binding
from hanse.attestation.evidence import EvidenceRefused
from hanse.attestation.settings import Devices, Snp
from hanse.net import certificates, wire
from hanse.net.certificates import Certificate
from hanse.net.remote import handshake, packets, rpc
from hanse.net.remote.link import Link
from hanse.runtime import job_file
from hanse.runtime.networked import endpoint
from tests.attestation.hardware import DEBUG, MEASUREMENT, USUAL_POLICY, Chip, needs_swtpm
from tests.federation import Federation, free_address, until
from tests.serving.support import asked, served
from tests.support import CLEAR, clinics, job, lenders, simulate, slow, trees, under, weights


def federation(tsm, attested=("coordinator",), listeners=None, **tables):
    run = Federation(job(**under("none") | tables), clinics(2), listeners)
    for name in attested:
        run.contact(name)["attestation"] = tsm.chip.pin
    return run


def warnings(run, name):
    return " ".join(event["text"] for event in run.events(name, "warned"))


def spoil_after_rehearsal(monkeypatch, spoil):
    """The prover's own check passes, so that it is its peer that must refuse."""
    rehearse = handshake.rehearse

    def rehearsing(name, own, devices):
        rehearse(name, own, devices)
        if own.attestation:
            spoil()

    monkeypatch.setattr(handshake, "rehearse", rehearsing)


@pytest.fixture
def sent(monkeypatch):
    """The type of each packet that any party encodes."""
    types, encode = [], packets.encode
    monkeypatch.setattr(packets, "encode", lambda one: (types.append(type(one)), encode(one))[1])
    return types


@pytest.mark.parametrize(
    ("attested", "listeners"),
    [(["coordinator"], None), (["coordinator", "a"], "ab"), slow(["a"], None)],
)
def test_attested_parties_train_the_same_model_and_record_the_proof(tsm, attested, listeners):
    run = federation(tsm, attested, listeners)
    results = run.together(local=tsm.local)
    simulated = hanse.run(run.job, quiet=True)
    np.testing.assert_allclose(weights(results["a"], "a"), weights(simulated), atol=1e-6)
    verifier = "b" if "coordinator" in attested else "coordinator"
    assert results[verifier].summary["attested"] == [{"party": attested[0], **tsm.chip.pin}]
    page = Path(verifier, "report.html").read_text()
    assert f"by AMD SEV-SNP, with measurement {MEASUREMENT}" in page
    assert "root that is not AMD's" in warnings(run, verifier)
    assert "simulation" not in warnings(run, verifier)
    assert "attested" not in simulated.summary
    assert "nothing was attested" in " ".join(simulated.summary["warnings"])


def altered(tsm, monkeypatch):
    tsm.answer = lambda data, vmpl: tsm.chip.report(data).replace(b"\0\0\0\0", b"\0\0\0\1", 1)


def replayed(tsm, monkeypatch):
    tsm.answer = lambda data, vmpl: tsm.chip.report(tsm.requests[0])


def expired(tsm, monkeypatch):
    tsm.chip = Chip(days=(-9, -2))


def remeasured(tsm, monkeypatch):
    tsm.chip.fields["measurement"] = bytes(48)


def debugged(tsm, monkeypatch):
    tsm.chip.fields["policy"] = USUAL_POLICY | DEBUG


def rebound(**fields):
    def spoil(tsm, monkeypatch):
        prove = binding.prove
        monkeypatch.setattr(binding, "prove", lambda *a: prove(*a[:2], replace(a[2], **fields)))

    return spoil


def withheld(tsm, monkeypatch):
    monkeypatch.setattr(binding, "prove", lambda *arguments: None)


SPOILED = {
    "signature is not valid, so it was altered": altered,
    "not made for this connection, and may be replayed": replayed,
    "another nonce than ours, and so is replayed": rebound(nonce=bytes(32)),
    "a certificate in its chain expired on": expired,
    "for another certificate than the one that it shows": rebound(prover="ab" * 32),
    f"its measurement is {'0' * 96}, which is not the job's": remeasured,
    "debugging is on": debugged,
    "it gives no evidence": withheld,
}


@pytest.mark.parametrize("reason", SPOILED, ids=lambda reason: reason[:40])
def test_bad_evidence_is_refused_with_the_reason_before_all_else(tsm, monkeypatch, sent, reason):
    run = federation(tsm)
    spoil_after_rehearsal(monkeypatch, lambda: SPOILED[reason](tsm, monkeypatch))
    with standing(run, "coordinator", tsm.local) as said:
        error = run.join("a").exception(60)
        until(lambda: any("refuses our attestation" in one and reason in one for one in said))
    assert isinstance(error, hanse.InputError)
    assert str(error).startswith("Cannot join coordinator: its attestation is refused, since")
    assert reason in str(error)
    assert set(sent) == {packets.Challenge, handshake.Answer, handshake.Verdict}


@contextmanager
def standing(run, name, local=None, **overrides):
    """Keep a party's connections open with no role to play, and give its warnings."""
    settings = job_file.parse(job_file.read(run.job)[0], overrides)
    devices = job_file.machine(local)[0].attestation
    said = []
    own = endpoint.for_party(settings, run.folder, name, Path(f"{name}.key"), None, devices)
    with own.connect(None, lambda event: said.append(event.text)).standing():
        yield said


@pytest.mark.parametrize("listeners", [None, "ab"])
def test_a_member_that_fails_is_told_why_and_the_leader_waits_on(tsm, monkeypatch, sent, listeners):
    run = federation(tsm, ["a", "b"], listeners)
    spoil_after_rehearsal(monkeypatch, lambda: debugged(tsm, monkeypatch))
    with standing(run, "coordinator") as said:
        error = run.join("a", local=tsm.local).exception(60)
        until(lambda: any("Turned a away: its attestation is refused" in one for one in said))
    assert "it refuses our attestation, and says of us that debugging is on" in str(error)
    assert packets.Hello not in sent


def test_whoever_holds_the_enclaves_key_cannot_pass_a_challenge_on_to_it(tsm, sent):
    """The host answers a's call itself, and asks the real enclave as b, whose key it has too."""
    run = federation(tsm)
    front, back = run.contact("coordinator")["address"], free_address()
    key = {name: certificates.load_key(Path(f"{name}.key")) for name in run.names}
    shown = {name: Certificate.load(Path(f"{name}.crt"), name) for name in run.names}

    def pass_on(caller, incoming, hang_up):
        call = rpc.Call(back, key["b"], shown["b"], shown["coordinator"], incoming)
        yield from call.incoming
        call.close()

    settings = job_file.parse(job_file.read(run.job)[0], {})
    hardware = Devices(str(tsm.folder))
    real = endpoint.for_party(
        settings, run.folder, "coordinator", Path("coordinator.key"), back, hardware
    )
    host = rpc.Listener(front, key["coordinator"], shown["coordinator"], {"a": shown["a"]}, pass_on)
    with real.connect(None, lambda event: None).standing():
        error = run.join("a").exception(60)
    host.close()
    assert "made for a peer with another certificate, and passed on" in str(error)
    assert packets.Hello not in sent


def test_relabelled_evidence_is_refused_too(tsm):
    required, hardware = Snp(MEASUREMENT, tsm.chip.root), Devices(str(tsm.folder))
    expected = binding.Binding(bytes(32), "enclave", "a")
    binding.verify(binding.prove(required, hardware, expected), required, expected)
    for change in ({"nonce": b"1" * 32}, {"prover": "other"}, {"verifier": "b"}):
        proof = binding.prove(required, hardware, replace(expected, **change))
        with pytest.raises(EvidenceRefused, match="not made for this connection"):
            binding.verify(replace(proof, binding=expected), required, expected)


@pytest.mark.parametrize(
    ("hosts_choice", "reason"),
    [
        ({"training.rounds": 1}, "its job differs in 'training.rounds'"),
        ({"coordinator.attestation.vmpl": 1}, "its job differs in 'coordinator.attestation.vmpl'"),
        ({"coordinator.attestation": None}, "our job asks for attestation between us"),
    ],
)
def test_an_enclave_that_its_host_gave_another_job_is_refused(tsm, hosts_choice, reason):
    run = federation(tsm)
    with standing(run, "coordinator", tsm.local, **hosts_choice):
        assert reason in str(run.join("a").exception(60))


def test_a_member_that_would_not_check_is_told_that_the_jobs_differ(tsm):
    run = federation(tsm)
    with standing(run, "coordinator", tsm.local):
        error = run.join("a", overrides={"coordinator.attestation": None}).exception(60)
    assert "its job asks for attestation between us, and our job does not" in str(error)


def test_a_party_whose_own_evidence_is_bad_stops_before_it_connects(tsm, sent):
    run = federation(tsm)
    tsm.chip.fields["measurement"] = bytes(48)
    error = run.join("coordinator", local=tsm.local).exception(60)
    assert "Peers would refuse the attestation of coordinator here, since its meas" in str(error)
    assert not sent


def test_a_verdict_cannot_put_control_characters_on_a_terminal():
    with pytest.raises(msgspec.DecodeError):
        wire.unpack(packets.encode(handshake.Verdict("\x1b[2J")), handshake.Verdict)


@pytest.mark.parametrize("turns_bad", [False, slow(True)])
def test_each_reconnection_is_attested_afresh(tsm, monkeypatch, turns_bad):
    run = federation(tsm, training={"rounds": 4, "quorum": 2})
    run.table["network"]["rejoin"] = 60
    put, cut = Link.put, []

    def cutting(link, frame):
        if link.peer == "a" and frame.kind == "Train" and not cut:
            cut.append(len(tsm.requests))
            if turns_bad:
                debugged(tsm, monkeypatch)
            link.drop()
        put(link, frame)

    monkeypatch.setattr(Link, "put", cutting)
    futures = {name: run.join(name, local=tsm.local) for name in run.names}
    if turns_bad:
        error = futures["a"].exception(60)
        assert isinstance(error, hanse.RunError)
        assert "debugging is on" in str(error)
        tsm.chip.fields.clear()
        futures["a"] = run.join("a", resume=True)
    assert {future.result(120).summary["status"] for future in futures.values()} == {"finished"}
    assert len(set(tsm.requests)) == len(tsm.requests) > cut[0] == 3


def test_a_passing_fault_of_the_hardware_is_reported_and_outlived(tsm):
    run, answer = federation(tsm), tsm.answer

    def busy_once(data, vmpl):
        if len(tsm.requests) == 2:
            raise OSError(errno.EBUSY, "Busy")
        return answer(data, vmpl)

    tsm.answer = busy_once
    run.together(local=tsm.local)
    assert "Cannot get an SEV-SNP report" in warnings(run, "coordinator")


@pytest.fixture
def lending(tsm):
    """A vertical model, and a network for it in which the bank is attested."""
    data = lenders(60)
    del data["telecom"]
    _, folder = simulate(data, CLEAR, trees())
    run = Federation(trees(), data)
    run.contact("bank")["attestation"] = tsm.chip.pin

    def as_party(name):
        return {"job": run.job, "party": name, "key": f"{name}.key", "local": tsm.local}

    return run, folder, data, as_party


def test_a_joint_prediction_is_attested(tsm, monkeypatch, lending):
    run, folder, data, as_party = lending

    def predict(name, **options):
        return run.pool.submit(hanse.predict, folder, data[name], **as_party(name), **options)

    bank, bureau = predict("bank"), predict("bureau")
    assert len(bank.result(60)["prediction"])
    assert not bureau.result(60)
    assert len(tsm.requests) == 2
    spoil_after_rehearsal(monkeypatch, lambda: debugged(tsm, monkeypatch))
    with standing(run, "bank", tsm.local):
        assert "debugging is on" in str(predict("bureau").exception(60))


def test_serving_is_attested(tsm, monkeypatch, lending):
    _, folder, data, as_party = lending
    rows = data["bank"][data["bank"].id > "ID-00010"][:1]
    with served(folder, **as_party("bank")) as bank:
        with served(folder, data["bureau"], **as_party("bureau")):
            until(lambda: "bureau" in asked(bank, rows)[0]["parties"])
        until(lambda: "bureau" not in asked(bank, rows)[0]["parties"])
        debugged(tsm, monkeypatch)
        with (
            hanse.serve(folder, data["bureau"], port=0, **as_party("bureau")) as bureau,
            pytest.raises(hanse.InputError, match="debugging is on"),
        ):
            bureau.wait()


@pytest.mark.slow
def test_the_peers_of_a_swarm_attest_each_other(tsm):
    run = Federation(job(kind="swarm"), clinics(), listeners="abc")
    for name in run.names:
        run.contact(name)["attestation"] = tsm.chip.pin
    summary = run.together(local=tsm.local)["a"].summary
    assert {one["party"] for one in summary["attested"]} == {"b", "c"}


@needs_swtpm
def test_a_member_proves_its_boot_with_a_tpm(tpm, monkeypatch):
    run = Federation(job(), clinics(2))
    pin = run.contact("a")["attestation"] = hanse.attest("tpm", local=tpm.local)
    (proved,) = run.together(local=tpm.local)["coordinator"].summary["attested"]
    assert proved == {"party": "a"} | {key: pin[key] for key in ("kind", "measurement", "root")}
    assert "hides nothing from whoever runs its machine" in " ".join(hanse.explain(run.job).split())

    spoil_after_rehearsal(monkeypatch, lambda: tpm.run("tpm2_pcrextend", f"4:sha256={'1' * 64}"))
    with standing(run, "coordinator"):
        error = run.join("a", local=tpm.local, out="again").exception(60)
    assert "says of us that its measurement is" in str(error)


def test_a_tpm_needs_a_root_on_a_network():
    run = Federation(job(), clinics(2))
    run.contact("a")["attestation"] = {"kind": "tpm", "measurement": "00" * 32}
    assert "parties.a.attestation.root must be set" in str(run.join("b").exception(60))
    with pytest.raises(hanse.InputError, match="root must be set"):
        hanse.explain(run.job)
