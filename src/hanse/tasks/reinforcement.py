"""Reinforcement learning: a policy that acts in each party's own environments."""

from collections.abc import Iterable
from math import inf

from hanse.core.arrays import Array, Doubles
from hanse.tasks.base import (
    LabelSpec,
    Metrics,
    RowWeights,
    ScoredRows,
    SelfScored,
    Tally,
    noisy_shares,
    shared_out,
)

_MOST_RETURN = 1000  # Under noise, an environment's return is held within this of zero.


class Reinforcement(SelfScored):
    """A row is an environment's physics, and it is scored by the return that the policy earns."""

    name = "reinforcement"
    learns_from_rows = False
    figures = ("return",)
    learning_rate = 0.1

    score_words = "return"
    row_words = "Any observation, action or reward, or any environment's physics"
    data_words = "their own environments"

    def loss(self, outputs: Doubles, targets: Array, weights: RowWeights = None) -> float:
        return -self.score(self.tally([ScoredRows(outputs, targets)]))["return"]

    def loss_of_guessing(self, label: LabelSpec) -> float:
        """Give infinity, since a return has no such scale."""
        return inf

    def _score(self, tally: Tally, unit: float) -> Metrics:
        return {"return": float(tally.totals[0] / tally.rows)}

    def coarse_tally(self, parts: Iterable[ScoredRows]) -> Doubles:
        returns = self._stacked(parts)[:, 0]
        return shared_out((returns / _MOST_RETURN + 1).clip(0, 2) / 2)

    def noisy_score(self, counts: Doubles, unit: float = 1.0) -> Metrics:
        shares = noisy_shares(counts)
        return {"return": _MOST_RETURN * float(shares[1] - shares[0])}

    def output_columns(self, outputs: Array, label: LabelSpec) -> dict[str, Array]:
        raise NotImplementedError("A stored policy answers as a classifier of its actions.")
