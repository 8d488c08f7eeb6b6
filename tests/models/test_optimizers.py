"""Every learner's steps against torch.optim run by hand, and `training.optimizer` in jobs."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import hanse
from hanse.models.gradients import OwnLearner
from hanse.models.learner import Problem, Weights
from hanse.models.linear import LinearLearner
from hanse.models.optimizers import OptimizerConfig
from hanse.models.pytorch import language, neural
from hanse.training import sgd
from tests.models.test_learners import Line
from tests.support import CLEAR, job, patients, simulate, weights

BY_HAND = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
OTHERS = ["momentum", "adam", "adamw"]
PROBLEM = Problem("binary", (5,), 1)
RANDOM = np.random.default_rng(0)
INPUTS, TARGETS = RANDOM.normal(size=(48, 5)).astype("f4"), RANDOM.integers(2, size=48)
BATCHES = list(zip(np.split(INPUTS, 6), np.split(TARGETS, 6), strict=True))
ONE_PARTY = {"a": patients(31).drop(columns="ward")}  # With odd rows, no gradient is zero.
RATE, DECAY, PULL = 0.05, 0.3, 0.7

line, mlp = partial(nn.Linear, 5, 1), partial(neural.mlp, PROBLEM, [4])


class Gated(nn.Module):
    """One layer is used in only some batches, so it often has no gradient."""

    def __init__(self):
        super().__init__()
        self.always, self.sometimes = line(), line()

    def forward(self, inputs):
        return self.always(inputs) + (self.sometimes(inputs) if inputs[0, 0] > 0 else 0)


LEARNERS = {
    "linear": (lambda: LinearLearner(PROBLEM), line),
    "own": (lambda: OwnLearner(Line(), PROBLEM, 0), line),
    "mlp": (lambda: neural.MlpLearner(mlp, PROBLEM, 0), mlp),
    "module": (lambda: neural.TorchLearner(mlp, PROBLEM, 0), mlp),
}


def random_vector(size, seed):
    return np.random.default_rng(seed).normal(size=size).astype("f4")


def by_hand(module, start, name, decay=0.0, anchor=None, frozen_tensors=0):
    vector_to_parameters(torch.tensor(start), module.parameters())
    trained = list(module.parameters())[frozen_tensors:]
    optimizer = BY_HAND[name](trained, lr=RATE, weight_decay=decay)
    for inputs, targets in BATCHES:
        logits = module(torch.tensor(inputs))[:, 0]
        loss = functional.binary_cross_entropy_with_logits(logits, torch.tensor(targets).float())
        if anchor is not None:
            gap = parameters_to_vector(module.parameters()) - torch.tensor(anchor)
            loss = loss + PULL / 2 * gap.square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return parameters_to_vector(module.parameters()).detach().numpy()


@pytest.mark.parametrize("penalised", [False, True])
@pytest.mark.parametrize("name", BY_HAND)
@pytest.mark.parametrize("kind", LEARNERS)
def test_steps_equal_those_of_torch_optim(kind, name, penalised):
    learner, module = (make() for make in LEARNERS[kind])
    start, anchor = (random_vector(learner.sizes()[0], seed) for seed in (1, 2))
    config = OptimizerConfig(RATE, optimizer=name)
    if penalised:
        config = config.with_weight_decay(DECAY).with_proximal_term(anchor, PULL)
    expected = by_hand(module, start, name, *((DECAY, anchor) if penalised else ()))
    for _ in range(2):  # No state may outlast a call, since parties share a learner.
        trained, _ = learner.train(Weights(start, np.zeros(0)), BATCHES, config)
        np.testing.assert_allclose(trained.parameters, expected, atol=1e-5)


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize(("kind", "tensors", "values"), [("mlp", 2, 24), ("own", 1, 5)])
def test_frozen_parameters_neither_step_nor_decay(kind, tensors, values, name):
    learner, module = (make() for make in LEARNERS[kind])
    start = random_vector(learner.sizes()[0], 1)
    config = OptimizerConfig(RATE, frozen=np.arange(len(start)) < values, optimizer=name)
    trained, _ = learner.train(
        Weights(start, np.zeros(0)), BATCHES, config.with_weight_decay(DECAY)
    )
    np.testing.assert_array_equal(trained.parameters[:values], start[:values])
    expected = by_hand(module, start, name, DECAY, frozen_tensors=tensors)
    np.testing.assert_allclose(trained.parameters, expected, atol=1e-5)


@pytest.mark.parametrize("name", BY_HAND)
def test_a_parameter_with_no_gradient_takes_no_step(name):
    assert len({inputs[0, 0] > 0 for inputs, _ in BATCHES}) == 2
    learner = neural.TorchLearner(Gated, PROBLEM, 0)
    start = learner.initial()
    trained, _ = learner.train(start, BATCHES, OptimizerConfig(RATE, optimizer=name))
    expected = by_hand(Gated(), start.parameters, name)
    np.testing.assert_allclose(trained.parameters, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["sgd", "momentum", "adam"])
def test_a_language_models_gradient_is_clipped_before_the_optimizer(name):
    def make():
        module = nn.Sequential(nn.Embedding(4, 30), nn.Linear(30, 4))
        nn.init.normal_(module[1].weight)
        return module

    learner = language.WordLearner(make, ["to", "be"], 0)
    start = learner.initial()
    module = deepcopy(learner.opened(start))
    optimizer = BY_HAND[name](module.parameters(), lr=0.01, weight_decay=0)
    for _ in range(3):
        optimizer.zero_grad()
        logits = module(torch.tensor([language.END, 2, 3]))
        functional.cross_entropy(logits, torch.tensor([2, 3, language.END])).backward()
        assert nn.utils.clip_grad_norm_(module.parameters(), 1.0) > 2
        optimizer.step()
    batches = [(np.array(["to be"], object), np.zeros(1))] * 3
    trained, _ = learner.train(start, batches, OptimizerConfig(0.01, optimizer=name))
    expected = parameters_to_vector(module.parameters()).detach()
    np.testing.assert_allclose(trained.parameters, expected, atol=1e-5)


def test_the_default_trainer_reads_a_dataset_one_batch_at_a_time(tmp_path):
    class OnDisk:
        weights = None

        def __len__(self):
            return len(TARGETS)

        def batch(self, rows):
            assert len(rows) <= 8
            return np.stack([np.load(tmp_path / f"{row}.npy") for row in rows]), TARGETS[rows]

    for row, inputs in enumerate(INPUTS):
        np.save(tmp_path / f"{row}.npy", inputs)
    learner, config = LinearLearner(PROBLEM), OptimizerConfig(RATE)
    loader = sgd.BatchLoader(OnDisk(), partial(sgd.batches, size=8, steps=9, seed=0), lambda: None)
    result = sgd.SgdTrainer(learner, loader, config).train(learner.initial())
    in_memory = [(INPUTS[rows], TARGETS[rows]) for rows in sgd.batch_indices(48, 8, 9, 0)]
    expected, loss = learner.train(learner.initial(), in_memory, config)
    np.testing.assert_array_equal(result.weights.parameters, expected.parameters)
    assert (result.rows, result.loss) == (48, loss)


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_adams_first_step_in_a_job_moves_each_weight_by_the_default_rate(name):
    keys = CLEAR | {"training": {"rounds": 1, "local_steps": 1, "optimizer": name}}
    _, folder = simulate(ONE_PARTY, keys)
    np.testing.assert_allclose(np.abs(weights(folder)), 0.01, rtol=1e-4)


def test_a_jobs_weight_decay_is_decoupled_only_under_adamw():
    def trained(name, decay):
        training = {"rounds": 1, "local_steps": 2, "optimizer": name, "weight_decay": decay}
        return weights(simulate(ONE_PARTY, CLEAR | {"training": training})[1])

    plain = trained("adamw", 0)
    # The second step shrinks weights of 0.01 by the rate times the decay.
    np.testing.assert_allclose(np.abs(trained("adamw", 0.5) - plain), 0.01 * 0.01 * 0.5, rtol=1e-2)
    assert not np.allclose(trained("adam", 0.5), trained("adamw", 0.5), atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "tables"),
    [
        ("swarm", {"training": {"rounds": 2}}),
        ("vote", {}),
        ("transfer", {"method": {"kind": "parameters"}, "data": {"label": "sick", "source": "b"}}),
    ],
)
def test_other_kinds_of_job_train_with_the_optimizer(kind, tables):
    table = {"kind": kind, "data": {"label": "sick"}, **tables}
    data = {
        name: patients(100, seed) for seed, name in enumerate("ab" if "method" in tables else "abc")
    }

    def trained(name):
        keys = {"training.optimizer": name, "training.learning_rate": 0.01}
        return weights(simulate(data, keys, table)[1], "a")

    assert np.abs(trained("adam") - trained("sgd")).max() > 0.01


@pytest.mark.parametrize(
    ("kind", "keys", "part"),
    [
        ("horizontal", {"privacy.epsilon": 1}, "row"),
        ("swarm", {"privacy.epsilon": 1}, "row"),
        (
            "horizontal",
            {"incentives": {"budget": 1, "prices": [1]}, "data.test_fraction": 0.2},
            "contracts",
        ),
        ("horizontal", {"strategy.kind": "scaffold"}, "scaffold"),
        ("horizontal", {"protection.kind": "ckks"}, "ckks"),
        ("horizontal", {"personal.kind": "maml"}, "maml"),
    ],
)
def test_what_needs_plain_steps_refuses_other_optimizers(kind, keys, part):
    table = job(kind=kind, parties={name: {} for name in "abc"})
    hanse.explain(table, overrides=keys)
    for name in OTHERS:
        with pytest.raises(hanse.InputError, match=f'{part}.*training.optimizer = "sgd"'):
            hanse.explain(table, overrides=keys | {"training.optimizer": name})


def test_privacy_for_parties_takes_any_optimizer():
    keys = {"privacy": {"epsilon": 1, "unit": "party"}, "training.optimizer": "adam"}
    hanse.explain(job(parties={name: {} for name in "abc"}), overrides=keys)
