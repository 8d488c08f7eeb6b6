"""Training a linear model that the members cannot read, under CKKS.

With squared loss, or logistic loss to second order, a step of SGD is an affine map of the weights,
and so is any run of steps. The encrypted vector is the weights, the bias and a 1.

1. A member works its map out in the clear, and applies it, less the identity and weighted by its
   share of the rows, to the encrypted vector.
2. The coordinator adds those changes to the vector.
3. After the last round, the key holder decrypts.

Assumes. Everyone follows these steps. The key holder is a member, and so could decrypt the vector
of every round: the others trust it not to, and not to pool its key with the coordinator.

Who learns what. Everyone: the final model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from hanse.aggregation import keys
from hanse.aggregation.aggregator import Aggregator
from hanse.aggregation.keys import Keys
from hanse.aggregation.summation import Conceal, Summation
from hanse.core.arrays import Doubles
from hanse.core.errors import InputError, RunError
from hanse.core.settings import COORDINATOR
from hanse.crypto.lattices import ckks
from hanse.data.schema import Examples
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.models.learner import Weights
from hanse.net.channel import Channel, gather
from hanse.net.wire import Large, Message
from hanse.protocols.secure_aggregation.sums import Approval, Sum, Summand, SumSpec, Unsummable
from hanse.training import global_model
from hanse.training.global_model import Model, Reveal
from hanse.training.parts import State
from hanse.training.warm_start import WarmStart

_LARGEST = 100  # of a map's entries, and of a weight. The modulus has room for 2,048.


class Change(Large, frozen=True):
    ciphertext: bytes


class Revealed(Message, frozen=True):
    values: Doubles


@dataclass
class CkksRound(RoundPipeline):
    def __post_init__(self) -> None:
        own, self._width = Keys.load(self.site.folder), self.learner.sizes()[0] + 1
        if self.job.training.rounds != own.rounds:
            raise InputError(f"Under ckks the rounds are fixed by the keys, at {own.rounds}.")
        steps = global_model.local_steps(self.job.training, self.census.rows // self.everyone)
        if not keys.survives(self.job, self.census.schema, self.everyone, steps, own.bits):
            raise InputError(
                "Under ckks, steps so small would be lost in rounding. Raise training.local_epochs "
                "or training.learning_rate, or lower training.rounds to 26, which rounds finest."
            )
        self._scheme = ckks.scheme(own.rounds, self._width, own.bits)
        self._start, self._secret = own.public[-1], own.secret
        self._public = list(map(self._scheme.load, ("PublicKey", "GaloisKeys"), own.public[:-1]))

    def initial(self, start: WarmStart | None = None) -> Model:
        return Model(sealed=self._start)

    def change(
        self, model: Model, step: int, examples: Examples, memory: State
    ) -> tuple[Weights, float | None]:
        change = self._map(step, examples) - np.eye(self._width)
        if not (np.abs(change) < _LARGEST).all():
            raise Unsummable("its steps grow without bound")
        change *= len(examples) / self.census.rows * self.everyone / self.job.cohort(self.everyone)
        with self.site.channels[COORDINATOR].blamed():
            vector = self._scheme.load("Ciphertext", model.sealed)
            product = self._scheme.multiply(self._public[0], self._public[1], change, vector)
        self._change = Change(ckks.write(product))
        return Model().weights, None

    def summand(
        self, model: Model, step: int, change: Weights, rows: int, memory: State
    ) -> Summand:
        return Summand()

    def summation(
        self, model: Model | None, conceal: Conceal | None, digest: str = ""
    ) -> Summation:
        return Summation(
            lambda coordinator, *_: coordinator.send(self._change), partial(self._collect, model)
        )

    def final(self, model: Model, cohort: Aggregator) -> Model:
        holder = self.site.channels[name := keys.dealer(self.job, self.site)]
        cohort.need(name, "holds the key")
        holder.send(Reveal(model.sealed))
        values = holder.receive(Revealed).values
        holder.require(len(values) == self._width, "its model has another size")
        # A vector that has outgrown the modulus wraps round, and its 1 with it.
        if not (abs(values[-1] - 1) < 0.25 and (np.abs(values) < _LARGEST).all()):
            raise RunError("Training diverged under encryption. Lower training.learning_rate.")
        return Model(Weights(values[:-1].astype(np.float32), np.zeros(0)))

    def reveal(self, request: Reveal) -> None:
        """The key holder's side."""
        coordinator, scheme = self.site.channels[COORDINATOR], self._scheme
        coordinator.require(self._secret, "it asked a member with no key to decrypt")
        with coordinator.blamed():
            vector = scheme.load("Ciphertext", request.ciphertext)
        values = scheme.decrypt(scheme.load("SecretKey", self._secret), vector)
        coordinator.send(Revealed(values[: self._width]))

    def _map(self, step: int, examples: Examples) -> Doubles:
        """To second order, the logistic loss has the derivative z / 4 - (y - 1/2)."""
        descent = self._descent(step)
        slope, middle = (1, 0) if self.census.schema.task == "regression" else (1 / 4, 1 / 2)
        whole = np.eye(self._width)
        with np.errstate(all="ignore"):
            for inputs, targets in self._batches(examples, descent.seed):
                rows = np.column_stack([inputs.reshape(len(inputs), -1), np.ones(len(inputs))])
                errors = slope * rows @ whole[:-1] - np.outer(targets - middle, whole[-1])
                gradient = rows.T @ errors / len(rows) + descent.weight_decay * whole[:-1]
                whole[:-1] -= descent.learning_rate * gradient
        return whole

    def _collect(
        self, model: Model | None, members: Mapping[str, Channel], order: SumSpec, approve: Approval
    ) -> Sum:
        assert model
        scheme, parties = self._scheme, []
        total = scheme.begin(scheme.load("Ciphertext", model.sealed))
        for name, change in gather(members, Change, enough=order.cohort):
            with members[name].blamed():
                scheme.add(total, scheme.load("Ciphertext", change.ciphertext))
            parties.append(name)
        approve(parties := sorted(parties))
        nothing, sealed = Summand(), ckks.write(scheme.end(total))
        return Sum(parties, len(parties), nothing.vector, nothing.counts, [], sealed=sealed)
