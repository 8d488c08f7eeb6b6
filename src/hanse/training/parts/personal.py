"""`[personal]`: a model of its own for each member, which never leaves it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.settings import Choice, Count, Positive
from hanse.models.learner import Batch, Descent, Learner, Weights
from hanse.training.parts import State


@dataclass(frozen=True)
class Lesson:
    """A member's local steps in one round."""

    learner: Learner
    batches: Callable[[], Iterable[Batch]]
    descent: Descent

    def __call__(self, start: Weights) -> tuple[Weights, float]:
        return self.learner.train(start, self.batches(), self.descent)


class FineTune(Choice, frozen=True, tag="finetune"):
    """Every kind ends with this: so many passes over the member's own rows."""

    epochs: Annotated[int, msgspec.Meta(ge=0, le=10**6)] = 2

    def train(self, joint: Weights, lesson: Lesson, memory: State) -> tuple[Weights, float]:
        """The weights whose difference from the joint ones is sent, and the loss."""
        return lesson(joint)

    def own(self, joint: Weights, lesson: Lesson, memory: State) -> tuple[Weights, Lesson]:
        """What the last passes start from, and how they go."""
        return joint, lesson


class Layers(FineTune, frozen=True, tag="layers"):
    """Arivazhagan et al. (2019): the last layers stay with the member."""

    last: Count = 1

    def train(self, joint: Weights, lesson: Lesson, memory: State) -> tuple[Weights, float]:
        trained, loss = lesson(self.own(joint, lesson, memory)[0])
        first = lesson.learner.layers()[-self.last]
        memory["layers"] = trained.parameters[first:].copy()
        trained.parameters[first:] = joint.parameters[first:]
        return trained, loss

    def own(self, joint: Weights, lesson: Lesson, memory: State) -> tuple[Weights, Lesson]:
        kept = memory.get("layers", joint.parameters[:0])
        shared = joint.parameters[: len(joint.parameters) - len(kept)]
        return Weights(np.concatenate([shared, kept]), joint.buffers), lesson


class Ditto(FineTune, frozen=True, tag="ditto"):
    """Li et al. (2021): beside w, a member trains v with pull / 2 |v - w|^2 in its loss."""

    pull: Positive = 0.1

    def train(self, joint: Weights, lesson: Lesson, memory: State) -> tuple[Weights, float]:
        start, pulled = self.own(joint, lesson, memory)
        memory["own"] = pulled(start)[0].parameters
        return lesson(joint)

    def own(self, joint: Weights, lesson: Lesson, memory: State) -> tuple[Weights, Lesson]:
        pulled = replace(lesson, descent=lesson.descent.toward(joint.parameters, self.pull))
        return Weights(memory.get("own", joint.parameters), joint.buffers), pulled


class Maml(FineTune, frozen=True, tag="maml"):
    """Fallah et al. (2020), to first order: w <- w - rate g(w - rate g(w)), on two batches."""

    def train(self, joint: Weights, lesson: Lesson, memory: State) -> tuple[Weights, float]:
        weights, losses, batches = joint, list[float](), iter(lesson.batches())
        for first, second in zip_longest(batches, batches):
            ahead, loss = lesson.learner.train(weights, [first], lesson.descent)
            beyond, _ = lesson.learner.train(ahead, [second or first], lesson.descent)
            step = beyond.parameters - ahead.parameters
            weights, losses = Weights(weights.parameters + step, beyond.buffers), [*losses, loss]
        return weights, float(np.mean(losses))


Personal = FineTune | Layers | Ditto | Maml
