"""Detects free riders, whose updates come from no data, even under the noise that honest ones add.

Zeros and replays do not change from one of a member's turns to the next. Noise does, but has no
direction: in d dimensions, d times its squared cosine with any independent vector is about
chi-squared. An update from real rows is aligned with the sum of the others' updates, or, if its
rows are unusual, with its own past updates. So each turn adds the excess of those two alignments
over chance to the evidence that a member is honest. A second test does the same after removing the
directions in which the member has seen the model move, since it could echo those.

A member is accused for lack of evidence only if the median member, at the same noise, would have
had plenty.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import Literal

import numpy as np

from hanse.core.arrays import Array, Doubles, Floats
from hanse.crypto import stream

Reason = Literal["zeros or a replay", "noise", "an echo of the model"]

_MIN_TURNS = 4
"""No member is accused before it has had this many turns."""

# These thresholds are in standard deviations of the evidence that pure noise would give.
_SUSPECT_BELOW = 3
_CLEARED_ABOVE = 5
_EXPECTED_ABOVE = 20

_MIN_CHANGE = 1e-2
"""Replays are looked for only while the median update changes by this share of its length."""
_MAX_LENGTH = 2**15
"""A longer vector is sketched down to this length, to bound time and memory."""
_MAX_TOTAL_LENGTH = 2**25
"""One vector of each member's may have this many values in all, which is 128 MiB."""


@dataclass
class _SequentialTest:
    """Adds up one kind of evidence that a member is honest, turn by turn."""

    reason: Reason
    turns: int = 0
    evidence: float = 0.0
    expected: float = 0.0

    def fails(self, evidence: float, expected: float) -> bool:
        """Add one turn's evidence, and say whether the member now fails the test.

        A test that is passed starts again, since a member may stop working at any time.
        """
        self.turns += 1
        self.evidence += evidence
        self.expected += expected
        # A turn adds two chi-squared terms, each of variance 2.
        deviation = 2 * sqrt(self.turns)
        if self.evidence > _CLEARED_ABOVE * deviation:
            self.turns = 0
            self.evidence = self.expected = 0.0
        suspect = (
            self.evidence < _SUSPECT_BELOW * deviation
            and self.expected > _EXPECTED_ABOVE * deviation
        )
        return suspect and self.turns >= _MIN_TURNS


@dataclass
class _History:
    """Holds what the detector remembers of one member, as sketches."""

    model: Floats
    """This is the model that the member was last sent."""
    total: Floats
    """This is the sum of the member's updates so far."""
    update: Floats | None = None
    """This is the member's last update."""
    unchanged_turns: int = 0
    tests: tuple[_SequentialTest, _SequentialTest] = field(
        default_factory=lambda: (_SequentialTest("noise"), _SequentialTest("an echo of the model"))
    )


class FreeRiderDetector:
    """Tests each round's updates for free riders.

    Its state is made of single members' updates, so none of it is stored, and a resumed run starts
    afresh.
    """

    def __init__(self, initial: Floats, members: int) -> None:
        self._length = min(len(initial), _MAX_LENGTH, _MAX_TOTAL_LENGTH // members)
        self._signs = np.where(stream.secret_words(len(initial)) & 1, 1, -1).astype(np.int8)
        self._initial = first = self._sketch(initial)
        self._histories = defaultdict[str, _History](lambda: _History(first, np.zeros_like(first)))

    def riders(
        self, model: Floats, names: Sequence[str], changes: Sequence[Floats], clarity: Doubles
    ) -> dict[str, Reason]:
        """Take in a round's updates, and return the free riders found, each with the reason.

        `model` is what the members were sent. `clarity` is the inverse of each member's noise, in
        any unit.
        """
        start = self._sketch(model)
        updates = np.array(list(map(self._sketch, changes)))
        turns = list(zip((self._histories[name] for name in names), updates, strict=True))
        total = updates.sum(axis=0)

        def alignments_of(history: _History, update: Floats) -> list[float]:
            seen = [start - self._initial, start - history.model]
            return _alignments([update, total - update, history.total], seen)

        alignments = np.array([alignments_of(history, update) for history, update in turns])
        expected = np.median(alignments / clarity[:, None], axis=0) * clarity[:, None]
        moves = [_relative_change(history, update) for history, update in turns]
        usual = np.median([move for move in moves if move is not None] or [0])
        found: dict[str, Reason] = {}
        for at, (history, update) in enumerate(turns):
            for test, *figures in zip(history.tests, alignments[at], expected[at], strict=True):
                if test.fails(*figures) and update.any():
                    found.setdefault(names[at], test.reason)
            move = moves[at]
            if move is not None and usual > _MIN_CHANGE:
                history.unchanged_turns = 0 if move else history.unchanged_turns + 1
            if history.unchanged_turns >= _MIN_TURNS - 1:
                found[names[at]] = "zeros or a replay"
            history.model = start
            history.total = history.total + update
            history.update = update.copy()
        return found

    def _sketch(self, vector: Floats) -> Floats:
        """Shorten a vector by a count sketch, which roughly preserves inner products."""
        if len(vector) == self._length:
            return vector
        signed = np.pad(vector * self._signs, (0, -len(vector) % self._length))
        return np.asarray(signed.reshape(-1, self._length).sum(axis=0))


def _alignments(vectors: list[Floats], seen: list[Floats]) -> list[float]:
    """Measure how far the first vector is aligned with the other two, beyond chance.

    The first result is for the vectors as they are. The second is for what is left of them once the
    directions in `seen` are projected out.
    """
    rows = np.array([*vectors, *seen], np.float64)
    products = rows @ rows.T
    plain = products[:3, :3]
    across = products[:3, 3:]
    echoed = across @ np.linalg.pinv(products[3:, 3:], 1e-9, hermitian=True) @ across.T
    return [_excess(one, np.diag(plain), rows.shape[1]) for one in (plain, plain - echoed)]


def _excess(products: Array, full_squares: Array, dimensions: int) -> float:
    """Return the first vector's alignment with the others, less what chance would give.

    `products` is their Gram matrix, and `full_squares` are their squared lengths before any
    projection. A vector of which only rounding error is left counts as having no direction.
    """
    squares = np.where(np.diag(products) > 1e-9 * full_squares, np.diag(products), np.inf)
    cosines = products[0, 1:] ** 2 / squares[0] / squares[1:]
    return float((dimensions * cosines - (full_squares[1:] > 0)).sum())


def _relative_change(history: _History, update: Floats) -> float | None:
    """Return how far an update is from the member's last, as a share of its length."""
    if history.update is None:
        return None
    length = float(np.linalg.norm(update.astype(np.float64)))
    if not length:
        return 0.0
    return float(np.linalg.norm(update.astype(np.float64) - history.update)) / length
