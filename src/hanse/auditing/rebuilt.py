"""What an attack has made of one view's updates, and whether that is a leak."""

from dataclasses import dataclass, field
from itertools import chain, zip_longest
from statistics import fmean

import numpy as np

from hanse.auditing.findings import FAILED, Finding
from hanse.auditing.truth import Score, Truth
from hanse.core.arrays import Array, Floats, Integers

EXHIBITS = 10
_FEWEST = 8  # inputs for a likeness, and labels in a row, to be more than luck


@dataclass
class Rebuilt:
    truth: Truth
    scores: list[Score] = field(default_factory=list)
    _rows: set[int] = field(default_factory=set)
    _labels: list[float] = field(default_factory=list)
    _singles: int = 0  # updates of one row, among those with labels
    _traceable: bool = False

    def add(self, guesses: Floats, labels: Array | None, places: Integers, parties: int) -> None:
        self.scores.append(score := self.truth.score(guesses, places))
        self._rows.update(places)
        self._traceable |= parties == 1 and len(score.recovered) > 0
        if labels is not None and labels.dtype.kind == "i" and len(places) <= len(labels):
            self._labels.append(_shared(labels, self.truth.targets[places]))
            self._singles += len(labels) == 1

    @property
    def promising(self) -> bool:
        return bool(self._found or self._alike or (self._singles and min(self._labels) == 1))

    def finding(self, role: str, seen: str, own_message: bool, advice: str) -> Finding:
        verdict, whose = FAILED, "though not whose they are"
        if own_message or self._traceable:
            whose = "and whose they are" if own_message else "which can be only one party's"
        if self._found:
            verdict = f"Recovered {self._found:,} of {len(self._rows):,} rows, {whose}."
        elif self._alike:
            verdict = "Recovered a likeness of rows, with under half the baseline's error."
        elif self._singles >= _FEWEST and min(self._labels) == 1:
            verdict = "Recovered each row's label, though not the row."
        in_turn = filter(None, chain(*zip_longest(*(score.exhibits for score in self.scores))))
        return Finding(
            role=role,
            seen=seen,
            leak=(leak := verdict != FAILED),
            verdict=verdict,
            advice=advice * leak,
            error=fmean(score.error for score in self.scores),
            baseline=fmean(score.baseline for score in self.scores),
            errors=[score.error for score in self.scores],
            recovered=self._found,
            rows=len(self._rows),
            linked_to_party=leak and own_message,
            labels_right=fmean(self._labels) if self._labels else None,
            exhibits=list(in_turn)[:EXHIBITS],
        )

    @property
    def _found(self) -> int:
        return len({row for score in self.scores for row in score.recovered})

    @property
    def _alike(self) -> bool:
        errors, baselines = np.sum([(one.error, one.baseline) for one in self.scores], axis=0)
        return bool(errors < baselines / 2) and self.truth.rows.shape[1] >= _FEWEST


def _shared(guesses: Array, labels: Array) -> float:
    """The share of the guessed labels that the rows have, each row counting once."""
    classes = max(guesses.max(), labels.max()) + 1
    both = np.minimum(*(np.bincount(one, minlength=classes) for one in (guesses, labels)))
    return float(both.sum() / len(labels))
