"""What a simulation has a member do that a real one would not: drop out, or misbehave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hanse.arrays import Floats
from hanse.data.rows import Rows
from hanse.data.schema import Examples, Schema
from hanse.events import Misbehaved
from hanse.horizontal.fedavg import Model
from hanse.horizontal.parts.misbehaviour import Attack, Backdoor, marked
from hanse.horizontal.recipes import Averaging
from hanse.models.learner import Weights

Outage = Callable[[int], int | None]
"""For a round: after how many messages the member drops out, if it does."""

ALLIES = 4


@dataclass(frozen=True)
class Script:
    outage: Outage = lambda step: None
    attack: Attack | None = None
    allies: Sequence[Rows] = ()

    def poisoned(self, examples: Examples, schema: Schema) -> Examples:
        return self.attack.poisoned(examples, schema) if self.attack else examples

    def sent(self, change: Weights, recipe: Averaging, model: Model, step: int) -> Weights:
        def allies() -> list[Floats]:
            lessons = (recipe.lesson(step, recipe.census.schema.examples(r)) for r in self.allies)
            return [one(model.weights)[0].parameters - model.weights.parameters for one in lessons]

        if not self.attack:
            return change
        cohort = recipe.job.cohort(recipe.everyone)
        return Weights(self.attack.sent(change.parameters, allies, cohort), change.buffers)

    def own_up(self, recipe: Averaging, final: Weights, examples: Examples) -> None:
        success = None
        if isinstance(self.attack, Backdoor) and (others := examples.targets != 0).any():
            logits = recipe.learner.predict(final, marked(examples.inputs[others]))
            classes = logits.argmax(axis=1) if logits.shape[1] > 1 else logits[:, 0] > 0
            success = float((classes == 0).mean())
        if self.attack:
            recipe.site.emit(Misbehaved(self.attack.kind, success))
