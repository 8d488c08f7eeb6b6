import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

import hanse
from hanse import InputError, RunError
from tests.support import CLEAR, PAIR, clinics, job, patients, simulate, tensors, weights

FULL_BATCH = {"training.batch_size": 10**6, "training.learning_rate": 0.5}
DEALT = {"simulate.parties": 8}


def design(frame):
    numbers = frame[["age", "dose"]]
    standard = (numbers - numbers.mean()) / numbers.std(ddof=0)
    return np.column_stack([standard, pd.get_dummies(frame.ward), np.ones(len(frame))]).astype(
        float
    )


@pytest.mark.parametrize("protection", [{}, CLEAR])
def test_full_batch_rounds_are_gradient_descent_on_the_pooled_rows(protection):
    data = {"a": patients(20), "b": patients(2000, seed=1), "c": patients(150, seed=2)}
    summary, folder = simulate(
        data, FULL_BATCH | protection | {"training.learning_rate_decay": 0.8}
    )
    pooled = pd.concat(data.values())
    inputs, labels, expected = design(pooled), (pooled.sick == "yes").to_numpy(), np.zeros(6)
    for step, entry in enumerate(summary["history"]):
        chance = 1 / (1 + np.exp(-inputs @ expected))
        assert entry["loss"] == pytest.approx(-np.log(np.where(labels, chance, 1 - chance)).mean())
        expected -= 0.5 * 0.8**step * inputs.T @ (chance - labels) / len(labels)
        assert entry["accuracy"] == ((inputs @ expected > 0) == labels).mean()
    auc = roc_auc_score(labels, inputs @ expected)
    assert summary["metrics"]["auc"] == pytest.approx(auc, abs=5e-4)
    model = tensors(folder)
    np.testing.assert_allclose([*model["weight"][0], *model["bias"]], expected, atol=1e-6)
    assert [entry["step"] for entry in summary["history"]] == [1, 2, 3, 4]
    assert summary["scored_on"] == {"rows": 2170, "set": "training"}


def test_local_epochs_are_steps_at_each_party_before_the_average():
    data = clinics(2)
    _, folder = simulate(
        data, FULL_BATCH | PAIR | {"training.rounds": 1, "training.local_epochs": 3}
    )
    pooled, reached = pd.concat(data.values()), []
    for rows in (np.s_[:60], np.s_[60:]):
        inputs, labels, own = (
            design(pooled)[rows],
            (pooled.sick == "yes").to_numpy()[rows],
            np.zeros(6),
        )
        for _ in range(3):
            own -= 0.5 * inputs.T @ (1 / (1 + np.exp(-inputs @ own)) - labels) / len(labels)
        reached.append(own)
    expected = np.average(reached, axis=0, weights=[60, 70])
    np.testing.assert_allclose(tensors(folder)["weight"][0], expected[:5], atol=1e-6)


def test_local_steps_go_on_into_the_next_epoch():
    data, batches = (
        {"a": patients(64), "b": patients(64, seed=1)},
        PAIR | {"training.batch_size": 16},
    )
    by_steps = simulate(data, batches | {"training.local_steps": 8})[1]
    by_epochs = simulate(data, batches | {"training.local_epochs": 2})[1]
    np.testing.assert_array_equal(weights(by_steps), weights(by_epochs))


def test_columns_of_any_scale_converge_to_least_squares():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"huge": random.normal(1e6, 1, 900), "tiny": random.normal(1e-3, 1e-4, 900), "flat": 0.1}
    )
    frame["price"] = 5e4 * (frame.huge - 1e6) + 3e8 * frame.tiny + random.normal(0, 1e3, 900)
    table = job(
        data={"label": "price", "task": "regression"}, training=None, simulate={"parties": 3}
    )
    result = hanse.run(table, data=frame, quiet=True)
    scaled = np.column_stack([frame.huge - 1e6, frame.tiny * 1e4])
    best = LinearRegression().fit(scaled, frame.price).predict(scaled)
    predicted = result.predict(frame)["prediction"]
    assert np.abs(predicted - best).max() < 200
    assert result.metrics["rmse"] == pytest.approx(
        np.sqrt(np.mean((predicted - frame.price) ** 2)), rel=1e-4
    )


def test_the_seed_repeats_a_run_with_sampling_and_dropouts():
    keys = DEALT | {"training.parties_per_round": 5, "simulate.dropout": 0.2, "training.rounds": 8}
    first, again, other = (simulate(patients(400), keys | {"seed": seed}) for seed in (1, 1, 2))
    np.testing.assert_array_equal(weights(first[1]), weights(again[1]))
    assert not np.allclose(weights(first[1]), weights(other[1]))
    counts = [entry["parties"] for entry in first[0]["history"]]
    assert min(counts) < max(counts) == 5
    assert first[0]["scored_on"]["rows"] == 400


def test_a_round_that_too_many_leave_is_void_and_the_run_goes_on():
    summary, _ = simulate(clinics(4), {"simulate.dropout": 0.4, "training.rounds": 12})
    void = [entry["step"] for entry in summary["history"] if not entry["parties"]]
    assert 0 < len(void) < 12
    assert summary["warnings"][0].startswith(f"Round {void[0]} changed nothing")
    assert summary["metrics"]["auc"] > 0.8


@pytest.mark.parametrize(("rounds", "message"), [(3, "nothing was trained"), (30, "in a row")])
def test_a_run_of_void_rounds_fails(rounds, message):
    with pytest.raises(RunError, match=message):
        simulate(clinics(), {"simulate.dropout": 0.99, "training.rounds": rounds})


def test_it_stops_once_the_loss_has_settled():
    keys = {"training.rounds": 500, "training.tolerance": 0.01, "training.patience": 3}
    summary, _ = simulate(clinics(), keys | CLEAR)
    losses = [entry["loss"] for entry in summary["history"]]
    assert 5 < len(losses) < 100
    assert min(losses[-3:]) >= 0.99 * losses[-4]


@pytest.mark.parametrize("test", [{}, {None: patients(30)}])
def test_evaluate_every_thins_the_metrics_but_keeps_the_last(test):
    summary, _ = simulate(
        clinics(), {"training.rounds": 7, "training.evaluate_every": 3}, test=test
    )
    assert [entry["step"] for entry in summary["history"] if "accuracy" in entry] == [3, 6, 7]


def test_federated_metrics_are_those_of_all_test_rows_together():
    tests = {name: patients(80, seed=ord(name)) for name in "abc"}
    summary, folder = simulate(clinics(), test=tests)
    pooled = pd.concat(tests.values())
    answers = hanse.predict(folder, pooled)
    auc = roc_auc_score(pooled.sick, answers["probability"])
    assert summary["metrics"]["auc"] == pytest.approx(auc, abs=1e-3)
    assert summary["metrics"]["accuracy"] == np.mean(answers["prediction"] == pooled.sick)
    assert summary["scored_on"] == {"rows": 240, "set": "test"}


def test_test_fraction_is_held_out_of_training():
    summary, _ = simulate(clinics(), {"data.test_fraction": 0.2})
    assert [summary["parties"][name]["rows"] for name in "abc"] == [48, 56, 64]
    assert summary["scored_on"] == {"rows": 42, "set": "test"}


@pytest.mark.parametrize("protection", [{}, CLEAR])
@pytest.mark.parametrize("rate", [5, 1e12])
def test_a_diverging_run_stops_with_advice_and_leaves_no_model(protection, rate, tmp_path):
    keys = {"data.label": "dose", "data.task": "regression", "training.learning_rate": rate}
    with pytest.raises(RunError, match=r"diverged.*Lower training\.learning_rate"):
        simulate(clinics(), keys | protection, out="run")
    assert not list(tmp_path.glob("run/*/model.safetensors"))


def test_coarse_rounding_is_not_kept_quiet():
    summary, _ = simulate(clinics(), {"protection.range": 1e7})
    assert "protection.range" in summary["warnings"][0]


def test_every_party_ends_with_the_same_model():
    _, folder = simulate(clinics())
    for party in "abc":
        np.testing.assert_array_equal(weights(folder, party), weights(folder))


def test_the_comparison_matches_exact_runs_of_one_party_and_of_all_rows():
    data, test = clinics(), {None: patients(300, seed=9)}
    comparison = simulate(data, FULL_BATCH, test=test, compare=True)[0]["comparison"]
    for rows, scores in [
        (data["a"], comparison["alone"]["a"]),
        (pd.concat(data.values()), comparison["pooled"]),
    ]:
        exact = {"training": {}} | CLEAR
        assert scores == pytest.approx(simulate({"a": rows}, exact, test=test)[0]["metrics"])
    assert comparison["alone"]["a"] != comparison["pooled"]


def test_a_split_by_column_names_the_parties_and_is_no_feature():
    frame = patients(90).replace({"ward": {"east": "../east wing"}})
    summary, folder = simulate(frame, {"simulate.split": {"kind": "column", "column": "Ward"}})
    assert list(summary["parties"]) == ["coordinator", "_east_wing", "north", "west"]
    assert summary["parties"]["north"]["rows"] == (frame.ward == "north").sum()
    assert tensors(folder)["weight"].shape == (1, 2)


def test_a_party_with_no_rows_is_named():
    with pytest.raises(InputError, match="the data of b has no rows"):
        simulate(clinics() | {"b": patients(0)})
