"""The batches and the rate of plain SGD."""

from collections.abc import Iterator
from itertools import count, islice
from math import ceil, prod

import numpy as np

from hanse.core.arrays import Integers
from hanse.data.schema import Examples, Schema
from hanse.models.catalogue import Linear, Lora, Model, Policy
from hanse.models.learner import Batch


def drawn(rows: int, size: int, steps: int, seed: int) -> Iterator[Integers]:
    """Shuffled epochs, cut evenly: a last batch of one row would unsettle a step or a BatchNorm."""
    random = np.random.default_rng(seed)
    epochs = (np.array_split(random.permutation(rows), ceil(rows / size)) for _ in count())
    return islice((batch for epoch in epochs for batch in epoch), steps)


def batches(examples: Examples, size: int, steps: int, seed: int) -> Iterator[Batch]:
    for batch in drawn(len(examples), size, steps, seed):
        yield examples.inputs[batch], examples.targets[batch]


def usual_rate(model: Model | None, schema: Schema) -> float:
    """For a linear model, a rate that is stable however the columns correlate.

    A standardised row's mean squared length is at most the number of columns, plus one for the
    bias. That bounds the curvature of the squared loss, and four times that of the others.
    """
    regression = schema.task == "regression"
    if isinstance(model, Policy):
        return 0.1
    if schema.task == "next_word":
        return 0.5 if isinstance(model, Lora) else 3.0
    if not isinstance(model, Linear):
        return 0.01 if regression else 0.05
    length = 1 + (prod(schema.shape) if schema.image else len(schema.columns))
    return min(0.1, (0.2 if regression else 4) / length)
