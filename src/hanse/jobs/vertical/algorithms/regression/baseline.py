"""A regression is fitted exactly here, on columns that are all in one place."""

from collections.abc import Mapping

import numpy as np

from hanse import tasks
from hanse.core.arrays import Doubles, Integers
from hanse.jobs.vertical.algorithms.regression import points, terms
from hanse.jobs.vertical.algorithms.regression.terms import DesignMatrix
from hanse.jobs.vertical.settings import Linear, Vertical
from hanse.jobs.vertical.shares import LocalModel
from hanse.jobs.vertical.tables import AlignedTable
from hanse.models import logistic, ridge


def penalty(job: Vertical, model: Linear) -> float:
    """Give `model.l2`, or else scikit-learn's default for the task."""
    if model.l2 is not None:
        return model.l2
    return 1.0 if tasks.named(job.data.task).has_classes else 0.0


def fit(
    job: Vertical, model: Linear, tables: Mapping[str, AlignedTable]
) -> tuple[LocalModel, dict[str, float]]:
    """Fit what pooling these tables would give, and give its metrics too."""
    task = tasks.supervised(job.data.task)
    table = tables[job.label_holder]
    features = [feature for part in tables.values() for feature in part.features]
    values = np.concatenate([part.values for part in tables.values()])
    design = DesignMatrix(features, values[:, : table.training])
    labels = table.targets[: table.training]
    l2 = penalty(job, model)
    row_weights = table.weights_of(slice(table.training))
    if points.drops_wrong_signs(model):
        weights, start = _with_right_signs(design, labels, row_weights, l2)
    elif task.has_classes:
        weights, start = logistic.fit(
            design.inputs(), labels, table.schema.outputs, l2, row_weights
        )
    elif row_weights is not None:
        weights, start = _weighted_ridge(design, labels, row_weights, l2)
    else:
        start = np.array([labels.mean()])
        inverse = ridge.pseudo_inverse(design.gram() + l2 * np.eye(design.width))
        weights = inverse @ (design.inputs().T @ (labels[:, None] - start))
    fitted = design.terms(weights)
    margins = start + terms.scores(fitted, values[:, table.scored], len(start))
    return LocalModel(start.tolist(), terms=fitted), task.metrics(
        margins, table.targets[table.scored], 1, table.weights_of(table.scored)
    )


def _with_right_signs(
    design: DesignMatrix, labels: Integers, row_weights: Doubles | None, l2: float
) -> tuple[Doubles, Doubles]:
    """Fit a scorecard, and drop its most negative term until none is negative."""
    inputs = design.inputs() @ np.eye(design.width)
    kept = np.arange(design.width)
    while True:
        fitted, start = logistic.fit(inputs[:, kept], labels, 1, l2, row_weights)
        if (fitted >= 0).all():
            break
        kept = np.delete(kept, fitted.argmin())
    weights = np.zeros((design.width, 1))
    weights[kept] = fitted
    return weights, start


def _weighted_ridge(
    design: DesignMatrix, labels: Doubles, row_weights: Doubles, l2: float
) -> tuple[Doubles, Doubles]:
    """Give the weights and the intercept of weighted least squares."""
    inputs = design.inputs() @ np.eye(design.width)
    means = np.average(inputs, axis=0, weights=row_weights)
    weighted = (inputs - means).T * row_weights
    inverse = ridge.pseudo_inverse(weighted @ (inputs - means) + l2 * np.eye(design.width))
    weights = inverse @ (weighted @ labels[:, None])
    return weights, np.average(labels, weights=row_weights) - means @ weights
