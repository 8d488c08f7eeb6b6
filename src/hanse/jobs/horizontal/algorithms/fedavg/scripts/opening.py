"""Before the rounds, members agree on the model, on its first weights and on their rows.

1. Each member lists its model's tensors, in the clear. All lists must be the same.
2. A secure sum gives the mean of the scripts' buffers and of each tensor's variance, and a bound on
   the first weights.
3. A secure sum gives the mean of the first weights. One script's own could show its data, so none
   is sent. Independent random draws partly cancel in a mean, so each tensor is then stretched back
   to the mean variance. Weights that all scripts share come out as they went in.
4. A secure sum gives the number of rows. `[privacy]` skips it, as members weigh the same.

Who learns what. The coordinator learns the list and those sums. A member learns the bound, and
with the first round the first weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from math import floor, log2, sqrt
from typing import Annotated

import msgspec
import numpy as np

from hanse.aggregation.keys import Workload
from hanse.aggregation.protections.base import SecureAggregation
from hanse.core.arrays import Array, blocks
from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.jobs.horizontal.algorithms.fedavg.scripts import layout
from hanse.jobs.horizontal.algorithms.fedavg.scripts.layout import Layout
from hanse.jobs.horizontal.algorithms.fedavg.scripts.trainer import ScriptTrainer
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.verification import setup as verification
from hanse.kind import RoleContext
from hanse.models.catalogue import Flower
from hanse.models.learner import Weights
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec
from hanse.protocols.secure_aggregation.verification import requests

_LEAST_STRETCH = 1.01  # A smaller factor comes from rounding, and not from independent draws.


class ListTensors(Message, frozen=True):
    """The request of step 1."""


class MeasureWeights(Message, frozen=True):
    """The request of step 2."""


class AddWeights(Message, frozen=True):
    """The request of step 3."""

    scale: Annotated[float, msgspec.Meta(gt=0, le=1e30)]
    """Weights are multiplied by this power of two, so that they fill the range of the sum."""


class CountRows(Large, frozen=True):
    """The request of step 4."""

    first: Weights | None
    """A Flower app tells its rows only by training, so it is sent the first weights for that."""


@dataclass(frozen=True)
class OpeningResult:
    """What the coordinator has at the end of the opening."""

    layout: Layout
    weights: Weights
    rows: int


def lead(coordinator: CoordinatorContext) -> OpeningResult:
    """As the coordinator, agree on the model's tensors, and find its first weights and the rows."""
    job, aggregator = coordinator.job, coordinator.aggregator
    everyone = len(aggregator.names)
    collect = job.sums.summation_unread_by_members(coordinator.context).collect

    def add_up(request: Message, topic: str, vector: int = 0, totals: int = 0) -> Sum:
        spec = SumSpec(topic, everyone, everyone, vector=vector, totals=totals)
        return aggregator.sum_of_all(request, spec, collect)

    agreed = layout.common(aggregator.ask(ListTensors(), Layout))
    verification.relay_key(coordinator.context, job)
    job.protection.relay_keys(coordinator.context, Workload(1, job.training.rounds, 1.0))
    parameters, buffers = agreed.sizes()
    tensors = len(agreed.of_role("parameter"))
    measured = add_up(MeasureWeights(), "the first weights' sizes", totals=1 + tensors + buffers)
    bound, *totals = measured.totals
    means = np.array([float(total / everyone) for total in totals])
    scale = _scale(job, float(bound))
    mean = add_up(AddWeights(scale), "the first weights", vector=parameters).mean
    mean /= np.float32(scale)
    for (_, values), variance in zip(agreed.parts(mean), means[:tensors], strict=True):
        _stretch(values, variance)
    first = Weights(mean, means[tensors:])
    if job.privacy:
        return OpeningResult(agreed, first, rows=everyone)
    request = CountRows(first if isinstance(job.model, Flower) else None)
    (rows,) = add_up(request, "the rows", totals=1).totals
    return OpeningResult(agreed, first, int(rows))


def answer(
    context: RoleContext, job: Horizontal, trainer: ScriptTrainer, note_rows: Callable[[int], None]
) -> None:
    """Play a member's side, once it has received `ListTensors`."""
    coordinator = context.channels[COORDINATOR]
    everyone = len(context.identity.roster) - 1

    def contribute(request: Message, summand: Summand) -> None:
        requests.begin(coordinator, request)
        job.sums.summation_unread_by_members(context).contribute(coordinator, summand, everyone)

    coordinator.send(trainer.layout)
    verification.take_key(context, job)
    job.protection.take_keys(context, job.training.rounds)
    own = trainer.first_weights()
    if not (np.isfinite(own.parameters).all() and np.isfinite(own.buffers).all()):
        name = context.identity.name
        raise InputError(f"The first weights of the script at {name} are not all finite numbers.")
    measure = coordinator.receive(MeasureWeights)
    largest = float(max(own.parameters.max(), -own.parameters.min()))
    variances = [_variance(values) for _, values in trainer.layout.parts(own.parameters)]
    figures = [largest, *variances, *own.buffers.tolist()]
    contribute(measure, Summand(totals=list(map(Fraction, figures))))
    add = coordinator.receive(AddWeights)
    scale = np.float32(add.scale)
    contribute(add, Summand(vector=np.multiply(own.parameters, scale, out=own.parameters)))
    del own
    if job.privacy:
        return

    count = coordinator.receive(CountRows)
    first = count.first
    rows = trainer.rows
    if rows is None:
        sizes = first and (len(first.parameters), len(first.buffers))
        coordinator.require(sizes == trainer.layout.sizes(), "its model has another size")
        assert first
        rows = trainer.rehearse(first)
    note_rows(rows)
    contribute(count, Summand(totals=[rows]))


def _scale(job: Horizontal, bound: float) -> float:
    """Give the largest power of two by which weights within the bound stay within the range."""
    if not (isinstance(job.protection, SecureAggregation) and bound > 1e-12):
        return 1.0
    return 2.0 ** floor(log2(job.protection.range / bound))


def _stretch(values: Array, variance: float) -> None:
    """Stretch a tensor about its mean in place, until it has that variance."""
    own = _variance(values)
    if own and (factor := sqrt(max(variance, 0) / own)) > _LEAST_STRETCH:
        centre = np.float32(values.mean(dtype=np.float64))
        values -= centre
        values *= np.float32(factor)
        values += centre


def _variance(values: Array) -> float:
    """Give the variance in double precision, with no copy of the whole tensor."""
    if not len(values):
        return 0.0
    centre = values.mean(dtype=np.float64)
    squares = (np.square(values[block] - centre).sum() for block in blocks(len(values)))
    return float(sum(squares)) / len(values)
