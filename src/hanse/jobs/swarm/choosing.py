"""`[choice]`: a peer tries each neighbour's model on rows that it holds out, and takes the good."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hanse import tasks
from hanse.data.schema import Examples
from hanse.jobs.swarm.averaging import Heard
from hanse.jobs.swarm.settings import Choosing
from hanse.models.learner import Learner, Weights

MOST_ROWS = 256
_MEMORY = 0.8  # of trust, from one round to the next


@dataclass(frozen=True)
class Chooser:
    keys: Choosing
    task: str
    learner: Learner
    held_out: Examples

    def chosen(self, own: Weights, heard: list[Heard], trust: dict[str, float]) -> list[Heard]:
        """Those that do nearly as well as its own, each by how often it has. It updates `trust`."""
        # Early on any model is near its own in loss, but not in how far it has come.
        ours, taken = self._loss(own), []
        bar = ours + self.keys.tolerance * np.clip(self._untrained - ours, 0, ours)
        for one in heard:
            good, (name,) = bool(self._loss(one.weights) <= bar), one.names
            trust[name] = _MEMORY * trust.get(name, 1.0) + (1 - _MEMORY) * good
            taken += [replace(one, weight=one.weight * trust[name])] * good
        return taken

    @cached_property
    def _untrained(self) -> float:
        return self._loss(self.learner.initial())

    def _loss(self, weights: Weights) -> float:
        with np.errstate(all="ignore"):
            outputs = self.learner.predict(weights, self.held_out.inputs).astype(np.float64)
            return tasks.named(self.task).loss(outputs, self.held_out.targets)
