"""Rows' weights, in every model and metric."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, mean_squared_error, roc_auc_score

import hanse
from hanse import InputError
from hanse.training import sgd
from tests.support import CLEAR, ENGINES_TWIN, clinics, job, lenders, linear, simulate, slow, trees

WEIGHT = {"data.weight": "w"}


def weighted(rows, heavy):
    return rows.assign(w=np.where(heavy, 4.0, 0.5))


def weighted_clinics():
    return {name: weighted(rows, rows.sick == "yes") for name, rows in clinics(rows=150).items()}


def test_an_epoch_draws_each_row_in_proportion_to_its_weight():
    weights = np.array([1.0, 4, 0.5, 2.5])
    drawn = np.concatenate(list(sgd.batch_indices(4, 4, 2000, 0, weights)))
    np.testing.assert_allclose(np.bincount(drawn) / 8000, weights / 8, atol=0.005)


@pytest.mark.parametrize("keys", [{}, {"kind": "swarm"}, slow({"model.kind": "mlp"})], ids=str)
def test_sgd_learns_the_weighted_rate(keys):
    data = weighted_clinics()
    pooled = pd.concat(data.values())
    _, folder = simulate(data, CLEAR | WEIGHT | keys | {"training.rounds": 25})
    predicted = np.average(hanse.predict(folder, pooled)["probability"], weights=pooled.w)
    rate = np.average(pooled.sick == "yes", weights=pooled.w)
    assert abs(predicted - rate) < 0.04 < 0.25 < rate - (pooled.sick == "yes").mean()


def test_joint_metrics_are_weighted_under_masks():
    data = {name: weighted(rows, rows.age > 50) for name, rows in clinics().items()}
    pooled = pd.concat(data.values())
    summary, folder = simulate(data, WEIGHT)
    found = hanse.predict(folder, pooled)
    expected = {
        "accuracy": accuracy_score(pooled.sick, found["prediction"], sample_weight=pooled.w),
        "auc": roc_auc_score(pooled.sick, found["probability"], sample_weight=pooled.w),
    }
    assert {key: summary["metrics"][key] for key in expected} == pytest.approx(expected, abs=1e-3)
    assert summary["scored_on"]["rows"] == len(pooled)
    summary, folder = simulate(data, WEIGHT | {"data.label": "dose", "data.task": "regression"})
    found = hanse.predict(folder, pooled)["prediction"]
    error = mean_squared_error(pooled.dose, found, sample_weight=pooled.w)
    assert summary["metrics"]["rmse"] == pytest.approx(error**0.5, rel=1e-4)


def test_joint_means_are_weighted_and_a_weight_of_zero_is_no_row():
    data = weighted_clinics()
    data["a"].loc[:9, ["w", "age"]] = 0, 1000
    pooled = pd.concat(data.values())
    summary, _ = simulate(data, WEIGHT, job(model=None, training=None))
    assert summary["statistics"]["age"]["mean"] == pytest.approx(
        np.average(pooled.age, None, pooled.w)
    )
    assert summary["statistics"]["age"]["count"] == len(pooled) - 10
    assert "w" not in summary["statistics"]


@pytest.mark.parametrize("bad", [-1, np.nan, 1e30])
def test_an_impossible_weight_is_named(bad):
    data = weighted_clinics()
    data["b"].loc[2, "w"] = bad
    with pytest.raises(InputError, match=r"the data of b, row 3: .*(weight|limit)"):
        simulate(data, WEIGHT)


def test_weights_are_refused_where_noise_must_hide_a_row():
    with pytest.raises(InputError, match="rows that all count alike"):
        simulate(weighted_clinics(), WEIGHT | {"privacy.epsilon": 1})


@pytest.mark.parametrize(
    ("table", "keys"),
    [
        (linear("binary", l2=0), CLEAR),
        (linear("multiclass", l2=0), CLEAR),
        (linear("regression"), CLEAR),
        (trees(l2=0, min_child_weight=1e-3, depth=2), CLEAR),
        (trees("regression", l2=0, min_child_weight=1e-3), ENGINES_TWIN),
        (linear(kind="scorecard", l2=0) | {"features": {"bins": 30, "min_bin_rows": 10}}, CLEAR),
    ],
    ids=["logistic", "softmax", "linear", "trees", "encrypted trees", "scorecard"],
)
def test_in_a_vertical_job_a_weight_is_as_that_many_rows(table, keys):
    data = lenders(400)
    del data["telecom"]
    data["bureau"] = data["bureau"].drop(columns="debt")
    bank = data["bank"].assign(income=data["bank"].income // 8, w=1 + 2 * (data["bank"].risk > 1))
    summary, folder = simulate(data | {"bank": bank}, keys | WEIGHT, table)
    copies = bank.loc[bank.index.repeat(bank.w)].drop(columns="w")
    copies["id"] += "-" + copies.groupby("id").cumcount().astype(str)
    bureau = copies[["id"]].assign(
        trade=copies.id.str[:8].map(data["bureau"].set_index("id").trade)
    )
    expected, other = simulate({"bank": copies, "bureau": bureau.dropna()}, keys, table)
    assert summary["metrics"] == pytest.approx(expected["metrics"], abs=0.01)
    ours, theirs = (hanse.predict(one, data | {"bank": bank}) for one in (folder, other))
    column = "probability" if "probability" in ours else "prediction"
    known = ours["note"] == ""
    slack = 0.05 if "features" in table else 0.02  # A nearly pure bin is given a few other rows.
    np.testing.assert_allclose(ours[column][known], theirs[column][known], atol=slack)
