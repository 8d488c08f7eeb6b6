"""Scoring a model on rows, in the same way wherever the rows are: exactly, or fit for noise."""

from collections.abc import Iterable
from math import inf, log
from typing import cast

import numpy as np

from hanse.core.arrays import Doubles
from hanse.data.schema import Examples, Number, Schema
from hanse.models import assessment, metrics
from hanse.models.learner import Learner, SelfScoringLearner, Weights
from hanse.models.metrics import Tally
from hanse.tasks import LABELLED

_COARSE_BINS = 16  # for each class, since every bin takes the whole noise
_MOST_SQUARED = 4  # a row's error is held to two deviations of the label
_MOST_RETURN = 1000


def tally(schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]) -> Tally:
    if schema.task not in LABELLED:
        figures = _figures(schema, learner, weights, parts)
        return Tally(np.array([len(figures)]), figures.sum(axis=0).tolist())
    total = metrics.empty(schema.task)
    for part in parts:
        total += metrics.tally(schema.task, learner.predict(weights, part.inputs), part.targets)
    return total


def loss(schema: Schema, learner: Learner, weights: Weights, examples: Examples) -> float:
    if schema.task in LABELLED:
        outputs = learner.predict(weights, examples.inputs).astype(np.float64)
        return assessment.loss(schema.task, outputs, examples.targets)
    scores = score(schema, tally(schema, learner, weights, [examples]))
    return -scores["return"] if "return" in scores else log(scores["perplexity"])


def loss_of_guessing(schema: Schema) -> float:
    """Or of a guess among more tokens than any model has. A return has no such scale."""
    known = {"regression": 0.5, "next_word": log(10**6), "reinforcement": inf}
    return known.get(schema.task, log(max(2, schema.outputs)))


def score(schema: Schema, total: Tally) -> dict[str, float]:
    unit = schema.label.deviation if isinstance(schema.label, Number) else 1.0
    return metrics.score(schema.task, total, unit)


def coarse(
    schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]
) -> Doubles:
    """A few counts, among which each row shares out one."""
    if schema.task == "next_word":
        *_, words, right, among_three = _figures(schema, learner, weights, parts).T
        shares = np.array([words - among_three, among_three - right, right]) / words.clip(min=1)
        return np.asarray(shares.sum(axis=1))
    if schema.task == "reinforcement":
        returns = _figures(schema, learner, weights, parts)[:, 0]
        shares = (returns / _MOST_RETURN + 1).clip(0, 2) / 2
    elif schema.task == "regression":
        errors = [learner.predict(weights, part.inputs)[:, 0] - part.targets for part in parts]
        shares = np.fmin(np.square(np.concatenate([[], *errors])) / _MOST_SQUARED, 1)
    else:
        counts = tally(schema, learner, weights, parts).counts
        return np.asarray(counts.reshape(coarse_size(schema), -1).sum(axis=1), np.float64)
    return np.array([(1 - shares).sum(), shares.sum()])


def coarse_size(schema: Schema) -> int:
    return {"binary": 2 * _COARSE_BINS, "next_word": 3}.get(schema.task, 2)


def noisy_score(schema: Schema, counts: Doubles) -> dict[str, float]:
    """Counts below zero stay, so that sums of them are unbiased, unless a whole half is."""
    if schema.task not in LABELLED:
        shares = (kept := counts.clip(min=1e-9)) / kept.sum()
        if schema.task == "reinforcement":
            return {"return": _MOST_RETURN * float(shares[1] - shares[0])}
        return {"accuracy": float(shares[2]), "top_3": float(shares[1:].sum())}
    halves = counts.reshape(2, -1)
    halves = np.where(halves.sum(axis=1, keepdims=True) > 0, halves, 1e-9 * np.abs(halves))
    whole = np.rint(halves.ravel() / halves.sum() * 2**40).astype(np.int64)
    if schema.task == "regression":
        return score(schema, Tally(whole, [_MOST_SQUARED * float(whole[1])]))
    return {key: min(max(value, 0), 1) for key, value in score(schema, Tally(whole, [])).items()}


def _figures(
    schema: Schema, learner: Learner, weights: Weights, parts: Iterable[Examples]
) -> Doubles:
    each = (cast(SelfScoringLearner, learner).assess(weights, part.inputs[:]) for part in parts)
    return np.vstack([np.zeros((0, len(metrics.FIGURES[schema.task]))), *each])
