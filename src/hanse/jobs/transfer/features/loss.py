"""The loss is that of Liu et al., "A Secure Federated Transfer Learning Framework" (2020).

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
"""The source's outputs are held near its own first fit with this weight."""
_OWN_STEPS = 60
"""The source's first fit takes so many steps for each hidden layer."""


def coded(labels: Array, outputs: int) -> Doubles:
    """Code each label as 2 for its class and -2 for every other."""
    return np.where(labels[:, None] == (np.arange(outputs) if outputs > 1 else 1), 2.0, -2.0)


@dataclass
class Objective:
    """This is one party's part of the loss, with the network that it trains."""

    settings: Features
    network: Network
    inputs: Doubles
    """The common rows come first."""
    common: int
    labels: Doubles
    """These are the labels of the source's rows, or of the target's after the common ones."""

    def matrix(self) -> Doubles:
        """Give this party's matrix in the inner product."""
        raise NotImplementedError

    def mixing(self) -> Doubles:
        """Give what turns the other's matrix into the inner product's slopes at each output."""
        raise NotImplementedError

    def own_terms(self) -> tuple[float, Doubles]:
        """Give the terms of the loss that need no other party, and their slopes."""
        raise NotImplementedError

    def step(self, joint: list[Doubles], curvature: float) -> None:
        """Take a step, given the inner product's gradient and how sharply that can curve."""
        local = self.network.gradient(self.inputs, self.own_terms()[1])
        gradient = [a + b for a, b in zip(joint, local, strict=True)]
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

    def _regularisers(self, outputs: Doubles) -> float:
        """Give this party's square in the alignment term, and the penalty on its weights."""
        return (
            float((self._aligned * outputs**2).sum() + self._penalty * self.network.squares()) / 2
        )


@dataclass
class SourceObjective(Objective):
    """This is the source's part of the loss."""

    noise: Doubles | float = 0.0
    """This has the noise on the common rows' labels, and then that on their representations."""
    most_inputs: int | None = None

    def __post_init__(self) -> None:
        """Fit its own labels, and whiten the outputs: then P b is a least-squares estimate."""
        network = self.network
        inputs = self.inputs
        ones = np.ones(len(self.inputs))
        for _ in range(1 + _OWN_STEPS * (len(network.layers) - 1)):
            gradient = network.gradient(inputs, network(inputs) - self.labels)
            network.descend(inputs, gradient, ones, self._penalty)
        fitted = network(inputs)
        sizes, axes = np.linalg.eigh(fitted.T @ fitted / len(inputs))
        kept = sizes > 1e-6 * sizes.max()
        network.layers[-1] = (
            network.layers[-1] @ axes[:, kept] / sizes[kept] ** 0.5 @ axes[:, kept].T
        )
        self._anchor = network(inputs)
        label_noise, self._representation_noise = np.broadcast_to(
            self.noise, (2, *self.labels[: self.common].shape)
        )
        self._noisy_labels = self.labels[: self.common] + label_noise
        self._projector = np.eye(self.common)
        if self.most_inputs and inputs.shape[1] > self.most_inputs:
            leading = np.linalg.svd(inputs[: self.common], full_matrices=False)[0]
            self._projector = leading[:, : self.most_inputs] @ leading[:, : self.most_inputs].T

    def translator(self) -> Doubles:
        return self.labels.T @ self.network(self.inputs) / len(self.inputs)

    def matrix(self) -> Doubles:
        translator = self.translator()
        common = self.network(self.inputs[: self.common])
        pulls = self._noisy_labels @ translator / 4 + self.settings.alignment * (
            common + self._representation_noise
        )
        return np.vstack([translator.T @ translator / 8, -translator / 4, -pulls])

    def mixing(self) -> Doubles:
        shares = self.labels / len(self.inputs) / 4
        pulls = shares @ self._noisy_labels.T
        pulls[: self.common] += self.settings.alignment * self._projector
        return np.hstack([shares @ self.translator(), -shares, -pulls])

    def own_terms(self) -> tuple[float, Doubles]:
        outputs = self.network(self.inputs)
        moved = outputs - self._anchor
        labels = np.square(self._noisy_labels).sum() / 8
        outputs[: self.common] += self._representation_noise
        loss = self._regularisers(outputs) + labels + PROXIMAL_WEIGHT * np.square(moved).sum() / 2
        outputs[: self.common] = self._projector @ outputs[: self.common]
        return float(loss), self._aligned * outputs + PROXIMAL_WEIGHT * moved

    def _curvature(self, others: float) -> float:
        spread = np.linalg.norm(self.labels, 2) ** 2 / len(self.inputs)
        return float(PROXIMAL_WEIGHT + others * spread / len(self.inputs) / 8)


@dataclass
class TargetObjective(Objective):
    """This is the target's part of the loss."""

    def matrix(self) -> Doubles:
        outputs = self.network(self.inputs)
        common, labelled = np.split(outputs, [self.common])
        return np.vstack([outputs.T @ outputs, self.labels.T @ labelled, common])

    def mixing(self) -> Doubles:
        labels = np.pad(self.labels, ((self.common, 0), (0, 0)))
        return np.hstack([2 * self.network(self.inputs), labels, np.eye(len(labels), self.common)])

    def own_terms(self) -> tuple[float, Doubles]:
        outputs = self.network(self.inputs)
        loss = self._regularisers(outputs) + float(np.square(self.labels).sum()) / 8
        return loss, self._aligned * outputs
