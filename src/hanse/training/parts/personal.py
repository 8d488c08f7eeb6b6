"""`[personal]`: a model of its own for each member, which never leaves it."""

from dataclasses import replace
from itertools import zip_longest
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from hanse.core.compatibility import Option, Properties, Property
from hanse.core.settings import Count, Positive
from hanse.models.learner import Weights
from hanse.training.parts import READABLE_TRAINING, State
from hanse.training.sgd import SgdTrainer
from hanse.training.trainer import TrainingResult


class Personalisation(Option, frozen=True):
    """A way to personalise the model. Every kind ends with `epochs` passes over a member's rows."""

    epochs: Annotated[int, msgspec.Meta(ge=0, le=10**6)] = 2

    table = "personal"
    needs: ClassVar[Properties] = (*READABLE_TRAINING, Property.EACH_STEP, Property.SAME_WEIGHTS)

    def train(self, joint: Weights, trainer: SgdTrainer, memory: State) -> TrainingResult:
        """Train for one round. The result's difference from the joint weights is what is sent."""
        return trainer.train(joint)

    def own(self, joint: Weights, trainer: SgdTrainer, memory: State) -> tuple[Weights, SgdTrainer]:
        """Return the weights that the last passes start from, and the trainer that takes them."""
        return joint, trainer


class FineTune(Personalisation, frozen=True, tag="finetune"):
    """The rounds are as usual, and only the last passes make the model a member's own."""

    rules_out = ()


class Layers(Personalisation, frozen=True, tag="layers"):
    """The last layers stay with the member, as in Arivazhagan et al. (2019)."""

    last: Count = 1

    rules_out = (Property.PLAIN_TRAINING, Property.SUMMED_STEPS)

    def train(self, joint: Weights, trainer: SgdTrainer, memory: State) -> TrainingResult:
        start, _ = self.own(joint, trainer, memory)
        result = trainer.train(start)
        first = trainer.learner.layers()[-self.last]
        memory["layers"] = result.weights.parameters[first:].copy()
        result.weights.parameters[first:] = joint.parameters[first:]
        return result

    def own(self, joint: Weights, trainer: SgdTrainer, memory: State) -> tuple[Weights, SgdTrainer]:
        kept = memory.get("layers", joint.parameters[:0])
        shared = joint.parameters[: len(joint.parameters) - len(kept)]
        return Weights(np.concatenate([shared, kept]), joint.buffers), trainer


class Ditto(Personalisation, frozen=True, tag="ditto"):
    """This is Ditto, of Li et al. (2021).

    Beside the joint weights w, a member trains its own v, with pull / 2 |v - w|^2 in its loss.
    """

    pull: Positive = 0.1

    rules_out = (Property.PLAIN_TRAINING,)

    def train(self, joint: Weights, trainer: SgdTrainer, memory: State) -> TrainingResult:
        start, proximal = self.own(joint, trainer, memory)
        memory["own"] = proximal.train(start).weights.parameters
        return trainer.train(joint)

    def own(self, joint: Weights, trainer: SgdTrainer, memory: State) -> tuple[Weights, SgdTrainer]:
        config = trainer.config.with_proximal_term(joint.parameters, self.pull)
        start = Weights(memory.get("own", joint.parameters), joint.buffers)
        return start, replace(trainer, config=config)


class Maml(Personalisation, frozen=True, tag="maml"):
    """This is Per-FedAvg of Fallah et al. (2020), to first order.

    A step is w <- w - rate g(w - rate g(w)), where the two gradients g are of different batches.
    """

    needs = (*Personalisation.needs, Property.PLAIN_SGD)
    rules_out = (Property.PLAIN_TRAINING, Property.SUMMED_STEPS)

    def train(self, joint: Weights, trainer: SgdTrainer, memory: State) -> TrainingResult:
        weights = joint
        losses = []
        batches = iter(trainer.batches)
        for first, second in zip_longest(batches, batches):
            ahead, loss = trainer.learner.train(weights, [first], trainer.config)
            beyond, _ = trainer.learner.train(ahead, [second or first], trainer.config)
            step = beyond.parameters - ahead.parameters
            weights = Weights(weights.parameters + step, beyond.buffers)
            losses.append(loss)
        return TrainingResult(weights, len(trainer.batches.dataset), float(np.mean(losses)))


AnyPersonalisation = FineTune | Layers | Ditto | Maml
