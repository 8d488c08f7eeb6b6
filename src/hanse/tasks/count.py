"""Counts of events, under the Poisson likelihood. An output is the logarithm of a rate.

A row's targets are its count and its exposure, and its expected count is the rate times that.
"""

from collections.abc import Iterable

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Array, Doubles
from hanse.tasks.base import LabelSpec, Metrics, Observed, RowWeights, ScoredRows, Tally


class Count(Observed):
    """The label counts something. A tally has the rows, their deviance and their squared error."""

    name = "count"
    duration_key = "exposure"
    errors = ("deviance",)

    score_words = "deviance"
    output_words = "the logarithm of a rate"
    label_words = "mean and deviation"
    linear_model_words = "Poisson regression"

    def loss(self, outputs: Doubles, targets: Array, weights: RowWeights = None) -> float:
        return float(np.average(deviances(outputs, targets), weights=weights) / 2)

    def tally(self, parts: Iterable[ScoredRows]) -> Tally:
        total = Tally(np.zeros(1, np.int64), [0.0, 0.0])
        for outputs, targets, weights in parts:
            weights = np.ones(len(targets), np.int64) if weights is None else weights
            errors = _expected(outputs, targets) - targets[:, 0]
            sums = [float(weights @ one) for one in (deviances(outputs, targets), errors**2)]
            total += Tally(weights.sum(keepdims=True), sums)
        return total

    def _score(self, tally: Tally, unit: float) -> Metrics:
        deviance, squares = (float(total) / tally.rows for total in tally.totals)
        return {"deviance": deviance, "rmse": squares**0.5}

    def confidence(self, outputs: Doubles, targets: Array) -> Doubles:
        return -deviances(outputs, targets)

    def output_columns(self, outputs: Array, label: LabelSpec) -> dict[str, Array]:
        return {"prediction": np.exp(outputs[:, 0].astype(np.float64))}


def deviances(outputs: Doubles, targets: Array) -> Doubles:
    """Give twice what each row's log likelihood falls short of that of a perfect fit."""
    return np.asarray(2 * scipy.special.kl_div(targets[:, 0], _expected(outputs, targets)))


def _expected(outputs: Doubles, targets: Array) -> Doubles:
    return np.asarray(np.exp(outputs[:, 0].astype(np.float64)) * targets[:, 1])
