"""What the tasks whose label is a class have in common."""

from abc import abstractmethod
from collections.abc import Iterable
from math import log
from typing import ClassVar

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers
from hanse.tasks.base import (
    LabelSpec,
    Metrics,
    RowWeights,
    ScoredRows,
    Supervised,
    Tally,
    whole_counts,
)


class Classification(Supervised):
    """A task whose target is a position among the classes, and whose outputs are logits."""

    has_classes = True
    target_type = np.int64
    learning_rate = 0.05
    linear_rate = 4.0  # This is the inverse of `curvature`.
    curvature = 1 / 4  # The logistic function has this slope at zero.
    prediction_at_zero = 1 / 2

    score_words = "accuracy"
    label_words = "common classes"
    linear_model_words = "logistic regression"

    cell_count: ClassVar[int]
    """A tally has this many counts."""

    @abstractmethod
    def predicted_classes(self, outputs: Array) -> Integers:
        """Give the position of each row's likeliest class."""

    @abstractmethod
    def cells(self, outputs: Array, targets: Array) -> Integers:
        """Give the count of the tally that each row goes into."""

    def targets(self, values: Array, label: LabelSpec) -> Array:
        return values

    def loss_of_guessing(self, label: LabelSpec) -> float:
        return log(max(2, self.outputs(label)))

    def metrics(
        self, outputs: Doubles, targets: Array, unit: float = 1.0, weights: RowWeights = None
    ) -> Metrics:
        is_right = self.predicted_classes(outputs) == targets
        return {"accuracy": float(np.average(is_right, weights=weights))}

    def tally(self, parts: Iterable[ScoredRows]) -> Tally:
        counts = np.zeros(self.cell_count, np.int64)
        for outputs, targets, weights in parts:
            counts = counts + np.bincount(self.cells(outputs, targets), weights, self.cell_count)
        return Tally(counts, [])

    def coarse_tally(self, parts: Iterable[ScoredRows]) -> Doubles:
        counts = self.tally(parts).counts
        return np.asarray(counts.reshape(self.coarse_size, -1).sum(axis=1), np.float64)

    def noisy_score(self, counts: Doubles, unit: float = 1.0) -> Metrics:
        metrics = self.score(Tally(whole_counts(counts), []))
        return {key: min(max(value, 0), 1) for key, value in metrics.items()}

    def output_columns(self, outputs: Array, label: LabelSpec) -> dict[str, Array]:
        return {"prediction": label.class_values()[self.predicted_classes(outputs)]}


def accuracy(tally: Tally) -> Metrics:
    """Score a tally of two counts: the wrong predictions, and the right ones."""
    return {"accuracy": float(tally.counts[1] / tally.rows)} if tally.rows else {}
