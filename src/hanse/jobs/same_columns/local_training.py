"""A party's local training in one round, which turns the global model into that party's update."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import ceil, sqrt
from typing import ClassVar, NamedTuple

import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Array, Floats, Integers
from hanse.core.settings import COORDINATOR
from hanse.data.schema import Schema
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.settings import JointTraining
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import RoleContext
from hanse.models.learner import Batch, Learner, Weights
from hanse.models.optimizers import OptimizerConfig
from hanse.privacy import clipping
from hanse.privacy.accountant import Release
from hanse.training import sgd, warm_start
from hanse.training.global_model import Model
from hanse.training.parts import State, augmentation
from hanse.training.parts.personal import Personalisation
from hanse.training.parts.strategies import CONTROL, Strategy
from hanse.training.sgd import BatchLoader, BatchSizes, SgdTrainer
from hanse.training.trainer import Dataset

ANCHOR = "anchor"
"""This entry of the model's state holds the parameters that `model.pull` draws it toward."""
DIVERGENCE_ADVICE = "Lower training.learning_rate, to a tenth for a start."

_SMALLEST_DECAY = 1e-20  # SCAFFOLD divides by the decay, in float32.
# These are rules of thumb for DP-SGD's default learning rate, at a clip of 1.
_DP_SGD_DRIFT = 0.15
_LARGEST_DP_SGD_RATE = 0.5


class Update(NamedTuple):
    """How a party's steps have moved the weights, and its loss if it may tell that."""

    weights: Weights
    loss: float | None


@dataclass(frozen=True)
class LocalTraining:
    """This trains by the job's optimizer and strategy.

    A coordinator has one too, only to know the members' numbers of steps and learning rates.
    """

    job: JointTraining
    context: RoleContext
    statistics: JointStatistics
    learner: Learner
    personal: Personalisation | None = field(default=None, kw_only=True)

    updates_buffers: ClassVar[bool] = True
    """An update includes the change in buffers, such as BatchNorm's running means."""

    def update(self, model: Model, step: int, dataset: Dataset, memory: State) -> Update:
        """Train from the global model for one round, and give the change in the weights."""
        start = model.weights
        trainer = self._trainer(self.optimizer_at(model, step, memory), dataset)
        if self.personal:
            end, _, loss = self.personal.train(start, trainer, memory)
        else:
            end, _, loss = trainer.train(start)
        moved = np.subtract(end.parameters, start.parameters, out=end.parameters)
        return Update(Weights(moved, end.buffers - start.buffers), loss)

    def trainer(self, step: int, dataset: Dataset, steps: int = 0) -> SgdTrainer:
        """Give a trainer with the plain optimizer. By default it takes one round's steps."""
        return self._trainer(self.optimizer(step), dataset, steps)

    def _trainer(self, config: OptimizerConfig, dataset: Dataset, steps: int = 0) -> SgdTrainer:
        size = self.job.training.batch_size
        steps = steps or self.steps(self.size(dataset))
        sampler = partial(_augmented_batches, size, steps, self.job.chosen_strategy, config.seed)
        batches = BatchLoader(
            dataset, sampler, self.check_wanted, BatchSizes(len(dataset), size, steps)
        )
        return SgdTrainer(self.learner, batches, config)

    def optimizer(self, step: int, default_rate: float = 0) -> OptimizerConfig:
        """Give the plain optimizer of a round."""
        party = self.context.identity.name
        plain = optimizer_config(self.job, self.statistics.schema, step, party, default_rate)
        l2 = getattr(self.job.model, "l2", None) or 0.0
        all_weight = self.statistics.rows * self.statistics.mean_weight
        config = plain.with_weight_decay(l2 / all_weight)
        return config if self.frozen is None else replace(config, frozen=self.frozen)

    def optimizer_at(
        self, model: Model, step: int, memory: State, default_rate: float = 0
    ) -> OptimizerConfig:
        """Give a round's optimizer, with the terms that the strategy and `model.pull` add."""
        config = self.optimizer(step, default_rate)
        if self.job.model and ANCHOR in model.state:
            config = warm_start.pulled(config, self.job.model, model.state[ANCHOR])
        drift = None
        if CONTROL in model.state:
            unit = np.float32(self.steps() * config.learning_rate / self.decay(step))
            drift = (memory.get(CONTROL, 0) - model.state[CONTROL]) / unit
        return self.job.chosen_strategy.client_optimizer(config, model.weights.parameters, drift)

    def size(self, dataset: Dataset) -> int:
        """Give a party's number of rows, in which a row of twice the mean weight counts twice."""
        if dataset.weights is None:
            return len(dataset)
        return max(round(dataset.weights.sum() / self.statistics.mean_weight), 1)

    @property
    def total_size(self) -> int:
        """All parties' sizes add up to no more than this. With weights, each may be rounded up."""
        return self.statistics.rows + (self.party_count if self.job.data.weight else 0)

    def steps(self, rows: float = 0) -> int:
        """Give a round's local steps for that many rows, or by default for the mean party's."""
        return self.job.training.steps_for(ceil(rows or self.usual_rows))

    def typical_change(self, step: int) -> float:
        """Guess how far a parameter moves in a round, before any update has shown that."""
        return self.optimizer(step).typical_change(self.steps(), self.learner.sizes()[0])

    def decay(self, step: int) -> float:
        """Give a round's learning rate, as a share of the first round's."""
        return max(self.job.training.learning_rate_decay ** (step - 1), _SMALLEST_DECAY)

    def check_wanted(self) -> None:
        """Stop training if the coordinator has gone on without this party. A swarm has none."""
        if coordinator := self.context.channels.get(COORDINATOR):
            coordinator.check()

    @cached_property
    def party_count(self) -> int:
        return len(self.context.identity.all_but(COORDINATOR))

    @cached_property
    def usual_rows(self) -> float:
        """The mean number of training rows that a party has."""
        return self.statistics.rows / self.party_count

    @cached_property
    def frozen(self) -> Array | None:
        """A mask of the parameters that take no step, if there are any."""
        assert self.job.model
        return warm_start.frozen(self.job.model, self.learner)


@dataclass(frozen=True)
class DpSgdTraining(LocalTraining):
    """This trains by DP-SGD, so whatever is then done with the update costs no more privacy.

    Buffers and the loss would have no noise, so they are not part of an update.
    """

    spending: Spending

    updates_buffers: ClassVar[bool] = False

    def update(self, model: Model, step: int, dataset: Dataset, memory: State) -> Update:
        start, buffers = model.weights.parameters, model.weights.buffers
        clip = self.job.fixed_clip or clipping.FIRST_CLIP
        rows = self.spending.rows

        def clipped_sum(parameters: Floats, drawn: Integers) -> Floats:
            self.check_wanted()
            return self.learner.clipped(Weights(parameters, buffers), dataset.batch(drawn), clip)

        def train(release: Release) -> Floats:
            config = self.optimizer_at(model, step, memory, _dp_sgd_rate(release, rows) / clip)
            end = clipping.dp_sgd(start, clipped_sum, len(dataset), rows, release, clip, config)
            return end - start

        moved = self.spending.account.once("round", step, train)
        return Update(Weights(moved, buffers[:0]), loss=None)


def optimizer_config(
    job: JointTraining, schema: Schema, step: int, party: str, default_rate: float = 0
) -> OptimizerConfig:
    """Give a party's optimizer in a round, as `[training]` sets it."""
    training = job.training
    default_rate = default_rate or sgd.default_learning_rate(job.model, schema, training.optimizer)
    rate = (training.learning_rate or default_rate) * training.learning_rate_decay ** (step - 1)
    config = OptimizerConfig(rate, seed=round_seed(job, step, party), optimizer=training.optimizer)
    return config.with_weight_decay(training.weight_decay)


def round_seed(job: JointTraining, step: int, party: str) -> int:
    """Give the seed of a party's public random choices in a round, such as its batches."""
    return seeds.derive(job.seed, "train", step, party)


def _dp_sgd_rate(release: Release, rows: int) -> float:
    """Give the rate at which a whole run's noise moves a weight by about `_DP_SGD_DRIFT`."""
    noise = release.multiplier * sqrt(release.times * release.steps) / (release.rate * rows)
    return min(_LARGEST_DP_SGD_RATE, _DP_SGD_DRIFT / noise)


def _augmented_batches(
    size: int, steps: int, strategy: Strategy, seed: int, dataset: Dataset
) -> Iterable[Batch]:
    return augmentation.augmented(sgd.batches(dataset, size, steps, seed), dataset, strategy, seed)
