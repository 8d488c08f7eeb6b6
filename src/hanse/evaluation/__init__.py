"""Scoring a model on rows, in the same way wherever the rows are: exactly, or fit for noise.

These functions run the learner, and leave the arithmetic to the schema's task.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import cast

import numpy as np

from hanse import tasks
from hanse.core.arrays import Array, Doubles
from hanse.data.rows import Rows
from hanse.data.schema import Examples, Schema
from hanse.models.learner import Learner, SelfScoringLearner, Weights
from hanse.tasks.base import Metrics, ScoredRows, Tally, noisy_shares
from hanse.tasks.binary import Binary

SWAMPING_MARGIN = 0.15
"""With this margin an AUC is off by 0.25 about one time in twenty, which is half of the way from
guessing to being right."""


def outputs(schema: Schema, learner: Learner, weights: Weights, examples: Examples) -> Array:
    """Give what the task scores: the model's outputs or, with no label, the learner's figures."""
    if tasks.named(schema.task).has_label:
        return learner.predict(weights, examples.inputs)
    return cast(SelfScoringLearner, learner).assess(weights, examples.inputs[:])


def outputs_for_rows(schema: Schema, learner: Learner, weights: Weights) -> Callable[[Rows], Array]:
    """Give the function from rows, as they were read, to their `outputs`."""
    return lambda rows: outputs(schema, learner, weights, schema.examples_to_score(rows))


def loss(schema: Schema, learner: Learner, weights: Weights, examples: Examples) -> float:
    """Give the mean loss of a row."""
    found = outputs(schema, learner, weights, examples).astype(np.float64)
    return tasks.named(schema.task).loss(found, examples.targets, examples.weights)


def loss_of_guessing(schema: Schema) -> float:
    """Give the loss of a model that has learned nothing."""
    return tasks.named(schema.task).loss_of_guessing(schema.label_spec)


def tally(schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]) -> Tally:
    """Add up how the model does on the rows of all parts."""
    return tasks.named(schema.task).tally(_with_outputs(schema, learner, weights, parts))


def score(schema: Schema, total: Tally) -> Metrics:
    """Give the metrics of a tally, in the label's own units."""
    return tasks.named(schema.task).score(total, schema.label_spec.deviation)


def score_model(
    schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]
) -> Metrics:
    """Give a model's metrics on rows that are all at this party."""
    return score(schema, tally(schema, learner, weights, parts))


def coarse(
    schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]
) -> Doubles:
    """Give a few counts, among which each row shares out one, so that noise can hide it."""
    return tasks.named(schema.task).coarse_tally(_with_outputs(schema, learner, weights, parts))


def coarse_size(schema: Schema) -> int:
    """Give the number of counts that `coarse` gives."""
    return tasks.named(schema.task).coarse_size


def noisy_score(schema: Schema, counts: Doubles) -> Metrics:
    """Give the metrics of a noisy sum of what `coarse` gives, in the label's own units."""
    return tasks.named(schema.task).noisy_score(counts, schema.label_spec.deviation)


def noise_margin(schema: Schema, counts: Doubles, deviation: float, units: int) -> float:
    """Say about how far noise of that deviation in each count moves the least sure metric.

    `units` is the number of rows, or of parties, that the counts share out. An AUC rests on those
    of the rarer class, and so moves as an accuracy over twice their number would.
    """
    share = 1.0
    if isinstance(tasks.named(schema.task), Binary):
        share = 2 * noisy_shares(counts.reshape(2, -1).sum(axis=1)).min()
    return float(min(_margin_among(counts, deviation, units * share), 1))


def swamped(schema: Schema, counts: Doubles, deviation: float, units: int) -> list[str]:
    """Name the metrics of such counts that are more the noise's doing than the model's."""
    of_all_rows = _margin_among(counts, deviation, units)
    margins = {"auc": noise_margin(schema, counts, deviation, units)}
    metrics = noisy_score(schema, counts)
    return [key for key in metrics if margins.get(key, of_all_rows) >= SWAMPING_MARGIN]


def _margin_among(counts: Doubles, deviation: float, units: float) -> float:
    """Give the deviation of the noise in all counts together, as a share of so many units."""
    return float(deviation * len(counts) ** 0.5 / units)


def _with_outputs(
    schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]
) -> Iterator[ScoredRows]:
    return (
        ScoredRows(outputs(schema, learner, weights, one), one.targets, one.weights)
        for one in parts
    )
