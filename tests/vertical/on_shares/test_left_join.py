"""Training keeps all of the label holder's rows, with missing values where a party lacks one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import hanse
from hanse import InputError
from hanse.protocols.psi import intersection
from tests.serving.support import asked, same, served
from tests.support import (
    CLEAR,
    LATTICE,
    Transcript,
    disclosed,
    lenders,
    linear,
    sheet,
    simulate,
    slow,
    trees,
)

LEFT = {"alignment.join": "left"}
SCORECARD = linear(kind="scorecard") | {"features": {"min_bin_rows": 20}}


def partly_known(parties=3, repeats=False):
    """Each partner lacks a quarter of the bank's people, and the bureau mostly late payers."""
    data = lenders(400)
    bank = data["bank"]
    random = np.random.default_rng(3)
    data["shop"] = pd.DataFrame(
        {"id": bank.id, "spent": (bank.risk + random.normal(size=397)) // 2}
    )
    thin = bank.id[random.random(397) < np.where(bank.late == "yes", 0.4, 0.1)]
    data["bureau"] = data["bureau"][~data["bureau"].id.isin(thin)]
    for seed, name in enumerate(("telecom", "shop")):
        data[name] = data[name].sample(frac=0.75, random_state=seed + 7)
    if repeats:
        data["bank"] = pd.concat([bank, bank[:150].assign(income=lambda rows: rows.income + 2)])
    return dict(list(data.items())[:parties])


def filled_in(data):
    """Give each partner an empty row for each id that it lacks, so that an inner join keeps all."""
    everyone = data["bank"][["id"]].drop_duplicates()
    partners = {name: everyone.merge(data[name], how="left") for name in list(data)[1:]}
    return data | partners


@pytest.mark.parametrize(
    ("table", "parties", "repeats", "keys"),
    [
        (trees(), 2, False, CLEAR),
        (trees("regression", trees=2), 4, True, CLEAR),
        (SCORECARD, 2, True, CLEAR),
        slow(linear("multiclass"), 3, False, CLEAR),
        slow(trees(trees=2), 3, True, {}),
        slow(linear(), 2, True, {}),
    ],
)
def test_it_equals_an_inner_join_with_empty_rows(table, parties, repeats, keys):
    data = partly_known(parties, repeats)
    test = {"bank": data["bank"][data["bank"].id >= "ID-00320"]}
    summary, folder = simulate(data, LEFT | keys, table, test=test, compare=True)
    expected, other = simulate(filled_in(data), CLEAR, table, test=test, compare=True)
    assert summary["aligned_rows"] + summary["aligned_test_rows"] == len(data["bank"])
    assert summary["metrics"] == pytest.approx(expected["metrics"], abs=2e-3)
    assert summary["comparison"]["pooled"] == pytest.approx(
        expected["comparison"]["pooled"], abs=2e-3
    )
    training = set(data["bank"].id) - set(test["bank"].id)
    assert summary["overlaps"] == {
        name: len(training & set(data[name].id)) for name in list(data)[1:]
    }

    found, filled = hanse.predict(folder, data), hanse.predict(other, filled_in(data))
    for column in found.keys() - {"id", "note"}:
        if found[column].dtype.kind == "f":
            np.testing.assert_allclose(found[column], filled[column], atol=5e-3)
    lacks = ~data["bank"].id.isin(data["bureau"].id)
    assert ["unknown to bureau" in note for note in found["note"]] == lacks.tolist()
    rows = data["bank"][["id", "income"]][:30]
    with served(folder, {name: data[name] for name in list(data)[1:]}) as client:
        same(asked(client, rows), {key: column[:30] for key, column in found.items()})


def test_a_party_that_is_away_or_over_its_limit_is_not_taken_to_lack_the_id():
    data = partly_known()
    _, folder = simulate(data, LEFT | CLEAR, trees())
    rows = data["bank"][["id", "income"]][:30]
    alone = hanse.predict(folder, {"bank": rows}, without=["bureau", "telecom"])["probability"]
    unknown = hanse.predict(folder, data | {"bank": rows.assign(id=range(30))})["probability"]
    assert np.abs(alone - unknown).mean() > 0.05
    partners = {name: data[name] for name in ("bureau", "telecom")}
    with served(folder, partners, local={"serve": {"rate": 5}}) as client:
        answers = asked(client, rows)
    assert all("over the rate limit" in answer["note"] for answer in answers[5:])
    np.testing.assert_allclose([one["probability"] for one in answers[5:]], alone[5:], rtol=1e-6)


def test_a_partner_learns_its_own_overlap_and_no_other_id():
    def seen_by_bureau(data):
        keys = LEFT | {"data.test_fraction": 0.25, "alignment.kind": "dh"}
        summary, folder = simulate(data, keys | CLEAR, linear(epochs=1), tap=(tap := Transcript()))
        told = [fields for _, to, fields in tap if to == "bureau"]
        assert "ID-00" not in repr(told)
        view = summary["disclosure"]["views"][1]
        assert "IdPlaces" in disclosed(view)
        assert "its own overlap" in view["learns"][0]["text"]
        (places,) = [one for one in told if one["type"] == "IdPlaces"]
        assert sheet(folder, "bureau", "matched_ids").id.tolist() == overlap
        return places["training"], places["test"], np.frombuffer(places["places"], np.int64)

    data = partly_known()
    overlap = sorted(set(data["bank"].id) & set(data["bureau"].id))
    training, test, places = seen_by_bureau(data)
    again = seen_by_bureau(data)
    assert (training, test) == again[:2]
    assert np.array_equal(places < training, again[2] < training)
    # In the ids' own order, or any that the seed gives, each gap would be an id that it lacks.
    for order in (np.arange(len(places)), again[2]):
        is_training = places < training
        assert abs(spearmanr(places[is_training], order[is_training]).statistic) < 0.35


def test_a_resumed_run_keeps_its_order():
    data = partly_known(2)
    orders = []
    for count in (1, 2):
        tap = Transcript()
        simulate(data, LEFT | CLEAR, trees(trees=count), out="run", tap=tap, resume=count == 2)
        orders.append(tap.of("IdPlaces")[0][2]["places"])
    assert orders[0] == orders[1]


def test_the_points_of_a_sweep_match_once_and_hold_out_the_same_rows(monkeypatch):
    calls, lead = [], intersection.lead
    monkeypatch.setattr(intersection, "lead", lambda *given: calls.append(1) or lead(*given))
    table = trees(trees=1, depth=1) | {"sweep": {"model.min_child_weight": [1, 1.001]}}
    keys = LEFT | CLEAR | {"data.validation_fraction": 0.3}
    hanse.run(table, data=partly_known(2), overrides=keys, out="run", quiet=True)
    first, second = (json.loads(path.read_text()) for path in Path("run").glob("*/summary.json"))
    assert (len(calls), first["metrics"]) == (1, second["metrics"])


@pytest.mark.slow
def test_folds_and_early_stopping_take_a_left_join_with_a_wide_column():
    data = partly_known(repeats=True)
    data["bank"]["income"] = data["bank"].income.map("grade {}".format)
    keys = LEFT | CLEAR | {"data.target_encode": ["income"], "validation.folds": 3}
    keys |= {"data.test_fraction": 0.25}
    summary, folder = simulate(data, keys, trees(early_stopping=2), compare=True)
    pooled = summary["comparison"]["pooled"]
    assert summary["metrics"]["auc"] == pytest.approx(pooled["auc"], abs=0.05)
    assert summary["cross_validation"]["metrics"]["auc"] > 0.7
    assert len(hanse.predict(folder, data, reasons=1)["reason_1"]) == len(data["bank"])


def test_what_would_show_a_few_rows_or_cannot_work_is_refused():
    data = partly_known()
    bureau, telecom = data["bureau"], data["telecom"]

    def refused(match, keys=CLEAR, table=None, test=None, **changed):
        with pytest.raises(InputError, match=match):
            simulate(data | changed, LEFT | keys, table or trees(), test=test)

    refused("does not go with lattice", LATTICE)
    refused("Give it a test file too", test={"bureau": bureau[:50]})
    refused("bureau has only 12 of the training ids", bureau=bureau[bureau.id > "ID-001"][:12])
    refused("bureau has none.*Letter case", bureau=bureau.assign(id=bureau.id.str.lower()))
    wide = telecom[:25].assign(a=range(25), b=np.arange(25) ** 2)
    refused("overlap of 'telecom' has 2. rows", table=linear(), telecom=wide)
    apart = pd.concat(
        [telecom[~telecom.id.isin(bureau.id)], telecom[telecom.id.isin(bureau.id)][:3]]
    )
    refused("overlap of 'bureau'.*'telecom' has", table=SCORECARD, telecom=apart)


@pytest.mark.slow
def test_the_audit_finds_a_leak_only_without_protection():
    data = partly_known(2, repeats=True)
    summary = hanse.audit(trees(trees=2, depth=2), data=data, overrides=LEFT, quiet=True).summary
    assert not summary["leak"]
    assert summary["attacks"]["label_guess"]["unprotected"]["leak"]
