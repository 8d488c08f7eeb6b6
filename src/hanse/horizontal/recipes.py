"""What a member makes of the model in a round, and what becomes of the sum of those."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import sqrt

import numpy as np

from hanse.arrays import Floats, Integers
from hanse.data.schema import Examples
from hanse.errors import InputError
from hanse.horizontal import fedavg
from hanse.horizontal.cohort import Cohort
from hanse.horizontal.fedavg import Model, Reveal
from hanse.horizontal.settings import Horizontal
from hanse.horizontal.spending import Spending
from hanse.horizontal.statistics import Census
from hanse.horizontal.summation import Conceal, Summation, summation
from hanse.kind import Site
from hanse.models.learner import Batch, Learner, Weights
from hanse.net.channel import ProtocolError
from hanse.privacy import clipping
from hanse.privacy.accountant import Release
from hanse.privacy.noisy_sum import NoisySum
from hanse.protocols.sums import Order, Sum, Summand
from hanse.settings import COORDINATOR


@dataclass
class Averaging:
    """Federated averaging. The other recipes each change a part of it."""

    job: Horizontal
    site: Site
    census: Census
    learner: Learner
    grid: float = field(default=0.0, kw_only=True)
    """Of updates that travel as integers. The coordinator chooses it, and privacy holds on any."""

    @property
    def everyone(self) -> int:
        return len(self.site.identity.roster) - 1

    def initial(self) -> Model:
        return Model(self.learner.initial())

    def order(self, step: int) -> Order:
        parameters, buffers = self.learner.sizes()
        cohort = self.job.cohort(self.everyone)
        return Order(f"round {step}", cohort, self.census.rows, parameters, totals=buffers)

    def update(self, model: Model, step: int, examples: Examples) -> tuple[Summand, float | None]:
        """A member's input, and its own loss."""
        trained, loss = self._train(model.weights, step, examples)
        return fedavg.update(model.weights, trained, len(examples)), loss

    def summation(self, model: Model | None, conceal: Conceal | None) -> Summation:
        return summation(self.job, self.site, conceal)

    def apply(self, model: Model, step: int, total: Sum) -> Model:
        return Model(fedavg.apply(model.weights, total))

    def final(self, model: Model, cohort: Cohort) -> Model:
        return model

    def reveal(self, request: Reveal) -> None:
        raise ProtocolError(COORDINATOR, "it asked to decrypt a model that is not encrypted")

    def _train(self, weights: Weights, step: int, examples: Examples) -> tuple[Weights, float]:
        descent = fedavg.descent(self.job, self.census.schema, step, self.site.identity.name)
        return self.learner.train(weights, self._batches(examples, descent.seed), descent)

    def _batches(self, examples: Examples, seed: int) -> Iterable[Batch]:
        training = self.job.training
        steps = fedavg.local_steps(training, len(examples))
        return self._while_wanted(fedavg.batches(examples, training.batch_size, steps, seed))

    def _while_wanted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.site.channels[COORDINATOR].check()
            yield batch


@dataclass
class PrivateRows(Averaging):
    """Each member trains by DP-SGD. Buffers never travel, since they would have no noise."""

    spending: Spending

    def order(self, step: int) -> Order:
        return replace(super().order(step), totals=0)

    def update(self, model: Model, step: int, examples: Examples) -> tuple[Summand, float | None]:
        job, (start, buffers) = self.job, (model.weights.parameters, model.weights.buffers)
        clip = job.clip or clipping.FIRST_CLIP

        def clipped_sum(parameters: Floats, rows: Integers) -> Floats:
            self.site.channels[COORDINATOR].check()
            batch = examples.inputs[rows], examples.targets[rows]
            return self.learner.clipped(Weights(parameters, buffers), batch, clip)

        def draw(release: Release) -> Floats:
            usual = _usual_rate(release, len(examples)) / clip
            descent = fedavg.descent(job, self.census.schema, step, self.site.identity.name, usual)
            rates = descent.learning_rate, descent.weight_decay
            return (
                clipping.descend(start, clipped_sum, len(examples), release, clip, *rates) - start
            )

        return Summand(len(examples), self.spending.account.once("round", step, draw)), None

    def apply(self, model: Model, step: int, total: Sum) -> Model:
        return Model(Weights(model.weights.parameters + total.mean, model.weights.buffers))


def _usual_rate(release: Release, rows: int) -> float:
    """For a clip of 1: the rate at which all of a run's noise moves a weight by about 0.15."""
    noise = release.multiplier * sqrt(release.times * release.steps) / (release.rate * rows)
    return min(0.5, 0.15 / noise)


@dataclass
class PrivateParties(Averaging):
    """McMahan et al., "Learning Differentially Private Recurrent Language Models" (2018): every
    member weighs the same, and its whole update is clipped. It travels as lifted counts."""

    spending: Spending

    def __post_init__(self) -> None:
        self.grid = self.grid or self._noisy().widest_grid(self._lift)
        if self.grid < 4 * sqrt(self._length):
            raise InputError(
                "The noise leaves no room for so large a model, in a sum over so many parties. "
                "Raise privacy.epsilon, or lower training.parties_per_round or training.rounds."
            )

    def initial(self) -> Model:
        return Model(self.learner.initial(), self.job.clip or clipping.FIRST_CLIP)

    def order(self, step: int) -> Order:
        cohort = self.job.cohort(self.everyone)
        return Order(f"round {step}", cohort, cohort, counts=self._length)

    def update(self, model: Model, step: int, examples: Examples) -> tuple[Summand, float | None]:
        trained, loss = self._train(model.weights, step, examples)

        def draw(release: Release) -> Integers:
            change = trained.parameters - model.weights.parameters
            values = clipping.bounded(change, self.job.clip or model.clip, not self.job.clip)
            return self._noisy().at_member(values).astype(np.int32)

        released = self.spending.account.once("round", step, draw).astype(np.int64)
        return Summand(counts=released + self._lift), loss if np.isfinite(loss) else None

    def apply(self, model: Model, step: int, total: Sum) -> Model:
        exact, parties = total.counts - len(total.parties) * self._lift, len(total.parties)
        mean = self.spending.finish("round", step, self._noisy(), exact) / parties
        change, clip = clipping.unbounded(mean, model.clip, not self.job.clip)
        parameters = model.weights.parameters + change.astype(np.float32)
        return Model(Weights(parameters, model.weights.buffers), clip)

    @property
    def _length(self) -> int:
        return self.learner.sizes()[0] + (not self.job.clip)

    @property
    def _lift(self) -> int:
        return (2**31 - 1) // self.job.cohort(self.everyone)

    def _noisy(self) -> NoisySum:
        return self.spending.noisy_sum(
            "round", self.job.cohort(self.everyone), self._length, self.grid
        )
