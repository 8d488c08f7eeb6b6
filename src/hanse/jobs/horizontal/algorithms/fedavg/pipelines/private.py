"""The pipeline under `privacy.unit = "party"`, which is DP-FedAvg.

Source. McMahan et al., "Learning Differentially Private Recurrent Language Models" (2018). Every
member weighs the same, and its whole update is clipped. Buffers would have no noise, and stay home.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from msgspec.structs import replace

from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.jobs.horizontal.algorithms.fedavg.messages import round_name
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.averaging import AveragingPipeline
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import MemberRound
from hanse.jobs.same_columns.spending import Spending
from hanse.models.learner import Weights
from hanse.privacy import clipping
from hanse.privacy.accountant import Release
from hanse.privacy.noisy_sum import NoisySum
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec
from hanse.training.global_model import Model
from hanse.training.warm_start import WarmStart


@dataclass
class PrivatePartyPipeline(AveragingPipeline):
    """An update travels as whole numbers, with an offset that keeps them above zero."""

    spending: Spending

    def __post_init__(self) -> None:
        self.grid = self.grid or self._mechanism().widest_grid(self._offset)
        if self.grid < 4 * sqrt(self._length):  # Rounding would then be a large part of the clip.
            raise InputError(
                "The noise leaves no room for so large a model, in a sum over so many parties. "
                "Raise privacy.epsilon, or lower training.parties_per_round or training.rounds."
            )

    @property
    def is_exact(self) -> bool:
        """The clip and the scale of the noise may round otherwise on another machine."""
        return False

    def initial(self, start: WarmStart | None = None) -> Model:
        return replace(super().initial(start), clip=self.job.fixed_clip or clipping.FIRST_CLIP)

    def spec(self, model: Model, step: int) -> SumSpec:
        return SumSpec(round_name(step), self.cohort, self.cohort, counts=self._length)

    def _encoded(self, update: Weights, turn: MemberRound) -> Summand:
        def add_noise(release: Release) -> Integers:
            clip = self.job.fixed_clip or turn.model.clip
            values = clipping.clip_update(update.parameters, clip, self._clip_adapts)
            return self._mechanism().at_member(values).astype(np.int32)

        released = self.spending.account.once("round", turn.step, add_noise)
        return Summand(counts=released.astype(np.int64) + self._offset)

    def _stepped(self, model: Model, step: int, totals: Sequence[Sum]) -> Model:
        (total,) = totals
        self.context.notice(total)
        members = len(total.parties)
        summed = total.counts - members * self._offset
        mean = self.spending.finish("round", step, self._mechanism(), summed) / members
        update, clip = clipping.rescale_mean(mean, model.clip, self._clip_adapts)
        state = dict(model.state)
        parameters = self._moved(model, update.astype(np.float32), state)
        return Model(replace(model.weights, parameters=parameters), clip, state=state)

    @property
    def _clip_adapts(self) -> bool:
        return not self.job.fixed_clip

    @property
    def _length(self) -> int:
        """An adaptive clip takes one more value, which says whether the update was clipped."""
        return self.learner.sizes()[0] + (1 if self._clip_adapts else 0)

    @property
    def _offset(self) -> int:
        """This is half of what one member may add to a count of 32 bits."""
        return (2**31 - 1) // self.cohort

    def _mechanism(self) -> NoisySum:
        return self.spending.noisy_sum("round", self.cohort, self._length, self.grid)
