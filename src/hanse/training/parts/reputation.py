"""How often each member's change has lain far from the rest, and what follows from that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Array, Doubles, Floats
from hanse.training.parts import State

_FAR, _ENOUGH = 3, 8  # times the median distance, or twice that among fewer changes than so many
_STRIKES, _MOSTLY = 2, 0.8  # that shut a member out, for each in its group; and of its turns


@dataclass(frozen=True)
class Reputation:
    members: Sequence[str]
    group: int
    spare: int  # how many the rounds can do without
    turns: Floats
    strikes: Floats

    @classmethod
    def of(cls, members: Sequence[str], group: int, spare: int, state: State) -> "Reputation":
        none = np.zeros(len(members), np.float32)
        return cls(members, group, spare, state.get("turns", none), state.get("strikes", none))

    @property
    def scores(self) -> Doubles:
        """From 1 down. It is each one's weight in the draw."""
        return np.asarray(1 - self.strikes.astype(np.float64) / (self.turns + 0.5))

    @property
    def shut_out(self) -> Array:
        """A third at most, the worst first: with more, the centre itself is in doubt."""
        often = (self.strikes >= _STRIKES * self.group**2) & (self.strikes >= _MOSTLY * self.turns)
        worst = np.lexsort([self.scores, ~often])[: max(min(len(self.members) // 3, self.spare), 0)]
        return np.asarray(often & np.isin(np.arange(len(often)), worst))

    def judged(
        self,
        senders: Sequence[Sequence[str]],
        steps: Sequence[int],
        changes: Floats,
        centre: Floats,
    ) -> State:
        """After a round. All in a group answer for its sum, and more steps may go further."""
        distances = np.array([np.linalg.norm(one.astype(np.float64) - centre) for one in changes])
        usual = np.median(distances) * (1 + (len(changes) < _ENOUGH))
        more = np.maximum(np.divide(steps, np.median(steps)), 1)
        allowed = _FAR * usual * more + (more - 1) * np.linalg.norm(centre)
        turns, strikes = self.turns.copy(), self.strikes.copy()
        for names, far in zip(senders, distances > allowed, strict=True):
            turns[at := np.searchsorted(self.members, names)] += 1
            strikes[at] += far
        return {"turns": turns, "strikes": strikes}
