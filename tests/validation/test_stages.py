"""Cross-validation, and parties that only test."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import hanse
from hanse import InputError, RunError
from tests.federation import Federation, until
from tests.support import (
    CLEAR,
    Transcript,
    clinics,
    crash_at,
    job,
    patients,
    simulate,
    under,
    weights,
)

ONCE = {"training.rounds": 1}
THREE = ONCE | {"validation.folds": 3}


@pytest.mark.slow
def test_each_fold_is_scored_by_a_model_that_has_not_seen_it(held_out):
    data, transcript = clinics(), Transcript()
    summary, folder = simulate(data, THREE, tap=transcript)
    pooled, found = pd.concat(data.values()), summary["cross_validation"]
    chances = np.full(len(pooled), np.nan)
    for fold, told in enumerate(found["folds"], 1):
        is_held, place = held_out(data, fold), folder / f"a/fold-{fold}"
        chances[is_held] = hanse.predict(place, pooled[is_held])["probability"]
        expected = roc_auc_score(pooled.sick[is_held], chances[is_held])
        assert told["metrics"]["auc"] == pytest.approx(expected, abs=0.003)
        assert told["rows"] == is_held.sum()
        assert "Verified" in hanse.verify(place)
    assert sum(told["rows"] for told in found["folds"]) == len(pooled)
    (middle,) = found["curves"]["thresholds"]
    assert middle["sensitivity"] == pytest.approx(recall_score(pooled.sick == "yes", chances > 0.5))

    np.testing.assert_array_equal(weights(folder), weights(simulate(data, ONCE)[1]))
    assert "All 4 copies agree" in hanse.verify(folder)
    check_disclosed(summary, transcript)


def check_disclosed(summary, transcript, testers=()):
    def role(name):
        return 0 if name == "coordinator" else 2 if name in testers else 1

    for at, view in enumerate(summary["disclosure"]["views"]):
        received = {fields["type"] for _, to, fields in transcript if role(to) == at}
        disclosed = {message for fact in view["learns"] for message in fact["messages"]}
        assert received <= disclosed <= received | {"BreakOff", "Assessed"}


def test_an_id_is_in_one_fold_and_no_fold_has_one_or_two_ids_of_a_value(held_out, monkeypatch):
    data = clinics(rows=120)
    for rows in data.values():
        rows["person"], rows["site"] = rows.index // 2, "x"
        rows.loc[[0, 2, 4, 6], "ward"] = "south"
    data["a"].loc[[20, 30, 40], "dose"] = np.nan
    pooled = pd.concat(data.values(), keys=data).reset_index(names=["party", "row"])
    keys = CLEAR | THREE | {"data.id": ["site", "person"], "validation.curves": False}

    def singled_out():
        simulate(data, keys)
        fold = sum(number * held_out(data, number) for number in (1, 2, 3))
        assert (pooled.assign(fold=fold).groupby(["party", "person"]).fold.nunique() == 1).all()
        counts = [
            len(pooled[has & (fold == number)].drop_duplicates(["party", "person"]))
            for has in (pooled.ward == "south", pooled.dose.isna())
            for number in (1, 2, 3)
        ]
        return {1, 2} & set(counts)

    assert not singled_out()
    monkeypatch.setattr("hanse.jobs.horizontal.stages.planning.TOO_FEW", range(999, 1000))
    assert singled_out()


def test_no_fold_has_only_one_or_two_of_the_rows_that_have_an_amount(held_out):
    """The smallest amounts are below the mean, where the zeros would seem to hide them."""
    data = {name: rows.assign(debt=0.0) for name, rows in clinics(rows=120).items()}
    data["a"].loc[[3, 50], "debt"] = 0.01
    data["b"].loc[[1, 20, 90], "debt"] = 70.0
    simulate(data, CLEAR | THREE | {"validation.curves": False})
    has_debt = pd.concat(data.values())["debt"].to_numpy() > 0
    assert sorted((has_debt & held_out(data, fold)).sum() for fold in (1, 2, 3)) == [0, 0, 5]


def test_folds_that_are_too_small_are_refused_before_any_is_summed():
    transcript = Transcript()
    with pytest.raises(InputError, match=r"folds would have \d+ rows.*it needs 20"):
        simulate(clinics(), {"validation.folds": 12}, tap=transcript, out="run")
    assert not transcript.of("PlayFold")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"validation.folds": 3, "privacy.epsilon": 1}, "spend the budget"),
        ({"validation.folds": 1}, "validation.folds"),
        ({"validation.folds": "parties"}, "one party fewer than 3. A sum would be of two"),
        ({"validation.test_only": ["c"]}, "c only tests, and has been given data"),
        ({"validation.test_only": ["z"]}, "names 'z'"),
        ({"validation.folds": "parties"} | under("paillier"), "coordinator can read"),
    ],
)
def test_what_cannot_be_validated_is_refused(keys, said):
    with pytest.raises(InputError, match=said):
        hanse.explain(job(), data=clinics(), overrides=keys)


def test_a_crash_in_a_fold_costs_only_that_fold_and_force_leaves_nothing_behind():
    data, keys = clinics(), CLEAR | THREE
    with pytest.raises((OSError, RunError)):
        simulate(data, keys, out="run", tap=crash_at(7, "Train"))
    with pytest.raises(InputError, match="unfinished run"):
        simulate(data, keys, out="run")
    resumed, _ = simulate(data, keys, out="run", resume=True, tap=(transcript := Transcript()))
    assert {fields["fold"] for *_, fields in transcript.of("PlayFold")} == {3}
    assert resumed["cross_validation"] == simulate(data, keys)[0]["cross_validation"]

    simulate(clinics(rows=30), CLEAR | ONCE, out="run", force=True)
    assert not list(Path("run").glob("*/fold-*"))


@pytest.mark.slow
def test_a_run_that_is_taken_further_takes_its_folds_further():
    data, further = clinics(), THREE | {"training.rounds": 3}
    simulate(data, THREE, out="run")
    resumed, _ = simulate(data, further, out="run", resume=True)
    assert resumed["cross_validation"] == simulate(data, further)[0]["cross_validation"]


def test_each_party_is_left_out_in_turn_and_that_is_disclosed():
    data, transcript = clinics(4), Transcript()
    summary, _ = simulate(data, ONCE | {"validation.folds": "parties"}, tap=transcript)
    left_out = data.pop("d")
    _, without = simulate(data, ONCE)
    expected = roc_auc_score(left_out.sick, hanse.predict(without, left_out)["probability"])
    last = summary["cross_validation"]["folds"][-1]
    assert (last["name"], last["metrics"]["auc"]) == ("d", pytest.approx(expected))
    assert "shows each one's own sums" in summary["disclosure"]["warnings"][0]
    assert "on their own" not in json.dumps(summary["disclosure"]["views"])
    check_disclosed(summary, transcript)


def with_tester(data, test):
    for name, rows in (data | {"outside": test}).items():
        rows.to_csv(f"{name}.csv", index=False)
    parties = {name: {"data": f"{name}.csv"} for name in data}
    return job(parties=parties | {"outside": {"test": "outside.csv"}}, training={"rounds": 1})


def test_a_party_that_only_tests_is_in_no_sum_and_changes_no_model():
    data, test, transcript = clinics(), patients(120, seed=9), Transcript()
    table = with_tester(data, test)
    summary, folder = simulate(None, table=table, tap=transcript)
    np.testing.assert_array_equal(weights(folder, "outside"), weights(simulate(data, ONCE)[1]))
    auc = roc_auc_score(test.sick, hanse.predict(folder, test)["probability"])
    assert summary["test_only"]["outside"]["metrics"]["auc"] == pytest.approx(auc)
    assert [fields["type"] for by, _, fields in transcript if by == "outside"] == ["Tried"]
    check_disclosed(summary, transcript, ["outside"])
    assert "All 4 copies agree" in hanse.verify(folder, job=table)
    assert not hanse.check(table, party="outside").problems

    del table["parties"]["c"]
    with pytest.raises(InputError, match="A sum would be of two members"):
        hanse.explain(table)


@pytest.mark.slow
def test_under_privacy_a_party_that_only_tests_keeps_its_score():
    table = with_tester(clinics(), patients(10, seed=9))
    with pytest.raises(InputError, match="needs 20 rows"):
        simulate(None, table=table)
    summary, _ = simulate(None, {"privacy.epsilon": 8}, table)
    assert "test_only" not in summary
    assert summary["parties"]["outside"]["own_score"]["rows"] == 10


@pytest.mark.slow
def test_a_testers_bad_rows_can_be_mended_without_training_again():
    test = patients(50, seed=9)
    table = with_tester(clinics(), test.drop(columns="dose"))
    with pytest.raises(InputError, match="dose"):
        hanse.run(table, out="run", quiet=True)
    model = weights("run", "a")
    test.to_csv("outside.csv", index=False)
    assert hanse.run(table, out="run", resume=True, quiet=True).summary["test_only"]
    np.testing.assert_array_equal(weights("run", "outside"), model)


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, "parties"])
def test_over_a_network_with_a_cut_line_the_result_is_a_simulations(count):
    data, test = clinics(4), patients(120, seed=9)
    table = job(validation={"folds": count}, training={"rounds": 2})
    federation = Federation(table, data | {"outside": test})
    federation.contact("outside")["test"] = federation.contact("outside").pop("data")
    with federation.relay() as relay:
        futures = {
            name: federation.join(name, local=relay.local if name == "coordinator" else None)
            for name in federation.names
        }
        for folded in (1, 2):
            until(lambda: len(federation.events("coordinator", "folded")) >= folded)  # noqa: B023
            relay.cut(0.3 * folded)
        results = {name: future.result(120) for name, future in futures.items()}
    simulated = hanse.run(federation.job, quiet=True).summary
    for name in ("coordinator", "a"):
        summary = results[name].summary
        assert summary["test_only"] == simulated["test_only"]
        assert summary["cross_validation"]["folds"][0] == simulated["cross_validation"]["folds"][0]
        assert len(summary["cross_validation"]["folds"]) == len(
            simulated["cross_validation"]["folds"]
        )
        hanse.verify(results[name].folder, job=federation.job)
    assert (
        results["a"].summary["parties"]["a"]["own_score"] == simulated["parties"]["a"]["own_score"]
    )
    assert "own_score" not in json.dumps(results["coordinator"].summary)
    assert results["outside"].summary["validation"]["exact"]
    assert results["outside"].metrics == simulated["test_only"]["outside"]["metrics"]
