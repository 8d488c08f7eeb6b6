"""What a model forecasts for some rows, beside what happened, in one form for every task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse import tasks
from hanse.core.arrays import Array, Doubles, Integers
from hanse.core.scaling import expit
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.preparation import hold_out
from hanse.preparation.settings import Data
from hanse.tasks.base import Labelled, LabelSpec, Metrics, ScoredRows
from hanse.tasks.binary import Binary
from hanse.tasks.count import Count, deviances
from hanse.tasks.multiclass import Multiclass
from hanse.tasks.survival import Survival

Outputs = Callable[[Rows], Array]
"""This gives a model's outputs for some rows, which is all that validation needs of a model."""

FARTHEST = 12.0
"""Scores are clipped to this size for their mean and deviation, so that outliers move neither."""
_JACKKNIFE_GROUPS = 40  # With so many, the variance of a C-index is known to about a fifth.
_JACKKNIFE_IDS = 2000  # This bounds its time.


class Ratio(NamedTuple):
    """A metric that is a ratio of two totals, with the sums that give its variance.

    Each independent unit, such as an id, adds something to `top` and something to `bottom`. The
    other fields sum the squares and the product of those two, over the units.
    """

    top: float = 0.0
    bottom: float = 0.0
    top_squares: float = 0.0
    products: float = 0.0
    bottom_squares: float = 0.0

    @classmethod
    def of(cls, top: float, bottom: float, tops: Doubles, bottoms: Doubles) -> "Ratio":
        return cls(top, bottom, squares(tops), float(tops @ bottoms), squares(bottoms))

    @property
    def relative_variance(self) -> float:
        """The sandwich variance of the ratio, divided by its square."""
        ratio = self.top / self.bottom
        spread = self.top_squares - 2 * ratio * self.products + ratio**2 * self.bottom_squares
        return max(spread, 0.0) / self.top**2


@dataclass(frozen=True)
class Forecasts:
    """Each array has a value for each row."""

    scores: Doubles
    """Rows are ranked by these. For classes they are the log odds of `predicted`."""
    predicted: Doubles
    """This is the chance of the positive class, that of the likeliest class, or a number."""
    observed: Doubles
    """This is one if that class was the row's and zero if not, or the label's number."""
    weights: Doubles
    persons: Integers
    """Rows with the same id have the same number here."""
    unit: float = 1.0
    """This is the deviation of a label that is a number."""
    ratio: Ratio = field(default_factory=Ratio)
    """This is the mean squared error, the deviance or the C-index."""

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def joined(cls, parts: Sequence["Forecasts"]) -> "Forecasts":
        """Put together forecasts for rows that have no id in common. The result has no `ratio`."""
        firsts = accumulate(map(len, parts), initial=0)
        persons = [part.persons + first for part, first in zip(parts, firsts, strict=False)]
        return cls(
            np.concatenate([[], *(part.scores for part in parts)]),
            np.concatenate([[], *(part.predicted for part in parts)]),
            np.concatenate([[], *(part.observed for part in parts)]),
            np.concatenate([[], *(part.weights for part in parts)]),
            np.concatenate([np.zeros(0, np.int64), *persons]),
            parts[0].unit if parts else 1.0,
        )

    def by_person(self, values: Array) -> Doubles:
        """Give each id's weighted total of some values."""
        return np.bincount(self.persons, self.weights * values).astype(np.float64)


def squares(values: Doubles) -> float:
    return float(values @ values)


def is_binary(task: tasks.Task) -> bool:
    """Say whether the task has a ROC curve."""
    return isinstance(task, Binary)


def has_groups(task: tasks.Task) -> bool:
    """Say whether the task predicts what happens. A relative hazard only ranks the rows."""
    return not isinstance(task, Survival)


def forecast(
    data: Data, schema: Schema, rows: Rows, outputs: Array, mean_weight: float = 1.0
) -> Forecasts:
    """Put a model's outputs for some rows beside their labels. A row's mean weight becomes one."""
    weights = rows.relative_weights(mean_weight)
    part = ScoredRows(outputs, schema.targets(rows), weights)
    return of_part(tasks.named(schema.task), schema.label_spec, part, hold_out.persons(data, rows))


def of_part(task: tasks.Task, label: LabelSpec, part: ScoredRows, persons: Integers) -> Forecasts:
    """Do as `forecast`, for rows whose targets and weights are at hand."""
    outputs = part.outputs.astype(np.float64)
    targets = part.targets.astype(np.float64)
    weights = np.ones(len(targets)) if part.weights is None else part.weights
    scores = outputs[:, 0]
    ratio = Ratio()
    match task:
        case Binary():
            predicted, observed = expit(scores), targets
        case Multiclass():
            predicted = scipy.special.softmax(outputs, axis=1).max(axis=1)
            scores = scipy.special.logit(predicted).clip(max=FARTHEST)
            observed = (task.predicted_classes(outputs) == targets).astype(np.float64)
        case Survival():
            predicted, observed = scores, targets[:, 0]
            ratio = _concordance(task, ScoredRows(outputs, targets, weights), persons)
        case Count():
            scores = scores + np.log(targets[:, 1])
            predicted, observed = np.exp(scores), targets[:, 0]
            ratio = _mean(deviances(outputs, targets), weights, persons)
        case _:
            predicted, observed = (label.mean + label.deviation * one for one in (scores, targets))
            ratio = _mean((scores - targets) ** 2, weights, persons)
    return Forecasts(scores, predicted, observed, weights, persons, label.deviation, ratio)


def metrics(schema: Schema, rows: Rows, outputs: Array) -> Metrics:
    """Give the exact metrics of a model's outputs, for the party that holds the rows."""
    task = tasks.named(schema.task)
    unit = schema.label_spec.deviation
    if not isinstance(task, Labelled):
        return task.score(task.tally([ScoredRows(outputs, np.zeros(len(rows)))]), unit)
    found = task.metrics(outputs.astype(np.float64), schema.targets(rows), unit, rows.weights)
    found.pop("ks", None)  # The joint metrics, beside which these are read, have none.
    return found


def _mean(losses: Doubles, weights: Doubles, persons: Integers) -> Ratio:
    """Give the weighted mean loss, with each id as one unit."""
    tops = np.bincount(persons, weights * losses).astype(np.float64)
    bottoms = np.bincount(persons, weights).astype(np.float64)
    return Ratio.of(tops.sum(), bottoms.sum(), tops, bottoms)


def _concordance(task: Survival, whole: ScoredRows, persons: Integers) -> Ratio:
    """Give the C-index, with its variance by a jackknife over groups of ids.

    Of many ids, only every `stride`-th is used. That makes the variance `stride` times too large,
    which `scale` undoes.
    """
    stride = ceil((persons.max() + 1) / _JACKKNIFE_IDS)
    kept = persons % stride == 0
    groups = persons[kept] // stride % _JACKKNIFE_GROUPS

    def pairs(is_counted: Array) -> Doubles:
        assert whole.weights is not None
        part = ScoredRows(
            whole.outputs[kept], whole.targets[kept], whole.weights[kept] * is_counted
        )
        return np.array(task.tally([part]).totals, np.float64)

    top, bottom = map(float, task.tally([whole]).totals)
    in_sample = pairs(groups >= 0)
    added = np.array([in_sample - pairs(groups != group) for group in np.unique(groups)])
    scale = bottom / in_sample[1] / sqrt(stride) if in_sample[1] else 0.0
    return Ratio.of(top, bottom, scale * added[:, 0], scale * added[:, 1])
