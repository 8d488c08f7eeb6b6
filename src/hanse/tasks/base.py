"""The interface of a task, and its two families: tasks with a label, and tasks without one.

A task measures a model in three ways. `Supervised.metrics` is exact, for a party that holds every
output and every label. A `Tally` adds up over sets of rows, and its sum is scored. A coarse tally
is a few counts among which each row shares out one, so that noise can hide any row in it.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import inf
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers

if TYPE_CHECKING:
    from torch import Tensor

Metrics = dict[str, float]
RowWeights = Doubles | None
"""These are the weights of some rows, if the job gives them any."""

TINY_COUNT = 1e-9
"""This stands in for a count that noise has taken below zero, so that nothing divides by zero."""
_NOISY_ROWS = 2**40  # Noisy counts are scaled to this total, at which rounding them loses nothing.


class ScoredRows(NamedTuple):
    """A model's outputs for some rows, with the targets and any weights of those rows."""

    outputs: Array
    targets: Array
    weights: RowWeights = None


@dataclass(frozen=True)
class Tally:
    """The counts and totals of some rows, from which metrics follow.

    Each row is in one count, to which it adds one, or its weight.
    """

    counts: Array
    totals: Sequence[float | Fraction]

    @property
    def rows(self) -> float:
        """The number of rows, or their total weight."""
        total: float = self.counts.sum().item()
        return total

    def __add__(self, other: "Tally") -> "Tally":
        totals = [a + b for a, b in zip(self.totals, other.totals, strict=True)]
        return Tally(self.counts + other.counts, totals)


@dataclass(frozen=True)
class LabelSpec:
    """What a task is told of the agreed label: its classes, or the scale of its numbers."""

    classes: Sequence[str] = ()
    mean: float = 0.0
    deviation: float = 1.0

    def class_values(self) -> Array:
        """Give the classes as they are printed: as integers if all are, and otherwise as text."""
        whole = all(re.fullmatch(r"-?[0-9]{1,15}", value) for value in self.classes)
        return np.array(self.classes, object).astype(np.int64 if whole else object)


class Task(ABC):
    """What a model is asked to learn. Other code asks a task questions, and never for its name."""

    name: ClassVar[str]
    """This is the value of `data.task`, and it is stored with every model."""

    has_label: ClassVar[bool]
    has_classes: ClassVar[bool] = False
    has_positive_class: ClassVar[bool] = False
    """The label has two classes, and the one output is the log odds of the last."""
    has_output_per_class: ClassVar[bool] = False
    most_classes: ClassVar[int] = 0
    reads_text: ClassVar[bool] = False
    """A row is a text, and the job has a vocabulary."""
    learns_from_rows: ClassVar[bool] = True
    """The model is trained on the rows themselves, so that an attack might recover them."""

    errors: ClassVar[tuple[str, ...]] = ()
    """These are the task's metrics of which less is better."""
    coarse_size: ClassVar[int] = 2
    """This is the number of counts in a coarse tally."""
    learning_rate: ClassVar[float]
    """This is the default rate of SGD for a neural network."""

    # These words go into disclosures and messages.
    score_words: ClassVar[str]
    row_words: ClassVar[str] = "An id, a rare text value, or a row as it is"
    data_words: ClassVar[str] = "the same columns"
    output_words: ClassVar[str] = "logits"

    def outputs(self, label: LabelSpec) -> int:
        """Give the number of outputs that a model has for each row."""
        return 1

    @abstractmethod
    def loss(self, outputs: Doubles, targets: Array, weights: RowWeights = None) -> float:
        """Give the mean loss of a row."""

    @abstractmethod
    def loss_of_guessing(self, label: LabelSpec) -> float:
        """Give the loss of a model that has learned nothing, by which divergence is judged."""

    @abstractmethod
    def tally(self, parts: Iterable[ScoredRows]) -> Tally:
        """Add up the rows of all parts. With no part, give an empty tally of the usual size."""

    def score(self, tally: Tally, unit: float = 1.0) -> Metrics:
        """Give the metrics of a tally. `unit` is what a standardised target of one stands for."""
        return self._score(tally, unit) if tally.rows else {}

    @abstractmethod
    def _score(self, tally: Tally, unit: float) -> Metrics:
        """Give the metrics of a tally that has rows."""

    @abstractmethod
    def coarse_tally(self, parts: Iterable[ScoredRows]) -> Doubles:
        """Give `coarse_size` counts, among which each row shares out one."""

    @abstractmethod
    def noisy_score(self, counts: Doubles, unit: float = 1.0) -> Metrics:
        """Give the metrics of a sum of coarse tallies, to which noise has been added."""

    def confidence(self, outputs: Doubles, targets: Array) -> Doubles:
        """Give a figure for each row that falls as its loss rises, for membership inference."""
        raise NotImplementedError(f"The task {self.name!r} does not learn from rows.")

    @abstractmethod
    def output_columns(self, outputs: Array, label: LabelSpec) -> dict[str, Array]:
        """Give the columns that `hanse predict` prints."""


class Labelled(Task):
    """A task whose rows have a label, against which the model's outputs are held."""

    has_label = True

    duration_key: ClassVar[str | None] = None
    """This key of `[data]` names a column of durations, which is then the targets' second."""

    # These words go into disclosures.
    label_words: ClassVar[str]
    linear_model_words: ClassVar[str]

    @abstractmethod
    def targets(self, values: Array, label: LabelSpec) -> Array:
        """Turn the label's numbers, or its positions among the classes, into targets."""

    @abstractmethod
    def metrics(
        self, outputs: Doubles, targets: Array, unit: float = 1.0, weights: RowWeights = None
    ) -> Metrics:
        """Give exact metrics, for a party that holds every output and every label."""


class Observed(Labelled):
    """A task whose rows were each observed for some time. Only an exact linear model learns one.

    Its metrics are ratios of sums over rows. It is never scored under noise.
    """

    def metrics(
        self, outputs: Doubles, targets: Array, unit: float = 1.0, weights: RowWeights = None
    ) -> Metrics:
        return self.score(self.tally([ScoredRows(outputs, targets, weights)]))

    def targets(self, values: Array, label: LabelSpec) -> Array:
        return values.astype(np.float64)

    def loss_of_guessing(self, label: LabelSpec) -> float:
        """Give infinity, since the loss has no scale of its own."""
        return inf

    def coarse_tally(self, parts: Iterable[ScoredRows]) -> Doubles:
        raise NotImplementedError(f"The task {self.name!r} is refused under [privacy].")

    def noisy_score(self, counts: Doubles, unit: float = 1.0) -> Metrics:
        raise NotImplementedError(f"The task {self.name!r} is refused under [privacy].")


class Supervised(Labelled):
    """A task that every kind of model can learn, by SGD or by boosting."""

    target_type: ClassVar[type[np.generic]]
    linear_rate: ClassVar[float]
    """A linear model's default rate is this, divided by a row's mean squared length."""
    curvature: ClassVar[float]
    """This is the second derivative of a row's loss, where its output is zero."""
    prediction_at_zero: ClassVar[float]
    """This is the target that an output of zero predicts."""

    @abstractmethod
    def losses_and_gradient(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Give each row's loss, and its derivative by the outputs, for SGD in NumPy."""

    @abstractmethod
    def torch_loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Give the mean loss of a row, for autograd."""

    @abstractmethod
    def derivatives(self, outputs: Doubles, targets: Array) -> tuple[Doubles, Doubles]:
        """Give each row's gradients and hessians by the outputs, for gradient boosting."""

    @abstractmethod
    def best_constant(self, targets: Array, outputs: int, weights: RowWeights = None) -> Doubles:
        """Give the outputs with the least loss, if all rows must get the same."""


class SelfScored(Task):
    """A task with no label. The learner scores each row, and those figures stand for outputs."""

    has_label = False

    figures: ClassVar[tuple[str, ...]]
    """The learner gives these for each row, and a tally's totals are their sums."""

    def tally(self, parts: Iterable[ScoredRows]) -> Tally:
        figures = self._stacked(parts)
        return Tally(np.array([len(figures)]), figures.sum(axis=0).tolist())

    def _stacked(self, parts: Iterable[ScoredRows]) -> Doubles:
        return np.vstack([np.zeros((0, len(self.figures))), *(part.outputs for part in parts)])


def shared_out(shares: Array) -> Doubles:
    """Give a coarse tally of two counts, where each row gives its share to the second."""
    return np.array([(1 - shares).sum(), shares.sum()])


def noisy_shares(counts: Doubles) -> Doubles:
    """Scale noisy counts to shares that are positive and add up to one."""
    kept = counts.clip(min=TINY_COUNT)
    return np.asarray(kept / kept.sum())


def whole_counts(counts: Doubles) -> Integers:
    """Scale noisy counts to integers that a `Tally` can hold.

    Counts below zero stay, so that sums of them are unbiased, unless a whole half is below zero.
    """
    halves = counts.reshape(2, -1)
    halves = np.where(halves.sum(axis=1, keepdims=True) > 0, halves, TINY_COUNT * np.abs(halves))
    return np.asarray(np.rint(halves.ravel() / halves.sum() * _NOISY_ROWS), np.int64)
