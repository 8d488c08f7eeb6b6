"""Federated averaging, as pure functions: select, train, and apply.

McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data" (2017):

    w <- w + sum over k of (n_k / n) * (w_k - w)

where party k reached w_k from w by local steps on its n_k rows. Every random choice depends only
on the seed, the round and the party, so the weights are all the state that there is.
"""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from math import ceil, prod
from typing import Annotated

import msgspec
import numpy as np

from hanse import seeds
from hanse.arrays import Integers
from hanse.data.schema import Examples, Schema
from hanse.horizontal.settings import Horizontal, Training
from hanse.models.catalogue import Linear
from hanse.models.learner import Batch, Descent, Weights
from hanse.net.wire import Large
from hanse.protocols.sums import Sum, Summand


class Model(Large, frozen=True):
    """All that one round hands to the next. Where it is encrypted, `sealed` stands for the rest."""

    weights: Weights = Weights(np.zeros(0, np.float32), np.zeros(0))
    clip: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 0.0
    sealed: bytes = b""


class Reveal(Large, frozen=True):
    ciphertext: bytes


def select(job: Horizontal, members: Sequence[str], step: int, present: set[str]) -> list[str]:
    """The round's members and then its spares. For one who is away, the next in the draw comes.

    Under `[privacy]` each turn costs, so members take theirs in one fixed order, with no stand-ins.
    """
    count = job.cohort(len(members))
    if job.privacy:
        order = seeds.generator(job.seed, "select").permutation(len(members))
        return sorted(present & {members[at] for at in np.roll(order, -(step - 1) * count)[:count]})
    order = seeds.generator(job.seed, "select", step).permutation(len(members))
    drawn = [members[at] for at in order if members[at] in present]
    return sorted(drawn[:count]) + drawn[count:][: job.training.spare_parties]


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


def update(before: Weights, after: Weights, rows: int) -> Summand:
    """Uses `after` up. Buffers are on no known scale, so they go among the totals."""
    change = np.subtract(after.parameters, before.parameters, out=after.parameters)
    return Summand(rows, change, totals=(rows * (after.buffers - before.buffers)).tolist())


def apply(weights: Weights, total: Sum) -> Weights:
    change = [float(one / total.weight) for one in total.totals]
    return Weights(weights.parameters + total.mean, weights.buffers + change)
