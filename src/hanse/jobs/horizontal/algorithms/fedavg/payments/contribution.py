"""What each member's updates add to the model: its Shapley value in each round, summed.

Source. Wang et al., "A Principled Approach to Data Valuation for Federated Learning" (2020). A
coalition of members is worth the fall in validation loss, had the others sent no update. So one
that sends none is worth nothing, and all values add up to the fall from the first model to the
last.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hanse import evaluation
from hanse.core import seeds
from hanse.core.arrays import Array, Floats
from hanse.data.schema import Examples
from hanse.incentives import shapley
from hanse.incentives.settings import HorizontalContribution
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.models.learner import Weights
from hanse.protocols.secure_aggregation.sums import Sum

Values = dict[str, tuple[float, float]]
"""This gives each member's value, with its variance from sampling."""


class ShapleyValues:
    """Measures contributions on a sample of the coordinator's test rows."""

    def __init__(
        self, pipeline: RoundPipeline, settings: HorizontalContribution, test: Examples
    ) -> None:
        self._pipeline = pipeline
        self._settings = settings
        shuffled = seeds.generator(pipeline.job.seed, "validation").permutation(len(test))
        self._validation = test.take(np.sort(shuffled[: settings.validation_rows]))

    def after_round(
        self,
        values: Mapping[str, tuple[float, float]],
        step: int,
        ends: tuple[Weights, Weights],
        parts: Sequence[Sum],
        updates: Sequence[Floats],
    ) -> Values:
        """Add to the values a round in which these updates took the model from end to end."""
        start, end = ends
        shares = np.array([part.weight for part in parts]) / sum(part.weight for part in parts)
        weighted = np.array(updates) * shares.astype(np.float32)[:, None]

        def worth(coalition: Array) -> float:
            buffers = start.buffers + shares @ coalition * (end.buffers - start.buffers)
            moved = Weights(start.parameters + coalition.astype(np.float32) @ weighted, buffers)
            return -self._loss(end if coalition.all() else moved)

        settings = self._settings
        random = seeds.generator(self._pipeline.job.seed, "orders", step)
        found = shapley.values(
            worth, len(parts), random, settings.exact_up_to, settings.permutations
        )
        result = dict(values)
        for part, (gain, added_variance) in zip(parts, found, strict=True):
            (name,) = part.parties
            value, variance = result.get(name, (0.0, 0.0))
            result[name] = value + gain, variance + added_variance
        return result

    def _loss(self, weights: Weights) -> float:
        pipeline = self._pipeline
        return evaluation.loss(
            pipeline.statistics.schema, pipeline.learner, weights, self._validation
        )
