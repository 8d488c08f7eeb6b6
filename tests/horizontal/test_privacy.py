"""Jobs under `[privacy]`. Noise has no seed, so each bound is some six deviations wide."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

import hanse
from hanse import InputError, RunError, evaluation
from hanse.jobs.same_columns import faults, spending
from hanse.site.console import curves
from tests.support import (
    CLEAR,
    Transcript,
    clinics,
    crash_at,
    job,
    patients,
    simulate,
    slow,
    under,
    weights,
)

ROW, PARTY = {"privacy.epsilon": 3}, {"privacy.epsilon": 3, "privacy.unit": "party"}
EVEN = {name: patients(64, seed=n) for n, name in enumerate("abcde")}
WIDE = {
    "model": {"kind": "mlp", "hidden": [3000]},
    "training": {"rounds": 1, "learning_rate": 1e-9},
    "privacy.scales": "exact",
}


def planned(folder, party="a"):
    return json.loads(Path(folder, party, "privacy/plan.json").read_text())["releases"]


def spent(folder, party="a"):
    lines = Path(folder, party, "privacy/spent.jsonl").read_text().splitlines()
    return [(entry["kind"], entry["step"]) for entry in map(json.loads, lines)]


def change(keys):
    """Give the change in a model that learns nothing, so that all of it is noise."""
    _, folder = simulate(EVEN, keys, tap=(transcript := Transcript()))
    start = np.frombuffer(transcript.of("Train")[0][2]["model"]["weights"]["parameters"], "f4")
    last = max(folder.glob("coordinator/checkpoint-*"), key=lambda path: (len(path.name), path))
    return load_file(last)["parameters"] - start, planned(folder)["round"]


def test_rows_are_learnt_from_within_the_budget_and_one_seed_gives_other_noise():
    data, test = {name: patients(2000, n) for n, name in enumerate("abc")}, patients(2000, 9)
    runs = [hanse.run(job(), data=data, overrides=ROW, quiet=True) for _ in range(2)]
    assert (weights(runs[0]) != weights(runs[1])).all()
    for run in runs:
        assert roc_auc_score(test.sick, run.predict(test)["probability"]) > 0.85
        assert run.metrics["auc"] == pytest.approx(0.89, abs=0.1)
    epsilons = [entry["epsilon"] for entry in runs[0].history]
    assert 0 < epsilons[0] < epsilons[1] <= epsilons[-1] <= runs[0].summary["epsilon"] == 3
    assert not any(entry.get("loss") for entry in runs[0].history)
    assert "epsilon" in (runs[0].folder / "report.html").read_text().lower()
    kinds = [kind for kind, _ in spent(runs[0].folder)]
    assert kinds == ["rows", "values", "classes", "spans", "moments", *["round"] * 4, "scores"]


@pytest.mark.parametrize(
    ("keys", "leavers", "variance"),
    [
        (CLEAR | {"privacy.noise": "coordinator"}, "", 1),
        ({"privacy.noise": "local"}, "b", 4),
        ({}, "", 5 / 2),  # three must stay, and one of those may collude
        ({}, "bd", 3 / 2),
        (under("threshold"), "bd", 3 / 2),
    ],
)
def test_a_partys_noise_has_the_stated_variance_with_dropouts_too(
    keys, leavers, variance, monkeypatch
):
    sent = 2 if len(leavers) == 1 else 0  # If two left midway, too few could confirm the sum.
    monkeypatch.setattr(
        faults, "dropouts", lambda _, name, messages: lambda _: sent if name in leavers else None
    )
    noise, release = change(PARTY | WIDE | keys | {"privacy.clip": 0.5})
    expected = release["multiplier"] * 0.5 * variance**0.5 / (5 - len(leavers))
    assert noise.std() == pytest.approx(expected, rel=0.03)
    assert (noise != 0).mean() > 0.999


def test_a_rows_noise_has_the_stated_variance(monkeypatch):
    """A clip so small leaves little of a gradient, beside noise in every coordinate."""
    monkeypatch.setattr(spending, "_noisy_count", lambda rows, deviation: rows)
    keys = {"privacy.clip": 1e-3, "training": {"rounds": 1, "learning_rate": 100}}
    noise, release = change(ROW | WIDE | keys)
    assert (release["rate"], release["steps"]) == (0.5, 2)
    expected = 100 * release["multiplier"] * 1e-3 * 2**0.5 / 32 / 5**0.5
    assert noise.std() == pytest.approx(expected, rel=0.05)
    assert (noise != 0).mean() > 0.999


@pytest.mark.parametrize("keys", [ROW, PARTY])
@pytest.mark.parametrize(
    "frame", [slow(("Masked", 4)), ("Train", 12), slow(("Shares", 27)), slow(("Finish", 3))]
)
def test_a_resumed_run_has_spent_what_an_unbroken_one_has(keys, frame):
    with pytest.raises(RunError, match="the power failed"):
        simulate(EVEN, keys, out="run", tap=crash_at(frame[1], frame[0]))
    summary, _ = simulate(EVEN, keys, out="run", resume=True)
    assert (summary["status"], summary["steps"], summary["epsilon"]) == ("finished", 4, 3)
    for party in EVEN:
        rounds = [("round", step) for step in range(1, 5)]
        first = ["rows", "values", "classes", "spans", "moments"]
        first = first if keys is ROW else ["spans", "moments", "rows"]
        assert spent("run", party) == [*((kind, 0) for kind in first), *rounds, ("scores", 0)]


def test_a_run_that_is_taken_further_stops_where_its_budget_does():
    simulate(EVEN, PARTY, out="run")
    before = weights("run"), spent("run")
    summary, _ = simulate(EVEN, PARTY | {"training.rounds": 9}, out="run", resume=True)
    assert (summary["steps"], summary["epsilon"]) == (4, 3)
    assert "The privacy budget was spent by round 4, the last." in summary["warnings"]
    assert (weights("run").tolist(), spent("run")) == (before[0].tolist(), before[1])
    with pytest.raises(InputError, match=r"privacy\.epsilon"):
        simulate(EVEN, PARTY | {"privacy.epsilon": 9}, out="run", resume=True)


def test_sampled_members_pay_only_for_their_turns():
    keys = {"training.rounds": 5, "training.parties_per_round": 3}
    summary, folder = simulate(EVEN, PARTY | keys)
    assert planned(folder)["round"]["times"] == 3
    assert [sum(kind == "round" for kind, _ in spent(folder, p)) for p in EVEN] == [3] * 5
    assert [entry["parties"] for entry in summary["history"]] == [3] * 5


def test_declared_ranges_and_a_coordinators_test_rows_cost_nothing():
    patients(50, 9).to_csv("test.csv", index=False)
    keys = {"data.ranges": {"Age": [18, 90], "dose": [0, 12]}, "coordinator.test": "test.csv"}
    declared = {"ward": ["east", "west"], "sick": ["no", "yes"]}
    summary, folder = simulate(EVEN, ROW | keys | {"data.categories": declared})
    assert planned(folder).keys() == {"rows", "moments", "round"}
    assert all("auc" in entry for entry in summary["history"])
    assert not any("No noise protects" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("keys", [{}, CLEAR, under("paillier")])
def test_joint_statistics_are_near_the_true_ones_but_not_them(keys):
    data = {name: patients(5000, n) for n, name in enumerate("abc")}
    summary, _ = simulate(data, ROW | keys, job(model=None, training=None))
    pooled, (age, ward) = pd.concat(data.values()), map(summary["statistics"].get, ("age", "ward"))
    assert 0 < abs(age["mean"] - pooled.age.mean()) < 1.5
    assert age["deviation"] == pytest.approx(pooled.age.std(), rel=0.4)
    counts = pooled.ward.value_counts().reindex(ward["categories"], fill_value=0)
    assert set(counts.index) == {"east", "north", "west", "other"}
    np.testing.assert_allclose(ward["counts"], counts, atol=60)
    assert sum(age["counts"]) == pytest.approx(15_000, abs=400)
    assert summary["epsilon"] == 3


def test_a_narrow_column_far_from_zero_is_warned_of_until_it_has_a_range():
    data = {
        name: patients(3000, n).assign(year=lambda t: 2000 + t.dose) for n, name in enumerate("abc")
    }
    table = job(model=None, training=None, data={"ignore": ["age", "dose"]})
    assert "Noise hides the spread of 'year'" in str(simulate(data, ROW, table)[0]["warnings"])
    summary, _ = simulate(data, ROW | {"data.ranges.year": [1998, 2012]}, table)
    assert "Noise hides" not in str(summary["warnings"])
    assert summary["statistics"]["year"]["deviation"] == pytest.approx(2, rel=0.25)


def test_a_range_in_another_unit_and_metrics_that_mean_nothing_are_told_of():
    keys = PARTY | {"data.ranges": {"age": [0, 1], "ward": [0, 1]}}
    result = hanse.run(job(), data=EVEN, overrides=keys, quiet=True)
    assert "100% of 'age' lies outside" in str(result.summary["warnings"])
    assert "'ward', which holds categories" in str(result.summary["warnings"])
    assert re.search(r"Federated +lost in noise +lost in noise", str(result))
    assert "Noise swamps these metrics: Accuracy and AUC." in str(result)
    assert re.search("AUC</dt><dd[^>]*>lost in noise", (result.folder / "report.html").read_text())
    assert "auc" not in result.summary["history"][-1]
    compared = hanse.compare(result.folder)
    assert ("lost in noise" in str(compared), compared.rows[0]["auc"]) == (True, None)
    for party in "coordinator", "a":
        shown = {curve.title: curve.last for curve in curves.of_run(result.folder, party)}
        assert shown["AUC"] == "lost in noise"
        assert curves.noise_of(result.folder, party) == result.summary["scored_on"]["noise"]
    with pytest.raises(InputError, match="hides where the values of every column lie"):
        simulate(EVEN, {"privacy.epsilon": 0.01, "data.ignore": ["ward", "dose"]})


@pytest.mark.parametrize("positives", [1500, 300])
def test_the_stated_noise_is_about_how_far_an_auc_moves_when_a_class_is_rare_too(positives):
    schema = SimpleNamespace(task="binary", label_spec=SimpleNamespace(deviation=1.0))
    counts = np.zeros((2, 16))
    counts[:, 6:8] = np.array([[0.6, 0.4], [0.4, 0.6]]) * [[3000 - positives], [positives]]
    drawn = counts.ravel() + np.random.default_rng(0).normal(0, 8, (300, 32))
    moved = np.std([evaluation.noisy_score(schema, one)["auc"] for one in drawn])
    stated = np.median([evaluation.noise_margin(schema, one, 8, 3000) for one in drawn])
    assert moved * 0.8 < stated < moved * 1.8


def test_noise_can_swamp_the_auc_of_a_rare_class_and_leave_the_accuracy():
    schema = SimpleNamespace(task="binary", label_spec=SimpleNamespace(deviation=1.0))
    counts = np.zeros((2, 16))
    counts[:, 6:8] = np.array([[0.6, 0.4], [0.4, 0.6]]) * [[2970], [30]]
    drawn = counts.ravel() + np.random.default_rng(0).normal(0, 8, (300, 32))
    scores = [evaluation.noisy_score(schema, one) for one in drawn]
    moved = {key: np.std([one[key] for one in scores if key in one]) for key in scores[0]}
    assert moved["accuracy"] < 0.02 < 0.2 < moved["auc"]
    assert {tuple(evaluation.swamped(schema, one, 8, 3000)) for one in drawn} == {("auc",)}
    assert evaluation.swamped(schema, counts.ravel(), 0.1, 3000) == []


def test_a_member_cannot_start_afresh_once_the_others_have_sent_their_noise():
    with pytest.raises(RunError, match="the power failed"):
        simulate(EVEN, PARTY, out="run", tap=crash_at(1, "Estimate"))
    shutil.rmtree("run/b")
    with pytest.raises(InputError, match="b must go on from the folder that it began with"):
        simulate(EVEN, PARTY, out="run", resume=True)


def test_a_numeric_label_is_learnt_and_scored_with_noise():
    data = {
        name: patients(4000, n).assign(cost=lambda t: 3 * t.dose) for n, name in enumerate("abc")
    }
    keys = {"data": {"label": "cost", "task": "regression"}, "privacy.epsilon": 8}
    assert simulate(data, keys)[0]["metrics"]["rmse"] < 3


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"privacy.epsilon": 0}, "privacy.epsilon"),
        ({"privacy": {"unit": "row"}}, "epsilon"),
        ({"privacy.delta": 1}, "privacy.delta"),
        ({"privacy.noise": "shared"}, "noise at every local step"),
        ({"privacy.clip": "adaptive"}, "adaptive clip is for"),
        (
            {"training": {"parties_per_round": 2, "spare_parties": 1}},
            "every invited member's update to count",
        ),
        ({"training.tolerance": 0.1}, "needs the members' loss"),
        (PARTY | CLEAR | {"privacy.noise": "shared"}, "a sum that hides each member's update"),
        (
            PARTY | under("paillier") | {"privacy.noise": "coordinator"},
            "that the coordinator can read",
        ),
        ({"data.ranges.age": [3, 3]}, "must be .lowest, highest."),
        ({"data.ranges.height": [0, 3]}, "data.ranges names 'height'"),
    ],
)
def test_a_mix_that_would_void_the_promise_is_refused_with_the_reason(keys, said):
    with pytest.raises(InputError, match=said):
        simulate(clinics(), ROW | keys)
