"""Each strategy against its paper's formulas, worked out here for a linear regression."""

from itertools import permutations

import numpy as np
import pytest

from hanse.data.schema import Examples
from hanse.training.parts.augmentation import augmented
from hanse.training.parts.strategies import FedAvg
from tests.support import CLEAR, job, simulate, tensors, under

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 20, 2)) + np.arange(3)[:, None, None]
Y = X @ [1, -2] + RANDOM.normal(size=(3, 20)) + np.array([[0], [3], [-3]])
DATA = {name: (x, y) for name, x, y in zip("abc", X, Y, strict=True)}
ROUNDS, STEPS, RATE = 4, 3, 0.1

ROWS = np.dstack([(X - X.mean(axis=(0, 1))) / X.std(axis=(0, 1)), np.ones((3, 20))])
TARGETS = (Y - Y.mean()) / Y.std()


def gradient(party, w):
    return ROWS[party].T @ (ROWS[party] @ w - TARGETS[party]) / 20


def descend(party, start, extra=lambda w: 0, steps=STEPS):
    w = start
    for _ in range(steps):
        w = w - RATE * (gradient(party, w) + extra(w))
    return w


def trained(keys, party="a", file="model"):
    training = {"rounds": ROUNDS, "local_steps": STEPS, "learning_rate": RATE}
    _, folder = simulate(DATA, CLEAR | keys, job(data={"task": "regression"}, training=training))
    found = tensors(folder, party, file)
    return np.append(found["weight"], found["bias"])


def mean_change(x, extra=lambda w: 0):
    return np.mean([descend(party, x, extra) for party in range(3)], axis=0) - x


def test_fedprox():
    x = np.zeros(3)
    for _ in range(ROUNDS):
        x = x + mean_change(x, lambda w, x=x: 2 * (w - x))
    np.testing.assert_allclose(trained({"strategy": {"kind": "fedprox", "mu": 2}}), x, atol=1e-5)


@pytest.mark.parametrize("keys", [{}, under("masked"), under("paillier")])
def test_scaffold(keys):
    x, c, own = np.zeros(3), np.zeros(3), np.zeros((3, 3))
    for _ in range(ROUNDS):
        ends = np.array([descend(i, x, lambda _, i=i, c=c, own=own: c - own[i]) for i in range(3)])
        new = own - c + (x - ends) / (STEPS * RATE)
        x, c, own = ends.mean(axis=0), c + (new - own).mean(axis=0), new
    np.testing.assert_allclose(trained({"strategy.kind": "scaffold"} | keys), x, atol=1e-5)
    assert np.abs(trained({}) - x).max() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        {"training.learning_rate_decay": 0.995},
        {"training.spare_parties": 1},
        {"simulate.dropout": 0.1, "protection.kind": "masked", "training.parties_per_round": 3},
    ],
)
def test_scaffold_settles_where_all_gradients_cancel_whichever_changes_count(more):
    keys = {"strategy.kind": "scaffold", "training.rounds": 70, "training.parties_per_round": 2}
    best = np.linalg.lstsq(np.vstack(ROWS), TARGETS.ravel())[0]
    np.testing.assert_allclose(trained(keys | more), best, atol=5e-3)


def test_scaffold_weighs_parties_by_their_rows_however_many_steps_each_takes():
    rows = np.linspace(-1, 1, 8)[:, None]
    data = {"a": (np.tile(rows, (8, 1)), np.tile(rows[:, 0], 8)), "b": (rows, -rows[:, 0])}
    keys = CLEAR | {"strategy.kind": "scaffold", "data": {"task": "regression"}}
    keys["training"] = {"rounds": 60, "batch_size": 8, "learning_rate": 0.02}
    assert tensors(simulate(data, keys)[1])["weight"] == pytest.approx(7 / 9, abs=0.03)


def test_momentum():
    x, m = np.zeros(3), 0
    for _ in range(ROUNDS):
        m = 0.6 * m + mean_change(x)
        x = x + 0.8 * m
    keys = {"kind": "fedavgm", "momentum": 0.6, "learning_rate": 0.8}
    np.testing.assert_allclose(trained({"strategy": keys}), x, atol=1e-5)


@pytest.mark.parametrize("kind", ["fedadam", "fedyogi"])
def test_adam_and_yogi(kind):
    x, m, v = np.zeros(3), 0, 0.1**2
    for _ in range(ROUNDS):
        m = 0.5 * m + 0.5 * (delta := mean_change(x))
        yogi = v - 0.4 * delta**2 * np.sign(v - delta**2)
        v = 0.6 * v + 0.4 * delta**2 if kind == "fedadam" else yogi
        x = x + 0.2 * m / (np.sqrt(v) + 0.1)
    keys = {"kind": kind, "learning_rate": 0.2, "momentum": 0.5, "second_momentum": 0.6, "tau": 0.1}
    np.testing.assert_allclose(trained({"strategy": keys}), x, atol=1e-5)


def test_fedbuff_takes_the_first_two_and_discounts_the_slow_one():
    """The fast two are due at 1, 2, 3 and 4, and the slow one at 2.5."""
    keys = {"strategy": {"kind": "fedbuff", "buffer": 2}}
    found = trained(keys | {"simulate.slow": {"fraction": 0.3, "factor": 2.5}})

    def expected(slow, first, second):
        def change(party, step):
            return descend(party, x[step]) - x[step]

        x = [np.zeros(3)]
        for step in (0, 1):
            x.append(x[-1] + (change(first, step) + change(second, step)) / 2)
        x.append(x[-1] + (change(slow, 0) / 3**0.5 + change(first, 2)) / 2)
        return x[-1] + (change(second, 2) / 2**0.5 + change(first, 3)) / 2

    assert min(np.abs(found - expected(*roles)).max() for roles in permutations(range(3))) < 1e-5


def test_ditto_and_fine_tuning():
    x, v = np.zeros(3), np.zeros(3)
    for _ in range(ROUNDS):
        v = descend(1, v, lambda w, x=x: 0.5 * (w - x))
        x = x + mean_change(x)
    ditto = trained({"personal": {"kind": "ditto", "pull": 0.5, "epochs": 1}}, "b", "personal")
    np.testing.assert_allclose(ditto, descend(1, v, lambda w: 0.5 * (w - x), 1), atol=1e-5)
    tuned = trained({"personal.epochs": 5}, "b", "personal")
    np.testing.assert_allclose(tuned, descend(1, x, steps=5), atol=1e-5)


def test_first_order_meta_learning():
    x = np.zeros(3)
    for _ in range(ROUNDS):
        ends = [x] * 3
        for _ in range(2):  # pairs of the three batches
            ends = [w - RATE * gradient(i, w - RATE * gradient(i, w)) for i, w in enumerate(ends)]
        x = np.mean(ends, axis=0)
    np.testing.assert_allclose(trained({"personal.kind": "maml"}), x, atol=1e-5)


def augment(inputs, targets, **keys):
    examples = Examples(inputs.astype("f4"), targets)
    return next(augmented([(examples.inputs, targets)], examples, FedAvg(**keys), 0))


def test_balance_draws_each_class_as_often():
    labels = np.repeat([0, 2], [3900, 100])
    inputs, targets = augment(labels[:, None], labels, balance=True)
    assert (inputs[:, 0] == targets).all()
    assert (targets == 2).mean() == pytest.approx(0.5, abs=0.03)


def test_mixup_has_the_papers_expected_label():
    """With the labels as inputs, a blend's label is on average the blend itself."""
    labels = np.arange(40_000) % 2
    inputs, targets = augment(labels[:, None], labels, mixup=2)
    for low in (0.1, 0.3, 0.7):
        near = (inputs[:, 0] > low) & (inputs[:, 0] < low + 0.1)
        assert targets[near].mean() == pytest.approx(low + 0.05, abs=0.04)


def test_images_are_shifted_and_mirrored():
    images = np.zeros((400, 1, 7, 9))
    images[:, 0, 3, 2] = 1
    moved, _ = augment(images, np.zeros(400, int), shift=1, flip=True)
    places = {tuple(np.argwhere(image[0])[0]) for image in moved}
    assert places == {(down, across) for down in (2, 3, 4) for across in (1, 2, 3, 5, 6, 7)}
