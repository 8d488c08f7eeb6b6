"""Exact models as runs: which solver is chosen, what is sent, the network, and resuming."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import hanse
from hanse import InputError, RunError
from hanse.core import storage
from hanse.data import sources
from hanse.data.reading import Reading
from hanse.data.schema import Number, Schema
from hanse.jobs.same_columns import joint_statistics
from hanse.models.linear import LinearLearner
from hanse.training import model_file
from hanse.training.exact import pooled
from tests.exact import dealt, exact, fit, visits
from tests.federation import Federation
from tests.support import CLEAR, Transcript, crash_at, sheet, simulate, slow, under

ROWS = visits(150)
PARTS = dealt(ROWS)


def is_exact(summary):
    return "fit" in summary


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"training.rounds": 20}, True),
        ({"training.rounds": 2, "training.learning_rate": 0.1}, False),
        ({"training.rounds": 2, "privacy.epsilon": 5}, False),
        ({"training.rounds": 2, "simulate.dropout": 0.1}, False),
        ({"training.rounds": 2, "model.solver": "sgd"}, False),
        ({"training.learning_rate": 0.1, "model.solver": "newton"}, True),
    ],
)
def test_newton_is_the_default_unless_a_setting_needs_sgd(keys, expected):
    summary, _ = simulate(PARTS, keys, exact("binary"))
    assert is_exact(summary) == expected
    assert ("Newton" in summary["disclosure"]["job"]) == expected


def test_a_model_of_over_a_thousand_coefficients_is_trained_by_sgd_and_disclosed_so():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(240, 130))).add_prefix("x").assign(y=[*range(10)] * 24)
    table = exact("multiclass") | {"data": {"label": "y", "task": "multiclass"}}
    summary, _ = simulate(dealt(rows), {"training.rounds": 2}, table)
    assert not is_exact(summary)
    assert "Newton" not in summary["disclosure"]["job"]


@pytest.mark.parametrize(
    ("task", "keys", "message"),
    [
        ("count", {"privacy.epsilon": 1}, r"\[privacy\] is for SGD.*opens exact sums"),
        ("survival", {"model.solver": "sgd"}, "Remove model.solver"),
        ("survival", {"model.kind": "mlp"}, "survival"),
        ("binary", {"model.solver": "newton", "simulate.dropout": 0.1}, "dropout is for SGD"),
    ],
)
def test_what_newton_cannot_honour_is_refused(task, keys, message):
    with pytest.raises(InputError, match=message):
        simulate(PARTS, keys, exact(task))


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("binary", {}),
        ("binary", CLEAR),
        ("survival", {}),
        slow("count", {}),
        slow("binary", under("threshold")),
    ],
)
def test_each_role_receives_exactly_the_messages_that_are_disclosed(task, keys):
    transcript = Transcript()
    summary, table = fit(PARTS, exact(task), keys, tap=transcript)
    for view, hub in zip(summary["disclosure"]["views"], (True, False), strict=True):
        received = {fields["type"] for _, to, fields in transcript if (to == "coordinator") == hub}
        disclosed = {message for fact in view["learns"] for message in fact["messages"]}
        assert received <= disclosed <= received | {"BreakOff"}
    assert bool(transcript.of("Clear")) == (keys == CLEAR)
    pd.testing.assert_frame_equal(table, fit(PARTS, exact(task), CLEAR)[1], rtol=1e-12)


def test_every_member_ends_with_the_simulations_table():
    results = Federation(exact("survival"), PARTS).together()
    summary, folder = simulate(PARTS, None, exact("survival"))
    for name, result in results.items():
        own = sheet(result.folder, name, "coefficients")
        pd.testing.assert_frame_equal(own, sheet(folder, name, "coefficients"), rtol=1e-9)
        assert result.metrics == pytest.approx(summary["metrics"])
        assert "Hazard ratio" in (result.folder / "report.html").read_text()
        hanse.verify(result.folder)


@pytest.mark.parametrize(
    "moment", [(5, "Evaluate"), (2, "Fitted"), slow((2, "Concluded")), slow((2, "Countersigned"))]
)
def test_a_crash_resumes_to_the_unbroken_table(moment):
    with pytest.raises(RunError, match="the power failed"):
        simulate(PARTS, None, exact("binary"), "run", tap=crash_at(*moment))
    summary, table = fit(PARTS, exact("binary"), out="run", resume=True)
    expected, unbroken = fit(PARTS, exact("binary"))
    pd.testing.assert_frame_equal(table, unbroken)
    assert [one["loss"] for one in summary["history"]] == [
        one["loss"] for one in expected["history"]
    ]
    hanse.verify("run")


def test_the_federated_model_scores_as_the_pooled_one():
    result = hanse.run(exact("regression"), data=PARTS, test=visits(90, 1), compare=True)
    compared = result.summary["comparison"]
    assert compared["pooled"] == pytest.approx(result.metrics, rel=1e-6)


def test_sgd_says_when_it_has_not_converged():
    def warnings(rounds, rate):
        keys = {"training.rounds": rounds, "training.learning_rate": rate} | CLEAR
        return " ".join(simulate(PARTS, keys, exact("regression"))[0]["warnings"])

    assert "SGD had not converged after 16 rounds" in warnings(16, 0.01)
    assert "converged" not in warnings(64, 0.2)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_party_on_its_own_reaches_the_optimum_of_scikit_learn(task):
    """Votes and transfer fit their linear models in this way."""
    result = hanse.run(exact(task), data=PARTS, overrides=CLEAR, quiet=True)
    header, _ = storage.read_tensors(result.folder / "a/model.safetensors", model_file.Header)
    schema = header.preprocessing
    rows, _ = sources.read(ROWS, Reading(), "a")
    examples = schema.examples(rows)
    weights = pooled.of_examples(schema, examples, l2=5)
    outputs = LinearLearner(model_file.problem(schema)).predict(weights, examples.inputs)
    inputs = examples.inputs[:].astype(float)
    if task == "regression":
        expected = Ridge(alpha=5).fit(inputs, examples.targets).predict(inputs)
    else:
        fitted = LogisticRegression(C=1 / 5, tol=1e-10).fit(inputs, examples.targets)
        expected = fitted.decision_function(inputs)
    np.testing.assert_allclose(outputs.ravel(), expected.ravel(), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e12])
def test_moments_are_those_of_exact_arithmetic(scale):
    numbers = (np.random.default_rng(0).normal(3, 1, 5000) * scale).round(9)
    rows, _ = sources.read(pd.DataFrame({"x": numbers, "blank": np.nan}), Reading(), "a")
    schema = Schema("binary", [Number("x", 0.0, 1.0), Number("blank", 0.0, 1.0)])
    weighted = replace(rows, weights=np.ones(len(numbers)))
    found = joint_statistics.moments(schema, rows)
    assert found == joint_statistics.moments(schema, weighted)
    assert float(found[2]) == pytest.approx(numbers @ numbers, rel=1e-6)
