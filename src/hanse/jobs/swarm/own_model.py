"""A peer's own model, which it trains, averages with those that it is sent, scores and writes."""

from typing import Literal

import numpy as np

from hanse import evaluation
from hanse.core.errors import RunError
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.events import Scored
from hanse.jobs.same_columns.faults import SimulatedFaults
from hanse.jobs.same_columns.local_training import DIVERGENCE_ADVICE, DpSgdTraining, LocalTraining
from hanse.jobs.swarm import averaging, choosing
from hanse.jobs.swarm.averaging import Received
from hanse.jobs.swarm.settings import Swarm
from hanse.models.learner import Weights
from hanse.preparation.local_data import LocalData
from hanse.training import model_file
from hanse.training.global_model import Model
from hanse.training.parts import State
from hanse.training.parts.defences import FEWEST_COMPARED


class OwnModel:
    """Holds the weights, the strategy's state and the trust, which a checkpoint keeps."""

    def __init__(
        self,
        job: Swarm,
        training: LocalTraining,
        schema: Schema,
        data: LocalData,
        held_out: Rows | None,
        faults: SimulatedFaults,
    ) -> None:
        """`data` is without the rows that are `held_out` to choose models by."""
        self._job = job
        self._context = training.context
        self._me = training.context.identity.name
        self._training = training
        self._schema = schema
        self._faults = faults
        self._examples = faults.poisoned_rows(schema.examples(data.train), schema)
        self._scored = schema.examples(data.test or data.train)
        self._scored_on: Literal["test", "training"] = "test" if data.test else "training"
        self._chooser = None
        if job.choice and held_out:
            examples = schema.examples(held_out)
            self._chooser = choosing.Chooser(job.choice, job.task, training.learner, examples)

        self.spending = training.spending if isinstance(training, DpSgdTraining) else None
        self.weights = training.learner.initial()
        self.state = State()
        self.trust = dict.fromkeys(training.context.channels, 1.0)

    def train(self, step: int) -> tuple[Weights, float | None]:
        """Train for one round. Give the model that the peer sends, and its loss."""
        start, training = self.weights, self._training
        update, loss = training.update(Model(start), step, self._examples, {})
        if not np.isfinite(update.parameters).all():
            raise RunError(f"Training diverged at {self._me} in round {step}. {DIVERGENCE_ADVICE}")
        if self.spending:
            self.spending.report(step, self.spending.account.epsilon())
        sent = self._faults.poisoned_update(update, training, Model(start), step, self.state)
        buffers = start.buffers + update.buffers if len(update.buffers) else start.buffers
        self.weights = Weights(start.parameters + update.parameters, buffers)
        return Weights(start.parameters + sent.parameters, buffers), loss

    def average(
        self, start: Weights | None, received: list[Received], current: bool
    ) -> list[Received]:
        """Average, and give the models that were taken. Any training began from `start`."""
        own, defence = self.weights, self._job.defence
        if self._chooser:
            received = self._chooser.chosen(own, received, self.trust)
        if defence and len(received) + 1 < FEWEST_COMPARED:
            received = []
        mean = averaging.averaged(own, received, keeps_own=current)
        origin = (start or own).parameters
        update = mean.parameters - origin
        if defence and received:
            models = [model.weights.parameters for model in received]
            if current or len(models) < FEWEST_COMPARED:
                models.insert(0, own.parameters)
            update = defence.centre(np.array(models) - origin)
        if start:
            update = self._job.chosen_strategy.server_step(update, self.state)
        self.weights = Weights(origin + update, mean.buffers)
        return received

    def score(self, step: int) -> dict[str, float]:
        """Emit the model's metrics after a round, and give them."""
        learner = self._training.learner
        metrics = evaluation.score_model(self._schema, learner, self.weights, [self._scored])
        self._context.emit(Scored(step, metrics, len(self._scored), self._scored_on))
        return metrics

    def write(self, step: int) -> None:
        """Write the model file, as the model is after this round."""
        tensors = self._training.learner.export(self.weights)
        model_file.save(self._context.folder, self._job, self._schema, step, tensors)
        self._faults.report_backdoor(self._training, self.weights, self._examples)
