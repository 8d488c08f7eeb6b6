"""What members tell of how a model does on their rows, so that the sum gives joint metrics.

Whoever knows a model and a person's columns knows that person's score. So a histogram of scores
would show who is in the data, and in which class. Members add up only a few scalars, and the final
model's AUC comes from `counting.hidden_auc`, which opens no histogram.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from hanse import evaluation, tasks
from hanse.core.arrays import Integers
from hanse.data.schema import Examples, Schema
from hanse.models.learner import Learner, Weights
from hanse.protocols.secure_aggregation.counting import hidden_auc
from hanse.protocols.secure_aggregation.sums import Sum, Summand
from hanse.tasks.base import Metrics, RowWeights, ScoredRows, Tally
from hanse.tasks.binary import Binary
from hanse.tasks.classification import Classification, accuracy

_WEIGHT_UNITS = 2**16  # A row of the mean weight counts as so many, to keep counts whole.


@dataclass(frozen=True)
class Scorer:
    """Scores models on a member's rows, and gives the member's summands."""

    schema: Schema
    parts: Sequence[Examples]
    min_rows: int
    secret: int
    """This number stays the same through a run, and no other party can guess it."""
    mean_weight: float | None = None
    """This is the mean weight of all parties' rows, if rows have weights."""

    def of_round(self, learner: Learner, weights: Weights) -> Summand:
        """Give a round's tally, which for classes is the counts of wrong and right predictions.

        If the model predicts almost only one class, those are the member's counts of the classes,
        which sums that differ by a member would show. The wrong count is then rounded to a multiple
        of `min_rows`, with a secret offset.
        """
        task = tasks.named(self.schema.task)
        if not isinstance(task, Classification):
            return self._tally(learner, weights)
        outputs, targets, units = self._scored(learner, weights)
        predicted = task.predicted_classes(outputs)
        wrong, whole = _wrong_and_all(predicted, targets, units)
        if len(predicted) - np.bincount(predicted).max(initial=0) < self.min_rows:
            step = self.min_rows * (_WEIGHT_UNITS if self.mean_weight else 1)
            wrong = min((wrong + self.secret % step) // step * step, whole)
        return self._summand([wrong, whole - wrong], [])

    def of_final(self, learner: Learner, weights: Weights) -> Summand:
        """Give the final model's tally.

        For a binary label, that is the wrong, right and positive rows, and a histogram that must go
        through `padded` before it is sent.
        """
        task = tasks.named(self.schema.task)
        if not isinstance(task, Binary):
            return self._tally(learner, weights)
        scored = self._scored(learner, weights)
        predicted = task.predicted_classes(scored.outputs)
        wrong, whole = _wrong_and_all(predicted, scored.targets, scored.weights)
        histogram = task.tally([scored]).counts.astype(np.int64)
        positives = histogram[len(histogram) // 2 :].sum()
        return self._summand([wrong, whole - wrong, positives], histogram.tolist())

    def _tally(self, learner: Learner, weights: Weights) -> Summand:
        parts = [replace(part, weights=self._units(part)) for part in self.parts]
        tally = evaluation.tally(self.schema, learner, weights, parts)
        return self._summand(tally.counts.tolist(), tally.totals)

    def _scored(self, learner: Learner, weights: Weights) -> ScoredRows:
        outputs = (learner.predict(weights, part.inputs) for part in self.parts)
        targets = (part.targets for part in self.parts)
        units = [one for one in map(self._units, self.parts) if one is not None]
        return ScoredRows(
            np.concatenate([np.zeros((0, self.schema.outputs)), *outputs]),
            np.concatenate([np.zeros(0, np.int64), *targets]),
            np.concatenate(units) if units else None,
        )

    def _units(self, part: Examples) -> RowWeights:
        if part.weights is None or not self.mean_weight:
            return None
        return np.rint(part.weights / self.mean_weight * _WEIGHT_UNITS)

    def _summand(self, counts: Sequence[float], totals: Sequence[float | Fraction]) -> Summand:
        return _laid_out(list(map(int, counts)), totals, is_weighted=bool(self.mean_weight))


def blank(task_name: str, is_weighted: bool, final: bool = False) -> Summand:
    """Give a summand of the size that members send."""
    task = tasks.named(task_name)
    if final and isinstance(task, Binary):
        return _laid_out([0] * 3, [0.0] * (task.cell_count + 1), is_weighted)
    counts_errors = isinstance(task, Classification)
    empty = Tally(np.zeros(2, np.int64), []) if counts_errors else task.tally([])
    return _laid_out(empty.counts.tolist(), empty.totals, is_weighted)


def of_round(schema: Schema, total: Tally) -> tuple[Metrics, int | None]:
    """Give the metrics in the sum of what `Scorer.of_round` gives, and any number of rows.

    A sum of weights does not tell that number.
    """
    size = len(blank(schema.task, is_weighted=False).counts)
    tally, rows = _read(total, size)
    counts_errors = isinstance(tasks.named(schema.task), Classification)
    return accuracy(tally) if counts_errors else evaluation.score(schema, tally), rows


def of_final(schema: Schema, total: Sum) -> tuple[Metrics, int | None]:
    """Do as `of_round`, for the sum of what `Scorer.of_final` gives."""
    if not isinstance(tasks.named(schema.task), Binary):
        return of_round(schema, Tally(total.counts, total.totals))
    tally, rows = _read(Tally(total.counts, total.totals), 3)
    wrong, right, positives = tally.counts.tolist()
    scores = accuracy(Tally(tally.counts[:2], []))
    pairs = positives * (wrong + right - positives)
    ranked = hidden_auc.pairs_right(tally.totals, len(total.parties))
    if pairs and ranked <= pairs:  # It is far above that where a member has sent a wrong pad.
        scores["auc"] = ranked / pairs
    return scores, rows and wrong + right


def _wrong_and_all(predicted: Integers, targets: Integers, units: RowWeights) -> tuple[int, int]:
    right, wrong = np.bincount(predicted != targets, units, 2)
    return int(wrong), int(right + wrong)


def _laid_out(counts: list[int], totals: Sequence[float | Fraction], is_weighted: bool) -> Summand:
    """Sums of weights can pass the 32 bits of a count, so they go first among the totals."""
    if is_weighted:
        return Summand(totals=[*counts, *totals])
    return Summand(counts=np.array(counts, np.int64), totals=totals)


def _read(total: Tally, size: int) -> tuple[Tally, int | None]:
    """Undo `_laid_out` for a sum with that many counts, and give its rows if it tells them."""
    if len(total.counts):
        return total, int(total.rows)
    return Tally(np.array(list(map(int, total.totals[:size]))), total.totals[size:]), None


def has_histogram(task_name: str) -> bool:
    """Say whether the final model's summand has a histogram of scores, for the AUC."""
    return isinstance(tasks.named(task_name), Binary)


def padded(summand: Summand, key: bytes | None) -> Summand:
    """Put a final summand's histogram in the form of `hidden_auc`. With no key, the pad is zero."""
    totals = list(map(int, summand.totals))
    first = len(totals) - Binary.cell_count
    return replace(summand, totals=[*totals[:first], *hidden_auc.padded(totals[first:], key)])
