"""The recipes under `[privacy]`. Buffers never travel in them, since they would have no noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Floats, Integers
from hanse.core.errors import InputError
from hanse.data.schema import Examples
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.jobs.same_columns.spending import Spending
from hanse.models.learner import Weights
from hanse.privacy import clipping
from hanse.privacy.accountant import Release
from hanse.privacy.noisy_sum import NoisySum
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec
from hanse.training.global_model import Model
from hanse.training.parts import State
from hanse.training.warm_start import WarmStart


@dataclass
class PrivateRows(RoundPipeline):
    """Each member trains by DP-SGD. Whatever is then done with its change costs nothing more."""

    spending: Spending

    @property
    def _buffers(self) -> int:
        return 0

    def change(
        self, model: Model, step: int, examples: Examples, memory: State
    ) -> tuple[Weights, float | None]:
        start, buffers = model.weights.parameters, model.weights.buffers
        clip, rows = self.job.clip or clipping.FIRST_CLIP, self.spending.rows

        def clipped_sum(parameters: Floats, drawn: Integers) -> Floats:
            self._check_wanted()
            batch = examples.batch(drawn)
            return self.learner.clipped(Weights(parameters, buffers), batch, clip)

        def draw(release: Release) -> Floats:
            plain = self._descent(step, _usual_rate(release, rows) / clip)
            descent = self._steered(plain, model, step, memory)
            end = clipping.dp_sgd(start, clipped_sum, len(examples), rows, release, clip, descent)
            return end - start

        return Weights(self.spending.account.once("round", step, draw), buffers[:0]), None


def _usual_rate(release: Release, rows: int) -> float:
    """For a clip of 1: the rate at which all of a run's noise moves a weight by about 0.15."""
    noise = release.multiplier * sqrt(release.times * release.steps) / (release.rate * rows)
    return min(0.5, 0.15 / noise)


@dataclass
class PrivateParties(RoundPipeline):
    """McMahan et al., "Learning Differentially Private Recurrent Language Models" (2018): every
    member weighs the same, and its whole update is clipped. It travels as lifted counts."""

    spending: Spending

    def __post_init__(self) -> None:
        self.grid = self.grid or self._noisy().widest_grid(self._lift)
        if self.grid < 4 * sqrt(self._length):
            raise InputError(
                "The noise leaves no room for so large a model, in a sum over so many parties. "
                "Raise privacy.epsilon, or lower training.parties_per_round or training.rounds."
            )

    def initial(self, start: WarmStart | None = None) -> Model:
        return replace(super().initial(start), clip=self.job.clip or clipping.FIRST_CLIP)

    def order(self, model: Model, step: int) -> SumSpec:
        cohort = self.lineup.cohort()
        return SumSpec(f"round {step}", cohort, cohort, counts=self._length)

    def summand(
        self, model: Model, step: int, change: Weights, rows: int, memory: State
    ) -> Summand:
        def draw(release: Release) -> Integers:
            clip = self.job.clip or model.clip
            values = clipping.clip_update(change.parameters, clip, not self.job.clip)
            return self._noisy().at_member(values).astype(np.int32)

        released = self.spending.account.once("round", step, draw).astype(np.int64)
        return Summand(counts=released + self._lift)

    def apply(self, model: Model, step: int, totals: Sequence[Sum]) -> Model:
        (total,), state = totals, dict(model.state)
        self.site.notice(total)
        exact, parties = total.counts - len(total.parties) * self._lift, len(total.parties)
        mean = self.spending.finish("round", step, self._noisy(), exact) / parties
        change, clip = clipping.rescale_mean(mean, model.clip, not self.job.clip)
        parameters = self._moved(model, change.astype(np.float32), state)
        return Model(replace(model.weights, parameters=parameters), clip, state=state)

    @property
    def _length(self) -> int:
        return self.learner.sizes()[0] + (not self.job.clip)

    @property
    def _lift(self) -> int:
        return (2**31 - 1) // self.lineup.cohort()

    def _noisy(self) -> NoisySum:
        return self.spending.noisy_sum("round", self.lineup.cohort(), self._length, self.grid)
