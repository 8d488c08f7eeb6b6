"""What a simulation has a party do that a real one would not: drop out, or attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hanse import tasks
from hanse.core import seeds
from hanse.core.arrays import Floats
from hanse.data.rows import Rows
from hanse.data.schema import Examples, Schema
from hanse.events import Misbehaved
from hanse.jobs.same_columns.loading import JobData
from hanse.jobs.same_columns.local_training import LocalTraining
from hanse.jobs.same_columns.settings import JointTraining
from hanse.models.learner import Weights
from hanse.simulation.attacks import Attack, AttackerView, Backdoor, marked
from hanse.tasks.classification import Classification
from hanse.training.global_model import Model
from hanse.training.parts import State

Dropout = Callable[[int], int | None]
"""Given a round, this says how many messages the party sends before it drops out, if it does."""

_ALLIES = 4  # An attacker estimates honest updates from the rows of this many attackers.


@dataclass(frozen=True)
class SimulatedFaults:
    """The faults of one party. By default it has none."""

    dropout: Dropout = lambda step: None
    attack: Attack | None = None
    allies: Sequence[Rows] = ()
    """These are the rows of some of the attackers, from which all estimate honest updates."""

    def poisoned_rows(self, examples: Examples, schema: Schema) -> Examples:
        return self.attack.poisoned_rows(examples, schema) if self.attack else examples

    def poisoned_update(
        self, update: Weights, training: LocalTraining, model: Model, step: int, memory: State
    ) -> Weights:
        """Give what the party sends in place of its honest update."""
        if not self.attack:
            return update
        start = model.weights

        def honest_updates() -> list[Floats]:
            datasets = map(training.statistics.schema.examples, self.allies)
            trained = (training.trainer(step, dataset).train(start) for dataset in datasets)
            return [result.weights.parameters - start.parameters for result in trained]

        def mean_step() -> Floats:
            moved = start.parameters - training.learner.initial().parameters
            return moved / np.float32(max(step - 1, 1))

        job = training.job
        random = seeds.generator(job.seed, "attack", step, training.context.identity.name)
        members = job.round_size(training.party_count)
        view = AttackerView(members, honest_updates, mean_step, memory, random)
        return Weights(self.attack.poisoned_update(update.parameters, view), update.buffers)

    def report_backdoor(self, training: LocalTraining, final: Weights, examples: Examples) -> None:
        """Tell how often the final model gives the first class to marked rows of other classes."""
        others = examples.targets != 0
        if not (isinstance(self.attack, Backdoor) and others.any()):
            return
        task = tasks.named(training.statistics.schema.task)
        assert isinstance(task, Classification)
        outputs = training.learner.predict(final, marked(examples.inputs[others]))
        success = float((task.predicted_classes(outputs) == 0).mean())
        training.context.emit(Misbehaved(self.attack.kind, success))


def planned(job: JointTraining, data: JobData, messages: int = 1) -> dict[str, SimulatedFaults]:
    """Give each simulated party its faults. `messages` is the most that it sends in a round."""
    attackers = job.simulate.attackers(list(data.members), job.seed)
    allies = [data.members[name].train for name in sorted(attackers)[:_ALLIES]]
    return {
        name: SimulatedFaults(
            dropouts(job, name, messages),
            job.simulate.attack if name in attackers else None,
            allies,
        )
        for name in data.members
    }


def dropouts(job: JointTraining, party: str, messages: int) -> Dropout:
    """Draw a party's dropouts. It has at most one in a round, so a repeated round has it back."""
    last_step = 0

    def in_round(step: int) -> int | None:
        nonlocal last_step
        if not job.simulate.dropout or step == last_step:
            return None
        last_step = step
        random = seeds.generator(job.seed, "dropout", step, party)
        return int(random.integers(messages)) if random.random() < job.simulate.dropout else None

    return in_round
