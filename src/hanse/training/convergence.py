"""Telling whether SGD has come to rest, from the last quarter of its rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np

from hanse.core.arrays import Floats

# These are rules of thumb.
_NOTABLE_FALL = 0.02  # This is a share of the loss of guessing.
_NOTABLE_DRIFT = 0.01  # This is a share of the length of the weights.
_SAME_DIRECTION = 0.5  # Two moves with a smaller cosine are mostly noise.


def is_falling(losses: Sequence[float], rounds: int, loss_of_guessing: float) -> bool:
    """Say whether the loss has notably fallen over the last quarter of so many rounds."""
    stretch = max(rounds // 4, 1)
    if len(losses) < 2 * stretch or loss_of_guessing == inf:
        return False
    fall = np.mean(losses[-2 * stretch : -stretch]) - np.mean(losses[-stretch:])
    return bool(fall > _NOTABLE_FALL * min(loss_of_guessing, 5 * losses[0]))


@dataclass
class Watch:
    """Follows a run's rounds, to say at the end whether more of them would change the model."""

    rounds: int
    follows_weights: bool
    """A linear model's loss can be all but flat while its coefficients are still far off."""
    _losses: list[float] = field(default_factory=list)
    _weights: list[Floats] = field(default_factory=list)

    def note(self, step: int, loss: float | None, parameters: Floats) -> None:
        if loss is not None:
            self._losses.append(loss)
        stretch = max(self.rounds // 8, 1)
        is_marked = step in (self.rounds - 2 * stretch, self.rounds - stretch, self.rounds)
        if self.follows_weights and is_marked:
            self._weights.append(parameters)

    def is_moving(self, loss_of_guessing: float) -> bool:
        if len(self._weights) < 3 or not len(self._weights[0]):
            return is_falling(self._losses, self.rounds, loss_of_guessing)
        first, middle, last = self._weights
        earlier, later = middle - first, last - middle
        lengths = np.linalg.norm(earlier) * np.linalg.norm(later)
        is_steady = earlier @ later > _SAME_DIRECTION * lengths
        return bool(
            is_steady and np.linalg.norm(last - first) > _NOTABLE_DRIFT * np.linalg.norm(last)
        )

    def warning(self, has_exact_solver: bool) -> str:
        advice = "Raise training.rounds, and go on with --resume"
        if has_exact_solver:
            advice += '. Or set model.solver = "newton", which is exact'
        found = f"SGD had not converged after {self.rounds} rounds: the model was still moving"
        return f"{found}. {advice}."
