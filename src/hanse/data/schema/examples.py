"""Rows that have been encoded for a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core import compact
from hanse.core.arrays import Array, Doubles
from hanse.core.compact import Matrix


@dataclass(frozen=True)
class Examples:
    """Holds a model's inputs and their targets.

    With no label, an input is a text or an environment's physics, and every target is zero.
    """

    inputs: Matrix
    targets: Array
    weights: Doubles | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def batch(self, rows: Array) -> tuple[Array, Array]:
        """Return the inputs of those rows, written out, and their targets."""
        return self.inputs[rows], self.targets[rows]

    def take(self, rows: Array) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        return Examples(compact.take(self.inputs, rows), self.targets[rows], weights)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        inputs = compact.concatenate([part.inputs for part in parts])
        weights = [part.weights for part in parts if part.weights is not None]
        targets = np.concatenate([part.targets for part in parts])
        return cls(inputs, targets, np.concatenate(weights) if weights else None)
