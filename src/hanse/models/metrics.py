"""Metrics that add up: each set of rows has a tally, and the sum of the tallies is scored.

AUC needs an order over all scores, so they are counted into fixed bins, one histogram for each
class. Only pairs that share a bin are misjudged, as ties. No such histogram leaves a party as it
is: `horizontal.joint_scores` has what members send.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import exp

import numpy as np

from hanse.core.arrays import Array, Floats, Integers

BINS = 1024
ERRORS = "rmse", "perplexity"
"""Metrics of which less is better."""
FIGURES = {
    "next_word": ("tokens", "loss", "words", "right", "among three"),
    "reinforcement": ("return",),
}
"""What a learner with no label tells of each row. They are its tally's totals."""

# Even steps of asinh(8 * logit) out to a logit of 50: 0.0016 wide near zero, where a young model
# puts every score, and about 1.3% of the logit beyond one. The middle edge is zero.
_EDGES = np.sinh(np.linspace(-1, 1, BINS + 1)[1:-1] * np.arcsinh(8 * 50)) / 8


@dataclass(frozen=True)
class Tally:
    counts: Integers
    totals: Sequence[float | Fraction]

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def __add__(self, other: "Tally") -> "Tally":
        totals = [a + b for a, b in zip(self.totals, other.totals, strict=True)]
        return Tally(self.counts + other.counts, totals)


def empty(task: str) -> Tally:
    if task in FIGURES:
        return Tally(np.zeros(1, np.int64), [0.0] * len(FIGURES[task]))
    counts = {"binary": 2 * BINS, "multiclass": 2, "regression": 1}[task]
    return Tally(np.zeros(counts, np.int64), [0.0] * (task == "regression"))


def score_bins(logits: Array) -> Integers:
    return np.asarray(np.searchsorted(_EDGES, logits))


def tally(task: str, outputs: Floats, targets: Array) -> Tally:
    if task == "binary":
        bins = score_bins(outputs[:, 0]) + BINS * targets
        return Tally(np.bincount(bins, minlength=2 * BINS), [])
    if task == "multiclass":
        return Tally(np.bincount(outputs.argmax(axis=1) == targets, minlength=2), [])
    errors = outputs[:, 0].astype(np.float64) - targets
    return Tally(np.array([len(targets)]), [float(errors @ errors)])


def score(task: str, tally: Tally, unit: float = 1.0) -> dict[str, float]:
    """`unit` is what a standardised target of one stands for. With one class there is no AUC."""
    if not tally.rows:
        return {}
    if task == "reinforcement":
        return {"return": float(tally.totals[0] / tally.rows)}
    if task == "next_word":
        tokens, loss, words, right, among_three = map(float, tally.totals)
        return {
            "accuracy": right / max(words, 1),
            "top_3": among_three / max(words, 1),
            "perplexity": exp(min(loss / max(tokens, 1), 700)),
        }
    if task == "regression":
        return {"rmse": unit * float(tally.totals[0] / tally.rows) ** 0.5}
    if task == "multiclass":
        return {"accuracy": int(tally.counts[1]) / tally.rows}
    negatives, positives = tally.counts.reshape(2, -1).astype(np.float64)
    right = negatives[: len(negatives) // 2].sum() + positives[len(positives) // 2 :].sum()
    metrics = {"accuracy": float(right / tally.rows)}
    if pairs := negatives.sum() * positives.sum():
        metrics["auc"] = float(positives @ (negatives.cumsum() - negatives / 2) / pairs)
    return metrics
