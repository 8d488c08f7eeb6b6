"""What each member's change adds to the model, by Wang et al., "A Principled Approach to Data
Valuation for Federated Learning" (2020): its Shapley value in each round, summed over the rounds.

Some members are worth the fall in validation loss, had the others sent no change. So one that sends
none is worth nothing, and all values add up to the fall from the first model to the last.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hanse import evaluation
from hanse.core import seeds
from hanse.core.arrays import Array, Floats
from hanse.data.schema import Examples
from hanse.incentives import shapley
from hanse.incentives.settings import HorizontalContribution
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.models.learner import Weights
from hanse.protocols.secure_aggregation.sums import Sum

Values = dict[str, tuple[float, float]]
"""Each member's, with its variance from sampling."""


class Appraiser:
    def __init__(self, recipe: RoundPipeline, keys: HorizontalContribution, test: Examples) -> None:
        self._recipe, self._keys = recipe, keys
        order = seeds.generator(recipe.job.seed, "validation").permutation(len(test))
        rows = np.sort(order[: keys.validation_rows])
        self._rows = test.take(rows)

    def after(
        self,
        values: Mapping[str, tuple[float, float]],
        step: int,
        ends: tuple[Weights, Weights],
        parts: Sequence[Sum],
        changes: Sequence[Floats],
    ) -> Values:
        """A round has taken the model from one end to the other."""
        start, end = ends
        shares = np.array([part.weight for part in parts]) / sum(part.weight for part in parts)
        weighted = np.array(changes) * shares.astype(np.float32)[:, None]

        def worth(some: Array) -> float:
            buffers = start.buffers + shares @ some * (end.buffers - start.buffers)
            moved = Weights(start.parameters + some.astype(np.float32) @ weighted, buffers)
            return -self.loss(end if some.all() else moved)

        keys, random = self._keys, seeds.generator(self._recipe.job.seed, "orders", step)
        found = shapley.values(worth, len(parts), random, keys.exact_up_to, keys.permutations)
        result = dict(values)
        for part, (gain, variance) in zip(parts, found, strict=True):
            value, doubt = result.get(name := part.parties[0], (0.0, 0.0))
            result[name] = value + gain, doubt + variance
        return result

    def loss(self, weights: Weights) -> float:
        recipe = self._recipe
        return evaluation.loss(recipe.census.schema, recipe.learner, weights, self._rows)
