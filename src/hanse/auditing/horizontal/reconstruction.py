"""Collects the rows that an attack reconstructs from one view, and decides whether that is a
leak."""

from dataclasses import dataclass, field
from itertools import chain, zip_longest
from statistics import fmean

import numpy as np

from hanse.auditing.findings import FAILED, Finding
from hanse.auditing.truth import GroundTruth, Score
from hanse.core.arrays import Array, Floats, Integers

EXHIBITS = 10
"""A finding shows at most this many guesses."""
_BEYOND_LUCK = 8
"""A likeness counts only for rows of this many inputs, and labels only after this many are
right."""


@dataclass
class Reconstruction:
    """Adds up the scores of an attack's guesses, update by update."""

    truth: GroundTruth
    scores: list[Score] = field(default_factory=list)
    _rows: set[int] = field(default_factory=set)
    _labels: list[float] = field(default_factory=list)
    _single_row_updates: int = 0
    """This counts the updates of one row, among those whose labels were guessed."""
    _traceable: bool = False

    def add(self, guesses: Floats, labels: Array | None, places: Integers, parties: int) -> None:
        """Score the guesses at one update, which came from the rows in `places`."""
        score = self.truth.score(guesses, places)
        self.scores.append(score)
        self._rows.update(places)
        self._traceable |= parties == 1 and len(score.recovered) > 0
        if labels is not None and labels.dtype.kind == "i" and len(places) <= len(labels):
            self._labels.append(_share_right(labels, self.truth.targets[places]))
            if len(labels) == 1:
                self._single_row_updates += 1

    @property
    def promising(self) -> bool:
        """Say whether the attack has had any success so far."""
        return bool(
            self._found or self._alike or (self._single_row_updates and min(self._labels) == 1)
        )

    def finding(self, role: str, seen: str, own_message: bool, advice: str) -> Finding:
        if own_message:
            whose = "and whose they are"
        elif self._traceable:
            whose = "which can be only one party's"
        else:
            whose = "though not whose they are"
        verdict = FAILED
        if self._found:
            verdict = f"Recovered {self._found:,} of {len(self._rows):,} rows, {whose}."
        elif self._alike:
            verdict = "Recovered a likeness of rows, with under half the baseline's error."
        elif self._single_row_updates >= _BEYOND_LUCK and min(self._labels) == 1:
            verdict = "Recovered each row's label, though not the row."
        leak = verdict != FAILED
        # The exhibits are taken from each update in turn, the best of each first.
        in_turn = filter(None, chain(*zip_longest(*(score.exhibits for score in self.scores))))
        return Finding(
            role=role,
            seen=seen,
            leak=leak,
            verdict=verdict,
            advice=advice if leak else "",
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
        """Say whether the guesses resemble the rows, with under half the baseline's error."""
        errors, baselines = np.sum([(one.error, one.baseline) for one in self.scores], axis=0)
        return bool(errors < baselines / 2) and self.truth.rows.shape[1] >= _BEYOND_LUCK


def _share_right(guesses: Array, labels: Array) -> float:
    """Return the share of the rows' labels that were guessed, using each guess only once."""
    classes = max(guesses.max(), labels.max()) + 1
    both = np.minimum(*(np.bincount(one, minlength=classes) for one in (guesses, labels)))
    return float(both.sum() / len(labels))
