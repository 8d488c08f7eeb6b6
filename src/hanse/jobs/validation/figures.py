"""The figures that a holder of rows has, for itself or in answer to a horizontal job's requests.

Whoever knows a model and a person's columns knows that person's score, so a fine histogram of
scores would show who is in the data. Only a few large groups are opened, in three steps.

1. `Spread` gives the number of ids, the mean and deviation of the scores, and what intervals need.
   The coordinator cuts the scores into bands that would be equally full, were they normal.
2. `TryBands` shows which runs of neighbouring bands have too few ids, or too few of a class, by
   `small_counts`. It opens no count. The coordinator joins bands into groups.
3. `SumGroups` gives each group's rows, and the totals of what was predicted and what happened.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hanse import tasks
from hanse.core.arrays import Array, Doubles, Integers
from hanse.jobs.validation import forecasts
from hanse.jobs.validation.forecasts import Forecasts, squares
from hanse.jobs.validation.settings import FEWEST_ROWS

# An exact sum of scores has enough digits to tell which known people are in it. So each row's score
# and chance are first rounded to a multiple of this.
_STEP = 2**-12


class Overall(NamedTuple):
    """The totals of step 1. In a secure sum, those of a `Ratio` come after them.

    `squares` is the sum, over ids, of the square of each id's total weight. `positive_squares` and
    `negative_squares` are the same for the rows of one class.
    """

    persons: float
    rows: float
    scores: float
    squared_scores: float
    weight: float
    squares: float
    positives: float = 0.0
    positive_squares: float = 0.0
    negative_squares: float = 0.0


class GroupTotals(NamedTuple):
    """One group's totals in step 3."""

    rows: float
    weight: float
    squares: float
    predicted: float
    observed: float


def runs(bands: int) -> list[tuple[int, int]]:
    """List each run of neighbouring bands, by its first band and the one after its last."""
    return list(combinations(range(bands + 1), 2))


def small_values(task: tasks.Task, min_rows: int) -> list[range]:
    """Give the counts that are too small: for all ids of a group, and then for each outcome's."""
    of_outcomes = [range(min_rows)] * 2 if task.has_classes else []
    return [range(max(FEWEST_ROWS, min_rows)), *of_outcomes]


@dataclass(frozen=True)
class OwnFigures:
    """Works out one party's answers to the three steps, in the clear."""

    task: tasks.Task
    own: Forecasts

    def overall(self, with_scores: bool = False) -> Overall:
        own = self.own
        scores = _rounded(own.scores.clip(-forecasts.FARTHEST, forecasts.FARTHEST))
        if not with_scores:
            scores = np.zeros(0)
        weights = own.by_person(np.ones(len(own)))
        totals = Overall(
            persons=int(np.count_nonzero(weights)),
            rows=len(own),
            scores=scores.sum(),
            squared_scores=squares(scores),
            weight=weights.sum(),
            squares=squares(weights),
        )
        if forecasts.is_binary(self.task):
            positives, negatives = own.by_person(own.observed), own.by_person(1 - own.observed)
            return totals._replace(
                positives=positives.sum(),
                positive_squares=squares(positives),
                negative_squares=squares(negatives),
            )
        return totals

    def run_counts(self, edges: list[float]) -> list[int]:
        """Count the ids in each of the `runs`, as `small_values` orders the counts."""
        places = self._places(edges)
        bands = len(edges) + 1
        observed = self.own.observed
        marks = [np.ones(len(places), bool)]
        if self.task.has_classes:
            marks += [observed == 0, observed == 1]
        counts = [self._by_bands(places, bands, among) for among in marks]
        # An id is in a run if its set of bands has any of the run's bits.
        band_sets = np.arange(2**bands)
        in_runs = (band_sets & (2**end - 2**first) > 0 for first, end in runs(bands))
        return [int(one[is_in].sum()) for is_in in in_runs for one in counts]

    def groups(self, edges: list[float]) -> list[GroupTotals]:
        own = self.own
        places = self._places(edges)
        predicted = own.unit * _rounded(own.predicted / own.unit)
        totals = []
        for group in range(len(edges) + 1):
            rows = np.flatnonzero(places == group)
            weights = own.weights[rows]
            of_ids = np.bincount(own.persons[rows], weights).astype(np.float64)
            outcomes = (float(weights @ one[rows]) for one in (predicted, own.observed))
            totals.append(GroupTotals(len(rows), weights.sum(), squares(of_ids), *outcomes))
        return totals

    def _by_bands(self, places: Integers, bands: int, among: Array) -> Integers:
        """Count the ids by the set of bands that their marked rows are in, with a bit for each."""
        sets = np.zeros(len(self.own), np.int64)
        np.bitwise_or.at(sets, self.own.persons[among], 1 << places[among])
        return np.bincount(sets, minlength=2**bands)

    def _places(self, edges: list[float]) -> Integers:
        """Give the band that each row's score falls in."""
        return np.searchsorted(edges, self.own.scores)


def _rounded(values: Doubles) -> Doubles:
    return np.rint(values / _STEP) * _STEP
