"""This small network has tanh between its layers, and its derivatives are written out.

Autograd would need the other party's numbers in the clear. Here a gradient is a matrix of this
party's, which the encrypted product then applies to those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hanse.core.arrays import Doubles


@dataclass
class Network:
    layers: list[Doubles]
    """Each layer is inputs x units, with a last row for the bias."""

    @classmethod
    def initial(cls, sizes: Sequence[int], random: np.random.Generator) -> "Network":
        hidden = [random.normal(0, a**-0.5, (a + 1, b)) for a, b in pairwise(sizes[:-1])]
        return cls([*hidden, np.zeros((sizes[-2] + 1, sizes[-1]))])

    def __call__(self, inputs: Doubles) -> Doubles:
        return self.activations(inputs)[-1] @ self.layers[-1]

    def before(self, basis: Doubles | None) -> "Network":
        """Give the network that does with x what this one does with x @ basis."""
        if basis is None:
            return self
        first, *rest = self.layers
        return Network([np.vstack([basis @ first[:-1], first[-1]]), *rest])

    def activations(self, inputs: Doubles) -> list[Doubles]:
        """Give what each layer multiplies."""
        ones = np.ones(len(inputs))
        result = [np.column_stack([inputs, ones])]
        for layer in self.layers[:-1]:
            result.append(np.column_stack([np.tanh(result[-1] @ layer), ones]))
        return result

    def gradient(self, inputs: Doubles, slopes: Doubles) -> list[Doubles]:
        """Give each layer's gradient, for a loss that has these slopes at the outputs."""
        activations = self.activations(inputs)
        return [
            a.T @ b
            for a, b in zip(activations, self._backpropagate(activations, slopes), strict=True)
        ]

    def mixed(self, inputs: Doubles, mixing: Doubles) -> Iterator[Doubles]:
        """Yield a matrix for each layer whose transpose, times V, is the layer's gradient.

        That holds for slopes of `mixing @ V`. For a hidden layer V is flattened, and so is the
        gradient.
        """
        activations = self.activations(inputs)
        outputs = self.layers[-1].shape[1]
        units = np.broadcast_to(np.eye(outputs)[:, None], (outputs, len(inputs), outputs))
        for before, after in zip(
            activations[:-1], self._backpropagate(activations, units), strict=False
        ):
            each = [
                mixing.T @ (before[:, :, None] * one[:, None]).reshape(len(one), -1)
                for one in after
            ]
            yield np.stack(each, axis=1).reshape(-1, each[0].shape[1])
        yield mixing.T @ activations[-1]

    def descend(
        self, inputs: Doubles, gradient: Sequence[Doubles], curvature: Doubles, penalty: float
    ) -> None:
        """Take Newton's step for a loss that curves by at most `curvature` at each row's outputs.

        Each layer allows for the most that those above it can magnify, so there is no rate to
        choose.
        """
        gain = float(len(self.layers))
        for at, activations in reversed(list(enumerate(self.activations(inputs)))):
            layer = self.layers[at]
            hessian = gain * (activations.T * curvature) @ activations + penalty * np.eye(
                len(layer)
            )
            self.layers[at] = layer - np.linalg.solve(hessian, gradient[at] + penalty * layer)
            gain *= max(np.linalg.norm(one, 2) for one in (layer, self.layers[at])) ** 2

    def squares(self) -> float:
        return sum(float(np.square(layer).sum()) for layer in self.layers)

    def _backpropagate(self, activations: list[Doubles], slopes: Doubles) -> list[Doubles]:
        """Give the slopes at each layer's product."""
        result = [slopes]
        for layer, inputs in zip(self.layers[:0:-1], activations[:0:-1], strict=True):
            result.append(result[-1] @ layer[:-1].T * (1 - inputs[:, :-1] ** 2))
        return result[::-1]
