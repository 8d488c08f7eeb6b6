"""What members tell of how a model does on their rows, so that the sum gives joint metrics.

Whoever knows a model and a person's columns knows that person's score. So a histogram of scores
would show who is in the data, and in which class. Members add up only a few scalars, and the final
model's AUC comes from `protocols.hidden_auc`, which opens no histogram.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers
from hanse.data.schema import Examples, Schema
from hanse.jobs.horizontal import evaluation
from hanse.jobs.horizontal.settings import Horizontal
from hanse.models import metrics
from hanse.models.learner import Learner, Weights
from hanse.models.metrics import BINS, Tally
from hanse.protocols.secure_aggregation import hidden_auc
from hanse.protocols.secure_aggregation.sums import Sum, Summand

_CLASSIFIED = "binary", "multiclass"


@dataclass(frozen=True)
class Scorer:
    """A member's side."""

    schema: Schema
    parts: Sequence[Examples]
    min_rows: int
    secret: int
    """A number that stays the same through a run, and that no other party can guess."""

    def of_round(self, learner: Learner, weights: Weights) -> Summand:
        """For classes, the counts of wrong and right predictions.

        If the model predicts almost only one class, those are the member's counts of the classes,
        which sums that differ by a member would show. The wrong count is then rounded to a multiple
        of `min_rows`, with a secret offset.
        """
        if self.schema.task not in _CLASSIFIED:
            return self._tally(learner, weights)
        outputs, targets = self._outputs(learner, weights)
        guesses = _guesses(outputs)
        wrong = int((guesses != targets).sum())
        if len(guesses) - np.bincount(guesses).max(initial=0) < self.min_rows:
            step = self.min_rows
            wrong = min((wrong + self.secret % step) // step * step, len(targets))
        return Summand(counts=np.array([wrong, len(targets) - wrong]))

    def of_final(self, learner: Learner, weights: Weights, key: bytes | None) -> Summand:
        """For a binary label: the wrong and right rows, the positive ones, and a padded
        histogram."""
        if self.schema.task != "binary":
            return self._tally(learner, weights)
        outputs, targets = self._outputs(learner, weights)
        wrong = int((_guesses(outputs) != targets).sum())
        histogram = np.bincount(cells(outputs, targets), minlength=2 * BINS).tolist()
        counts = np.array([wrong, len(targets) - wrong, targets.sum()])
        return Summand(counts=counts, totals=hidden_auc.padded(histogram, key))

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


def blank(task: str, final: bool = False) -> Summand:
    """A summand of the size that members send."""
    if final and task == "binary":
        return Summand(counts=np.zeros(3, np.int64), totals=[0.0] * (2 * BINS + 1))
    empty = metrics.empty("multiclass" if task in _CLASSIFIED else task)
    return Summand(counts=empty.counts, totals=empty.totals)


def of_round(schema: Schema, total: Tally) -> dict[str, float]:
    """The metrics in the sum of what `Scorer.of_round` gives."""
    if schema.task in _CLASSIFIED:
        return metrics.score("multiclass", total)
    return evaluation.score(schema, total)


def of_final(schema: Schema, total: Sum) -> tuple[dict[str, float], int]:
    """The metrics in the sum of what `Scorer.of_final` gives, and the number of rows."""
    if schema.task != "binary":
        tally = Tally(total.counts, total.totals)
        return of_round(schema, tally), tally.rows
    tally, positives = Tally(total.counts[:2], []), int(total.counts[2])
    scores = of_round(schema, tally)
    pairs = positives * (tally.rows - positives)
    right = hidden_auc.pairs_right(total.totals, len(total.parties))
    if pairs and right <= pairs:  # it is far above where a member has sent a wrong pad
        scores["auc"] = right / pairs
    return scores, tally.rows


def pads(job: Horizontal) -> bool:
    """Whether the members deal a key before they score the final model."""
    return job.data.task == "binary" and job.protected and not job.privacy


def cells(outputs: Array, targets: Integers) -> Integers:
    """Each row's cell of the histogram, in which the negative rows' bins come first."""
    return metrics.score_bins(outputs[:, 0]) + BINS * targets


def _guesses(outputs: Doubles) -> Integers:
    return (outputs[:, 0] > 0).astype(np.int64) if outputs.shape[1] == 1 else outputs.argmax(axis=1)
