"""The usual pipeline, in which members read the model and the sum is of their updates.

A member augments its batches, trains, perhaps attacks, and compresses its update. The reader of the
sums decompresses them, combines them by their mean or by a defence, and takes the server's step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hanse.aggregation.aggregator import Aggregator
from hanse.core import seeds
from hanse.core.arrays import Doubles, Floats, Integers
from hanse.events import Warned
from hanse.jobs.horizontal.algorithms.fedavg.messages import round_name
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import MemberRound, RoundPipeline
from hanse.jobs.same_columns.local_training import ANCHOR, Update, round_seed
from hanse.models.learner import Learner, Weights
from hanse.protocols.secure_aggregation import sums
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec
from hanse.training.global_model import Model
from hanse.training.parts import State, compression, slices
from hanse.training.parts.compression import REACH, Quantise
from hanse.training.parts.defences import FEWEST_COMPARED, Defence
from hanse.training.parts.strategies import CONTROL, Scaffold
from hanse.training.warm_start import WarmStart

_SHORTENED = 3
"""If the next round's reach is so many times this one's, an update was cut to under half."""


@dataclass
class AveragingPipeline(RoundPipeline):
    narrow_learner: Learner | None = field(default=None, kw_only=True)
    """This is the narrower model that weak members train, if the job has any."""
    indices: Integers | None = field(default=None, kw_only=True)
    """If this is the weak members' pipeline, its parameters lie here in the whole model."""

    @property
    def widths(self) -> Sequence["AveragingPipeline"]:
        return [self, self._narrow] if self.narrow_learner else [self]

    @property
    def is_narrow(self) -> bool:
        return self.indices is not None

    @property
    def is_exact(self) -> bool:
        """A cosine transform, or the decay of the rate, may round otherwise on another machine."""
        job = self.job
        return not (isinstance(job.compression, Quantise) or isinstance(job.strategy, Scaffold))

    @cached_property
    def _narrow(self) -> "AveragingPipeline":
        assert self.narrow_learner
        return AveragingPipeline(
            self.job,
            replace(self.training, learner=self.narrow_learner),
            indices=slices.indices_in_whole(self.narrow_learner, self.learner),
        )

    @property
    def _buffer_count(self) -> int:
        """How many buffers travel. They are on no known scale, so they go among the totals."""
        return self.learner.sizes()[1] if self.training.updates_buffers else 0

    def _codec(self, model: Model, step: int) -> compression.Codec:
        job, training = self.job, self.training
        size = self.learner.sizes()[0]
        if not job.compression:
            return compression.Codec(compression.RoundShape(size, self.cohort, training.usual_rows))
        first_reach = training.typical_change(step)
        shape = compression.RoundShape(
            size,
            self.cohort,
            training.usual_rows,
            seed=seeds.derive(job.seed, "compress", step),
            reach=float(model.state.get(REACH, [first_reach])[0]),
        )
        return job.compression.codec(shape, job.protected)

    # These methods are a member's side.

    def summand(self, turn: MemberRound) -> tuple[Summand, float | None]:
        honest, loss = self._update(turn)
        update = turn.faults.poisoned_update(
            honest, self.training, turn.model, turn.step, turn.memory
        )
        self.context.notice(Summand(turn.rows, update.parameters))
        return self._encoded(update, turn), loss

    def _update(self, turn: MemberRound) -> Update:
        return self.training.update(turn.model, turn.step, turn.examples, turn.memory)

    def _encoded(self, update: Weights, turn: MemberRound) -> Summand:
        training = self.training
        model = turn.model
        step = turn.step
        moved = update.parameters
        sums.check(Summand(turn.rows, moved))
        if isinstance(self.job.strategy, Scaffold):
            moved = moved * np.float32(training.steps() / training.steps(turn.rows))
            change = Scaffold.control_change(moved, training.decay(step), model.state)
            turn.memory[CONTROL] = turn.memory.get(CONTROL, 0) + change
        seed = round_seed(self.job, step, self.context.identity.name)
        encoded = self._codec(model, step).encode(moved, turn.rows, turn.memory, seed)
        buffers = turn.rows * update.buffers[: self._buffer_count]
        return encoded.beside(Summand(totals=buffers.tolist()))

    # These methods are the side of whoever reads the sums.

    def initial(self, start: WarmStart | None = None) -> Model:
        if not (start and self.job.model):
            return Model(self.learner.initial())
        weights = start.weights(self.learner, self.statistics.schema)
        return Model(weights, state={ANCHOR: weights.parameters} if self.job.model.pull else {})

    def spec(self, model: Model, step: int) -> SumSpec:
        topic = f"{round_name(step)}, narrow" if self.is_narrow else round_name(step)
        spec = self._codec(model, step).spec(SumSpec(topic, self.cohort, self.training.total_size))
        return replace(spec, totals=spec.totals + self._buffer_count)

    def for_members(self, model: Model) -> Model:
        if self.job.verifies_rounds:  # Members take the server's step too.
            return model
        state = {key: model.state[key] for key in (CONTROL, REACH, ANCHOR) if key in model.state}
        weights = model.weights
        if self.indices is not None:
            weights = Weights(weights.parameters[self.indices], weights.buffers)
        return Model(weights, model.clip, model.sealed, state)

    def apply(self, model: Model, step: int, totals: Sequence[Sum]) -> Model:
        if sealed := totals[0].sealed:  # A member has opened the sum, and taken the step.
            self.context.notice(totals[0])
            return Model(sealed=sealed)
        return self._stepped(model, step, totals)

    def final(self, model: Model, aggregator: Aggregator) -> Model:
        return model.without_state()

    def single_updates(self, model: Model, step: int, totals: Sequence[Sum]) -> list[Floats]:
        """Give each member's update, where each of the sums is of one member."""
        return list(map(self._codec(model, step).decode, totals))

    def _stepped(self, model: Model, step: int, totals: Sequence[Sum]) -> Model:
        state = dict(model.state)
        update = self._combined(model, step, totals, state)
        codec = self._codec(model, step)
        codec.carry_over(totals, state)
        if step > 1 and state.get(REACH, [0])[0] > _SHORTENED * codec.shape.reach:
            self.context.emit(Warned(compression.SHORTENED))
        if isinstance(self.job.strategy, Scaffold):
            share = sum(total.weight for total in totals) / self.statistics.rows
            change = Scaffold.control_change(update, self.training.decay(step), model.state)
            state[CONTROL] = state.get(CONTROL, 0) + share * change
        weights = Weights(self._moved(model, update, state), self._new_buffers(model, totals))
        return Model(weights, model.clip, state=state)

    def _moved(self, model: Model, update: Floats, state: State) -> Floats:
        """Take the server's step. Rounding and noise must not move frozen parameters."""
        step = self.job.chosen_strategy.server_step(update, state)
        frozen = self.training.frozen
        return model.weights.parameters + (step if frozen is None else step * ~frozen)

    def _combined(self, model: Model, step: int, totals: Sequence[Sum], state: State) -> Floats:
        """Give one update for the whole model, from the sum of each width, group or member."""
        size = len(model.weights.parameters)
        parts = []
        for total in totals:
            pipeline = self._narrow if total.parties[0] in self.sampler.weak else self
            update = pipeline._codec(model, step).decode(total)
            indices = slice(None) if pipeline.indices is None else pipeline.indices
            parts.append(slices.Slice(update, total.weight, indices))
            widened = slices.averaged(parts[-1:], size) if pipeline.is_narrow else update
            self.context.notice(replace(total, mean=widened))
        if self.job.defence:
            updates = np.array([part.update for part in parts])
            return self._robust_centre(self.job.defence, updates, totals, state)
        if len(parts) == 1 and len(parts[0].update) == size:
            return parts[0].update
        return slices.averaged(parts, size)

    def _robust_centre(
        self, defence: Defence, updates: Floats, totals: Sequence[Sum], state: State
    ) -> Floats:
        if len(updates) < FEWEST_COMPARED:
            # Too few groups are left to compare, and the shortest update can do least harm.
            return np.asarray(updates[np.linalg.norm(updates, axis=1).argmin()])
        centre = defence.centre(updates)
        if defence.reputation:
            senders = [total.parties for total in totals]
            steps = [self.training.steps(total.weight / len(total.parties)) for total in totals]
            state |= self.sampler.reputation(state).after_round(senders, steps, updates, centre)
        return centre

    def _new_buffers(self, model: Model, totals: Sequence[Sum]) -> Doubles:
        """Move the buffers by their mean change, or its median. No strategy touches them."""
        count = self._buffer_count
        if not count:
            return model.weights.buffers
        changes = np.array(
            [[float(value / total.weight) for value in total.totals[-count:]] for total in totals]
        )
        if self.job.defence:
            change = np.median(changes, axis=0)
        else:
            change = np.average(changes, axis=0, weights=[total.weight for total in totals])
        return np.asarray(model.weights.buffers + change)
