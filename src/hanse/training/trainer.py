"""The seam between a round and a party's local training.

A round hands weights to a `Trainer`, and gets back weights and a count of rows. How the trainer
forms batches and takes steps is its own business. `sgd.SgdTrainer` is the default one.
"""

from typing import NamedTuple, Protocol

from hanse.core.arrays import Array, Doubles, Integers
from hanse.models.learner import Batch, Weights


class Dataset(Protocol):
    """A party's training rows, which are read one batch at a time and need not be in memory.

    `data.schema.Examples` is the usual one. To be trained on a cluster, a dataset must be
    picklable.
    """

    def __len__(self) -> int: ...

    def batch(self, rows: Integers) -> Batch:
        """Return the inputs and targets of the rows with those indices, which may repeat."""

    @property
    def targets(self) -> Array:
        """The targets of all rows. Training reads them only to balance the classes."""

    @property
    def weights(self) -> Doubles | None:
        """The weights of all rows, if they have any. Rows are drawn in proportion to them."""


class TrainingResult(NamedTuple):
    weights: Weights
    """The trained weights, whose parameters are a new vector that the caller may overwrite."""
    rows: int
    """How many rows the weights stand for, which is their weight in the round's average."""
    loss: float
    """The mean loss of a row, over the batches that were trained on."""


class Trainer(Protocol):
    """One party's local training for one round, on that party's `Dataset`."""

    def train(self, weights: Weights) -> TrainingResult:
        """Train from those weights, and leave them unchanged."""
