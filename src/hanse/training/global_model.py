"""The global model, which one round of training hands to the next."""

import hashlib
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Array
from hanse.models.learner import Weights
from hanse.net import wire
from hanse.net.wire import Large
from hanse.training.parts import State


class Model(Large, frozen=True, dict=True):
    """The weights, with all else that a later round depends on.

    Every random choice follows from the seed, the round and the party, so a coordinator need keep
    nothing more in order to resume.
    """

    weights: Weights = Weights(np.zeros(0, np.float32), np.zeros(0))
    clip: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 0.0
    """This is the norm to which updates are clipped, where privacy protects whole parties."""
    sealed: bytes = b""
    """Where the model is encrypted, this ciphertext stands for all other fields."""
    state: State = {}

    def without_state(self) -> "Model":
        return Model(self.weights, self.clip, self.sealed)

    @cached_property
    def is_finite(self) -> bool:
        vectors: list[Array] = [self.weights.parameters, self.weights.buffers, *self.state.values()]
        return all(np.isfinite(vector).all() for vector in vectors)

    def digest(self) -> str:
        """Give the hash by which masks and the ledger name this model."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        """A model's arrays never change, so it is hashed only once."""
        digest = hashlib.sha256()
        in_order = msgspec.structs.replace(self, state=dict(sorted(self.state.items())))
        for part in wire.encode(in_order).parts:
            digest.update(part)
        return digest.hexdigest()
