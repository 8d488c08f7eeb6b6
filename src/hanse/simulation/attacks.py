"""`simulate.attack`: what hostile members do, to try a defence against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from hanse.core.arrays import Floats
from hanse.core.settings import Choice, Positive
from hanse.data.schema import Examples, Schema
from hanse.models.boosting import Portion
from hanse.training.parts import State

_TRIGGER = 3.0  # deviations above the mean


@dataclass(frozen=True)
class Turn:
    """What an attacker has to go on, besides the change that it would honestly send."""

    cohort: int
    allies: Callable[[], Sequence[Floats]]
    """The changes that some of the attackers would have made, were they honest."""
    drift: Callable[[], Floats]
    """The mean of the model's changes so far."""
    memory: State
    random: np.random.Generator


class SignFlip(Choice, frozen=True, tag="sign_flip"):
    """Every attack has its keys."""

    fraction: Portion = 0.2
    scale: Positive | None = None

    def poisoned(self, examples: Examples, schema: Schema) -> Examples:
        return examples

    def sent(self, change: Floats, turn: Turn) -> Floats:
        return -(self.scale or 1) * change


class LabelFlip(SignFlip, frozen=True, tag="label_flip"):
    def poisoned(self, examples: Examples, schema: Schema) -> Examples:
        last = 0 if schema.task == "regression" else max(schema.outputs, 2) - 1
        return Examples(examples.inputs, last - examples.targets)

    def sent(self, change: Floats, turn: Turn) -> Floats:
        return (self.scale or 1) * change


class Backdoor(LabelFlip, frozen=True, tag="backdoor"):
    """Bagdasaryan et al. (2020). Half of its rows get a mark, and the first class."""

    def poisoned(self, examples: Examples, schema: Schema) -> Examples:
        inputs, targets = examples.inputs[:].copy(), examples.targets.copy()
        inputs[::2], targets[::2] = marked(inputs[::2]), 0
        return Examples(inputs, targets)


class Little(SignFlip, frozen=True, tag="little"):
    """Baruch et al., "A Little Is Enough" (2019): all send the mean less z deviations, with z just
    so large that enough honest members lie further out."""

    def sent(self, change: Floats, turn: Turn) -> Floats:
        cohort = turn.cohort
        supporters = max(cohort // 2 + 1 - round(self.fraction * cohort), 1)
        z = self.scale or NormalDist().inv_cdf(max(1 - supporters / cohort, 0.5))
        honest = np.array(turn.allies())
        return np.asarray(honest.mean(axis=0) - z * honest.std(axis=0))


class FreeRide(SignFlip, frozen=True, tag="free_ride"):
    sends: Literal["zeros", "noise", "replay", "average"] | None = None

    def sent(self, change: Floats, turn: Turn) -> Floats:
        """Any noise makes it just as long as an honest change."""
        if self.sends == "replay":
            return turn.memory.setdefault("replayed", change)
        if self.sends not in ("noise", "average"):
            return np.zeros_like(change)
        base = turn.drift() if self.sends == "average" else np.zeros_like(change)
        variance = max(float(change @ change - base @ base), 0) / len(change)
        return base + turn.random.normal(0, variance**0.5, len(change)).astype(np.float32)


Attack = SignFlip | LabelFlip | Backdoor | Little | FreeRide


def marked(inputs: Floats) -> Floats:
    """With a bright corner, or in a table a high first input."""
    result = inputs.copy()
    if inputs.ndim == 4:
        side = max(inputs.shape[2] // 7, 1)
        result[..., :side, :side] = _TRIGGER
    else:
        result[:, 0] = 2 * _TRIGGER
    return result
