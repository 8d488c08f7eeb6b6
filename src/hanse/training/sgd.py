"""Minibatch stochastic gradient descent, the default `Trainer`, with its batches and its rates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice, pairwise
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from hanse import tasks
from hanse.core.arrays import Doubles, Integers
from hanse.data.schema import Schema
from hanse.models.catalogue import Linear, Lora, Model, Own, Policy, Pretrained
from hanse.models.learner import Batch, Learner, Weights
from hanse.models.optimizers import OptimizerConfig, OptimizerName
from hanse.training.trainer import Dataset, TrainingResult

_MOMENTUM_DIVISOR = 5
"""Momentum makes steps up to ten times as long, but it builds up anew in each round. A fifth of
plain SGD's rate gives networks the customary 0.01."""
_ADAM_RATE = 0.001
"""This is the default of Kingma and Ba (2015), and of PyTorch."""
_ADAM_RATE_OF_LINEAR = 0.01
"""Adam moves a weight by about its rate in a step, and these models need weights of about 1."""
_ADAM_RATE_OF_PRETRAINED = 0.0001
"""Pretrained weights are small, and larger steps on them would undo what they have learned."""

BatchSampler = Callable[[Dataset], Iterable[Batch]]
"""A function that draws a dataset's batches. It is picklable, and always draws the same ones."""


class BatchSizes(NamedTuple):
    """So many rows are cut into batches of at most that size, for so many steps."""

    rows: int
    size: int
    steps: int


@dataclass(frozen=True)
class BatchLoader:
    """A dataset's batches. Its parts are kept apart so that a cluster can draw them too."""

    dataset: Dataset
    sampler: BatchSampler
    check: Callable[[], None]
    """This is called before each batch that is drawn in this process, and may raise to stop."""
    cut: BatchSizes | None = None
    """Loaders with the same cut give batches of the same sizes, so they can be stacked."""

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.sampler(self.dataset):
            self.check()
            yield batch


@dataclass(frozen=True)
class SgdTrainer:
    """The default `Trainer`, which takes one step of the optimizer for each batch."""

    learner: Learner
    batches: BatchLoader
    config: OptimizerConfig

    def train(self, weights: Weights) -> TrainingResult:
        trained, loss = self.learner.train(weights, self.batches, self.config)
        return TrainingResult(trained, len(self.batches.dataset), loss)


def batch_indices(
    rows: int, size: int, steps: int, seed: int, weights: Doubles | None = None
) -> Iterator[Integers]:
    """Yield the rows of each step's batch, from shuffled epochs.

    An epoch is cut evenly, because a last batch of one row would unsettle a step or a BatchNorm.
    """
    random = np.random.default_rng(seed)
    orders = (_epoch(rows, weights, random) for _ in count())
    batches = ceil(rows / size)
    least, longer = divmod(rows, batches)
    starts = [least * batch + min(batch, longer) for batch in range(min(batches, steps) + 1)]
    return islice((order[a:b] for order in orders for a, b in pairwise(starts)), steps)


def batches(dataset: Dataset, size: int, steps: int, seed: int) -> Iterator[Batch]:
    return map(dataset.batch, batch_indices(len(dataset), size, steps, seed, dataset.weights))


def _epoch(rows: int, weights: Doubles | None, random: np.random.Generator) -> Integers:
    """Shuffle the rows. With weights, each comes as often as its share, rounded at random.

    That is systematic resampling. It needs no help from the learner, so any model can use it.
    """
    order = random.permutation(rows)
    if weights is None:
        return order
    reached = weights[order].cumsum() * rows / weights.sum()
    drawn = np.searchsorted(reached[:-1], np.arange(rows) + random.random())
    return random.permutation(order[drawn])


def default_learning_rate(model: Model | None, schema: Schema, optimizer: OptimizerName) -> float:
    """Return the rate of a job that sets no `training.learning_rate`."""
    if optimizer == "sgd":
        return _sgd_rate(model, schema)
    if optimizer == "momentum":
        return _sgd_rate(model, schema) / _MOMENTUM_DIVISOR
    if isinstance(model, Pretrained) and model.last_blocks != 0:
        return _ADAM_RATE_OF_PRETRAINED
    return _ADAM_RATE_OF_LINEAR if isinstance(model, Linear | Own | Policy) else _ADAM_RATE


def _sgd_rate(model: Model | None, schema: Schema) -> float:
    """Return plain SGD's rate. A linear model's is stable however the columns correlate.

    A standardised row's mean squared length is at most the number of columns, plus one for the
    bias. That bounds the curvature of the squared loss, and four times that of the others.
    """
    if isinstance(model, Lora):
        return 0.5
    if isinstance(model, Pretrained):
        return 0.2
    if not isinstance(model, Linear):
        return tasks.named(schema.task).learning_rate
    length = 1 + (prod(schema.shape) if schema.image else len(schema.columns))
    return min(0.1, tasks.supervised(schema.task).linear_rate / length)
