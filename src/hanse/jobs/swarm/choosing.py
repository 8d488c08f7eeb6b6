"""`[choice]`: a peer tries each neighbour's model on rows that it holds out, and takes the good."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from hanse.core import seeds
from hanse.core.errors import InputError
from hanse.data.rows import Rows
from hanse.data.schema import Examples
from hanse.jobs.swarm.averaging import Received
from hanse.jobs.swarm.settings import Choosing, Swarm
from hanse.models.learner import Learner, Weights
from hanse.preparation import hold_out
from hanse.tasks import Task

MOST_ROWS = 256
"""Every neighbour's model is scored in every round, so no more rows than this are held out."""
_TRUST_MEMORY = 0.8  # Trust is a moving average, which remembers about five rounds.


def split(job: Swarm, name: str, rows: Rows) -> tuple[Rows, Rows | None]:
    """Give the rows that a peer trains on, and any that it chooses models by."""
    if not job.choice:
        return rows, None
    fraction = job.choice.validation_fraction
    if job.splits_each:
        held = hold_out.draw_each(job.data, rows, fraction, ~job.seed)
    else:
        count = min(ceil(fraction * len(rows)), MOST_ROWS)
        held = hold_out.draw(job.data, rows, count, seeds.generator(job.seed, "choice", name))
    if not held.any():
        raise InputError(f"[choice] holds rows out, and {name} has only one row, or one id.")
    parts = hold_out.split(rows, held)
    assert parts.test
    return parts.train, parts.test.take(np.arange(min(len(parts.test), MOST_ROWS)))


@dataclass(frozen=True)
class Chooser:
    """A peer scores models with this, on the rows that it has held out."""

    settings: Choosing
    task: Task
    learner: Learner
    held_out: Examples

    def chosen(
        self, own: Weights, received: list[Received], trust: dict[str, float]
    ) -> list[Received]:
        """Give the models that do nearly as well as one's own, and update `trust` in their senders.

        Each is weighted by that trust, which is how often its sender's models have done so.
        """
        own_loss = self._loss(own)
        # Early on, any model is near one's own in loss, but not in how far it has come.
        progress = np.clip(self._untrained_loss - own_loss, 0, own_loss)
        bar = own_loss + self.settings.tolerance * progress
        taken = []
        for model in received:
            (name,) = model.names
            is_good = bool(self._loss(model.weights) <= bar)
            trust[name] = _TRUST_MEMORY * trust.get(name, 1.0) + (1 - _TRUST_MEMORY) * is_good
            if is_good:
                taken.append(replace(model, weight=model.weight * trust[name]))
        return taken

    @cached_property
    def _untrained_loss(self) -> float:
        return self._loss(self.learner.initial())

    def _loss(self, weights: Weights) -> float:
        with np.errstate(all="ignore"):
            outputs = self.learner.predict(weights, self.held_out.inputs).astype(np.float64)
            return self.task.loss(outputs, self.held_out.targets, self.held_out.weights)
