"""Lets a forest be scored as any other model is. Its rows' inputs are then its outputs."""

from collections.abc import Sequence
from typing import cast

from hanse import evaluation
from hanse.core.arrays import Doubles
from hanse.data.rows import Rows
from hanse.data.schema import Examples, Schema
from hanse.models.forest import Forest
from hanse.models.learner import Learner, Weights
from hanse.tasks.base import Metrics
from hanse.training import forest_file


class _Given:
    """This stands in for a learner, where the inputs are the outputs already."""

    def predict(self, weights: Weights, inputs: Doubles) -> Doubles:
        return inputs


LEARNER = cast(Learner, _Given())
WEIGHTS = cast(Weights, None)


def examples(schema: Schema, forest: Forest, rows: Rows) -> Examples:
    return Examples(forest_file.outputs(schema, forest, rows), schema.targets(rows), rows.weights)


def metrics(schema: Schema, forest: Forest, parts: Sequence[Rows]) -> Metrics:
    """Score a model on rows that are all at hand."""
    scored = (examples(schema, forest, rows) for rows in parts)
    return evaluation.score_model(schema, LEARNER, WEIGHTS, scored)
