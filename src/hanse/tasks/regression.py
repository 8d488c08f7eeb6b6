"""Regression of a standardised number, under half the squared error."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from hanse.core.arrays import Array, Doubles
from hanse.core.scaling import standardise
from hanse.tasks.base import (
    LabelSpec,
    Metrics,
    RowWeights,
    ScoredRows,
    Supervised,
    Tally,
    shared_out,
    whole_counts,
)

if TYPE_CHECKING:
    from torch import Tensor

_MOST_SQUARED = 4  # Under noise, a row's error is held to two deviations of the label.
_LEAST_ERROR = 1e-6  # This keeps the logarithm of an exact prediction's error finite.


class Regression(Supervised):
    """The label is a number. A tally has the number of rows, and their summed squared error."""

    name = "regression"
    errors = ("rmse",)
    target_type = np.float32
    learning_rate = 0.01
    linear_rate = 0.2
    curvature = 1
    prediction_at_zero = 0

    score_words = "error"
    output_words = "a standardised number"
    label_words = "mean and deviation"
    linear_model_words = "linear regression"

    def targets(self, values: Array, label: LabelSpec) -> Array:
        return standardise(values, label.mean, label.deviation).astype(self.target_type)

    def loss(self, outputs: Doubles, targets: Array, weights: RowWeights = None) -> float:
        return float(np.average((outputs[:, 0] - targets) ** 2, weights=weights) / 2)

    def loss_of_guessing(self, label: LabelSpec) -> float:
        """Give half the variance of a standardised label."""
        return 0.5

    def losses_and_gradient(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        errors = outputs - targets[:, None]
        return errors[:, 0] ** 2 / 2, errors

    def torch_loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.mse_loss(outputs[:, 0], targets.to(outputs)) / 2

    def derivatives(self, outputs: Doubles, targets: Array) -> tuple[Doubles, Doubles]:
        return outputs - targets[:, None], np.ones_like(outputs)

    def best_constant(self, targets: Array, outputs: int, weights: RowWeights = None) -> Doubles:
        return np.array([np.average(targets, weights=weights)])

    def metrics(
        self, outputs: Doubles, targets: Array, unit: float = 1.0, weights: RowWeights = None
    ) -> Metrics:
        return {"rmse": unit * (2 * self.loss(outputs, targets, weights)) ** 0.5}

    def tally(self, parts: Iterable[ScoredRows]) -> Tally:
        total = Tally(np.zeros(1, np.int64), [0.0])
        for outputs, targets, weights in parts:
            errors = outputs[:, 0].astype(np.float64) - targets
            weights = np.ones(len(targets), np.int64) if weights is None else weights
            total += Tally(weights.sum(keepdims=True), [float(errors @ (weights * errors))])
        return total

    def _score(self, tally: Tally, unit: float) -> Metrics:
        return {"rmse": unit * float(tally.totals[0] / tally.rows) ** 0.5}

    def coarse_tally(self, parts: Iterable[ScoredRows]) -> Doubles:
        errors = np.concatenate([[], *(outputs[:, 0] - targets for outputs, targets, _ in parts)])
        return shared_out(np.fmin(np.square(errors) / _MOST_SQUARED, 1))

    def noisy_score(self, counts: Doubles, unit: float = 1.0) -> Metrics:
        whole = whole_counts(counts)
        return self.score(Tally(whole, [_MOST_SQUARED * float(whole[1])]), unit)

    def confidence(self, outputs: Doubles, targets: Array) -> Doubles:
        return np.asarray(-np.log(np.abs(outputs[:, 0] - targets) + _LEAST_ERROR))

    def output_columns(self, outputs: Array, label: LabelSpec) -> dict[str, Array]:
        return {"prediction": label.mean + label.deviation * outputs[:, 0].astype(np.float64)}
