import numpy as np
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score, root_mean_squared_error

from hanse import tasks
from hanse.tasks.base import ScoredRows

RANDOM = np.random.default_rng(0)


def in_two_parts(name, outputs, targets, unit=1.0):
    task = tasks.named(name)
    first, second = (
        task.tally([ScoredRows(outputs[p], targets[p])]) for p in (np.s_[:99], np.s_[99:])
    )
    return task.score(task.tally([]) + first + second, unit)


@pytest.mark.parametrize(("scale", "shift"), [(0.05, 0), (1, 0), (10, 0), (1, -6)])
def test_auc_from_histograms_is_scikit_learns(scale, shift):
    labels = np.arange(2000) % 2
    logits = (RANDOM.normal(labels - 0.5) * scale + shift).astype("f4")
    scores = in_two_parts("binary", logits[:, None], labels)
    assert scores["auc"] == pytest.approx(roc_auc_score(labels, logits), abs=5e-4)
    assert scores["accuracy"] == accuracy_score(labels, logits > 0)


def test_ties_count_half_and_one_class_has_no_auc():
    logits = np.zeros((200, 1), "f4")
    assert in_two_parts("binary", logits, np.arange(200) % 2)["auc"] == 0.5
    assert in_two_parts("binary", logits, np.zeros(200, int)) == {"accuracy": 1.0}


def test_accuracy_and_rmse_are_exact():
    outputs, labels = RANDOM.normal(size=(300, 3)).astype("f4"), RANDOM.integers(0, 3, 300)
    accuracy = accuracy_score(labels, outputs.argmax(axis=1))
    assert in_two_parts("multiclass", outputs, labels) == {"accuracy": accuracy}
    rmse = in_two_parts("regression", outputs, labels, unit=7)["rmse"]
    assert rmse == pytest.approx(7 * root_mean_squared_error(labels, outputs[:, 0]))
