"""Training a linear model that the members cannot read, under CKKS.

With squared loss, or logistic loss to second order, a step of SGD is an affine map of the weights,
and so is any run of steps. The encrypted vector is the weights, the bias and a 1.

1. A member works its map out in the clear, and applies it, less the identity and weighted by its
   share of the rows, to the encrypted vector.
2. The coordinator adds those changes to the vector.
3. After the last round, the key holder decrypts. It does so once in a run, and whatever it is
   asked after that, it gives the same answer.

Assumes. Everyone follows these steps. The key holder is a member, and so could decrypt the vector
of every round: the others trust it not to, and not to pool its key with the coordinator.

Who learns what. Everyone learns the final model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hanse import tasks
from hanse.aggregation.aggregator import Aggregator
from hanse.aggregation.keys import Keys, Workload
from hanse.aggregation.protections.ckks import survives_rounding
from hanse.aggregation.summation import Collect, Conceal, Summation
from hanse.core import storage
from hanse.core.arrays import Doubles
from hanse.core.errors import InputError, RunError
from hanse.core.settings import COORDINATOR
from hanse.data.schema import Schema
from hanse.jobs.horizontal.algorithms.fedavg.messages import round_name
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import MemberRound, RoundPipeline
from hanse.jobs.horizontal.member import Handlers
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.local_training import optimizer_config
from hanse.models.learner import Weights
from hanse.net.channel import Channel, gather
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation.sums import (
    Approval,
    Expected,
    Sum,
    Summand,
    SumSpec,
    Unsummable,
)
from hanse.training.global_model import Model
from hanse.training.warm_start import WarmStart

_ANSWER_FILE = "revealed.json"
_LARGEST = 100  # This bounds a weight and a map's entries. The modulus has room for 2,048.
_CONSTANT_ERROR = 0.25  # Noise moves the constant 1 far less than this, and wrapping round more.


class Change(Large, frozen=True):
    """A member's encrypted update."""

    ciphertext: bytes


class Reveal(Large, frozen=True):
    """The request to the key holder, to decrypt the final model."""

    ciphertext: bytes


class Revealed(Message, frozen=True):
    values: Doubles


class _Answer(storage.Stored, frozen=True, kw_only=True):
    """The key holder's record of the one vector that it has decrypted."""

    values: list[float]


def step_share(job: Horizontal, schema: Schema, parties: int, steps: int) -> float:
    """Give how far so many steps at one member move the model, as a share of the whole way."""
    rate = optimizer_config(job, schema, 1, "").learning_rate
    curvature = tasks.supervised(schema.task).curvature  # This holds along a standardised input.
    return min(1, rate * curvature * steps) / job.round_size(parties)


@dataclass
class CkksRound(RoundPipeline):
    """The pipeline in which the model and the updates are ciphertexts."""

    def __post_init__(self) -> None:
        from hanse.crypto.lattices import ckks  # This needs an extra.

        job, schema = self.job, self.statistics.schema
        keys = Keys.load(self.context.folder)
        if job.training.rounds != keys.rounds:
            raise InputError(f"Under ckks the rounds are fixed by the keys, at {keys.rounds}.")
        steps = job.training.steps_for(self.statistics.rows // self.member_count)
        share = step_share(job, schema, self.member_count, steps)
        if not survives_rounding(Workload(schema.size, keys.rounds, share), keys.bits):
            raise InputError(
                "Under ckks, steps so small would be lost in rounding. Raise training.local_epochs "
                "or training.learning_rate, or lower training.rounds to 26, which rounds finest."
            )
        self._width = self.learner.sizes()[0] + 1
        self._scheme = ckks.scheme(keys.rounds, self._width, keys.bits)
        self._serialised = ckks.write
        self._secret = keys.secret
        *public, self._first_model = keys.public
        self._public = list(map(self._scheme.load, ("PublicKey", "GaloisKeys"), public))

    # These methods are a member's side.

    def summand(self, turn: MemberRound) -> tuple[Summand, None]:
        change = self._affine_map(turn) - np.eye(self._width)
        if not (np.abs(change) < _LARGEST).all():
            raise Unsummable("its steps grow without bound")
        members = self.member_count
        change *= turn.rows / self.statistics.rows * members / self.job.round_size(members)
        with self.context.channels[COORDINATOR].blamed():
            vector = self._scheme.load("Ciphertext", turn.model.sealed)
            product = self._scheme.multiply(self._public[0], self._public[1], change, vector)
        return Summand(packed=self._serialised(product)), None

    def summation(
        self, model_digest: str, conceal: Conceal | None, expected: Expected
    ) -> Summation:
        usual = super().summation(model_digest, conceal, expected)
        return replace(usual, contribute=_send_ciphertext)

    def handlers(self, rows: int) -> Handlers:
        return {Reveal: self._reveal}

    def _affine_map(self, turn: MemberRound) -> Doubles:
        """Give the matrix of the member's steps, with each loss taken to second order at zero."""
        trainer = self.training.trainer(turn.step, turn.examples)
        config = trainer.config
        task = tasks.supervised(self.statistics.schema.task)
        matrix = np.eye(self._width)
        with np.errstate(all="ignore"):
            for inputs, targets in trainer.batches:
                rows = np.column_stack([inputs.reshape(len(inputs), -1), np.ones(len(inputs))])
                offsets = np.outer(targets - task.prediction_at_zero, matrix[-1])
                errors = task.curvature * rows @ matrix[:-1] - offsets
                gradient = rows.T @ errors / len(rows) + config.weight_decay * matrix[:-1]
                matrix[:-1] -= config.learning_rate * gradient
        return matrix

    def _reveal(self, request: Reveal) -> Revealed:
        coordinator, scheme = self.context.channels[COORDINATOR], self._scheme
        coordinator.require(self._secret, "it asked a member with no key to decrypt")
        path = self.context.folder / _ANSWER_FILE
        answer = storage.read_record(path, _Answer)
        if not answer:
            with coordinator.blamed():
                vector = scheme.load("Ciphertext", request.ciphertext)
            values = scheme.decrypt(scheme.load("SecretKey", self._secret), vector)[: self._width]
            # A vector that has outgrown the modulus wraps round, and its 1 with it. An update has
            # no 1 at all. The values of either would say more than a model does.
            is_model = abs(values[-1] - 1) < _CONSTANT_ERROR and (np.abs(values) < _LARGEST).all()
            answer = _Answer(values=values.tolist() if is_model else [])
            storage.write_record(path, answer)
        return Revealed(np.array(answer.values))

    # These methods are the coordinator's side.

    def initial(self, start: WarmStart | None = None) -> Model:
        return Model(sealed=self._first_model)

    def spec(self, model: Model, step: int) -> SumSpec:
        return SumSpec(round_name(step), self.cohort, self.training.total_size)

    def collector(self, model: Model) -> Collect:
        return partial(self._collect, model)

    def apply(self, model: Model, step: int, totals: Sequence[Sum]) -> Model:
        (total,) = totals
        self.context.notice(total)
        return Model(sealed=total.sealed)

    def final(self, model: Model, aggregator: Aggregator) -> Model:
        holder = self.context.channels[self.job.protection.dealer_in(self.context)]
        aggregator.await_member(holder.peer, "holds the key")
        holder.send(Reveal(model.sealed))
        values = holder.receive(Revealed).values
        if not len(values):
            raise RunError("Training diverged under encryption. Lower training.learning_rate.")
        holder.require(len(values) == self._width, "its model has another size")
        return Model(Weights(values[:-1].astype(np.float32), np.zeros(0)))

    def _collect(
        self, model: Model, members: Mapping[str, Channel], spec: SumSpec, approve: Approval
    ) -> Sum:
        """Add the members' encrypted updates to the encrypted model."""
        scheme = self._scheme
        total = scheme.begin(scheme.load("Ciphertext", model.sealed))
        parties = []
        for name, change in gather(members, Change, enough=spec.cohort):
            with members[name].blamed():
                scheme.add(total, scheme.load("Ciphertext", change.ciphertext))
            parties.append(name)
        parties.sort()
        approve(parties)
        empty = Summand()
        sealed = self._serialised(scheme.end(total))
        return Sum(parties, len(parties), empty.vector, empty.counts, [], sealed=sealed)


def _send_ciphertext(coordinator: Channel, summand: Summand, cohort: int) -> None:
    coordinator.send(Change(summand.packed))
