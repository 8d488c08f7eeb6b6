"""Exact linear models of rows that are all in one place."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np

from hanse.core.arrays import Array, Doubles
from hanse.data.rows import Rows
from hanse.data.schema import Examples, Schema
from hanse.models.learner import Weights
from hanse.training.exact import likelihoods, newton
from hanse.training.exact.design import Design, Outline, centring
from hanse.training.exact.likelihoods import Evaluation, Sample

_MOST_STEPS = 100


def problem(
    design: Design, outline: Outline, evaluate: Callable[[Doubles], Evaluation], l2: float
) -> newton.PenalisedLikelihood:
    """Put together what Newton's method needs, whoever evaluates the likelihood."""
    likelihood = design.likelihood
    return newton.PenalisedLikelihood(
        evaluate,
        design.start(outline),
        design.penalty(l2),
        design.is_intercept(),
        rows_with_dispersion=outline.rows if likelihood.has_dispersion else None,
        loss_of_one_error=likelihood.loss_of_one_error,
    )


def of_rows(schema: Schema, parts: Sequence[Rows], l2: float, fewest: int) -> dict[str, Array]:
    """Fit the model that these parties would fit jointly, and give its tensors."""
    rows = sum(map(len, parts))
    weights = sum(len(part) if part.weights is None else part.weights.sum() for part in parts)
    mean_weight = float(weights / rows)
    outlines = [Outline.of(schema, part, fewest, mean_weight).flat() for part in parts]
    outline = Outline.unflattened(schema, np.sum(outlines, axis=0))
    design = Design.of(schema, outline, fewest)
    samples = [design.sample(part, mean_weight) for part in parts]

    def evaluate(flat: Doubles) -> Evaluation:
        each = (design.likelihood.evaluate(one, flat.reshape(design.shape)) for one in samples)
        return reduce(add, each)

    if not design.shape[1]:
        return design.stored(np.zeros(0), outline)
    found = newton.fit(problem(design, outline, evaluate, l2 / mean_weight), _MOST_STEPS)
    return design.stored(found.coefficients, outline)


def of_examples(
    schema: Schema,
    examples: Examples,
    l2: float,
    centre: Weights | None = None,
    row_weights: Doubles | None = None,
) -> Weights:
    """Fit a linear model of the schema's inputs, with a ridge penalty of `l2`.

    The penalty draws the weights to zero. With a `centre`, it draws them and the bias to that.
    """
    likelihood = likelihoods.of_task(schema.task)
    classes = schema.outputs
    shape = max(classes - 1, 1), schema.size + 1

    def inputs(rows: slice, which: slice = slice(None)) -> Doubles:
        some = examples.inputs[rows]
        whole: Doubles = np.vstack([some.reshape(len(some), -1).T, np.ones(len(some))])
        return whole[which]

    weights = examples.weights if row_weights is None else row_weights
    if weights is None:
        weights = np.ones(len(examples))
    sample = Sample(inputs, shape[1], examples.targets, weights / weights.mean())
    is_bias = np.arange(shape[1]) == schema.size
    start = np.zeros((classes, shape[1]))
    if centre:
        weight, bias = np.split(centre.parameters, [classes * schema.size])
        start = np.column_stack([weight.reshape(classes, -1), bias]).astype(np.float64)
    differences = (start[1:] - start[0] if classes > 1 else start).ravel()
    of_outputs = centring(shape[0]) if classes > 1 else np.eye(1)
    penalty = l2 * np.kron(of_outputs, np.diag(~is_bias | bool(centre)))
    found = newton.fit(
        newton.PenalisedLikelihood(
            lambda flat: likelihood.evaluate(sample, flat.reshape(shape)),
            differences,
            np.asarray(penalty, np.float64),
            np.tile(is_bias, shape[0]),
            centre=differences,
            rows_with_dispersion=len(examples) if likelihood.has_dispersion else None,
            loss_of_one_error=likelihood.loss_of_one_error,
        ),
        _MOST_STEPS,
    )
    whole = found.coefficients.reshape(shape)
    if classes > 1:
        whole = np.pad(whole, ((1, 0), (0, 0)))
        whole += start.mean(axis=0) - whole.mean(axis=0)
    parameters = np.concatenate([whole[:, :-1].ravel(), whole[:, -1]], dtype=np.float32)
    return Weights(parameters, np.zeros(0))
