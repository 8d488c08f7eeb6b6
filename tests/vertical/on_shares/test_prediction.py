"""Prediction and serving on shares, with all parties and without some."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax
from sklearn.linear_model import LogisticRegression

import hanse
from hanse.jobs.vertical.algorithms.on_shares import blends, scoring
from hanse.jobs.vertical.algorithms.on_shares.trees import walking
from hanse.protocols.psi import lookup
from hanse.runtime import backends
from hanse.training import answers as answering
from tests.serving.support import asked, same, served
from tests.support import CLEAR, Transcript, lenders, linear, share, simulate, slow, trees
from tests.vertical.test_fallback import alike

DATA = lenders(200)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    table = trees("regression", trees=2, depth=2)
    return simulate(DATA, {}, table, tmp_path_factory.mktemp("run"))[1]


@pytest.fixture
def transcript(monkeypatch):
    frames, network = Transcript(), backends.Network
    monkeypatch.setattr(backends, "Network", lambda links, *_: network(links, frames))
    return frames


def trained(data, **model):
    keys = {"id": "id", "label": "late", "label_holder": "bank"}
    return simulate(data, CLEAR, {"kind": "vertical", "data": keys, "model": model})[1]


def test_only_the_rounded_total_is_opened_and_none_for_a_row_that_the_keeper_lacks(
    run, monkeypatch
):
    opened, open_ = [], scoring.Computation.open
    monkeypatch.setattr(
        scoring.Computation, "open", lambda *given: opened.append(open_(*given)) or opened[-1]
    )
    answers = pd.DataFrame(hanse.predict(run, DATA))
    (totals,) = [one[:, 0] for one in opened if one.any()]
    own = share(run, "bank")
    whole = answers.prediction[answers.note == ""]
    steps = (whole - own["start"][0]) / own["unit"] * 2 ** own["total_bits"]
    assert set(steps.round(6)) <= set(totals)
    assert (totals == 0).sum() == answers.note.str.contains("bureau").sum() == 3


def test_a_feature_holder_is_told_nothing_of_the_other_rows(run, transcript):
    for _ in range(2):
        hanse.predict(run, DATA)
    first, second = (fields for _, to, fields in transcript.of("BatchPlan") if to == "bureau")
    assert first["places"] != second["places"]
    assert {**first, "places": 0} == {**second, "places": 0}


def test_served_answers_equal_predict_and_no_id_travels(run, transcript, monkeypatch):
    monkeypatch.setattr(lookup, "_TAGS_AT_ONCE", 50)
    expected = pd.DataFrame(hanse.predict(run, DATA, without=[]))
    transcript.clear()
    with served(run, {name: DATA[name] for name in ("bureau", "telecom")}) as client:
        for rows in slice(0, 1), slice(1, None):
            answers = asked(client, DATA["bank"][rows])
            assert [one["prediction"] for one in answers] == list(expected.prediction[rows])
            same(answers, {"note": expected.note[rows].to_numpy()})
    assert "ID-00" not in repr(transcript)
    assert len(transcript.of("Basis")) == 2  # The computation is set up once.
    log = (run / "bureau/asked.jsonl").read_text()
    assert ("ID-00006" in log, "ID-00003" in log) == (True, False)


def test_rows_are_scored_in_pieces(run, monkeypatch):
    expected = pd.DataFrame(hanse.predict(run, DATA))
    monkeypatch.setattr(scoring, "_IDS_AT_ONCE", 70)
    monkeypatch.setattr(walking, "_LEAVES_AT_ONCE", 200)
    assert pd.DataFrame(hanse.predict(run, DATA)).equals(expected)


def test_without_the_second_keeper_only_the_label_holders_own_model_is_left(run):
    alone = hanse.predict(run, {"bank": DATA["bank"]}, without=["bureau", "telecom"])
    with_feeder = hanse.predict(run, DATA, without=["bureau"])
    assert set(with_feeder["parties"]) == {"bank"}
    assert "scored by bank alone" in with_feeder["note"]
    assert np.array_equal(with_feeder["prediction"], alone["prediction"])


@pytest.mark.parametrize(
    ("model", "partners", "absent"),
    [
        ({"kind": "scorecard"}, 2, [1]),
        ({"kind": "linear"}, 3, [1, 2]),
        ({"kind": "trees", "trees": 10, "depth": 2}, 2, [1]),
    ],
)
def test_without_feeders_the_risk_is_calibrated_and_the_keeper_still_counts(
    model, partners, absent
):
    data = alike(partners, rows=4000)
    without, late = [f"partner{n}" for n in absent], data["bank"].late
    folder = trained(data, **model)
    answers = hanse.predict(folder, data, without=without)
    risk = answers["probability"]
    assert set(answers["parties"]) == {"bank partner0"}
    assert risk.mean() == pytest.approx(late.mean(), rel=0.02)
    refitted = LogisticRegression(C=1e9).fit(logit(risk)[:, None], late)
    assert refitted.coef_[0, 0] == pytest.approx(1, abs=0.03)
    alone = hanse.predict(folder, data, without=[*without, "partner0"])["probability"]
    assert np.square(risk - late).mean() < 0.95 * np.square(alone - late).mean()


@pytest.mark.parametrize(
    "table", [trees("multiclass"), slow(linear("multiclass")), linear("regression")]
)
def test_the_fallback_is_calibrated_for_other_tasks(table, monkeypatch):
    data = {name: rows[rows.id > "ID-00010"] for name, rows in lenders(600).items()}
    data["bank"]["risk"] += 1000
    _, folder = simulate(data, CLEAR, table)
    margins, as_table = [], answering.table
    monkeypatch.setattr(
        answering, "table", lambda *given: margins.append(given[1]) or as_table(*given)
    )
    hanse.predict(folder, data, without=["telecom"])
    found, expected = margins[0].mean(), data["bank"].risk.mean()
    if table["data"]["task"] == "multiclass":
        found = softmax(margins[0], axis=1).mean(axis=0)
        expected = data["bank"].band.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(found, expected, atol=0.005)


@pytest.mark.parametrize("model", [{"kind": "linear"}, {"kind": "trees", "trees": 3}])
def test_each_row_gets_the_fallback_for_the_parties_that_it_lacks(model, monkeypatch):
    monkeypatch.setattr(blends, "MOST_FOR_EVERY_SET", 1)
    data = alike(3, rows=600)
    folder = trained(data, **model)
    lacking = {"partner0": range(100), "partner1": range(50, 300), "partner2": range(200, 400)}
    given = data | {name: data[name].drop(rows) for name, rows in lacking.items()}
    risk = hanse.predict(folder, given)["probability"]
    for rows, without in (
        (slice(0, 100), list(lacking)),
        (slice(100, 200), ["partner1"]),
        (slice(200, 300), list(lacking)),  # Two absent feeders have no blend here.
        (slice(300, 400), ["partner2"]),
        (slice(400, 600), []),
    ):
        expected = hanse.predict(folder, data, without=without)["probability"]
        np.testing.assert_allclose(risk[rows], expected[rows])
