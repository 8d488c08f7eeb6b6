"""Curves and intervals, against scikit-learn and statsmodels on the pooled rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap
from sklearn.metrics import recall_score, roc_auc_score, roc_curve
from statsmodels.stats.proportion import proportion_confint

import hanse
from hanse import InputError
from hanse.auditing import ranking
from hanse.jobs.horizontal.validation import small_counts
from hanse.jobs.validation import intervals
from hanse.protocols.secure_aggregation.counting.hidden_counts import Blinding
from tests.support import CLEAR, Transcript, clinics, job, patients, simulate, slow, under

ONCE = {"training.rounds": 1}


def scored(folder, data):
    pooled = pd.concat(data.values(), ignore_index=True)
    return pooled.assign(chance=hanse.predict(folder, pooled)["probability"])


def cut_into_groups(rows, found):
    edges = [0, *(one["probability"] for one in found["thresholds"]), 1]
    return [group for _, group in rows.groupby(pd.cut(rows.chance, edges), observed=False)]


@pytest.mark.parametrize("keys", [{}, slow(CLEAR), slow(under("paillier")), slow(under("ckks"))])
def test_thresholds_and_calibration_are_those_of_the_pooled_rows(keys):
    data = clinics(rows=200)
    summary, folder = simulate(data, keys | {"validation.threshold": 0.55})
    rows, found = scored(folder, data), summary["validation"]
    is_sick = rows.sick == "yes"
    assert 0.55 in [one["probability"] for one in found["thresholds"]]
    for one in found["thresholds"]:
        is_called = rows.chance > one["probability"]
        for key, label in (("sensitivity", True), ("specificity", False)):
            assert one[key] == pytest.approx(recall_score(is_sick, is_called, pos_label=label))
            among = (is_sick == label).sum()
            wilson = proportion_confint(one[key] * among, among, method="wilson")
            assert one[f"{key}_interval"] == pytest.approx(wilson)
    assert 3 <= len(found["groups"]) <= len(rows) // 100
    for told, group in zip(found["groups"], cut_into_groups(rows, found), strict=True):
        assert told["rows"] == len(group)
        assert told["predicted"] == pytest.approx(group.chance.mean(), abs=1e-4)
        assert told["observed"] == pytest.approx((group.sick == "yes").mean())
    _, by_delong = ranking.auc(rows.chance.to_numpy(), is_sick.to_numpy())
    assert found["intervals"]["auc"] == pytest.approx(by_delong, abs=0.01)
    for name, own in data.items():
        auc = roc_auc_score(own.sick, hanse.predict(folder, own)["probability"])
        assert summary["parties"][name]["own_score"]["metrics"]["auc"] == pytest.approx(auc)
    assert "scored_own" not in Path(folder, "coordinator/events.jsonl").read_text()


def test_weights_count_and_the_rows_of_one_id_count_as_one():
    data = {
        name: rows.assign(weight=1 + rows.index % 4, id=name + rows.index.astype(str))
        for name, rows in clinics(rows=100).items()
    }
    keys = ONCE | {"data.weight": "weight", "data.id": "id"}
    widths = []
    for copies in (1, 3):
        repeated = {name: pd.concat([rows] * copies) for name, rows in data.items()}
        summary, folder = simulate(repeated, keys)
        rows, found = scored(folder, repeated), summary["validation"]
        (middle,) = (one for one in found["thresholds"] if one["probability"] == 0.5)
        expected = recall_score(rows.sick == "yes", rows.chance > 0.5, sample_weight=rows.weight)
        assert middle["sensitivity"] == pytest.approx(expected)
        assert len(found["groups"]) <= 3
        widths.append(np.diff(middle["sensitivity_interval"]).item())
    assert widths[1] == pytest.approx(widths[0], rel=0.2)


def test_no_group_is_opened_that_has_few_rows_of_a_class():
    data = clinics(rows=330)
    for rows in data.values():  # The model is sure of most of these.
        rows["sick"] = np.where(rows.age + 3 * rows.dose > 65, "yes", "no")
        rows["dose"] += rows.index % 3

    def fewest(keys):
        summary, folder = simulate(data, keys | {"training.rounds": 2})
        groups = cut_into_groups(scored(folder, data), summary["validation"])
        return min((group.sick == label).sum() for group in groups for label in ("yes", "no"))

    assert fewest({"protection.min_rows": 1}) < 5 <= fewest({})


def test_too_few_rows_give_intervals_and_no_groups():
    summary, _ = simulate(clinics(rows=20), ONCE, tap=(transcript := Transcript()))
    assert summary["validation"]["groups"] == summary["validation"]["roc"] == []
    assert summary["validation"]["intervals"].keys() == {"auc", "accuracy"}
    assert not transcript.of("TryBands") + transcript.of("SumGroups")


def test_the_coordinators_curve_is_exact_and_members_get_only_groups():
    test, transcript = patients(150, seed=9), Transcript()
    summary, folder = simulate(clinics(), ONCE, test={"coordinator": test}, tap=transcript)
    chances = hanse.predict(folder, test)["probability"]
    false, true, _ = roc_curve(test.sick == "yes", chances, drop_intermediate=False)
    np.testing.assert_allclose(summary["validation"]["roc"], np.column_stack([false, true]))
    told = [fields["assessment"] for *_, fields in transcript.of("Assessed")]
    assert len(told) == 3
    assert all(len(one["roc"]) <= 3 for one in told)


def test_under_privacy_members_open_no_curve_and_keep_their_own_scores():
    summary, _ = simulate(
        clinics(), ONCE | {"privacy.epsilon": 8}, tap=(transcript := Transcript())
    )
    assert "validation" not in summary
    assert not transcript.of("Spread")
    assert summary["parties"]["a"]["own_score"]["rows"] == 60
    assert any("No curve or interval" in one for one in summary["disclosure"]["limits"])


def test_a_numbers_calibration_and_the_interval_of_its_error():
    data = clinics(rows=130)
    table = job(data={"label": "age", "task": "regression"})
    summary, folder = simulate(data, ONCE, table)
    pooled = pd.concat(data.values())
    predicted = hanse.predict(folder, pooled)["prediction"]
    order, first = np.argsort(predicted), 0
    for group in summary["validation"]["groups"]:
        own = order[first : first + group["rows"]]
        assert group["predicted"] == pytest.approx(predicted[own].mean(), abs=0.01)
        assert group["observed"] == pytest.approx(pooled.age.iloc[own].mean())
        first += group["rows"]
    assert first == len(pooled)
    squares = [(predicted - pooled.age.to_numpy()) ** 2]
    resampled = bootstrap(squares, np.mean, n_resamples=2000, rng=0).confidence_interval
    assert summary["validation"]["intervals"]["rmse"] == pytest.approx(np.sqrt(resampled), rel=0.01)


def test_the_interval_of_an_auc_covers_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        auc = (random.normal(1.5, 1, (30, 1)) > random.normal(0, 1, 120)).mean()
        low, high = intervals.of_auc(auc, 30, 120)
        covered += low < 0.8556 < high  # This is the normal distribution at 1.5 / sqrt(2).
    assert 0.93 < covered / 400 < 0.99


def test_a_blinded_sum_says_which_counts_are_small():
    joint = np.arange(400) % 8
    small = [range(1, 5), range(3)] * 200
    parts = joint // 3, joint // 3, joint - 2 * (joint // 3)
    sent = [
        small_counts.blinded(one.tolist(), small, Blinding(bytes(32), place, 3))
        for place, one in enumerate(parts)
    ]
    expected = [count in values for count, values in zip(joint, small, strict=True)]
    assert small_counts.are_small(np.sum(sent, axis=0), small, 3) == expected


@pytest.mark.slow
def test_the_audit_finds_little_in_large_groups_and_more_in_small_ones():
    def attacked(keys):
        table = job(data={"label": "sick", "test_fraction": 0.75}, training={"rounds": 1})
        data = clinics(rows=100)
        found = hanse.audit(table, data=data, attacks="curves", overrides=CLEAR | keys, quiet=True)
        return found.summary["attacks"]["curves"]["auc"]

    small = {"validation.group_rows": 20, "protection.min_rows": 1}
    assert attacked({}) < 0.58 < attacked(small)


def test_a_threshold_is_refused_where_it_means_nothing():
    table = job(data={"label": "age", "task": "regression"}, validation={"threshold": 0.2})
    with pytest.raises(InputError, match="threshold is for binary tasks"):
        hanse.explain(table, data=clinics())
