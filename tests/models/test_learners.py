import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch import nn

import hanse
from hanse.core.errors import InputError
from hanse.models import building, catalogue
from hanse.models.gradients import OwnLearner
from hanse.models.learner import Problem, Weights
from hanse.models.linear import LinearLearner
from hanse.models.optimizers import OptimizerConfig
from hanse.models.pytorch import neural
from hanse.models.pytorch.neural import TorchLearner
from tests.support import clinics, job, weights

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(12, 4)).astype("f4")
BINARY = Problem("binary", (4,), 1)


@pytest.mark.parametrize(
    ("problem", "targets"),
    [
        (BINARY, RANDOM.integers(0, 2, 12)),
        (Problem("multiclass", (4,), 3), RANDOM.integers(0, 3, 12)),
        (Problem("regression", (4,), 1), RANDOM.normal(size=12).astype("f4")),
    ],
)
def test_numpy_steps_match_autograd(problem, targets):
    ours = LinearLearner(problem)
    theirs = TorchLearner(lambda: nn.Linear(4, problem.outputs), problem, seed=0)
    start, batches = theirs.initial(), [(INPUTS[:5], targets[:5]), (INPUTS[5:], targets[5:])]
    (a, a_loss), (b, b_loss) = (
        m.train(start, batches, OptimizerConfig(0.3, 0.1)) for m in (ours, theirs)
    )
    assert np.abs(a.parameters - start.parameters).max() > 0.01
    np.testing.assert_allclose(a.parameters, b.parameters, atol=1e-6)
    np.testing.assert_allclose(ours.predict(a, INPUTS), theirs.predict(b, INPUTS), atol=1e-5)
    assert a_loss == pytest.approx(b_loss, rel=1e-5)


def test_huge_logits_give_a_finite_loss():
    weights = Weights(np.full(5, 1e4, "f4"), np.zeros(0))
    trained, loss = LinearLearner(BINARY).train(
        weights, [(INPUTS, np.ones(12, int))], OptimizerConfig(0.1)
    )
    assert np.isfinite([loss, *trained.parameters]).all()


def test_the_seed_alone_decides_the_start_and_the_dropout():
    def make():
        return nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))

    def trained(start, step):
        learner = TorchLearner(make, BINARY, start)
        batches = [(INPUTS, np.ones(12, int))]
        return learner.train(learner.initial(), batches, OptimizerConfig(0.1, seed=step))[
            0
        ].parameters

    state = torch.get_rng_state()
    assert (trained(1, 1) == trained(1, 1)).all()
    assert (trained(1, 1) != trained(1, 2)).any()
    assert (trained(1, 1) != trained(2, 1)).any()
    assert torch.equal(state, torch.get_rng_state())


class Dawdling(nn.Module):
    """It draws when it is built and when it trains, and lets other threads run between draws."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 8)
        time.sleep(0.005)
        self.last = nn.Linear(8, 1)

    def forward(self, rows):
        hidden = nn.functional.dropout(self.first(rows), training=self.training)
        time.sleep(0.005)
        return self.last(nn.functional.dropout(hidden, training=self.training))


@pytest.mark.parametrize("disturbance", ["building", "training", "clipping"])
def test_a_learner_in_another_thread_changes_neither_the_start_nor_the_dropout(disturbance):
    batch = INPUTS, np.ones(12, int)
    config = OptimizerConfig(0.1)

    def trained():
        learner = TorchLearner(Dawdling, BINARY, seed=1)
        return learner.train(learner.initial(), [batch] * 5, config)[0].parameters

    other = TorchLearner(Dawdling, BINARY, seed=2)
    start = other.initial()
    disturb = {
        "building": lambda: TorchLearner(Dawdling, BINARY, seed=3),
        "training": lambda: other.train(start, [batch], config),
        "clipping": lambda: other.clipped(start, batch, 1.0),
    }[disturbance]
    has_begun, is_over = Event(), Event()

    def keep_disturbing():
        while not is_over.wait(0.001):
            disturb()
            has_begun.set()

    alone = trained()
    with ThreadPoolExecutor(1) as pool:
        disturbing = pool.submit(keep_disturbing)
        try:
            assert has_begun.wait(60)
            beside = trained()
        finally:
            is_over.set()
    disturbing.result()
    np.testing.assert_array_equal(beside, alone)


def test_the_signature_tells_frozen_layers_apart_and_nothing_else():
    def signature(seed, frozen):
        def make():
            return nn.Sequential(nn.Linear(4, 4).requires_grad_(not frozen), nn.Linear(4, 1))

        return TorchLearner(make, BINARY, seed).signature()

    assert signature(1, frozen=False) == signature(2, frozen=False)
    assert signature(1, frozen=True) != signature(2, frozen=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(5, 1), r"fails on a batch of shape \(2, 4\)"),
        (lambda: nn.Linear(4, 3), r"gives \(2, 3\), not \(2, 1\)"),
        (lambda: nn.Linear(4, 1).requires_grad_(False), "no parameter to train"),
        (lambda: nn.Linear(4, 1).bfloat16(), "bfloat16"),
        (dict, "not a module"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        TorchLearner(make, BINARY, 0)


def test_a_network_past_the_limit_is_refused_before_it_is_allocated():
    with pytest.raises(InputError, match="the limit is 250,000,000"):
        building.build(catalogue.Mlp(hidden=(10**6, 10**6)), BINARY, 0, catalogue.Permit())


class Line:
    def start(self, random):
        return {"weight": np.zeros((1, 5)), "bias": np.zeros(1)}

    def outputs(self, parameters, inputs):
        return inputs @ parameters["weight"].T + parameters["bias"]

    def gradient(self, parameters, inputs, targets):
        errors = expit(self.outputs(parameters, inputs)[:, 0]) - targets
        return 0.5, {"weight": [errors @ inputs / len(errors)], "bias": [errors.mean()]}


class Lopsided(Line):
    def gradient(self, parameters, inputs, targets):
        return 0.5, {"weight": np.zeros(5)}


def own_run(name, keys):
    factory = f"{__name__}:{name}"
    model = {"kind": "learner", "factory": factory} if name else {"kind": "linear"}
    table = job(model=model, parties={name: {} for name in "abc"})
    given = {"overrides": keys | {"training.learning_rate": 0.3}, "quiet": True}
    return hanse.run(table, data=clinics(), local={"allow_models": [factory]}, **given)


@pytest.mark.parametrize("keys", [{}, {"strategy.kind": "scaffold"}, {"compression.kind": "topk"}])
def test_a_users_own_logistic_regression_equals_ours(keys):
    own, ours = own_run("Line", keys), own_run("", keys)
    np.testing.assert_allclose(weights(own.folder), weights(ours.folder), atol=1e-5)


def test_a_users_own_learner_is_clipped_row_by_row():
    random = np.random.default_rng(0)
    batch = random.normal(size=(9, 5)).astype(np.float32), random.integers(2, size=9)
    problem = Problem("binary", (5,), 1)
    own, ours = OwnLearner(Line(), problem, 0), LinearLearner(problem)
    sums = [one.clipped(one.initial(), batch, 1.0) for one in (own, ours)]
    np.testing.assert_allclose(*sums, atol=1e-4)


def test_a_wrong_gradient_is_named_before_training():
    with pytest.raises(hanse.InputError, match=r"gradient\(\) must give.*'bias': \(1,\)"):
        own_run("Lopsided", {})


@pytest.mark.parametrize(("task", "outputs"), [("binary", 1), ("multiclass", 3), ("regression", 1)])
@pytest.mark.parametrize("hidden", [(), (7, 5)])
def test_steps_by_hand_equal_autograds(task, outputs, hidden):
    random, problem = np.random.default_rng(0), Problem(task, (1, 2, 3), outputs)
    kinds = neural.MlpLearner, neural.TorchLearner
    by_hand, plain = (kind(lambda: neural.mlp(problem, hidden), problem, 0) for kind in kinds)
    targets = random.integers(max(outputs, 2), size=(4, 9))
    targets = targets.astype(np.float32) if task == "regression" else targets
    batches = list(zip(random.normal(size=(4, 9, 1, 2, 3)).astype("f4"), targets, strict=True))
    size = plain.sizes()[0]
    frozen = (np.arange(size) >= 49) & (np.arange(size) < 89)  # the second layer, if there is one
    descent = OptimizerConfig(0.2, 0.1, offset=random.normal(size=size).astype("f4"), frozen=frozen)
    ours, theirs = (one.train(one.initial(), batches, descent) for one in (by_hand, plain))
    np.testing.assert_allclose(ours[0].parameters, theirs[0].parameters, atol=1e-5)
    assert ours[1] == pytest.approx(theirs[1], rel=1e-5)
