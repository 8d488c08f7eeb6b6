"""Target encoding turns a column of many categories into the mean label of each category.

Source. Micci-Barreca, "A preprocessing scheme for high-cardinality categorical attributes" (2001).
A category of few rows is drawn towards the *prior*, the mean label of all rows. How far follows
from the data, by Buhlmann's credibility: the variance within categories over that between them.

A model would learn to read a training row's label out of a mean that includes it. So the training
rows are cut into folds, and those of each fold get the means of the other folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.data.schema import Category, Number

FOLDS = 10
MOST_VALUES = 100_000
MOST_MEANS = 2_000_000
"""All encodings may have so many means, which keeps a model file's header within its limit."""


class TargetEncoding(msgspec.Struct, frozen=True, dict=True):
    """An encoding makes one input of numbers from a column of categories."""

    column: str
    name: str
    """The input has the column's name, and for a label of several classes also its class."""
    means: list[float]
    """Each category has a mean. The last is the prior, for missing and unseen values."""

    def of(self, positions: Doubles) -> Doubles:
        return self._table[_as_indices(positions)]

    @cached_property
    def _table(self) -> Doubles:
        return np.array(self.means)


@dataclass(frozen=True)
class TrainingLabels:
    """These are the training rows' labels, as numbers, with each row's weight and fold."""

    values: Doubles
    weights: Doubles
    folds: Integers


def fit(
    column: Category, name: str, positions: Doubles, labels: TrainingLabels
) -> tuple[TargetEncoding, Doubles]:
    """Give the encoding for later rows, and the training rows' own values, out of fold."""
    categories = _as_indices(positions)
    count = len(column.values)
    means = _means(count, categories, labels.values, labels.weights)
    out_of_fold = np.empty(len(categories))
    for fold in np.unique(labels.folds):
        own = labels.folds == fold
        others = _means(count, categories[~own], labels.values[~own], labels.weights[~own])
        # A prior that differed by fold would be lower where the fold's own labels are higher.
        out_of_fold[own] = means[-1] + (others[categories[own]] - others[-1])
    return TargetEncoding(column.name, name, means.tolist()), out_of_fold


def inputs(
    columns: Sequence[Number | Category], encodings: Sequence[TargetEncoding]
) -> list[Number | Category]:
    """Give the columns as a model sees them, with each encoded one replaced by its inputs."""
    features: list[Number | Category] = []
    for column in columns:
        own = _of(column, encodings)
        features += [Number(one.name) for one in own] if own else [column]
    return features


def applied(
    columns: Sequence[Number | Category], encodings: Sequence[TargetEncoding], values: Doubles
) -> Doubles:
    """Turn the values of `columns`, as columns x rows, into those of their `inputs`."""
    if not encodings:
        return values
    each: list[Doubles] = []
    for column, own in zip(columns, values, strict=True):
        each += [encoding.of(own) for encoding in _of(column, encodings)] or [own]
    return np.array(each)


def smoothing(categories: Integers, labels: Doubles, weights: Doubles) -> float:
    """Give the weight of the prior, in rows, by the Buhlmann-Straub estimates of two variances.

    It is infinite where the categories differ no more than chance would make them.
    """
    _, categories = np.unique(categories, return_inverse=True)
    sizes = np.bincount(categories, weights)
    if not 1 < len(sizes) < len(categories):
        return np.inf
    means = np.bincount(categories, weights * labels) / sizes
    within = weights @ (labels - means[categories]) ** 2 / (len(categories) - len(sizes))
    spread = sizes @ (means - np.average(means, weights=sizes)) ** 2
    between = (spread - (len(sizes) - 1) * within) / (sizes.sum() - sizes @ sizes / sizes.sum())
    return float(within / between) if between > 0 else np.inf


def _means(count: int, categories: Integers, labels: Doubles, weights: Doubles) -> Doubles:
    """Give the smoothed mean of each of so many categories, and then the prior."""
    prior = np.average(labels, weights=weights)
    is_known = categories >= 0
    categories, labels, weights = categories[is_known], labels[is_known], weights[is_known]
    excess = np.bincount(categories, weights * (labels - prior), count + 1)
    sizes = np.bincount(categories, weights, count + 1) + smoothing(categories, labels, weights)
    return np.asarray(prior + excess / np.where(sizes > 0, sizes, 1))


def _of(column: Number | Category, encodings: Sequence[TargetEncoding]) -> list[TargetEncoding]:
    return [encoding for encoding in encodings if encoding.column == column.name]


def _as_indices(positions: Doubles) -> Integers:
    """Give each row's category as a whole number, which is -1 if it is missing or unseen."""
    return np.nan_to_num(positions, nan=-1).astype(np.int64)
