import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.stats import kstest

import hanse
from hanse import InputError, RunError
from hanse.core import storage
from hanse.jobs.same_columns import local_training
from hanse.jobs.swarm import graph, peer
from hanse.jobs.swarm.ledger import copy as swarm_ledger
from hanse.ledger import rules, shared
from tests.federation import Federation, until
from tests.support import (
    CLEAR,
    Transcript,
    clinics,
    crash_at,
    job,
    patients,
    share,
    simulate,
    slow,
    under,
    weights,
)

SWARM = job(kind="swarm", graph={"kind": "ring"})
STAR = {"graph": {"kind": "listed", "edges": [["a", "b"], ["a", "c"], ["a", "d"], ["c", "d"]]}}
STAR |= {"protection.min_parties": 2}


def run(keys=None, peers=4, **options):
    return simulate(clinics(peers), keys, SWARM, **options)


def entries(folder, party):
    lines = Path(folder, party, "ledger.jsonl").read_text().splitlines()
    return [json.loads(line)["entry"] for line in lines]


@given(
    st.integers(2, 30),
    st.sampled_from([graph.Ring(), graph.Complete(), graph.Random(), graph.Random(6)]),
    st.integers(0, 9),
)
def test_mixing_keeps_the_average_and_brings_all_to_it(count, layout, seed):
    made = graph.Graph.of(layout, [f"p{n:02}" for n in range(count)], seed)
    mixing = np.array(
        [[made.weight(a, b) * (b in made.neighbours[a]) for b in made.peers] for a in made.peers]
    )
    mixing += np.diag(1 - mixing.sum(axis=1))
    assert (mixing.diagonal() > 0).all()
    np.testing.assert_allclose(mixing.sum(axis=0), 1)
    np.testing.assert_allclose(np.linalg.matrix_power(mixing, 2**12), 1 / count)


@pytest.mark.parametrize("keys", [{}, STAR, STAR | under("none")])
def test_the_models_are_those_worked_out_here(keys):
    """Each takes one step on all its rows, and then the weighted mean."""
    keys = keys | {"training": {"rounds": 3, "batch_size": 999, "learning_rate": 0.5}}
    (_, folder), data = run(keys), clinics(4)
    pooled = np.vstack([rows[["age", "dose"]] for rows in data.values()])
    inputs = [
        np.c_[
            np.ones(len(r)),
            (r[["age", "dose"]] - pooled.mean(0)) / pooled.std(0),
            r.ward.str.get_dummies(),
        ]
        for r in data.values()
    ]
    quarter = [[1, 1, 1, 1], [1, 3, 0, 0], [1, 0, 5 / 3, 4 / 3], [1, 0, 4 / 3, 5 / 3]]
    mixing = np.array(quarter) / 4 if "graph" in keys else (1 - np.roll(np.eye(4), 2, 0)) / 3
    models = np.zeros((4, 6))
    for _ in range(3):
        for model, x, rows in zip(models, inputs, data.values(), strict=True):
            model -= 0.5 * x.T @ (1 / (1 + np.exp(-x @ model)) - (rows.sick == "yes")) / len(x)
        models = mixing @ models
    np.testing.assert_allclose([weights(folder, name) for name in data], models, atol=1e-6)


def test_a_peer_gets_only_what_is_disclosed_and_a_masked_model_is_uniform():
    keys, transcript = STAR | {"model": {"kind": "mlp", "hidden": [300]}}, Transcript()
    summary, _ = run(keys, tap=transcript)
    (view,) = summary["disclosure"]["views"]
    only_after_a_failure = {"Gossip", "Committed"}
    assert {f["type"] for *_, f in transcript} | only_after_a_failure == {
        m for fact in view["learns"] for m in fact["messages"]
    }
    assert "whether it is surely the odd one" in str(view["learns"])
    assert {to for _, to, _ in transcript.of("Plain")} == {"b"}
    assert "'a' go in the clear to 'b'" in str(summary["disclosure"]["warnings"])
    for *_, fields in transcript.of("Hidden"):
        assert kstest(np.frombuffer(fields["words"], "<u4") / 2**32, "uniform").pvalue > 1e-9


def test_a_peer_that_is_left_with_one_neighbour_is_not_sent_its_model():
    transcript = Transcript()
    summary, folder = run({"simulate.kill.round": 2}, tap=transcript)
    (dead,) = (name for name, party in summary["parties"].items() if "metrics" not in party)
    opposite = "abcd"["abcd".index(dead) - 2]
    assert {to for _, to, f in transcript.of("Hidden") if f["at"][0] > 1} == {opposite}
    assert not transcript.of("Plain")
    assert f"Not there at the closing: '{dead}'" in hanse.verify(folder)
    assert [len(entry["claims"]) for entry in entries(folder, opposite)] == [4, 4, 3, 3, 3, 3]


def test_with_a_third_gone_training_goes_on_but_no_entry_stands():
    keys = {"graph.kind": "complete", "simulate.kill": {"fraction": 1 / 3, "round": 3}}
    summary, folder = run(keys, 6)
    assert [entry["parties"] for entry in summary["history"]] == [6, 6, 4, 4]
    assert "has no closing" in summary["warnings"][0]
    with pytest.raises(RunError, match="entry 4: it is missing"):
        hanse.verify(folder)


@pytest.mark.parametrize("back", [6, 99])
def test_one_that_comes_back_takes_its_neighbours_model_and_their_ledger(back):
    keys = {
        "graph.kind": "complete",
        "training.rounds": 6,
        "simulate.kill": {"round": 2, "back": back},
    }
    _, folder = run(keys)
    assert "8 entries. All 4 copies agree" in hanse.verify(folder)
    models = np.array([weights(folder, name) for name in "abcd"])
    assert np.ptp(models, axis=0).max() < 0.03 < np.abs(models).max() / 5


def test_a_long_absence_is_made_up_and_a_model_is_checked_wherever_one_stands(monkeypatch):
    monkeypatch.setattr(swarm_ledger, "MOST_RECORDS", 2)
    monkeypatch.setattr(peer, "MOST_RECORDS", 2)
    keys = {"graph.kind": "complete", "training.rounds": 7}
    _, folder = run(keys | {"simulate.kill": {"round": 1, "back": 99}})
    assert "9 entries. All 4 copies agree" in hanse.verify(folder)
    shutil.copy(Path(folder, "b/model.safetensors"), Path(folder, "a"))
    with pytest.raises(RunError, match="name of its peer"):
        hanse.verify(shutil.copytree(Path(folder, "a"), "renamed"))
    monkeypatch.chdir(Path(folder, "a"))
    with pytest.raises(RunError, match="not the model"):
        hanse.verify(".")


def test_news_goes_round_any_one_peer():
    rim = [f"p{n:02}" for n in range(12)]
    wheel = [*graph.Ring().edges_of(rim, 0), *(("hub", name) for name in rim)]
    assert graph.Graph.of(graph.Listed(wheel), ["hub", *rim], 0).hops == 6 + 1


def test_a_defence_does_not_fall_back_to_the_mean():
    path = {"kind": "listed", "edges": [["a", "b"], ["b", "c"], ["c", "d"]]}
    summary, folder = run(CLEAR | {"graph": path, "defence.kind": "median"})
    taken = {
        claim["party"]: claim.get("averaged", []) for claim in entries(folder, "a")[1]["claims"]
    }
    assert taken == {"a": [], "b": ["a", "c"], "c": ["b", "d"], "d": []}
    assert any("a took no neighbour's model" in text for text in summary["warnings"])


@pytest.mark.parametrize("moment", [slow(0.02), 0.45, slow(0.6), slow(0.97)])
def test_after_a_crash_no_turn_is_taken_twice(moment):
    keys, first, second = (
        {"simulate.dropout": 0.15, "graph.kind": "complete"},
        Transcript(),
        Transcript(),
    )
    # Agreeing on categories takes a random number of messages, which would move the crash.
    keys["data.categories"] = {"ward": ["east", "north", "west"], "sick": ["no", "yes"]}
    run(keys, tap=(whole := Transcript()))
    crash = crash_at(int(moment * len(whole)))
    with pytest.raises(RunError, match="the power failed"):
        run(keys, out="run", tap=lambda *sent: (first(*sent), crash(*sent)))
    summary, _ = run(keys | {"training.rounds": 5}, out="run", resume=True, tap=second)
    before, after = ({(by, *f["at"][:2]) for by, _, f in t.of("Call")} for t in (first, second))
    assert not before & after
    assert summary["metrics"]["auc"] > 0.75
    assert "EXPOSED" not in hanse.verify("run")


@pytest.mark.parametrize(
    "keys", [{"choice": {"validation_fraction": 0.3}}, {"defence.kind": "median"}]
)
def test_poisoners_are_shut_out(keys):
    attack = {"simulate.attack": {"kind": "sign_flip", "scale": 30, "fraction": 0.2}}
    attack |= CLEAR | {"graph.kind": "complete", "training.rounds": 10}
    test = {None: patients(500, 9)}
    naive, careful = (run(attack | more, 5, test=test)[0] for more in ({}, keys))
    assert naive["metrics"]["auc"] < 0.5 < 0.8 < careful["metrics"]["auc"]
    if "choice" in keys:
        for name, others in careful["trust"].items():
            if "attack" not in careful["parties"][name]:
                assert all(
                    (level < 0.5) == ("attack" in careful["parties"][n])
                    for n, level in others.items()
                )


@pytest.mark.as_shipped
def test_peers_that_choose_find_those_with_like_data_and_the_report_draws_that():
    data = clinics(4, 300)
    for name in "cd":
        data[name]["sick"] = data[name].sick.map({"yes": "no", "no": "yes"})
    keys = CLEAR | {"choice": {}, "graph.kind": "complete", "training.rounds": 10}
    done = hanse.run(SWARM, data=data, overrides=keys, quiet=True)
    trusted = {
        n: [k for k, level in others.items() if level > 0.5]
        for n, others in done.summary["trust"].items()
    }
    assert trusted == {"a": ["b"], "b": ["a"], "c": ["d"], "d": ["c"]}
    assert "trusts the other" in (done.folder / "report.html").read_text()
    assert (done.predict({"c": data["d"]})["prediction"] == data["d"].sick).mean() > 0.7


@pytest.mark.parametrize("keys", [{}, CLEAR | {"choice": {}}])
@pytest.mark.slow
def test_noise_goes_with_masks_and_with_choosing(keys):
    keys = keys | {"privacy.epsilon": 6, "data.ranges": {"age": [20, 80], "dose": [0, 10]}}
    data = {name: patients(400, n) for n, name in enumerate("abc")}
    (summary, first), (_, second) = (simulate(data, keys, SWARM) for _ in range(2))
    assert 5.5 < summary["epsilon"] <= 6
    claims = entries(first, "a")[-1]["claims"]
    assert max(float(claim["spent"]["epsilon"]) for claim in claims) == summary["epsilon"]
    assert (weights(first, "a") != weights(second, "a")).all()
    assert share(first, "a")["preprocessing"] == share(first, "c")["preprocessing"]


def test_any_edit_is_caught_and_two_histories_name_those_who_signed_both():
    _, folder = run({"training.rounds": 2}, out="run")
    path, random = folder / "b/ledger.jsonl", np.random.default_rng(0)
    whole = path.read_bytes()
    for at in random.choice(len(whole), 60).tolist():
        path.write_bytes(whole[:at] + (b"1" if whole[at] == 48 else b"0") + whole[at + 1 :])
        with pytest.raises(RunError, match=f"entry {whole[:at].count(10) + 1}:"):
            hanse.verify(folder)
    lines = whole.splitlines(keepends=True)
    last = storage.decode(lines[-1], shared.Record, path)
    fewer = rules.as_text(replace(last, signatures=last.signatures[1:]))
    for edited in (lines[:-1], [*lines[:-1], fewer], [*lines[:2], lines[3]]):
        path.write_bytes(b"".join(edited))
        with pytest.raises(RunError, match=r"b/ledger\.jsonl, entry [34]:"):
            hanse.verify(folder)

    path.write_bytes(whole)
    shutil.copytree("run", "fork")
    (
        run({"training.rounds": 3}, out="run", resume=True),
        run({"training.rounds": 4}, out="fork", resume=True),
    )
    with pytest.raises(RunError, match=r"(?s)diverge at entry 5.*signed by 'a', 'b', 'c'"):
        hanse.verify("run/a", "fork/d")


def test_over_the_network_it_is_the_simulation():
    swarm = Federation(SWARM, clinics(4), listeners="ac")
    swarm.together()
    expected = run()[1]
    for name in swarm.names:
        np.testing.assert_allclose(weights(name, name), weights(expected, name), atol=1e-6)
    assert "keys of its certificates" in hanse.verify(*swarm.names, job=swarm.job)
    with pytest.raises(RunError, match="not the one in the job's certificate"):
        hanse.verify(expected, job=swarm.job)


@pytest.mark.slow
def test_over_the_network_a_peer_dies_and_rejoins(monkeypatch):
    table = SWARM | {"graph": {"kind": "complete"}, "training": {"rounds": 40}}
    swarm, back, optimizer_config = (
        Federation(table, clinics(4), listeners="abc"),
        threading.Event(),
        local_training.optimizer_config,
    )

    def scripted(job, schema, step, party, *rest):
        if (party, step) == ("a", 3):
            raise OSError("the power failed")
        if step > 8 and party == "a":
            back.set()
        elif step > 8:
            back.wait(0.3)  # the others dawdle until it is back
        return optimizer_config(job, schema, step, party, *rest)

    monkeypatch.setattr(local_training, "optimizer_config", scripted)
    futures = {name: swarm.join(name) for name in swarm.names}
    assert "the power failed" in str(futures["a"].exception(60))
    until(lambda: len(swarm.events("b", "stepped")) > 7)
    futures["a"] = swarm.join("a", resume=True)
    parties = [entry["parties"] for entry in futures["b"].result(60).history]
    assert (parties[:2], parties[3:7], parties[-1]) == ([4, 4], [3] * 4, 4)
    assert all(future.result(60).summary["status"] == "finished" for future in futures.values())
    assert "All 4 copies agree" in hanse.verify(*swarm.names, job=swarm.job)


@pytest.mark.parametrize("layout", [slow("complete"), "ring"])
@pytest.mark.slow
def test_a_peer_that_returns_after_the_end_stops_soon_and_its_advice_works(monkeypatch, layout):
    table = SWARM | {"graph": {"kind": layout}, "training": {"rounds": 8}}
    swarm, optimizer_config = (
        Federation(table, clinics(4), listeners="abc"),
        local_training.optimizer_config,
    )

    def scripted(job, schema, step, party, *rest):
        if (party, step) == ("a", 3):
            raise OSError("the power failed")
        return optimizer_config(job, schema, step, party, *rest)

    monkeypatch.setattr(local_training, "optimizer_config", scripted)
    futures = [swarm.join(name) for name in swarm.names]
    assert [bool(future.exception(60)) for future in futures] == [True, False, False, False]
    late = swarm.join("a", resume=True, overrides={"network.rejoin": 0.3}).exception(30)
    assert isinstance(late, RunError)
    assert "(network.rejoin). They may have finished without a" in str(late)
    assert not Path("a/a/model.safetensors").exists()

    theirs = np.array([weights(name, name) for name in "bcd"])
    others = [swarm.join(name, resume=True) for name in "bcd"]
    waits = len(swarm.events("b", "waited"))
    until(lambda: "Waiting for a" in str(swarm.events("b", "waited")[waits:]))
    swarm.join("a", resume=True).result(60)
    assert all(future.result(60) for future in others)
    assert (weights("a", "a") >= theirs.min(axis=0) - 1e-5).all()
    assert (weights("a", "a") <= theirs.max(axis=0) + 1e-5).all()
    assert "All 4 copies agree" in hanse.verify(*swarm.names, job=swarm.job)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (
            {"graph": {"kind": "listed", "edges": [["a", "b"], ["c", "d"]]}},
            "no path leads from 'a' to 'c', 'd'",
        ),
        ({"graph": {"kind": "listed", "edges": [["a", "e"]]}}, "graph.edges names 'e'"),
        ({"choice": {}}, 'the job must say so. Set protection.kind = "none"'),
        ({"strategy.kind": "scaffold"}, "'scaffold' needs a coordinator"),
        ({"training.parties_per_round": 2}, "needs a coordinator"),
        ({"privacy": {"epsilon": 1, "unit": "party"}}, "its own noise, for rows"),
        ({"simulate.kill.fraction": 1}, "leaves no peer"),
    ],
)
def test_refusals(keys, said):
    with pytest.raises(InputError, match=said):
        run(keys)
