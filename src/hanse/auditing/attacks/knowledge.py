"""Describes what an attacker in a horizontal job knows."""

from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Floats
from hanse.data.schema import Schema
from hanse.models.learner import Learner, Weights


@dataclass(frozen=True)
class PublicKnowledge:
    """Holds what every role knows."""

    schema: Schema
    learner: Learner
    brightness: tuple[float, float]
    """These are the lowest and highest values that a pixel can have."""

    def pixel_range(self) -> tuple[Floats, Floats]:
        """Return each channel's lowest and highest pixel, standardised as the model's inputs
        are."""
        assert self.schema.image
        ends = [one.standardise(np.array(self.brightness)) for one in self.schema.image.channels]
        low, high = np.array(ends, np.float32).T[..., None, None]
        return low, high


@dataclass(frozen=True)
class ObservedUpdate:
    """Holds a change of the weights, or whatever was sent in its place, read as a gradient."""

    step: int
    parties: list[str]
    start: Weights
    gradient: Floats
    """This is the mean gradient that would account for the change."""
    rows: int
    """About this many rows went into the update."""
