"""Training several parties at once, with their weights and batches stacked along a first axis.

A small model's step is mostly the overhead of its calls, which the parties of a stack share. A
party that trains alone is a stack of one, so it gets the same weights either way.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from hanse.core.arrays import Array, Doubles, Floats
from hanse.models.learner import Batch, Weights
from hanse.models.optimizers import OptimizerConfig
from hanse.tasks import Supervised


class Turn(NamedTuple):
    """The arguments of one party's call of `Learner.train`."""

    weights: Weights
    batches: Iterable[Batch]
    config: OptimizerConfig


@runtime_checkable
class StackingLearner(Protocol):
    def train_stack(self, turns: Sequence[Turn]) -> list[tuple[Weights, float]]:
        """Take several parties' steps of plain SGD, and give what `Learner.train` gives each.

        Their batches must have the same sizes in turn, and their optimizers the same `likeness`.
        """


def likeness(config: OptimizerConfig) -> Hashable:
    """Give what the optimizers of one stack have in common. Each has its own seed and offset."""
    frozen = None if config.frozen is None else config.frozen.tobytes()
    return config.learning_rate, config.weight_decay, config.offset is None, frozen


def batches(turns: Sequence[Turn]) -> Iterator[tuple[list[Floats], Array]]:
    """Yield each step's inputs as rows x values for each party, and all their targets in a row."""
    for step in zip(*(turn.batches for turn in turns), strict=True):
        inputs = [np.ascontiguousarray(one, np.float32).reshape(len(one), -1) for one, _ in step]
        yield inputs, np.concatenate([targets for _, targets in step])


def products(lefts: Iterable[Floats], rights: Iterable[Floats], room: Floats) -> Floats:
    """Multiply each party's two matrices into its part of the room, with no copy to stack them."""
    for left, right, product in zip(lefts, rights, room, strict=True):
        np.matmul(left, right, out=product)
    return room


def offsets(turns: Sequence[Turn]) -> Array | None:
    """Give the optimizers' offsets as parties x parameters, if they have any."""
    found = [turn.config.offset for turn in turns if turn.config.offset is not None]
    return np.stack(found) if found else None


def losses_and_slopes(task: Supervised, outputs: Array, targets: Array) -> tuple[Doubles, Array]:
    """Give each party's summed loss, and the derivatives by outputs of parties x rows x values."""
    losses, slopes = task.losses_and_gradient(outputs.reshape(len(targets), -1), targets)
    return losses.reshape(len(outputs), -1).sum(axis=1), slopes.reshape(outputs.shape)
