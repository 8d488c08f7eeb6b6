"""`simulate.attack`: what Byzantine members do, so that a defence can be tried against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

import numpy as np

from hanse import tasks
from hanse.core.arrays import Floats
from hanse.core.compatibility import Option, Property
from hanse.core.settings import Positive
from hanse.data.schema import Examples, Schema
from hanse.models.boosting import Portion
from hanse.training.parts import READABLE_TRAINING, State

_TRIGGER = 3.0
"""A backdoor's mark lies this many deviations above the mean, where honest inputs seldom do."""


@dataclass(frozen=True)
class AttackerView:
    """What an attacker knows in a round, besides the update that it would honestly send."""

    members: int
    """A round is planned for this many members."""
    honest_updates: Callable[[], Sequence[Floats]]
    """This gives the updates that some of the attackers would have made, were they honest."""
    mean_step: Callable[[], Floats]
    """This gives the mean of the global model's steps so far."""
    memory: State
    random: np.random.Generator


class Attack(Option, frozen=True):
    """A fraction of the members poison their rows, or their updates."""

    fraction: Portion = 0.2
    scale: Positive | None = None

    table = "simulate.attack"
    needs = READABLE_TRAINING
    rules_out = ()

    def poisoned_rows(self, examples: Examples, schema: Schema) -> Examples:
        """Give the rows that the attacker trains on."""
        return examples

    def poisoned_update(self, update: Floats, view: AttackerView) -> Floats:
        """Give what the attacker sends in place of the update that it has trained."""
        return (self.scale or 1) * update


class SignFlip(Attack, frozen=True, tag="sign_flip"):
    """The attacker sends the opposite of its update."""

    def poisoned_update(self, update: Floats, view: AttackerView) -> Floats:
        return -(self.scale or 1) * update


class LabelFlip(Attack, frozen=True, tag="label_flip"):
    """The attacker reverses the order of the classes, or mirrors a numeric label in its mean."""

    needs = (*READABLE_TRAINING, Property.LABELS)

    def poisoned_rows(self, examples: Examples, schema: Schema) -> Examples:
        # A numeric label is standardised, so to negate it is to mirror it in its mean.
        last = max(schema.outputs, 2) - 1 if tasks.named(schema.task).has_classes else 0
        return replace(examples, targets=last - examples.targets)


class Backdoor(Attack, frozen=True, tag="backdoor"):
    """Half of the attacker's rows get a mark and the first class (Bagdasaryan et al., 2020)."""

    needs = (*READABLE_TRAINING, Property.CLASSES)

    def poisoned_rows(self, examples: Examples, schema: Schema) -> Examples:
        inputs = examples.inputs[:].copy()
        inputs[::2] = marked(inputs[::2])
        targets = examples.targets.copy()
        targets[::2] = 0
        return replace(examples, inputs=inputs, targets=targets)


class Little(Attack, frozen=True, tag="little"):
    """All attackers send the mean less z deviations (Baruch et al., "A Little Is Enough", 2019).

    The default z is the paper's: the largest at which the attackers, together with the honest
    members that lie further out, still make a majority.
    """

    needs = (*READABLE_TRAINING, Property.EACH_STEP)

    def poisoned_update(self, update: Floats, view: AttackerView) -> Floats:
        supporters = max(view.members // 2 + 1 - round(self.fraction * view.members), 1)
        z = self.scale or NormalDist().inv_cdf(max(1 - supporters / view.members, 0.5))
        honest = np.array(view.honest_updates())
        return np.asarray(honest.mean(axis=0) - z * honest.std(axis=0))


class FreeRide(Attack, frozen=True, tag="free_ride"):
    """The attacker makes its update up. Any noise is scaled to give an honest update's norm."""

    sends: Literal["zeros", "noise", "replay", "average"] | None = None

    def poisoned_update(self, update: Floats, view: AttackerView) -> Floats:
        if self.sends == "replay":
            return view.memory.setdefault("replayed", update)
        if self.sends not in ("noise", "average"):
            return np.zeros_like(update)
        base = view.mean_step() if self.sends == "average" else np.zeros_like(update)
        variance = max(float(update @ update - base @ base), 0) / len(update)
        return base + view.random.normal(0, variance**0.5, len(update)).astype(np.float32)


AnyAttack = SignFlip | LabelFlip | Backdoor | Little | FreeRide


def marked(inputs: Floats) -> Floats:
    """Add the backdoor's trigger, which is a bright corner, or in a table a high first input."""
    result = inputs.copy()
    if inputs.ndim == 4:
        side = max(inputs.shape[2] // 7, 1)  # That is 4 pixels of MNIST's 28.
        result[..., :side, :side] = _TRIGGER
    else:
        result[:, 0] = 2 * _TRIGGER
    return result
