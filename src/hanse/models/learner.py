"""The seam between a federation and whatever it trains."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import msgspec

from hanse import tasks
from hanse.core.arrays import Array, Doubles, Floats
from hanse.core.compact import Matrix
from hanse.core.storage import Tensors
from hanse.models.optimizers import OptimizerConfig

Batch = tuple[Array, Array]
"""Inputs and targets, as in `Examples`."""

MAX_PARAMETERS = 250_000_000
"""A built-in network may have so many parameters, which take 1 GB as 32-bit floats."""


@dataclass(frozen=True)
class Problem:
    task: tasks.Name
    shape: tuple[int, ...]
    outputs: int
    words: tuple[str, ...] = ()
    start_token: bool = False


class Weights(msgspec.Struct, frozen=True):
    """All of a model that training changes, as two flat vectors."""

    parameters: Floats
    buffers: Doubles
    """State that is measured and not learned, such as BatchNorm's. It is only ever averaged."""


class Learner(Protocol):
    """Keeps no weights from one call to the next, so one can serve many parties in turn."""

    def signature(self) -> str:
        """Equal for two learners if a flat vector means the same model to both."""

    def sizes(self) -> tuple[int, int]:
        """The lengths of its parameters and of its buffers."""

    def shapes(self) -> list[tuple[int, ...]]:
        """Of the tensors that its parameters are, in their order."""

    def layers(self) -> list[int]:
        """Where each layer's parameters start."""

    def initial(self) -> Weights: ...

    def train(
        self, weights: Weights, batches: Iterable[Batch], config: OptimizerConfig
    ) -> tuple[Weights, float]:
        """Take one step for each batch. Return weights in a new vector, and a row's mean loss."""

    def clipped(self, weights: Weights, batch: Batch, clip: float) -> Floats:
        """The sum of the rows' gradients, each cut to that length, or to none if not finite."""

    def check_private(self, by_row: bool) -> None:
        """Raise `InputError`, with the fix, if noise on its parameters would not protect it."""

    def predict(self, weights: Weights, inputs: Matrix) -> Floats:
        """A row of `Problem.outputs` logits, or one standardised number, for each input."""

    def export(self, weights: Weights) -> Tensors:
        """The whole model, named as a PyTorch state dict."""

    def restore(self, tensors: Tensors) -> Weights:
        """Undo `export`. Raise `ValueError` if the tensors are another model's."""


class SelfScoringLearner(Learner, Protocol):
    """Its rows have no label to hold its outputs against, so it scores itself."""

    def assess(self, weights: Weights, inputs: Array) -> Doubles:
        """For each input, the figures that its task names in `SelfScored.figures`."""


class WordPredictor(SelfScoringLearner, Protocol):
    def suggest(self, weights: Weights, texts: Array, count: int) -> list[list[str]]:
        """The likeliest words to follow each text. Blanks make up the count, if need be."""
