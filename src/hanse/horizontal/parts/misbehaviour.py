"""`simulate.attack`: what hostile members do, to try a defence against."""

from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from hanse.arrays import Floats
from hanse.data.schema import Examples, Schema
from hanse.models.boosting import Portion
from hanse.settings import Choice, Positive

Allies = Callable[[], Sequence[Floats]]
"""The changes that some of the attackers would have made, were they honest."""

_TRIGGER = 3.0  # deviations above the mean


class SignFlip(Choice, frozen=True, tag="sign_flip"):
    """Every attack has its keys."""

    fraction: Portion = 0.2
    scale: Positive | None = None

    def poisoned(self, examples: Examples, schema: Schema) -> Examples:
        return examples

    def sent(self, change: Floats, allies: Allies, cohort: int) -> Floats:
        return -(self.scale or 1) * change


class LabelFlip(SignFlip, frozen=True, tag="label_flip"):
    def poisoned(self, examples: Examples, schema: Schema) -> Examples:
        last = 0 if schema.task == "regression" else max(schema.outputs, 2) - 1
        return Examples(examples.inputs, last - examples.targets)

    def sent(self, change: Floats, allies: Allies, cohort: int) -> Floats:
        return (self.scale or 1) * change


class Backdoor(LabelFlip, frozen=True, tag="backdoor"):
    """Bagdasaryan et al. (2020). Half of its rows get a mark, and the first class."""

    def poisoned(self, examples: Examples, schema: Schema) -> Examples:
        inputs, targets = examples.inputs.copy(), examples.targets.copy()
        inputs[::2], targets[::2] = marked(inputs[::2]), 0
        return Examples(inputs, targets)


class Little(SignFlip, frozen=True, tag="little"):
    """Baruch et al., "A Little Is Enough" (2019): all send the mean less z deviations, with z just
    so large that enough honest members lie further out."""

    def sent(self, change: Floats, allies: Allies, cohort: int) -> Floats:
        supporters = max(cohort // 2 + 1 - round(self.fraction * cohort), 1)
        z = self.scale or NormalDist().inv_cdf(max(1 - supporters / cohort, 0.5))
        honest = np.array(allies())
        return np.asarray(honest.mean(axis=0) - z * honest.std(axis=0))


class FreeRide(SignFlip, frozen=True, tag="free_ride"):
    def sent(self, change: Floats, allies: Allies, cohort: int) -> Floats:
        return np.zeros_like(change)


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
