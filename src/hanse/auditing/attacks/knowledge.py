"""What an attacker in a horizontal job has to go on."""

from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Floats
from hanse.data.schema import Schema
from hanse.models.learner import Learner, Weights


@dataclass(frozen=True)
class Public:
    """What every role knows."""

    schema: Schema
    learner: Learner
    brightness: tuple[float, float]
    """The range of a pixel."""

    def pixel_range(self) -> tuple[Floats, Floats]:
        """As the model's inputs have it, for each channel."""
        assert self.schema.image
        ends = [one.standardise(np.array(self.brightness)) for one in self.schema.image.channels]
        low, high = np.array(ends, np.float32).T[..., None, None]
        return low, high


@dataclass(frozen=True)
class Update:
    """A change of the weights, or whatever was sent in its place."""

    step: int
    parties: list[str]
    start: Weights
    gradient: Floats
    """The mean one that would account for the change."""
    rows: int
    """About how many went into it."""
