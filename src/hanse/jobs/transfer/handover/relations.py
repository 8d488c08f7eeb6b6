"""By relations, the target stands in for the source's columns with its own.

1. Under encryption, the target gets the correlation of each of its inputs with each of the
   source's, over the common rows.
2. For each of the source's it takes its own that correlates most, then the one that does most with
   what is left, and so on: orthogonal matching pursuit, with a ridge.
3. That map goes into the first layer of the source's model, which then takes the target's columns.

Who learns what. The target: the correlations. Where the common rows are too few for its inputs, it
gets only those of its leading principal components, and estimates the rest.
"""

from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Array, Doubles, Floats
from hanse.data import limits
from hanse.data.schema import Category, Schema
from hanse.jobs.transfer import projection
from hanse.jobs.transfer.products import TwoPartyProduct
from hanse.jobs.transfer.report import ColumnLink, Related
from hanse.jobs.transfer.settings import Relations
from hanse.models.learner import Learner, Weights
from hanse.net.wire import Message

_MOST_SHOWN = 20
"""The report lists so many of the strongest correlations."""


class InputNames(Message, frozen=True):
    """The source names its inputs, or only numbers them."""

    names: Annotated[list[str], msgspec.Meta(min_length=1, max_length=limits.FEATURES)]


def captions(schema: Schema) -> list[str]:
    """Name each input of a schema."""
    each = (
        [f"{c.name} = {value}" for value in c.values] if isinstance(c, Category) else [c.name]
        for c in schema.columns
    )
    return [name for names in each for name in names] or [f"pixel {n}" for n in range(schema.size)]


def offer(product: TwoPartyProduct, settings: Relations, common: Floats) -> Doubles:
    """Send the source's standardised common rows. Give the deviations that its model must undo."""
    values, deviations = _standardised(common)
    product.send_values(values, widest=projection.most_inputs(len(common), settings.rows_per_input))
    return deviations


def find(
    product: TwoPartyProduct, settings: Relations, common: Floats, basis: Doubles | None, width: int
) -> tuple[Doubles, Doubles]:
    """Find the correlations and the map at the target, each as its inputs x the source's."""
    values, deviations = _standardised(common if basis is None else common @ basis)
    sums = product.multiply(values, width) * deviations[:, None]
    projected = values * deviations
    if basis is not None:
        projected = projected @ basis.T
        sums = basis @ sums
        deviations = _standardised(common)[1]
    gram = projected.T @ projected + settings.l2 * values.shape[1] * np.eye(projected.shape[1])
    mapping = np.column_stack([_pursue(gram, one, settings.links) for one in sums.T])
    correlations = sums / len(values) / np.where(deviations, deviations, np.inf)[:, None]
    return correlations.clip(-1, 1), mapping if basis is None else basis @ (basis.T @ mapping)


def composed(wide: Learner, weights: Weights, mapping: Doubles, shift: Doubles) -> Weights:
    """Give the weights of a model that does with x what this one does with x @ mapping + shift."""
    units, inputs = wide.shapes()[0]
    first, bias, rest = np.split(weights.parameters, np.cumsum([units * inputs, units]))
    first = first.reshape(units, inputs)
    parts = (first @ mapping.T).ravel(), bias + first @ shift, rest
    return Weights(np.concatenate(parts, dtype=np.float32), weights.buffers)


def strongest(correlations: Doubles, ours: list[str], theirs: list[str]) -> Related:
    order = np.argsort(-np.abs(correlations), axis=None, kind="stable")[:_MOST_SHOWN]
    pairs = zip(*np.unravel_index(order, correlations.shape), strict=True)
    return Related(
        [ColumnLink(ours[a], theirs[b], round(float(correlations[a, b]), 5)) for a, b in pairs]
    )


def _standardised(inputs: Array) -> tuple[Doubles, Doubles]:
    """Give the standardised inputs, and their deviations. A constant input becomes zeros."""
    flat = inputs.reshape(len(inputs), -1).astype(np.float64)
    deviations = flat.std(axis=0) * (np.ptp(flat, axis=0) > 0)
    return (flat - flat.mean(axis=0)) / np.where(deviations, deviations, np.inf), deviations


def _pursue(gram: Doubles, sums: Doubles, links: int) -> Doubles:
    """Fit a source's input from `links` of the target's, by orthogonal matching pursuit."""
    weights = np.zeros(len(sums))
    taken = list[int]()
    for _ in range(min(links, len(sums))):
        left = np.abs(sums - gram[:, taken] @ weights[taken]) / np.sqrt(np.diag(gram))
        left[taken] = -1
        taken.append(int(left.argmax()))
        weights[taken] = np.linalg.solve(gram[np.ix_(taken, taken)], sums[taken])
    return weights
