"""Time to an event, with censoring. An output is the logarithm of a relative hazard.

A row's targets are whether it had the event, and its time. Rows are compared only within one part,
as a model that is stratified by party says nothing of rows at two of them.
"""

from collections.abc import Iterable

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers
from hanse.tasks.base import LabelSpec, Metrics, Observed, RowWeights, ScoredRows, Tally


class Survival(Observed):
    """The label's positive class is the event. A tally has the pairs ranked rightly, and all."""

    name = "survival"
    duration_key = "time"
    has_classes = True
    has_positive_class = True
    most_classes = 2

    score_words = "C-index"
    output_words = "the logarithm of a relative hazard"
    label_words = "classes"
    linear_model_words = "Cox regression"

    def loss(self, outputs: Doubles, targets: Array, weights: RowWeights = None) -> float:
        """Give the share of pairs that are ranked wrongly, since a row has no loss of its own."""
        return 1 - self.metrics(outputs, targets, 1, weights).get("c_index", 0.5)

    def tally(self, parts: Iterable[ScoredRows]) -> Tally:
        total = Tally(np.zeros(1, np.int64), [0.0, 0.0])
        for outputs, targets, weights in parts:
            weights = np.ones(len(targets), np.int64) if weights is None else weights
            total += Tally(weights.sum(keepdims=True), _pairs(outputs[:, 0], targets, weights))
        return total

    def _score(self, tally: Tally, unit: float) -> Metrics:
        right, comparable = tally.totals
        return {"c_index": float(right / comparable)} if comparable else {}

    def output_columns(self, outputs: Array, label: LabelSpec) -> dict[str, Array]:
        return {"prediction": outputs[:, 0].astype(np.float64)}


def _pairs(risks: Array, targets: Array, weights: Array) -> list[float]:
    """Count the pairs of Harrell's C-index: those ranked rightly, and all that can be compared.

    In such a pair one row has its event while the other is still observed. Tied risks count half.
    Two ranks first differ in some bit, so each bit in turn counts the pairs that it decides.
    """
    has_event = targets[:, 0] == 1
    # A row that is censored at the time of an event has outlived it.
    moments = 2 * np.unique(targets[:, 1], return_inverse=True)[1] + ~has_event
    ranks = np.unique(risks, return_inverse=True)[1]
    of_events = weights * has_event

    def later(groups: Integers, asking: Array, counted: Array) -> float:
        """Add up `asking` times the `counted` of all later rows in the same group."""
        span = int(moments.max(initial=0)) + 1
        keys = groups * span + moments
        order = np.argsort(keys)
        before = np.concatenate([[0], counted[order].astype(np.float64).cumsum()])
        first = np.searchsorted(keys[order], keys[order], "right")
        last = np.searchsorted(keys[order], (groups[order] + 1) * span)
        return float(asking[order] @ (before[last] - before[first]))

    right = later(ranks, of_events, weights) / 2
    for bit in range(int(ranks.max(initial=0)).bit_length()):
        is_higher = (ranks >> bit) & 1
        right += later(ranks >> (bit + 1), of_events * is_higher, weights * (1 - is_higher))
    return [right, later(np.zeros_like(ranks), of_events, weights)]
