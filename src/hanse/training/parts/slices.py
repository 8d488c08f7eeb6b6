"""`[weak]`: members that hold only the first units of each hidden layer.

Source. Diao et al., "HeteroFL" (2021). A narrow network's every tensor is a corner of the wide
one's, and each weight is averaged over the members that have it.
"""

from collections.abc import Sequence
from math import ceil, prod
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Floats, Integers
from hanse.core.errors import InputError
from hanse.core.settings import Settings, Share
from hanse.models.catalogue import Cnn, Mlp
from hanse.models.learner import Learner


class Weak(Settings, frozen=True):
    width: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.5
    parties: tuple[str, ...] = ()
    fraction: Share = 0.0

    def __post_init__(self) -> None:
        if bool(self.parties) == bool(self.fraction):
            raise InputError("[weak] takes parties, or a fraction of all: give one of them.")

    def narrowed(self, model: Mlp | Cnn) -> Mlp | Cnn:
        layers = {key: getattr(model, key) for key in ("channels", "hidden") if hasattr(model, key)}
        return replace(
            model, **{k: tuple(ceil(n * self.width) for n in v) for k, v in layers.items()}
        )


def places(narrow: Learner, wide: Learner) -> Integers:
    """Where each of the narrow one's parameters lies among the wide one's."""
    corners, first = [], 0
    for small, large in zip(narrow.shapes(), wide.shapes(), strict=True):
        corners.append((first + np.arange(prod(large)).reshape(large))[*map(slice, small)].ravel())
        first += prod(large)
    return np.concatenate(corners)


def overlaid(parts: Sequence[tuple[Floats, int, Integers | slice]], size: int) -> Floats:
    """The mean of changes that each have a weight, and their places."""
    total, weights = np.zeros((2, size), np.float32)
    for change, weight, at in parts:
        total[at] += weight * change
        weights[at] += weight
    return np.asarray(total / np.maximum(weights, 1))
