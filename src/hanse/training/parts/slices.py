"""`[weak]`: members on weak devices train only the first units of each hidden layer.

Source. Diao et al., "HeteroFL" (2021). Each tensor of the narrow network is a corner of the wide
network's, and each weight is averaged over the members that have it.
"""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Floats, Integers
from hanse.core.compatibility import Part, Property
from hanse.core.errors import InputError
from hanse.core.settings import Settings, Share
from hanse.models.catalogue import Cnn, Mlp
from hanse.models.learner import Learner
from hanse.training.parts import READABLE_TRAINING


class Weak(Settings, frozen=True):
    """`[weak]` names the members with weak devices, and the share of each layer that they train."""

    width: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.5
    parties: tuple[str, ...] = ()
    fraction: Share = 0.0

    def __post_init__(self) -> None:
        if bool(self.parties) == bool(self.fraction):
            raise InputError("[weak] takes parties, or a fraction of all: give one of them.")

    def count(self, parties: int) -> int:
        """Give the number of weak members in a job with that many parties."""
        return len(set(self.parties)) or round(self.fraction * parties)

    def narrowed(self, model: Mlp | Cnn) -> Mlp | Cnn:
        """Give the narrower model that the weak members train."""

        def narrow(layers: Sequence[int]) -> tuple[int, ...]:
            return tuple(ceil(units * self.width) for units in layers)

        if isinstance(model, Cnn):
            model = replace(model, channels=narrow(model.channels))
        return replace(model, hidden=narrow(model.hidden))

    def parts(self) -> Iterator[Part]:
        yield Part(
            "[weak]",
            needs=[
                *READABLE_TRAINING,
                Property.EACH_STEP,
                Property.READABLE_MODEL,
                Property.SYNCHRONOUS,
            ],
            rules_out=[Property.SAME_WEIGHTS, Property.ONE_SUM, Property.FIXED_TURNS],
        )


class Slice(NamedTuple):
    """The mean update of the members of one width, and where it lies in the whole model."""

    update: Floats
    weight: int
    indices: Integers | slice


def indices_in_whole(narrow: Learner, wide: Learner) -> Integers:
    """Give the index of each of the narrow model's parameters among the wide model's."""
    corners = []
    first = 0
    for small, large in zip(narrow.shapes(), wide.shapes(), strict=True):
        indices = first + np.arange(prod(large)).reshape(large)
        corners.append(indices[*map(slice, small)].ravel())
        first += prod(large)
    return np.concatenate(corners)


def averaged(slices: Sequence[Slice], size: int) -> Floats:
    """Average each of the whole model's parameters over the slices that have it."""
    total, weights = np.zeros((2, size), np.float32)
    for update, weight, indices in slices:
        total[indices] += weight * update
        weights[indices] += weight
    return np.asarray(total / np.maximum(weights, 1))
