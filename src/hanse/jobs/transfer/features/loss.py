"""The loss of Liu et al., "A Secure Federated Transfer Learning Framework" (2020), for both sides.

The source's rows map to a, and the target's to b, in a space with a dimension for each output. With
y a label as 2 or -2 for each class, less its mean, the translator is P = mean of y a^T over all the
source's rows, and a target's row scores P b. To second order, the logistic loss is |P b - y|^2 / 8:

    L = sum over labelled rows of |P b - y|^2 / 8  +  gamma / 2 sum over common rows of |a - b|^2

with a penalty on each network. All that joins the parties is the inner product of two matrices:

    the source's     P^T P / 8        -P / 4                        -(y^T P / 4 + gamma a^T)
    the target's     sum of b b^T     sum of y b^T, its own labels   b^T, for each common row

So each side's slopes are a mixing of the other's matrix. Beyond the paper, the source first fits
its own labels and is then held near that fit, and any labels of the target's count too. It adds
noise to y and a of the common rows, once. If it has too many inputs for those rows, it follows only
the leading components of a - b.
"""

from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Array, Doubles
from hanse.jobs.transfer.features.network import Network
from hanse.jobs.transfer.settings import Features

PROXIMAL_WEIGHT = 0.3
_OWN_STEPS = 60  # for each hidden layer


def coded(labels: Array, outputs: int) -> Doubles:
    return np.where(labels[:, None] == (np.arange(outputs) if outputs > 1 else 1), 2.0, -2.0)


@dataclass
class Objective:
    settings: Features
    network: Network
    inputs: Doubles
    """The common rows come first."""
    common: int
    labels: Doubles
    """Of the source's rows. Or of the target's, after the common ones."""

    def matrix(self) -> Doubles:
        raise NotImplementedError

    def mixing(self) -> Doubles:
        """Times the other's matrix, the slopes of the inner product at each row's outputs."""
        raise NotImplementedError

    def own_terms(self) -> tuple[float, Doubles]:
        """Its own terms of the loss, and their slopes."""
        raise NotImplementedError

    def step(self, joint: list[Doubles], curvature: float) -> None:
        """Takes the inner product's gradient, and how sharply that can curve."""
        own = self.network.gradient(self.inputs, self.own_terms()[1])
        gradient = [a + b for a, b in zip(joint, own, strict=True)]
        each = self._curvature(curvature) + self._aligned[:, 0]
        self.network.descend(self.inputs, gradient, each, self._penalty)

    def _curvature(self, others: float) -> float:
        return others

    @property
    def _penalty(self) -> float:
        return self.settings.l2 * len(self.inputs[0])

    @property
    def _aligned(self) -> Doubles:
        return np.where(
            np.arange(len(self.inputs))[:, None] < self.common, self.settings.alignment, 0
        )

    def _usual(self, outputs: Doubles) -> float:
        return (
            float((self._aligned * outputs**2).sum() + self._penalty * self.network.squares()) / 2
        )


@dataclass
class SourceObjective(Objective):
    blur: Doubles | float = 0.0
    """The noise on the common rows' labels, and then that on their representations."""
    most_inputs: int | None = None

    def __post_init__(self) -> None:
        """Fit its own labels, and whiten the outputs: then P b is a least-squares estimate."""
        network, inputs, ones = self.network, self.inputs, np.ones(len(self.inputs))
        for _ in range(1 + _OWN_STEPS * (len(network.layers) - 1)):
            gradient = network.gradient(inputs, network(inputs) - self.labels)
            network.descend(inputs, gradient, ones, self._penalty)
        sizes, axes = np.linalg.eigh((fitted := network(inputs)).T @ fitted / len(inputs))
        kept = sizes > 1e-6 * sizes.max()
        network.layers[-1] = (
            network.layers[-1] @ axes[:, kept] / sizes[kept] ** 0.5 @ axes[:, kept].T
        )
        self._held = network(inputs)
        label_blur, self._blur = np.broadcast_to(self.blur, (2, *self.labels[: self.common].shape))
        self._told = self.labels[: self.common] + label_blur
        self._projector = np.eye(self.common)
        if self.most_inputs and inputs.shape[1] > self.most_inputs:
            leading = np.linalg.svd(inputs[: self.common], full_matrices=False)[0]
            self._projector = leading[:, : self.most_inputs] @ leading[:, : self.most_inputs].T

    def translator(self) -> Doubles:
        return self.labels.T @ self.network(self.inputs) / len(self.inputs)

    def matrix(self) -> Doubles:
        translator, common = self.translator(), self.network(self.inputs[: self.common])
        pulls = self._told @ translator / 4 + self.settings.alignment * (common + self._blur)
        return np.vstack([translator.T @ translator / 8, -translator / 4, -pulls])

    def mixing(self) -> Doubles:
        shares = self.labels / len(self.inputs) / 4
        pulls = shares @ self._told.T
        pulls[: self.common] += self.settings.alignment * self._projector
        return np.hstack([shares @ self.translator(), -shares, -pulls])

    def own_terms(self) -> tuple[float, Doubles]:
        outputs = self.network(self.inputs)
        moved, labels = outputs - self._held, np.square(self._told).sum() / 8
        outputs[: self.common] += self._blur
        loss = self._usual(outputs) + labels + PROXIMAL_WEIGHT * np.square(moved).sum() / 2
        outputs[: self.common] = self._projector @ outputs[: self.common]
        return float(loss), self._aligned * outputs + PROXIMAL_WEIGHT * moved

    def _curvature(self, others: float) -> float:
        spread = np.linalg.norm(self.labels, 2) ** 2 / len(self.inputs)
        return float(PROXIMAL_WEIGHT + others * spread / len(self.inputs) / 8)


@dataclass
class TargetObjective(Objective):
    def matrix(self) -> Doubles:
        outputs = self.network(self.inputs)
        common, own = np.split(outputs, [self.common])
        return np.vstack([outputs.T @ outputs, self.labels.T @ own, common])

    def mixing(self) -> Doubles:
        labels = np.pad(self.labels, ((self.common, 0), (0, 0)))
        return np.hstack([2 * self.network(self.inputs), labels, np.eye(len(labels), self.common)])

    def own_terms(self) -> tuple[float, Doubles]:
        outputs = self.network(self.inputs)
        return self._usual(outputs) + float(
            np.square(self.labels).sum()
        ) / 8, self._aligned * outputs
