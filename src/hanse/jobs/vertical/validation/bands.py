"""Scores are cut into bands, by which samples are compared even where no row's score is known.

A row's *score* is its log odds, its predicted number, or its predicted class. A row at an edge is
in the band below it.
"""

import numpy as np

from hanse import tasks
from hanse.core.arrays import Doubles, Integers
from hanse.jobs.validation.settings import MOST_GROUPS

_COUNTS = 20, 10, 5, 4, 2
_TAILS = 0.01, 0.025, 0.975, 0.99
"""A rare class lies mostly in one tail, so large samples have these edges too."""
_NOISE = 1e-9  # Scores that differ by less than this share of their range count as equal.


def levels(rows: int, group_rows: int) -> list[float]:
    """Give the quantiles at which so many rows are cut, so that no band is expected to be small."""
    count = next((count for count in _COUNTS if rows >= count * group_rows), 1)
    tails = _TAILS if rows * min(_TAILS) >= group_rows else ()
    return sorted([*(band / count for band in range(1, count)), *tails])


FINEST = levels(10**9, 1)
"""The levels of any number of rows are among these."""


def scores_of(task: tasks.Task, margins: Doubles) -> Doubles:
    if task.has_output_per_class:
        return np.asarray(margins.argmax(axis=1), np.float64)
    return margins[:, 0]


def between_classes(classes: int) -> list[float]:
    """Give the edges that make a band of each predicted class."""
    return [place + 0.5 for place in range(classes - 1)]


def edges_at(
    quantiles: list[float], scores: Doubles, weights: Doubles | None = None
) -> list[float]:
    """Give an edge just above each of these quantiles. Where scores tie, edges repeat.

    No score is at an edge, so rounding cannot move the rows that tie from one band to the next.
    """
    gaps = np.diff(np.unique(scores))
    gaps = gaps[gaps > _NOISE * np.ptp(scores)]
    step = gaps.min() if len(gaps) else _NOISE * max(abs(scores[0]), 1)
    found = np.quantile(scores, quantiles, weights=weights, method="inverted_cdf")
    return list((found + step / 2).tolist())


def totals(edges: list[float], scores: Doubles, values: Doubles) -> Doubles:
    """Add up a value of each row, band by band."""
    return np.bincount(np.searchsorted(edges, scores), values, len(edges) + 1).astype(np.float64)


def starts(task: tasks.Task, weights: Doubles) -> Integers:
    """Join bands into about ten groups of similar weight, and give the first band of each."""
    if task.has_output_per_class:
        return np.arange(len(weights))
    reached = weights.cumsum()[:-1] / weights.sum()
    inner = np.flatnonzero((reached > 0) & (reached < 1 - _NOISE) & (weights[:-1] > 0))
    if not len(inner):
        return np.zeros(1, np.int64)
    wanted = np.arange(1, MOST_GROUPS)[:, None] / MOST_GROUPS
    return np.unique([0, *(inner[np.abs(reached[inner] - wanted).argmin(axis=1)] + 1)])
