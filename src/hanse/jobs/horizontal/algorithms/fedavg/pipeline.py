"""A round's pipeline: what a member makes of the model, and what becomes of the sums of those.

member:       augment, train, misbehave, compress
coordinator:  expand, combine, judge, move
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import ceil

import numpy as np

from hanse.aggregation.aggregator import Aggregator
from hanse.aggregation.summation import Conceal, Summation, summation
from hanse.core import seeds
from hanse.core.arrays import Array, Doubles, Floats, Integers
from hanse.core.settings import COORDINATOR
from hanse.data.schema import Examples
from hanse.events import Warned
from hanse.jobs.horizontal.algorithms.fedavg.sampling import MemberSampler
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.kind import RoleContext
from hanse.models.learner import Batch, Learner, Weights
from hanse.models.optimizers import OptimizerConfig
from hanse.net.channel import ProtocolError
from hanse.protocols.secure_aggregation import sums
from hanse.protocols.secure_aggregation.sums import Sum, Summand, SumSpec
from hanse.training import global_model, sgd, warm_start
from hanse.training.global_model import Model, Reveal
from hanse.training.parts import State, augmentation, compression, slices
from hanse.training.parts.personal import FineTune
from hanse.training.parts.strategies import SHARED, FedAvg, Scaffold
from hanse.training.sgd import BatchLoader, SgdTrainer
from hanse.training.trainer import Dataset
from hanse.training.warm_start import WarmStart

_ANCHOR = "anchor"  # in the model's state: the parameters that `model.pull` is toward


@dataclass
class RoundPipeline:
    """The recipes for privacy and for encrypted models each change a part of this one."""

    job: Horizontal
    site: RoleContext
    census: JointStatistics
    learner: Learner
    grid: float = field(default=0.0, kw_only=True)
    """Of updates that travel as integers. The coordinator chooses it, and privacy holds on any."""
    narrow: Learner | None = field(default=None, kw_only=True)
    """The weak members'."""
    places: Integers | None = field(default=None, kw_only=True)
    """If this is their recipe, where its parameters lie in the whole model."""

    @cached_property
    def lineup(self) -> MemberSampler:
        return MemberSampler(self.job, self.site.identity.all_but(COORDINATOR))

    @cached_property
    def widths(self) -> list["RoundPipeline"]:
        """This recipe, and then that of any weak members."""
        if not self.narrow:
            return [self]
        places = slices.places(self.narrow, self.learner)
        return [self, replace(self, learner=self.narrow, narrow=None, places=places)]

    @property
    def weak(self) -> bool:
        return self.places is not None

    @property
    def everyone(self) -> int:
        return len(self.lineup.members)

    @property
    def strategy(self) -> FedAvg:
        return self.job.strategy or FedAvg()

    # Both sides.

    def order(self, model: Model, step: int) -> SumSpec:
        topic, cohort = f"round {step}" + ", narrow" * self.weak, self.lineup.cohort(self.weak)
        order = self._codec(model, step).order(SumSpec(topic, cohort, self.census.rows))
        return replace(order, totals=order.totals + self._buffers)

    def summation(
        self, model: Model | None, conceal: Conceal | None, digest: str = ""
    ) -> Summation:
        return summation(self.job, self.site, conceal, digest)

    @property
    def _buffers(self) -> int:
        """How many travel. They are on no known scale, so they go last among the totals."""
        return self.learner.sizes()[1]

    def _codec(self, model: Model, step: int) -> compression.Whole:
        job, size, rows = self.job, self.learner.sizes()[0], self.census.rows / self.everyone
        # Before any is measured, the deviation that gradients of length 1 would give.
        first = self._descent(step).typical_change(self._steps(), size)
        reach = float(model.state.get(compression.REACH, [first])[0])
        seed = seeds.derive(job.seed, "compress", step)
        whole = compression.Whole(size, self.lineup.cohort(self.weak), rows, seed, reach)
        return compression.codec(job.compression, job.protected, whole)

    def _steps(self, rows: float = 0) -> int:
        """Of a member with so many rows, or else of the usual one."""
        return global_model.local_steps(
            self.job.training, ceil(rows or self.census.rows / self.everyone)
        )

    def _descent(self, step: int, usual: float = 0) -> OptimizerConfig:
        plain = global_model.descent(
            self.job, self.census.schema, step, self.site.identity.name, usual
        )
        return replace(plain, frozen=self._frozen)

    @cached_property
    def _frozen(self) -> Array | None:
        assert self.job.model
        return warm_start.frozen(self.job.model, self.learner)

    # A member's side.

    def change(
        self, model: Model, step: int, examples: Examples, memory: State
    ) -> tuple[Weights, float | None]:
        """How its steps have moved the weights, and its loss."""
        start = model.weights
        trainer = self.trainer(step, examples)
        trainer = replace(trainer, config=self._steered(trainer.config, model, step, memory))
        end, _, loss = (self.job.personal or FineTune()).train(start, trainer, memory)
        moved = np.subtract(end.parameters, start.parameters, out=end.parameters)
        return Weights(moved, end.buffers - start.buffers), loss

    def summand(
        self, model: Model, step: int, change: Weights, rows: int, memory: State
    ) -> Summand:
        sums.check(Summand(rows, change.parameters))
        moved = change.parameters
        if isinstance(self.strategy, Scaffold):
            moved = moved * np.float32(self._steps() / self._steps(rows))
            memory[SHARED] = memory.get(SHARED, 0) + self._shift(model, step, moved)
        packed = self._codec(model, step).pack(moved, rows, memory, self._descent(step).seed)
        return packed.beside(Summand(totals=(rows * change.buffers[: self._buffers]).tolist()))

    def trainer(self, step: int, dataset: Dataset, steps: int = 0) -> SgdTrainer:
        descent = self._descent(step)
        return SgdTrainer(self.learner, self._batches(dataset, descent.seed, steps), descent)

    def reveal(self, request: Reveal) -> None:
        raise ProtocolError(COORDINATOR, "it asked to decrypt a model that is not encrypted")

    def _steered(
        self, plain: OptimizerConfig, model: Model, step: int, memory: State
    ) -> OptimizerConfig:
        drift = None
        if self.job.model and _ANCHOR in model.state:
            plain = warm_start.pulled(plain, self.job.model, model.state[_ANCHOR])
        if SHARED in model.state:
            unit = np.float32(self._steps() * plain.learning_rate / self._decay(step))
            drift = (memory.get(SHARED, 0) - model.state[SHARED]) / unit
        return self.strategy.steer(plain, model.weights.parameters, drift)

    def _shift(self, model: Model, step: int, change: Floats) -> Floats:
        return Scaffold.shift_of(change, self._decay(step), model.state)

    def _decay(self, step: int) -> float:
        return max(self.job.training.learning_rate_decay ** (step - 1), 1e-20)

    def _batches(self, dataset: Dataset, seed: int, steps: int = 0) -> BatchLoader:
        steps, size = steps or self._steps(len(dataset)), self.job.training.batch_size
        return BatchLoader(
            dataset, partial(_draw, size, steps, self.strategy, seed), self._check_wanted
        )

    def _check_wanted(self) -> None:
        if coordinator := self.site.channels.get(COORDINATOR):  # a swarm has none
            coordinator.check()

    # The side of whoever reads the sums.

    def initial(self, start: WarmStart | None = None) -> Model:
        if not (start and self.job.model):
            return Model(self.learner.initial())
        weights = start.weights(self.learner, self.census.schema)
        return Model(weights, state={_ANCHOR: weights.parameters} if self.job.model.pull else {})

    def for_members(self, model: Model) -> Model:
        needed = SHARED, compression.REACH, _ANCHOR
        shown = {key: model.state[key] for key in needed if key in model.state}
        weights = model.weights
        if self.places is not None:
            weights = Weights(weights.parameters[self.places], weights.buffers)
        return Model(weights, model.clip, model.sealed, shown)

    def apply(self, model: Model, step: int, totals: Sequence[Sum]) -> Model:
        state, rows = dict(model.state), sum(total.weight for total in totals)
        change = self._combined(model, step, totals, state)
        (codec := self._codec(model, step)).note(totals, state)
        if step > 1 and state.get(compression.REACH, [0])[0] > 3 * codec.reach:
            self.site.emit(Warned(compression.SHORTENED))
        if isinstance(self.strategy, Scaffold):
            shift = rows / self.census.rows * self._shift(model, step, change)
            state[SHARED] = state.get(SHARED, 0) + shift
        parameters = self._moved(model, change, state)
        return Model(Weights(parameters, self._measured(model, totals)), model.clip, state=state)

    def changes(self, model: Model, step: int, totals: Sequence[Sum]) -> list[Floats]:
        return list(map(self._codec(model, step).unpack, totals))

    def final(self, model: Model, cohort: Aggregator) -> Model:
        return Model(model.weights, model.clip, model.sealed)

    def _moved(self, model: Model, change: Floats, state: State) -> Floats:
        """Rounding and noise reach frozen parameters too, and must not move them."""
        move = self.strategy.move(change, state)
        return model.weights.parameters + (move if self._frozen is None else move * ~self._frozen)

    def _combined(self, model: Model, step: int, totals: Sequence[Sum], state: State) -> Floats:
        parts, size = [], len(model.weights.parameters)
        for total in totals:
            recipe = self.widths[total.parties[0] in self.lineup.weak]
            at = slice(None) if recipe.places is None else recipe.places
            parts.append((change := recipe._codec(model, step).unpack(total), total.weight, at))
            whole = slices.overlaid(parts[-1:], size) if recipe.weak else change
            self.site.notice(replace(total, mean=whole))
        if not (defence := self.job.defence):
            return (
                change if len(parts) == 1 and len(change) == size else slices.overlaid(parts, size)
            )
        changes = np.array([change for change, *_ in parts])
        if len(changes) < 3:  # too few groups to compare, and the shortest can do least harm
            return np.asarray(changes[np.linalg.norm(changes, axis=1).argmin()])
        centre, senders = defence.centre(changes), [total.parties for total in totals]
        if defence.reputation:
            steps = [self._steps(total.weight / len(total.parties)) for total in totals]
            state |= self.lineup.reputation(state).judged(senders, steps, changes, centre)
        return centre

    def _measured(self, model: Model, totals: Sequence[Sum]) -> Doubles:
        """The buffers, which no strategy touches."""
        if not self._buffers:
            return model.weights.buffers
        rows = [total.weight for total in totals]
        each = np.array([[float(x / t.weight) for x in t.totals[-self._buffers :]] for t in totals])
        moved = np.median(each, axis=0) if self.job.defence else np.average(each, 0, rows)
        return np.asarray(model.weights.buffers + moved)


def _draw(size: int, steps: int, keys: FedAvg, seed: int, dataset: Dataset) -> Iterable[Batch]:
    return augmentation.augmented(sgd.batches(dataset, size, steps, seed), dataset, keys, seed)
