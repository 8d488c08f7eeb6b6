"""Finding members whose updates come from no data, even under the noise that honest ones add.

Zeros and replays do not change from one turn to the next. Noise does, but points nowhere: in d
dimensions, d times its squared cosine with any vector that it does not depend on is about
chi-squared. An update from rows leans toward the others' sum, or if its rows are unusual toward its
own past. So each turn adds the excess of those two over chance to a member's evidence. The same is
done without the directions in which that member has seen the model move, which it could echo.

A lack of evidence accuses only where the round's usual member, at that noise, has had plenty.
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

_TURNS = 4  # that it takes, at the least
_QUIET, _CLEARED, _PLENTY = 3, 5, 20  # deviations of chance
_MOVING = 1e-2  # the least that the usual update must change by, as a share of its length
_MOST_VALUES = 2**15  # of a vector, beyond which it is folded
_ALL_VALUES = 2**25  # of all members' vectors of one kind


@dataclass
class _Trial:
    reason: Reason
    turns: int = 0
    evidence: float = 0.0
    expected: float = 0.0

    def fails(self, evidence: float, expected: float) -> bool:
        """One that is passed starts again, since a member may stop working at any time."""
        self.turns += 1
        self.evidence += evidence
        self.expected += expected
        chance = 2 * sqrt(self.turns)
        if self.evidence > _CLEARED * chance:
            self.turns, self.evidence, self.expected = 0, 0.0, 0.0
        quiet = self.evidence < _QUIET * chance and self.expected > _PLENTY * chance
        return quiet and self.turns >= _TURNS


@dataclass
class _Past:
    model: Floats  # that it was last sent
    total: Floats
    update: Floats | None = None
    still: int = 0
    trials: tuple[_Trial, _Trial] = field(
        default_factory=lambda: (_Trial("noise"), _Trial("an echo of the model"))
    )


class FreeRiderDetector:
    """What it remembers is single updates, so it stores none of it. A resume starts afresh."""

    def __init__(self, initial: Floats, members: int) -> None:
        self._length = min(len(initial), _MOST_VALUES, _ALL_VALUES // members)
        self._signs = np.where(stream.secret_words(len(initial)) & 1, 1, -1).astype(np.int8)
        self._initial = first = self._folded(initial)
        self._pasts = defaultdict[str, _Past](lambda: _Past(first, np.zeros_like(first)))

    def riders(
        self, model: Floats, names: Sequence[str], changes: Sequence[Floats], clarity: Doubles
    ) -> dict[str, Reason]:
        """After a round. `clarity` is the inverse of each one's noise, in any unit."""
        start, updates = self._folded(model), np.array(list(map(self._folded, changes)))
        turns = list(zip((self._pasts[name] for name in names), updates, strict=True))
        total, found = updates.sum(axis=0), dict[str, Reason]()
        leanings = np.array(
            [
                _leanings(
                    [one, total - one, past.total], [start - self._initial, start - past.model]
                )
                for past, one in turns
            ]
        )
        expected = np.median(leanings / clarity[:, None], axis=0) * clarity[:, None]
        moves = [_move(past, one) for past, one in turns]
        usual = np.median([move for move in moves if move is not None] or [0])
        for at, (past, update) in enumerate(turns):
            for trial, *figures in zip(past.trials, leanings[at], expected[at], strict=True):
                if trial.fails(*figures) and update.any():
                    found.setdefault(names[at], trial.reason)
            if (move := moves[at]) is not None and usual > _MOVING:
                past.still = 0 if move else past.still + 1
            if past.still >= _TURNS - 1:
                found[names[at]] = "zeros or a replay"
            past.model, past.total, past.update = start, past.total + update, update.copy()
        return found

    def _folded(self, vector: Floats) -> Floats:
        """A count sketch, which keeps inner products about as they are."""
        if len(vector) == self._length:
            return vector
        signed = np.pad(vector * self._signs, (0, -len(vector) % self._length))
        return np.asarray(signed.reshape(-1, self._length).sum(axis=0))


def _leanings(vectors: list[Floats], seen: list[Floats]) -> list[float]:
    """Of the first vector toward the next two: as they are, and without the directions seen."""
    rows = np.array([*vectors, *seen], np.float64)
    products = rows @ rows.T
    plain, across = products[:3, :3], products[:3, 3:]
    echoed = across @ np.linalg.pinv(products[3:, 3:], 1e-9, hermitian=True) @ across.T
    return [_excess(one, np.diag(plain), rows.shape[1]) for one in (plain, plain - echoed)]


def _excess(products: Array, whole: Array, dimensions: int) -> float:
    """What is left of a vector by rounding alone has no direction."""
    squares = np.where(np.diag(products) > 1e-9 * whole, np.diag(products), np.inf)
    cosines = products[0, 1:] ** 2 / squares[0] / squares[1:]
    return float((dimensions * cosines - (whole[1:] > 0)).sum())


def _move(past: _Past, update: Floats) -> float | None:
    if past.update is None:
        return None
    length = float(np.linalg.norm(update.astype(np.float64)))
    return length and float(np.linalg.norm(update.astype(np.float64) - past.update)) / length
