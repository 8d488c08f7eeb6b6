"""Federated averaging, and the local steps that all strategies share.

McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data" (2017):

    w <- w + sum over k of (n_k / n) * (w_k - w)

where party k reached w_k from w by local steps on its n_k rows. Every random choice depends only
on the seed, the round and the party, so a `Model` is all that the coordinator need keep.
"""

import hashlib
from collections.abc import Iterator
from itertools import count, islice
from math import ceil, prod
from typing import Annotated

import msgspec
import numpy as np

from hanse import seeds
from hanse.arrays import Integers
from hanse.data.schema import Examples, Schema
from hanse.horizontal.parts import State
from hanse.horizontal.settings import Horizontal, Training
from hanse.models.catalogue import Linear
from hanse.models.learner import Batch, Descent, Weights
from hanse.net import wire
from hanse.net.wire import Large


class Model(Large, frozen=True):
    """All that one round hands to the next. Where it is encrypted, `sealed` stands for the rest."""

    weights: Weights = Weights(np.zeros(0, np.float32), np.zeros(0))
    clip: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 0.0
    sealed: bytes = b""
    state: State = {}

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in wire.encode(self).parts:
            digest.update(part)
        return digest.hexdigest()


class Reveal(Large, frozen=True):
    ciphertext: bytes


def local_steps(training: Training, rows: int) -> int:
    return training.local_steps or (training.local_epochs or 1) * ceil(rows / training.batch_size)


def drawn(rows: int, size: int, steps: int, seed: int) -> Iterator[Integers]:
    """Shuffled epochs, cut evenly: a last batch of one row would unsettle a step or a BatchNorm."""
    random = np.random.default_rng(seed)
    epochs = (np.array_split(random.permutation(rows), ceil(rows / size)) for _ in count())
    return islice((batch for epoch in epochs for batch in epoch), steps)


def batches(examples: Examples, size: int, steps: int, seed: int) -> Iterator[Batch]:
    for batch in drawn(len(examples), size, steps, seed):
        yield examples.inputs[batch], examples.targets[batch]


def descent(job: Horizontal, schema: Schema, step: int, party: str, usual: float = 0) -> Descent:
    training = job.training
    rate = training.learning_rate or usual or _default_rate(job, schema)
    return Descent(
        rate * training.learning_rate_decay ** (step - 1),
        training.weight_decay,
        seeds.derive(job.seed, "train", step, party),
    )


def _default_rate(job: Horizontal, schema: Schema) -> float:
    """For a linear model, a rate that is stable however the columns correlate.

    A standardised row's mean squared length is at most the number of columns, plus one for the
    bias. That bounds the curvature of the squared loss, and four times that of the others.
    """
    regression = schema.task == "regression"
    if not isinstance(job.model, Linear):
        return 0.01 if regression else 0.05
    length = 1 + (prod(schema.shape) if schema.image else len(schema.columns))
    return min(0.1, (0.2 if regression else 4) / length)
