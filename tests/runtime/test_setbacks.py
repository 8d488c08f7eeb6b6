"""Slow, late, failing and cut-off parties, over loopback."""

import json
import pickle
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import hanse
from hanse.aggregation.aggregator import Aggregator
from hanse.jobs.same_columns import local_training
from hanse.net import wire
from hanse.net.remote.link import Link
from hanse.preparation import alignment
from tests import faults
from tests.federation import Federation, until
from tests.support import CLEAR, clinics, job, lenders, share, simulate, slow, trees, weights

PROTECTIONS = pytest.mark.parametrize("protection", ["masked", slow("none")])


@pytest.fixture
def hitch(monkeypatch):
    """What a member does, once, as it is about to train: by (party, round)."""
    plan, optimizer_config = {}, local_training.optimizer_config

    def delayed(job, schema, step, party, *more):
        plan.pop((party, step), lambda: None)()
        return optimizer_config(job, schema, step, party, *more)

    monkeypatch.setattr(local_training, "optimizer_config", delayed)
    return plan


def counts(result):
    return [entry["parties"] for entry in result.history]


def assert_right(run, results):
    expected = faults.replay(run)
    for name, result in results.items():
        np.testing.assert_allclose(weights(result, name), expected, rtol=0, atol=1e-6)


@pytest.mark.slow
def test_heartbeats_keep_a_slow_member_in(hitch):
    hitch["a", 2] = lambda: time.sleep(3)
    result = Federation(job(), clinics(), silence=1.5).together()["coordinator"]
    assert (counts(result), result.summary["warnings"]) == ([3] * 4, [])


@PROTECTIONS
@pytest.mark.slow
def test_a_late_update_is_left_out_and_its_sender_stays(hitch, protection):
    run, moved_on = (
        Federation(job(protection={"kind": protection}), clinics(), deadline=2),
        threading.Event(),
    )
    hitch["a", 2], hitch["b", 3] = moved_on.wait, moved_on.set
    results = run.together()
    assert counts(results["coordinator"]) == [3, 2, 3, 3]
    assert "a missed network.deadline" in results["coordinator"].summary["warnings"][0]
    assert_right(run, results)


@pytest.mark.slow
def test_a_round_without_its_quorum_is_void(hitch):
    run, moved_on = (
        Federation(job(training={"rounds": 4, "quorum": 3}), clinics(), deadline=2),
        threading.Event(),
    )
    hitch["a", 2], hitch["b", 3] = moved_on.wait, moved_on.set
    results = run.together()
    assert counts(results["coordinator"]) == [3, 0, 3, 3]
    assert_right(run, results)


@PROTECTIONS
def test_with_a_spare_nobody_waits_for_the_slowest(hitch, protection):
    rounds = {"rounds": 4, "parties_per_round": 3, "spare_parties": 1}
    run = Federation(job(training=rounds, protection={"kind": protection}), clinics(4))
    hitch["a", 1] = lambda: until(lambda: len(run.events("coordinator", "stepped")) == 4)
    results = run.together()
    assert counts(results["coordinator"]) == [3] * 4
    assert "a" not in faults.summed(run)["round 4"]
    assert_right(run, results)


@pytest.mark.slow
def test_in_a_simulation_spares_stand_in_for_dropouts():
    keys = CLEAR | {"training.rounds": 30, "training.parties_per_round": 4, "simulate.dropout": 0.2}
    plain, spared, again = (
        simulate(clinics(8), keys | {"training.spare_parties": spares}) for spares in (0, 4, 4)
    )
    full = [[e["parties"] for e in run[0]["history"]].count(4) for run in (plain, spared)]
    assert full[0] < 18 < 27 < full[1]
    np.testing.assert_array_equal(weights(spared[1]), weights(again[1]))


def test_a_member_that_raises_stops_all_and_its_words_stay_with_it(hitch):
    run = Federation(job(), clinics())
    hitch["b", 2] = lambda: int("Jane Doe")
    errors = {name: f.exception(60) for name, f in [(n, run.join(n)) for n in run.names]}
    assert "Jane Doe" in str(errors.pop("b"))
    for name, error in errors.items():
        assert isinstance(error, hanse.RunError)
        assert str(error) == "The run stopped, since b failed. Its own output says why."
        carried = pickle.loads(pickle.dumps(error))  # as out of a pool of processes
        assert (type(carried), str(carried)) == (type(error), str(error))
        assert json.loads(Path(name, "summary.json").read_text())["status"] == "failed"
    assert_right(run, run.together(resume=True))
    assert set(map(len, faults.summed(run).values())) == {3}


@pytest.mark.parametrize("fault", ["twice", "garbage"])
def test_a_message_out_of_turn_stops_the_run_and_names_its_sender(monkeypatch, fault):
    put, sender = Link.put, "b"

    def faulty(link, frame):
        if frame.kind == "Masked" and link._context.spool.name == sender:
            put(link, frame if fault == "twice" else wire.Frame("Masked", [b"\xc1" * 20]))
        put(link, frame)

    monkeypatch.setattr(Link, "put", faulty)
    run = Federation(job(), clinics())
    for future in [run.join(name) for name in run.names]:
        assert "b broke the protocol" in str(future.exception(60))


@pytest.mark.parametrize("kind", ["Description", "Keys", "Masked", "Shares", "Ready"])
@pytest.mark.parametrize("skip", [slow(0), 2])
def test_a_cut_at_any_message_costs_nothing(monkeypatch, kind, skip):
    run, put, sent = Federation(job(), clinics(2)), Link.put, []

    def cutting(link, frame):
        sent.append(frame.kind)
        if (
            frame.kind == kind
            and sent.count(kind) == (2 * skip if kind[0] in "KMS" else skip // 2) + 1
        ):
            link.hang_up()
        put(link, frame)

    monkeypatch.setattr(Link, "put", cutting)
    results = run.together()
    assert "was cut" in results["coordinator"].summary["warnings"][0]
    assert counts(results["coordinator"]) == [2] * 4
    assert_right(run, results)


@pytest.mark.slow
def test_the_others_go_on_without_a_silent_member_and_it_rejoins(hitch, monkeypatch):
    run, hear = Federation(job(training={"rounds": 6}), clinics(), silence=1.5), Link.hear
    deaf = threading.Event()

    def partitioned(link, raw):
        if not (deaf.is_set() and link.peer == "a"):
            hear(link, raw)

    monkeypatch.setattr(Link, "hear", partitioned)
    hitch["a", 2], hitch["b", 3] = deaf.set, lambda: (deaf.clear(), time.sleep(1))
    results = run.together()
    assert counts(results["coordinator"])[::5] == [3, 3]
    assert counts(results["coordinator"])[1] == 2
    assert "a has been silent for 1.5 s" in results["coordinator"].summary["warnings"][0]
    assert_right(run, results)


def test_a_member_that_never_returns_is_said_to_lack_the_model(hitch):
    def interrupt():
        raise KeyboardInterrupt

    run, hitch["c", 2] = Federation(job(), clinics(), rejoin=0.5), interrupt
    futures = {name: run.join(name) for name in run.names}
    assert isinstance(futures.pop("c").exception(60), KeyboardInterrupt)
    results = {name: future.result(60) for name, future in futures.items()}
    assert counts(results["coordinator"]) == [3, 2, 2, 2]
    assert "'c' missed the final model" in results["coordinator"].summary["warnings"][-1]
    assert_right(run, results)
    with pytest.raises(hanse.InputError, match="Use --resume"):
        run.join("c").result(60)


@pytest.mark.slow
def test_a_party_that_is_killed_mid_tree_is_named_by_all_and_the_run_resumes():
    with Federation(trees(trees=40), lenders(150), rejoin=2) as run:
        run.table["protection"] = {"kind": "none"}
        with run.relay() as relay:
            bank = run.start("bank", "--local", relay.local)
            bureau, telecom = run.start("bureau"), run.start("telecom")
            until(lambda: run.events("bureau", "trained"))
            relay.flowing.clear()
            bureau.kill()
            relay.flowing.set()
            assert [bank.wait(60), telecom.wait(60)] == [1, 1]
        assert "Error: bureau did not come back within 2 s" in run.log("bank")
        assert "Error: The run stopped, since bureau was away" in run.log("telecom")
        results, expected = run.together(resume=True), hanse.run(run.job, quiet=True)
    assert all(share(results[name], name) == share(expected, name) for name in run.names)


def test_a_failure_is_noticed_while_the_leader_waits_for_another(monkeypatch):
    run, follow, stopped = Federation(trees(), lenders(40)), alignment.follow, threading.Event()

    def uneven(channel, rows, *choices):
        until(lambda: run.events("bank", "began"))  # until all are there, the leader awaits a mend
        assert "debt" in rows.names, "telecom fails"
        stopped.wait(100)
        return follow(channel, rows, *choices)

    monkeypatch.setattr(alignment, "follow", uneven)
    bank, *others = map(run.join, run.names)
    try:
        assert "since telecom failed" in str(bank.exception(30))
    finally:
        stopped.set()
    assert all(future.exception(30) for future in others)


def test_members_refuse_a_coordinator_that_has_lost_its_record_of_sums():
    run, longer = Federation(job(), clinics(), rejoin=0.5), {"training.rounds": 6}
    before = weights(run.together()["a"], "a")
    Path("coordinator/coordinator/sums.jsonl").unlink()
    futures = [run.join(name, resume=True, overrides=longer) for name in run.names]
    errors = [str(future.exception(60)) for future in futures]
    assert any("has lost its sums.jsonl" in error for error in errors)
    assert not Path("coordinator/coordinator/sums.jsonl").exists()
    np.testing.assert_array_equal(weights("a", "a"), before)


def test_a_resumed_run_goes_on_without_a_member_that_cannot():
    run, longer = Federation(job(), clinics(), rejoin=0.5), {"training.rounds": 6}
    run.together()
    Path("c.csv").write_text(Path("b.csv").read_text())
    futures = {name: run.join(name, resume=True, overrides=longer) for name in run.names}
    assert "The data of c has changed" in str(futures["c"].exception(60))
    assert counts(result := futures["coordinator"].result(60)) == [3, 3, 3, 3, 2, 2]
    assert "c has stopped" in result.summary["warnings"][0]


def test_a_void_round_stays_void_when_its_checkpoint_is_lost():
    keys = {"simulate.dropout": 0.5, "seed": 0, "training.rounds": 12}
    first, folder = simulate(clinics(), keys)
    parties = [entry["parties"] for entry in first["history"]]
    assert 0 in parties[: max(n for n, count in enumerate(parties) if count)]
    for path in folder.glob("coordinator/checkpoint-*"):
        path.unlink()
    with Path(folder, "events.jsonl").open("r+") as events:
        events.truncate(len(events.readline()))
    with mock.patch("hanse.jobs.same_columns.faults.dropouts", return_value=lambda step: None):
        again, _ = simulate(clinics(), keys, out=folder, resume=True)
    last = max(n for n, count in enumerate(parties) if count) + 1
    assert [entry["parties"] for entry in again["history"]][:last] == parties[:last]


@pytest.mark.parametrize("name", ["coordinator", "a"])
@pytest.mark.parametrize("flag", ["resume", "force"])
@pytest.mark.slow
def test_a_run_stays_as_it_is_until_another_party_agrees(name, flag):
    run = Federation(job(), clinics(2))
    run.together()
    files = [
        Path(name, file) for file in ("report.html", "summary.json", f"{name}/model.safetensors")
    ]
    before, slip = (
        [file.read_bytes() for file in files],
        {"training.rounds": 40, "network.wait": 0.2},
    )
    assert "did not come" in str(run.join(name, overrides=slip, **{flag: True}).exception(60))
    assert [file.read_bytes() for file in files] == before
    assert len(run.together(resume=True)[name].history) == 4


@pytest.mark.slow
@pytest.mark.parametrize("seed", [32, 66])
def test_faults_at_random(seed):
    assert faults.trial(seed, Path()).struck


def test_a_member_that_is_lost_again_as_it_is_greeted_is_still_waited_for(hitch, monkeypatch):
    run, lost = Federation(job(training={"rounds": 4, "quorum": 3}), clinics()), []

    def greet_again(aggregator, names, greet=Aggregator._greet_again):
        if "c" in names and not lost:
            lost.append("c")
            aggregator._channels["c"].transport.drop()
        greet(aggregator, names)

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(Aggregator, "_greet_again", greet_again)
    hitch["c", 2] = interrupt
    futures = {name: run.join(name) for name in run.names}
    assert isinstance(futures["c"].exception(60), KeyboardInterrupt)
    again = run.join("c", resume=True)
    assert [entry["parties"] for entry in futures["coordinator"].result(60).history] == [3] * 4
    assert lost
    assert again.result(60)
