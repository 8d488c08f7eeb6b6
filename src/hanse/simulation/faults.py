"""What a simulation has a member do that a real one would not: drop out, or misbehave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Floats
from hanse.data.rows import Rows
from hanse.data.schema import Examples, Schema
from hanse.events import Misbehaved
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.models.learner import Weights
from hanse.simulation.attacks import Attack, Backdoor, Turn, marked
from hanse.training.global_model import Model
from hanse.training.parts import State

Outage = Callable[[int], int | None]
"""For a round: after how many messages the member drops out, if it does."""

ALLIES = 4


@dataclass(frozen=True)
class SimulatedFaults:
    outage: Outage = lambda step: None
    attack: Attack | None = None
    allies: Sequence[Rows] = ()

    def poisoned(self, examples: Examples, schema: Schema) -> Examples:
        return self.attack.poisoned(examples, schema) if self.attack else examples

    def sent(
        self, change: Weights, recipe: RoundPipeline, model: Model, step: int, memory: State
    ) -> Weights:
        def allies() -> list[Floats]:
            trainers = (recipe.trainer(step, recipe.census.schema.examples(r)) for r in self.allies)
            ends = (trainer.train(model.weights).weights for trainer in trainers)
            return [end.parameters - model.weights.parameters for end in ends]

        def drift() -> Floats:
            moved = model.weights.parameters - recipe.learner.initial().parameters
            return moved / np.float32(max(step - 1, 1))

        if not self.attack:
            return change
        random = seeds.generator(recipe.job.seed, "attack", step, recipe.site.identity.name)
        turn = Turn(recipe.job.cohort(recipe.everyone), allies, drift, memory, random)
        return Weights(self.attack.sent(change.parameters, turn), change.buffers)

    def own_up(self, recipe: RoundPipeline, final: Weights, examples: Examples) -> None:
        if isinstance(self.attack, Backdoor) and (others := examples.targets != 0).any():
            logits = recipe.learner.predict(final, marked(examples.inputs[others]))
            classes = logits.argmax(axis=1) if logits.shape[1] > 1 else logits[:, 0] > 0
            recipe.site.emit(Misbehaved(self.attack.kind, float((classes == 0).mean())))
