"""The task of a job whose members train with a script, which alone knows what is learned."""

from collections.abc import Iterable
from math import inf
from typing import NoReturn

from hanse.core.arrays import Array, Doubles
from hanse.tasks.base import LabelSpec, RowWeights, ScoredRows, SelfScored, Tally


class Scripted(SelfScored):
    """Hanse sees neither rows nor outputs here, so it scores nothing itself."""

    name = "script"
    learns_from_rows = False
    figures = ()

    score_words = "metrics"
    row_words = "Any of a party's data, which only its script reads"
    data_words = "their own copies of a training script"

    def loss_of_guessing(self, label: LabelSpec) -> float:
        """Give infinity, since a script's loss is on no known scale."""
        return inf

    def loss(self, outputs: Doubles, targets: Array, weights: RowWeights = None) -> NoReturn:
        raise NotImplementedError

    def _score(self, tally: Tally, unit: float) -> NoReturn:
        raise NotImplementedError

    def coarse_tally(self, parts: Iterable[ScoredRows]) -> NoReturn:
        raise NotImplementedError

    def noisy_score(self, counts: Doubles, unit: float = 1.0) -> NoReturn:
        raise NotImplementedError

    def output_columns(self, outputs: Array, label: LabelSpec) -> NoReturn:
        raise NotImplementedError
