import numpy as np
import pytest
import torch

from hanse.jobs.transfer.features.loss import PROXIMAL_WEIGHT, SourceObjective, TargetObjective
from hanse.jobs.transfer.features.network import Network
from hanse.jobs.transfer.settings import Features

KEYS, COMMON = Features(alignment=0.7, l2=0.4), 7


def sides(hidden, outputs):
    random = np.random.default_rng(0)

    def side(kind, rows, width, labelled):
        network = Network.initial([width, *hidden, outputs], random)
        inputs, labels = random.normal(size=(rows, width)), random.normal(size=(labelled, outputs))
        made = kind(KEYS, network, inputs, COMMON, labels)
        network.layers[:] = [layer + random.normal(0, 0.3, layer.shape) for layer in network.layers]
        return made

    return side(SourceObjective, 20, 5, 20), side(TargetObjective, 11, 4, 11 - COMMON)


def by_autograd(source, target):
    """The loss as the docs state it."""
    layers = [
        [torch.tensor(w, requires_grad=True) for w in s.network.layers] for s in (source, target)
    ]

    def mapped(side, weights):
        rows = torch.tensor(side.inputs)
        for layer in weights[:-1]:
            rows = torch.tanh(rows @ layer[:-1] + layer[-1])
        return rows @ weights[-1][:-1] + weights[-1][-1]

    a, b = mapped(source, layers[0]), mapped(target, layers[1])
    translator = torch.tensor(source.labels).T @ a / len(a)
    labels = torch.tensor(np.vstack([source.labels[:COMMON], target.labels]))
    loss = ((b @ translator.T - labels) ** 2).sum() / 8
    loss += KEYS.alignment / 2 * (a[:COMMON] - b[:COMMON]).square().sum()
    loss += PROXIMAL_WEIGHT / 2 * (a - torch.tensor(source._anchor)).square().sum()
    loss += (
        KEYS.l2
        / 2
        * sum(n * w.square().sum() for n, ws in zip((5, 4), layers, strict=True) for w in ws)
    )
    loss.backward()
    return loss.item(), [[w.grad.numpy() for w in weights] for weights in layers]


@pytest.mark.parametrize("hidden", [[], [6], [3, 4]])
@pytest.mark.parametrize("outputs", [1, 3])
def test_the_loss_and_both_gradients_are_autograds(hidden, outputs):
    both = sides(hidden, outputs)
    loss, expected = by_autograd(*both)
    joint = (both[0].matrix() * both[1].matrix()).sum()
    assert joint + sum(side.own_terms()[0] for side in both) == pytest.approx(loss)
    for own, other, gradient in zip(both, both[::-1], expected, strict=True):
        *inner, last = own.network.mixed(own.inputs, own.mixing())
        products = [matrix.T @ other.matrix().ravel() for matrix in inner] + [
            last.T @ other.matrix()
        ]
        alone = own.network.gradient(own.inputs, own.own_terms()[1])
        for parts in zip(products, alone, own.network.layers, gradient, strict=True):
            found = (
                parts[0].reshape(parts[1].shape)
                + parts[1]
                + KEYS.l2 * own.inputs.shape[1] * parts[2]
            )
            np.testing.assert_allclose(found, parts[3], atol=1e-10)
