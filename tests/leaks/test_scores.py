"""What sums of scores, and partial scores, say of single rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import chisquare, kstest
from sklearn.metrics import roc_auc_score

import hanse
from hanse.auditing.attacks.sums import histogram_guess
from hanse.jobs.vertical.algorithms.regression import terms
from hanse.protocols.secure_aggregation.counting import hidden_auc
from hanse.tasks.binary import BINS, histogram_cells
from tests.support import CLEAR, Transcript, clinics, job, patients, simulate, under

NO_CURVES = {"validation.curves": False}


def counts_sent(transcript, sender):
    """Give the counts that a member sent in the clear, in the rounds and after them."""
    first = next(at for at, entry in enumerate(transcript) if entry[2]["type"] == "Train")
    sent = (f for by, _, f in transcript[first:] if (by, f["type"]) == (sender, "Clear"))
    return [np.frombuffer(fields["counts"], "<u4").astype(int) for fields in sent]


def test_rounds_carry_two_counts():
    simulate(clinics(), CLEAR | NO_CURVES, tap=(transcript := Transcript()))
    assert [len(one) for one in counts_sent(transcript, "a")] == [0, 2, 2, 2, 3]


def test_histograms_in_every_round_would_show_who_is_a_patient():
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(1400, 5)), random.integers(2, size=1400)
    inside, seen = np.arange(1400) < 700, []
    for weights in random.normal(size=(30, 5, 1)):
        cells = histogram_cells(inputs @ weights, labels)
        counts = np.bincount(cells[inside], minlength=2 * BINS)
        seen.append((counts.reshape(2, -1), cells))
    assert roc_auc_score(inside, histogram_guess.evidence(seen)) > 0.97


@given(arrays(np.int64, (4, 2, 5), elements=st.integers(0, 10**9)), st.integers(1, 4))
def test_a_sum_of_padded_histograms_gives_the_pairs_that_are_ranked_rightly(histograms, members):
    sent = [hidden_auc.padded(one.ravel().tolist(), bytes(32)) for one in histograms[:members]]
    negatives, positives = histograms[:members].sum(axis=0).astype(object)
    twice = positives @ (np.tri(5, dtype=int) + np.tri(5, k=-1, dtype=int)) @ negatives
    assert hidden_auc.pairs_right(np.sum(sent, axis=0), members) == twice / 2


def test_the_padded_sum_is_uniform_and_shows_no_count_modulo_the_members():
    sent = [hidden_auc.padded([0] * 2000, bytes(32)) for _ in range(3)]
    total = [int(one) for one in np.sum(sent, axis=0)]
    assert (
        kstest([one % hidden_auc.PRIME / hidden_auc.PRIME for one in total], "uniform").pvalue
        > 1e-9
    )
    assert chisquare(np.bincount([one % 3 for one in total])).pvalue > 1e-9


def test_the_audit_reads_the_final_histogram_only_where_there_is_no_protection():
    result = hanse.audit(job(), data=clinics(rows=800), attacks="scores", quiet=True)
    found = result.summary["attacks"]["scores"]
    assert found["unprotected"]["leak"]
    assert not found["leak"]
    assert found["auc"] == pytest.approx(0.5, abs=0.09)


@pytest.mark.parametrize("keys", [{}, CLEAR, under("paillier"), under("threshold")])
def test_the_hidden_histogram_still_gives_the_auc(keys):
    data = clinics()
    summary, folder = simulate(data, keys | {"training.rounds": 1})
    pooled = pd.concat(data.values())
    exact = roc_auc_score(pooled.sick, hanse.predict(folder, pooled)["probability"])
    assert summary["metrics"]["auc"] == pytest.approx(exact, abs=0.001)


def test_a_model_that_predicts_one_class_does_not_give_away_a_members_count_of_the_other():
    """Rounds that differ by a member differ by what it sent, which the clear sum shows."""
    data = {name: patients(200, n).assign(sick="no") for n, name in enumerate("abcde")}
    for rows, sick in zip(data.values(), (1, 7, 13, 9, 12), strict=True):
        rows.loc[: sick - 1, "sick"] = "yes"
    simulate(data, CLEAR | NO_CURVES, tap=(transcript := Transcript()))
    for name, rows in data.items():
        *rounds, final = counts_sent(transcript, name)[1:]
        assert final[0] == (rows.sick == "yes").sum()
        (wrong,) = {one[0] for one in rounds}
        assert wrong % 5 == 0 < abs(wrong - final[0]) < 5


def partners(rows=400):
    random = np.random.default_rng(0)
    theirs = pd.DataFrame(random.integers(0, 40, (rows, 6))).add_prefix("x").assign(id=range(rows))
    income = random.normal(size=rows)
    risk = income + (theirs.iloc[:, :6] - 20) @ random.normal(0, 0.05, 6)
    late = (risk > random.logistic(size=rows)).astype(int)
    return {
        "bank": pd.DataFrame({"id": range(rows), "income": income, "late": late}),
        "bureau": theirs,
    }


VERTICAL = {
    "kind": "vertical",
    "data": {"id": "id", "label": "late", "label_holder": "bank"},
    "model": {"kind": "linear"},
    "protection": {"kind": "none", "twin_of": "lattice"},
}


def test_rows_can_be_read_out_of_exact_partial_scores_and_not_out_of_rounded_ones(monkeypatch):
    def share_read():
        result = hanse.audit(VERTICAL, data=partners(), attacks="row_guess", quiet=True)
        return result.summary["attacks"]["row_guess"]["accuracy"], result.metrics["auc"]

    rounded, auc = share_read()
    monkeypatch.setattr(terms, "rounded", lambda exact, steps: exact)
    exact, exact_auc = share_read()
    assert (rounded, exact) == (0, 1)
    assert auc == pytest.approx(exact_auc, abs=0.001)


def test_a_prediction_rounds_to_the_step_of_training_however_few_its_rows(monkeypatch):
    data, sent, send = partners(), [], terms.receive_scores
    _, folder = simulate(data, table=VERTICAL)
    monkeypatch.setattr(
        terms, "receive_scores", lambda *asked: sent.append(send(*asked)) or sent[-1]
    )
    for rows in (400, 1):
        hanse.predict(folder, data | {"bank": data["bank"][:rows]})
    steps = sent[0] / np.diff(np.unique(sent[0])).min()
    np.testing.assert_allclose(steps, steps.round(), atol=1e-6)
    assert steps.std() == pytest.approx(32, rel=0.01)
    assert sent[1] == sent[0][0]


def test_under_privacy_the_fitted_slope_stays_with_the_label_holder():
    data, slopes = partners(2000), []
    for keys in ({}, {"protection": {"kind": "lattice"}, "privacy.epsilon": 5}):
        summary, folder = simulate(data, keys, VERTICAL, tap=(transcript := Transcript()))
        slopes.append(np.frombuffer(transcript.of("Calibrated")[0][2]["values"]).item())
        chances = hanse.predict(folder, data)["probability"]
        assert roc_auc_score(data["bank"].late, chances) == pytest.approx(summary["metrics"]["auc"])
    assert slopes[0] != slopes[1] == 2
