"""Whole jobs over loopback, against their simulations. And who is let in."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import hanse
from hanse.net import certificates
from hanse.net.certificates import Certificate
from hanse.net.remote import packets, rpc
from tests.federation import Federation, shared_job, until
from tests.support import (
    CLEAR,
    clinics,
    job,
    lenders,
    linear,
    needs_shared_data,
    patients,
    share,
    slow,
    trees,
    weights,
)


def simulated(run, **options):
    return hanse.run(run.job, out="simulated", quiet=True, **options)


def warnings(run, name):
    return " ".join(event["text"] for event in run.events(name, "warned"))


@pytest.mark.parametrize(
    ("tables", "listeners"),
    [
        ({}, None),
        ({"protection": {"kind": "none"}}, ["a", "b", "c"]),
        ({"training": {"rounds": 6, "parties_per_round": 2}}, ["coordinator", "a"]),
        ({"coordinator": {"test": "test.csv"}}, None),
        slow({"protection": {"kind": "threshold"}}, None),
    ],
)
def test_every_member_ends_with_the_simulations_model(tables, listeners):
    patients(50, seed=9).to_csv("test.csv", index=False)
    run = Federation(job(**tables), clinics(), listeners)
    results, expected = run.together(), simulated(run)
    for name, result in results.items():
        np.testing.assert_allclose(weights(result, name), weights(expected), rtol=0, atol=1e-7)
        assert result.metrics == pytest.approx(expected.metrics)
        assert list(result.summary["parties"]) == [name]
        assert {path.name for path in result.folder.iterdir() if path.is_dir()} == {name}
        assert f"as {name} saw it" in (result.folder / "report.html").read_text()
        # So few rounds leave SGD short of converging, and that is the only warning.
        warned = [event["text"] for event in run.events(name, "warned")]
        assert all(text.startswith("SGD had not converged") for text in warned)


@pytest.mark.parametrize(
    "tables",
    [
        {"protection": {"kind": "ckks", "key_holder": "b"}},
        {"protection": {"kind": "paillier"}, "privacy": {"epsilon": 10**6, "unit": "party"}},
    ],
)
def test_members_end_with_one_model_under_keys_of_their_own(tables):
    results = Federation(job(**tables), clinics()).together()
    assert len({weights(results[name], name).tobytes() for name in "abc"}) == 1
    for result in results.values():
        assert result.metrics["auc"] > 0.8
        assert result.summary.get("epsilon", 0) == pytest.approx(
            10**6 * ("privacy" in tables), 0.01
        )


def test_a_party_needs_only_its_own_rows_and_the_job_may_hold_the_certificates():
    run = Federation(job(model=None, training=None), data := clinics())
    expected = simulated(run).summary["statistics"]
    for name in run.names:
        run.contact(name)["certificate"] = Path(f"{name}.crt").read_text()
        for ending in ("crt", "csv"):
            Path(f"{name}.{ending}").unlink(missing_ok=True)
    for future in [run.join(name, data=data.get(name)) for name in run.names]:
        assert future.result(60).summary["statistics"] == expected


@pytest.mark.slow
def test_a_model_of_many_chunks_passes_a_relay_unreadably():
    table = job(model={"kind": "mlp", "hidden": [700, 700]}, protection={"kind": "none"})
    with Federation(table | {"training": {"rounds": 2}}, clinics(2)) as run, run.relay() as relay:
        others = [run.start(name) for name in "ab"]  # PyTorch's seed is one for a whole process
        result = run.join("coordinator", local=relay.local).result(120)
        assert [process.wait(60) for process in others] == [0, 0]
    final = weights(result)
    np.testing.assert_allclose(final, weights(simulated(run)), rtol=0, atol=1e-6)
    assert len(relay.seen) > 10 * final.nbytes
    # Each is too long to turn up by chance in so much ciphertext.
    plain = final[:4].tobytes(), b"Description", b"Countersigned"
    assert [one for one in plain if one in relay.seen] == []


def put_together(folders):
    """Give the parties' shares of trees, with the secret shares, which are random, added up."""
    parts = {name: share(folder, name) for name, folder in folders.items()}
    keepers = [parts["bank"], parts[parts["bank"]["keeper"]]]
    opened = []
    for first, second in zip(*(part["forest"] for part in keepers), strict=True):
        for name in ("leaves", "means"):
            numbers = zip(first.pop(name), second.pop(name), strict=True)
            opened.append([(a + b) % 2**64 for a, b in numbers])
        sides = zip(first.pop("heavier_left"), second.pop("heavier_left"), strict=True)
        opened.append([a ^ b for a, b in sides])
    return parts, opened


@pytest.mark.slow
def test_trees_and_joint_predictions_are_the_simulations():
    run = Federation(trees(trees=2, depth=2), lenders(60))
    results, expected = run.together(), simulated(run)
    assert put_together(results) == put_together(dict.fromkeys(run.names, expected))
    assert results["bank"].metrics == expected.metrics
    assert not results["bureau"].metrics

    def predict(name, folder):
        own = {"job": run.job, "party": name, "key": f"{name}.key"}
        return run.pool.submit(hanse.predict, folder, new[name], **own)

    new = lenders(50, seed=1)
    answers = [predict(name, name) for name in run.names[:2]]
    with pytest.raises(hanse.InputError, match="its share is from another run"):
        predict("telecom", expected).result(60)
    assert "it is here to predict" in str(run.join("telecom", resume=True).exception(60))
    assert predict("telecom", "telecom").result(60) == answers[1].result(60) == {}
    pd.testing.assert_frame_equal(
        pd.DataFrame(answers[0].result(60)), pd.DataFrame(expected.predict(new))
    )


@pytest.mark.slow
def test_a_scorecard_has_a_coordinator_to_train_and_none_to_predict():
    table = linear(kind="scorecard") | {"features": {}, "protection": {"kind": "lattice"}}
    run = Federation(table | {"coordinator": {}}, data := lenders())
    results, expected = run.together(), simulated(run)
    assert all(share(results[name], name) == share(expected, name) for name in data)
    for name, result in results.items():
        page = (result.folder / "report.html").read_text()
        assert ["income" in page, "debt" in page] == [name == "bank", name == "bureau"]
        assert "Encrypted" in str(result)

    own = {name: {"job": run.job, "party": name, "key": f"{name}.key"} for name in data}
    answers = [run.pool.submit(hanse.predict, name, data[name], **own[name]) for name in data]
    pd.testing.assert_frame_equal(
        pd.DataFrame(answers[0].result(60)), pd.DataFrame(expected.predict(data))
    )


def test_steps_from_another_run_are_not_resumed_from():
    run = Federation(trees(), data := lenders(120))
    run.together(overrides=CLEAR)
    Path("bureau").rename("old")
    data["bank"].assign(late=data["bank"].late.to_numpy()[::-1]).to_csv("bank.csv", index=False)
    run.together(overrides=CLEAR, force=True)
    Path("bureau").rename("new")
    Path("old").rename("bureau")
    for out in ("bureau", "empty"):
        folders = {"bank": "bank", "bureau": out, "telecom": "telecom"}
        futures = [run.join(n, out=to, overrides=CLEAR, resume=True) for n, to in folders.items()]
        errors = [str(future.exception(60)) for future in futures]
        assert "since bureau refused" in errors[0]
        assert ("is of another run" if out == "bureau" else "folder that it began") in errors[1]
    Path("bureau").rename("old")
    Path("new").rename("bureau")
    results, expected = run.together(overrides=CLEAR, resume=True), simulated(run, overrides=CLEAR)
    assert results["bank"].history[0]["seconds"] == run.events("bank", "stepped")[0]["seconds"]
    assert all(share(results[name], name) == share(expected, name) for name in run.names)


@pytest.mark.parametrize(
    ("ignore", "test", "said"),
    [
        (["dept"], None, "which no party has"),
        (["debt"], "bureau.csv", "Every common id is also a common test id"),
    ],
)
def test_what_only_all_parties_together_can_check(ignore, test, said):
    table = trees()
    table["data"]["ignore"] += ignore
    run = Federation(table, lenders(40))
    bank, telecom, bureau = run.join("bank"), run.join("telecom"), run.join("bureau", test=test)
    # Every party knows the common ids, so any may be the first to find a fault in those.
    errors = [party.exception(60) for party in (bank, telecom, bureau)]
    causes = [error for error in errors if isinstance(error, hanse.InputError)]
    assert causes
    assert all(said in str(error) for error in causes)
    assert all("refused the job or the data" in str(one) for one in errors if one not in causes)


def test_a_mismatch_names_its_keys_and_the_run_waits_for_the_mend():
    run = Federation(job(), clinics())
    futures = [run.join(name) for name in ("coordinator", "b", "c")]
    hanse.keygen("other")
    keys = {"training.rounds": 5, "parties.c.certificate": "other.crt"}
    said = "its job differs in 'parties.c.certificate', 'training.rounds'"
    with pytest.raises(hanse.InputError, match=f"Cannot join coordinator: {said}: here .* '5'"):
        run.join("a", overrides=keys).result(60)
    assert f"Turned a away: {said}" in warnings(run, "coordinator")
    assert not run.events("coordinator", "loaded")
    until(lambda: "Waiting for a." in [event["text"] for event in run.events("b", "waited")])

    Path("copy.crt").write_text(Path("c.crt").read_text().replace("\n", "\r\n"))
    same = {"training.batch_size": 32, "parties.c": {"certificate": "copy.crt", "data": "x.csv"}}
    assert run.join("a", overrides=same).result(60).metrics == futures[0].result(60).metrics


@pytest.mark.slow
def test_a_party_that_never_comes_is_named_to_all():
    run = Federation(job(), clinics(), wait=3)
    coordinator, a, b = (run.join(name) for name in ("coordinator", "a", "b"))
    assert "c did not come within 3 s (network.wait)" in str(coordinator.exception(60))
    assert all("since c was away" in str(member.exception(60)) for member in (a, b))


def knock(run, key, certificate):
    """Whether the coordinator answers a greeting from such a caller."""
    own, hub = (
        Certificate(certificate, key.public_key()),
        Certificate.load(Path("coordinator.crt"), ""),
    )
    hello = packets.encode(packets.Hello(0, {}, bytes(32)))
    call = rpc.Call(run.contact("coordinator")["address"], key, own, hub, iter([hello]))
    answered = next(call.incoming, None) is not None
    call.close()
    return answered


def issued(subject, key, issuer, issuers_key):
    now = datetime.now(UTC)
    subject, issuer = (
        x509.Name.from_rfc4514_string(f"CN={name}") if isinstance(name, str) else name
        for name in (subject, issuer)
    )
    days = now - timedelta(1), now + timedelta(1)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 7, *days)
    authority = x509.BasicConstraints(ca=True, path_length=None)
    return builder.add_extension(authority, critical=True).sign(issuers_key, hashes.SHA256())


def test_only_the_very_certificate_gets_in_and_the_run_goes_on():
    run, other = Federation(job(), clinics()), ec.generate_private_key(ec.SECP256R1())
    a, b = (certificates.load_key(Path(f"{name}.key")) for name in "ab")
    pinned = issued("a", a, "a", a)
    Path("a.crt").write_bytes(pinned.public_bytes(serialization.Encoding.PEM))
    coordinator = run.join("coordinator")
    until(lambda: run.events("coordinator", "waited"))

    assert knock(run, a, pinned)
    assert not knock(run, other, issued("a", other, "a", other))
    assert not knock(run, other, issued("b", other, "a", a))
    assert not knock(run, b, issued("b", b, "b", b))
    members = [run.join(name) for name in "abc"]
    assert all(member.result(60).metrics == coordinator.result(60).metrics for member in members)
    assert "Turned away a caller that showed no valid certificate" in warnings(run, "coordinator")


def test_a_caller_takes_only_the_very_certificate_of_a_listener():
    run, other = Federation(job(), clinics()), ec.generate_private_key(ec.SECP256R1())
    hub, a = (Certificate.load(Path(f"{name}.crt"), "") for name in ("coordinator", "a"))
    hubs_key, as_key = (certificates.load_key(Path(f"{name}.key")) for name in ("coordinator", "a"))
    signed = issued(certificates.HOST_NAME, other, hub.parsed.subject, hubs_key)
    for key, shown in ((hubs_key, hub.parsed), (other, signed)):
        address, own = run.contact("coordinator")["address"], Certificate(shown, key.public_key())
        listener = rpc.Listener(address, key, own, {"a": a}, lambda *call: iter([b"hello"]))
        assert knock(run, as_key, a.parsed) == (key is hubs_key)
        listener.close()


def test_an_expired_certificate_is_turned_away_though_it_is_pinned():
    run = Federation(job(), clinics(4), wait=3)
    key = certificates.load_key(Path("a.key"))
    Path("a.crt").write_bytes(certificates.certify("a", key, datetime.now(UTC) - timedelta(9), 5))
    coordinator = run.join("coordinator")
    until(lambda: run.events("coordinator", "waited"))
    assert not knock(run, key, Certificate.load(Path("a.crt"), "").parsed)
    assert "did not come" in str(coordinator.exception(60))
    assert "The certificate of a expired" in warnings(run, "coordinator")
    assert "Turned away a caller" in warnings(run, "coordinator")


def test_nobody_can_take_anothers_name_or_place():
    run = Federation(job(), clinics())
    futures = [run.join(name) for name in ("coordinator", "a", "b")]
    hanse.keygen("stranger")
    attempts = {
        "its job differs in 'parties.b.certificate', 'parties.c.certificate'": (
            "b.key",
            {"parties.c.certificate": "b.crt", "parties.b.certificate": "c.crt"},
        ),
        "does not accept our certificate": (
            "stranger.key",
            {"parties.c.certificate": "stranger.crt"},
        ),
        "it shows another certificate": ("c.key", {"coordinator.certificate": "stranger.crt"}),
    }
    for said, (key, keys) in attempts.items():
        with pytest.raises(hanse.InputError, match=said):
            run.join("c", key=key, overrides=keys).result(60)
    futures.append(run.join("c"))
    assert all(future.result(60).summary["status"] == "finished" for future in futures)
    assert not warnings(run, "b")


@pytest.mark.slow
@needs_shared_data
def test_the_hospitals_as_processes():
    with Federation(table := shared_job("hospitals"), {}) as run:
        assert {process.wait(200) for process in list(map(run.start, run.names))} == {0}
    expected = simulated(run)
    for party, files in table["parties"].items():
        ours, theirs = (hanse.predict(one, files["data"]) for one in (party, expected))
        np.testing.assert_allclose(ours["probability"], theirs["probability"], atol=1e-6)
