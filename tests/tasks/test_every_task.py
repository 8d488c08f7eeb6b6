"""These hold for every task, so a new one is tested without a change here."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from hanse import tasks
from hanse.tasks.base import LabelSpec, ScoredRows

ROWS = 40


@pytest.fixture(params=tasks.LABELLED)
def case(request):
    task = tasks.supervised(request.param)
    random = np.random.default_rng(0)
    classes = min(task.most_classes, 3)
    label = LabelSpec([*"abc"][:classes])
    targets = task.targets(random.integers(classes or 9, size=ROWS), label)
    return task, random.normal(size=(ROWS, task.outputs(label))), targets


def test_the_gradients_are_those_of_the_loss(case):
    task, outputs, targets = case

    def summed_loss(flat):
        return ROWS * task.loss(flat.reshape(outputs.shape), targets)

    expected = approx_fprime(outputs.ravel(), summed_loss, 1e-7).reshape(outputs.shape)
    losses, gradient = task.losses_and_gradient(outputs, targets)
    loss = losses.sum()
    assert loss == pytest.approx(summed_loss(outputs))
    np.testing.assert_allclose(gradient, expected, atol=1e-4)
    np.testing.assert_allclose(task.derivatives(outputs, targets)[0], expected, atol=1e-4)


def test_torch_has_the_same_loss(case):
    torch = pytest.importorskip("torch")
    task, outputs, targets = case
    loss = task.torch_loss(torch.from_numpy(outputs), torch.from_numpy(targets))
    assert float(loss) == pytest.approx(task.loss(outputs, targets))


def test_the_best_constant_is_where_the_gradient_vanishes(case):
    task, outputs, targets = case
    constant = np.tile(task.best_constant(targets, outputs.shape[1]), (ROWS, 1))
    gradient = task.losses_and_gradient(constant, targets)[1]
    np.testing.assert_allclose(gradient.mean(axis=0), 0, atol=1e-6)


def test_a_row_adds_one_to_a_coarse_tally_however_far_off_it_is(case):
    task, outputs, targets = case
    for row in range(ROWS):
        counts = task.coarse_tally([ScoredRows(10.0 ** (row % 8) * outputs[[row]], targets[[row]])])
        assert len(counts) == task.coarse_size
        assert np.abs(counts).sum() == pytest.approx(1)
