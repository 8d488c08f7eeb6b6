"""Scoring a model on rows, in the same way wherever the rows are: exactly, or fit for noise."""

from collections.abc import Iterable

import numpy as np

from hanse.arrays import Doubles
from hanse.data.schema import Examples, Number, Schema
from hanse.models import metrics
from hanse.models.learner import Learner, Weights
from hanse.models.metrics import Tally

_COARSE_BINS = 16  # for each class, since every bin takes the whole noise
_MOST_SQUARED = 4  # a row's error is held to two deviations of the label


def tally(schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]) -> Tally:
    total = metrics.empty(schema.task)
    for examples in parts:
        part = metrics.tally(
            schema.task, learner.predict(weights, examples.inputs), examples.targets
        )
        total += part
    return total


def score(schema: Schema, total: Tally) -> dict[str, float]:
    unit = schema.label.deviation if isinstance(schema.label, Number) else 1.0
    return metrics.score(schema.task, total, unit)


def coarse(
    schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]
) -> Doubles:
    """A few counts, among which each row shares out one."""
    if schema.task != "regression":
        counts = tally(schema, learner, weights, parts).counts
        return np.asarray(counts.reshape(coarse_size(schema), -1).sum(axis=1), np.float64)
    errors = [learner.predict(weights, part.inputs)[:, 0] - part.targets for part in parts]
    shares = np.fmin(np.square(np.concatenate([[], *errors])) / _MOST_SQUARED, 1)
    return np.array([(1 - shares).sum(), shares.sum()])


def coarse_size(schema: Schema) -> int:
    return 2 * _COARSE_BINS if schema.task == "binary" else 2


def noisy_score(schema: Schema, counts: Doubles) -> dict[str, float]:
    """Counts below zero stay, so that sums of them are unbiased, unless a whole half is."""
    halves = counts.reshape(2, -1)
    halves = np.where(halves.sum(axis=1, keepdims=True) > 0, halves, 1e-9 * np.abs(halves))
    whole = np.rint(halves.ravel() / halves.sum() * 2**40).astype(np.int64)
    if schema.task == "regression":
        return score(schema, Tally(whole, [_MOST_SQUARED * float(whole[1])]))
    return {key: min(max(value, 0), 1) for key, value in score(schema, Tally(whole, [])).items()}
