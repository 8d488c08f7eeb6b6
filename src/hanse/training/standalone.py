"""Training at one party alone: afresh, or by tuning a model that it has been given."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Protocol

import numpy as np

from hanse import tasks
from hanse.core import seeds
from hanse.core.arrays import Array, Doubles
from hanse.core.errors import RunError
from hanse.core.settings import Count, Positive, Settings
from hanse.data.rows import Rows
from hanse.data.schema import Examples, Schema
from hanse.models import catalogue
from hanse.models.learner import Batch, Learner, Weights
from hanse.models.optimizers import OptimizerConfig, OptimizerName
from hanse.training import sgd, warm_start

Metrics = dict[str, float]

_FEWEST_STEPS = 300  # which a few rows would not get from their epochs
_TRUST = 30  # the default pull, times the rows: the source's model counts as a prior so firm


class StandaloneSettings(Settings, frozen=True):
    epochs: Count = 20
    batch_size: Count = 32
    optimizer: OptimizerName = "sgd"
    learning_rate: Positive | None = None


class Keys(Protocol):
    """A job, as far as this needs it."""

    @property
    def seed(self) -> int: ...
    @property
    def model(self) -> catalogue.Model: ...
    @property
    def training(self) -> StandaloneSettings: ...


@dataclass(frozen=True)
class StandaloneTraining:
    job: Keys
    schema: Schema
    learner: Learner

    def from_scratch(self, examples: Examples, chances: Doubles | None = None) -> Weights:
        """With scikit-learn's penalty. `chances` are those of drawing each row."""
        rows = len(examples) if chances is None else 1 / float(chances @ chances)
        descent = self._descent().with_weight_decay(1 / rows)
        return self._train(self.learner.initial(), examples, descent, chances)

    def fine_tune(self, start: Weights, examples: Examples) -> Weights:
        frozen, pull = warm_start.frozen(self.job.model, self.learner), self.job.model.pull
        if not len(examples):
            return start
        pull = _TRUST / len(examples) if pull is None else pull
        rate = min(self._descent().learning_rate, 0.5 / (pull or 1e-9))
        descent = replace(self._descent(), learning_rate=rate, frozen=frozen)
        return self._train(start, examples, descent.with_proximal_term(start.parameters, pull))

    def metrics(self, weights: Weights, test: Rows) -> Metrics:
        return scored(self.schema, self.learner.predict(weights, self.schema.inputs(test)), test)

    def _descent(self) -> OptimizerConfig:
        job = self.job
        optimizer = job.training.optimizer
        default = sgd.default_learning_rate(job.model, self.schema, optimizer)
        rate = job.training.learning_rate or default
        return OptimizerConfig(rate, seed=seeds.derive(job.seed, "train"), optimizer=optimizer)

    def _train(
        self,
        weights: Weights,
        examples: Examples,
        descent: OptimizerConfig,
        chances: Doubles | None = None,
    ) -> Weights:
        """The last third of the steps is at a tenth of the rate, so that they settle."""
        keys = self.job.training
        steps = max(keys.epochs * ceil(len(examples) / keys.batch_size), _FEWEST_STEPS)
        for count, factor in ((steps - steps // 3, 1), (steps // 3, 0.1)):
            seed, rate = descent.seed + count, descent.learning_rate * factor
            batches = (
                sgd.batches(examples, keys.batch_size, count, seed)
                if chances is None
                else _drawn(examples, chances, keys.batch_size, count, seed)
            )
            weights, _ = self.learner.train(weights, batches, replace(descent, learning_rate=rate))
        if not np.isfinite(weights.parameters).all():
            raise RunError(
                "Training diverged. Lower training.learning_rate, to a tenth for a start."
            )
        return weights


def scored(schema: Schema, outputs: Array, test: Rows) -> Metrics:
    task = tasks.supervised(schema.task)
    targets = schema.targets(test)
    return task.metrics(outputs.astype(np.float64), targets, schema.label_spec.deviation)


def _drawn(
    examples: Examples, chances: Doubles, size: int, steps: int, seed: int
) -> Iterator[Batch]:
    random, ladder = np.random.default_rng(seed), chances.cumsum()[:-1]
    for _ in range(steps):
        batch = np.searchsorted(ladder, random.random(min(size, len(examples))))
        yield examples.inputs[batch], examples.targets[batch]
