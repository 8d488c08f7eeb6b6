"""What members tell of how a model does on their rows, so that the sum gives joint metrics.

Whoever knows a model and a person's columns knows that person's score. So a histogram of scores
would show who is in the data, and in which class. Members add up only a few scalars, and the final
model's AUC comes from `secure_aggregation.hidden_auc`, which opens no histogram.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hanse import evaluation, tasks
from hanse.core.arrays import Doubles, Integers
from hanse.data.schema import Examples, Schema
from hanse.models.learner import Learner, Weights
from hanse.protocols.secure_aggregation import hidden_auc
from hanse.protocols.secure_aggregation.sums import Sum, Summand
from hanse.tasks.base import Metrics, Tally
from hanse.tasks.binary import Binary
from hanse.tasks.classification import Classification, accuracy


@dataclass(frozen=True)
class Scorer:
    """Scores models on a member's rows, and gives the member's summands."""

    schema: Schema
    parts: Sequence[Examples]
    min_rows: int
    secret: int
    """This number stays the same through a run, and no other party can guess it."""

    def of_round(self, learner: Learner, weights: Weights) -> Summand:
        """Give a round's tally, which for classes is the counts of wrong and right predictions.

        If the model predicts almost only one class, those are the member's counts of the classes,
        which sums that differ by a member would show. The wrong count is then rounded to a multiple
        of `min_rows`, with a secret offset.
        """
        task = tasks.named(self.schema.task)
        if not isinstance(task, Classification):
            return self._tally(learner, weights)
        outputs, targets = self._outputs(learner, weights)
        predicted = task.predicted_classes(outputs)
        wrong = int((predicted != targets).sum())
        if len(predicted) - np.bincount(predicted).max(initial=0) < self.min_rows:
            step = self.min_rows
            wrong = min((wrong + self.secret % step) // step * step, len(targets))
        return Summand(counts=np.array([wrong, len(targets) - wrong]))

    def of_final(self, learner: Learner, weights: Weights) -> Summand:
        """Give the final model's tally.

        For a binary label, that is the wrong, right and positive rows, and a histogram that must go
        through `padded` before it is sent.
        """
        task = tasks.named(self.schema.task)
        if not isinstance(task, Binary):
            return self._tally(learner, weights)
        outputs, targets = self._outputs(learner, weights)
        wrong = int((task.predicted_classes(outputs) != targets).sum())
        histogram = task.tally([(outputs, targets)]).counts.tolist()
        counts = np.array([wrong, len(targets) - wrong, targets.sum()])
        return Summand(counts=counts, totals=histogram)

    def _tally(self, learner: Learner, weights: Weights) -> Summand:
        tally = evaluation.tally(self.schema, learner, weights, self.parts)
        return Summand(counts=tally.counts, totals=tally.totals)

    def _outputs(self, learner: Learner, weights: Weights) -> tuple[Doubles, Integers]:
        outputs = (learner.predict(weights, part.inputs) for part in self.parts)
        targets = (part.targets for part in self.parts)
        return (
            np.concatenate([np.zeros((0, self.schema.outputs)), *outputs]),
            np.concatenate([np.zeros(0, np.int64), *targets]),
        )


def blank(task_name: str, final: bool = False) -> Summand:
    """Give a summand of the size that members send."""
    task = tasks.named(task_name)
    if final and isinstance(task, Binary):
        return Summand(counts=np.zeros(3, np.int64), totals=[0.0] * (task.cell_count + 1))
    if task.has_classes:
        return Summand(counts=np.zeros(2, np.int64), totals=[])
    empty = task.tally([])
    return Summand(counts=empty.counts, totals=empty.totals)


def of_round(schema: Schema, total: Tally) -> Metrics:
    """Give the metrics in the sum of what `Scorer.of_round` gives."""
    if tasks.named(schema.task).has_classes:
        return accuracy(total)
    return evaluation.score(schema, total)


def of_final(schema: Schema, total: Sum) -> tuple[Metrics, int]:
    """Give the metrics in the sum of what `Scorer.of_final` gives, and the number of rows."""
    if not isinstance(tasks.named(schema.task), Binary):
        tally = Tally(total.counts, total.totals)
        return of_round(schema, tally), tally.rows
    tally = Tally(total.counts[:2], [])
    scores = of_round(schema, tally)
    positives = int(total.counts[2])
    pairs = positives * (tally.rows - positives)
    right = hidden_auc.pairs_right(total.totals, len(total.parties))
    if pairs and right <= pairs:  # It is far above that where a member has sent a wrong pad.
        scores["auc"] = right / pairs
    return scores, tally.rows


def has_histogram(task_name: str) -> bool:
    """Say whether the final model's summand has a histogram of scores, for the AUC."""
    return isinstance(tasks.named(task_name), Binary)


def padded(summand: Summand, key: bytes | None) -> Summand:
    """Put a final summand's histogram in the form of `hidden_auc`. With no key, the pad is zero."""
    return replace(summand, totals=hidden_auc.padded(list(map(int, summand.totals)), key))
