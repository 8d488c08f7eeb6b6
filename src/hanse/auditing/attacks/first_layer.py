"""Reading rows straight out of the update of a dense first layer.

Source. Phong et al. (2018), and for batches Boenisch et al., "When the Curious Abandon Honesty"
(2023). A unit z = w x + b has the gradient d x in w and d in b, so their ratio is x. Over a batch
it is a blend of the rows for which the unit fired, and some units fire for just one.
"""

from dataclasses import dataclass

import numpy as np

from hanse.auditing.attacks.knowledge import Public, Update
from hanse.core.arrays import Floats
from hanse.models.linear import LinearLearner

_MOST_UNITS = 2048


@dataclass(frozen=True)
class Layer:
    """Where it lies among the parameters."""

    weight: slice
    bias: slice


def find(public: Public) -> Layer | None:
    if isinstance(public.learner, LinearLearner):
        end = public.schema.outputs * public.schema.size
        return Layer(slice(end), slice(end, None))
    from hanse.auditing.attacks.network import Network

    places = Network(public, public.learner.initial()).first_dense()
    return places and Layer(*places)


def guess(public: Public, layer: Layer, update: Update) -> Floats:
    """One from all units together, by least squares. For several rows, one from each unit too."""
    bias = update.gradient[layer.bias].astype(np.float64)
    weight = update.gradient[layer.weight].reshape(len(bias), -1)
    fired = np.flatnonzero(bias)[: _MOST_UNITS * (update.rows > 1)]
    guesses = np.vstack([bias @ weight / (bias @ bias or 1), weight[fired] / bias[fired, None]])
    return guesses.clip(-1e12, 1e12).astype(np.float32).reshape(-1, *public.schema.shape)
