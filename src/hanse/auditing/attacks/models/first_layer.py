"""Reads training rows straight out of the update of a dense first layer.

Source. Phong et al. (2018), and for batches Boenisch et al., "When the Curious Abandon Honesty"
(2023). A unit z = w x + b has the gradient d x in w and d in b, so their ratio is x. Over a batch
it is a blend of the rows for which the unit fired, and some units fire for just one.
"""

from dataclasses import dataclass

import numpy as np

from hanse.auditing.attacks.knowledge import ObservedUpdate, PublicKnowledge
from hanse.core.arrays import Floats
from hanse.models.linear import LinearLearner

_MAX_UNITS = 2048  # Each unit gives a guess, so this bounds the time that scoring takes.


@dataclass(frozen=True)
class Layer:
    """Says where a dense layer lies in the flat vector of parameters."""

    weight: slice
    bias: slice


def find(public: PublicKnowledge) -> Layer | None:
    """Locate the model's first layer, if it is a trained dense one with a bias."""
    if isinstance(public.learner, LinearLearner):
        end = public.schema.outputs * public.schema.size
        return Layer(slice(end), slice(end, None))
    from hanse.auditing.attacks.models.network import AttackedModule

    places = AttackedModule(public, public.learner.initial()).first_dense()
    return places and Layer(*places)


def guess(public: PublicKnowledge, layer: Layer, update: ObservedUpdate) -> Floats:
    """Guess one row from all units by least squares. For a batch, also guess one from each unit."""
    bias = update.gradient[layer.bias].astype(np.float64)
    weight = update.gradient[layer.weight].reshape(len(bias), -1)
    units = _MAX_UNITS if update.rows > 1 else 0
    fired = np.flatnonzero(bias)[:units]
    guesses = np.vstack([bias @ weight / (bias @ bias or 1), weight[fired] / bias[fired, None]])
    return guesses.clip(-1e12, 1e12).astype(np.float32).reshape(-1, *public.schema.shape)
