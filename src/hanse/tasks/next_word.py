"""Language modelling: predicting the word that follows a text."""

from collections.abc import Iterable
from math import exp, log

import numpy as np

from hanse.core.arrays import Array, Doubles
from hanse.tasks.base import (
    LabelSpec,
    Metrics,
    RowWeights,
    ScoredRows,
    SelfScored,
    Tally,
    noisy_shares,
)

SUGGESTIONS = "prediction", "second", "third"
"""These columns hold the likeliest words to follow a text."""

_MOST_TOKENS = 10**6  # No model has so large a vocabulary.
_MOST_LOSS = 700  # A little beyond this, `exp` overflows.


class NextWord(SelfScored):
    """A row is a text, and each of its words is predicted from those before it."""

    name = "next_word"
    reads_text = True
    figures = "tokens", "loss", "words", "right", "among three"
    errors = ("perplexity",)
    coarse_size = 3
    learning_rate = 3.0

    score_words = "accuracy"
    row_words = "Any text as it is"
    data_words = "their own text"

    def loss(self, outputs: Doubles, targets: Array, weights: RowWeights = None) -> float:
        return log(self.score(self.tally([ScoredRows(outputs, targets)]))["perplexity"])

    def loss_of_guessing(self, label: LabelSpec) -> float:
        return log(_MOST_TOKENS)

    def _score(self, tally: Tally, unit: float) -> Metrics:
        tokens, loss, words, right, among_three = map(float, tally.totals)
        return {
            "accuracy": right / max(words, 1),
            "top_3": among_three / max(words, 1),
            "perplexity": exp(min(loss / max(tokens, 1), _MOST_LOSS)),
        }

    def coarse_tally(self, parts: Iterable[ScoredRows]) -> Doubles:
        """Share each text out among its words that were missed, second or third, and right."""
        *_, words, right, among_three = self._stacked(parts).T
        shares = np.array([words - among_three, among_three - right, right]) / words.clip(min=1)
        return np.asarray(shares.sum(axis=1))

    def noisy_score(self, counts: Doubles, unit: float = 1.0) -> Metrics:
        shares = noisy_shares(counts)
        return {"accuracy": float(shares[2]), "top_3": float(shares[1:].sum())}

    def confidence(self, outputs: Doubles, targets: Array) -> Doubles:
        tokens, loss, *_ = outputs.T
        return np.asarray(-np.nan_to_num(loss / tokens))

    def output_columns(self, outputs: Array, label: LabelSpec) -> dict[str, Array]:
        """Name the columns of `outputs`, which here are the suggested words."""
        return dict(zip(SUGGESTIONS, outputs.T, strict=True))
