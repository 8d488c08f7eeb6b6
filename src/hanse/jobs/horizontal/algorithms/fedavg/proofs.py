"""How a member knows that a model is the one that the rounds so far have given.

In place of a model, the coordinator sends the model before it and the receipt of the round between
the two. The member checks the receipt by its tag, and takes the server's step itself.

The tag was made under the hash of that earlier model, by members who had checked it in the same
way. So one receipt vouches for the whole run, even to a member that has sat every round out.
In a small job a member keeps the model that it trains on, and is next sent only the receipt. It
need not know which round that model is of, since the tag fits no other than the right one.

Who learns what. A member: two models in a row, with the server optimiser's state, and the round's
sum of updates and of rows. The loss and the scores, which follow the update, have no tag.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from hanse.aggregation.request import Sequel
from hanse.core.arrays import Array
from hanse.core.settings import COORDINATOR
from hanse.jobs.horizontal.algorithms.fedavg.messages import (
    Finish,
    Proof,
    Train,
    model_name,
    round_name,
)
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.jobs.horizontal.verification.setup import Checker, vouch
from hanse.protocols.secure_aggregation.verification.evidence import Result
from hanse.protocols.secure_aggregation.verification.journal import StoryJournal
from hanse.training.global_model import Model

R = TypeVar("R", Train, Finish)

_ROUNDING = 1e-5
"""Two machines' values may differ by this share of a vector's largest."""
_MOST_KEEPING = 32
"""With more members, none keeps a model between rounds, since a simulation would hold them all."""


def for_members(pipeline: RoundPipeline, request: R) -> R:
    """Sign a request's proof, and leave its model out if members are sure to get the same bits."""
    if not request.proof:
        return request
    digest = request.model.digest()
    signature = vouch(pipeline.context, Result(model_name(request.basis), digest))
    proof = replace(request.proof, digest=digest, signature=signature)
    return replace(request, proof=proof, model=Model() if pipeline.is_exact else request.model)


def with_proof(
    pipeline: RoundPipeline, request: Train, take_proof: Callable[[], Proof | None]
) -> tuple[Train, Sequel | None]:
    """Give a round's request with its proof, and a form of it that lacks the earlier model.

    That form is for the members that have just trained on the earlier model.
    """
    whole = for_members(pipeline, replace(request, proof=take_proof()))
    if not whole.proof or pipeline.member_count > _MOST_KEEPING:
        return whole, None
    shorter = replace(whole, proof=replace(whole.proof, previous=Model()))
    return whole, Sequel(round_name(request.basis), shorter)


@dataclass
class ModelChecker:
    """Checks, at a member, that each model follows from the rounds before it."""

    pipeline: RoundPipeline
    journal: StoryJournal
    checker: Checker
    _kept: Model | None = None
    """This is the model that the member was last asked to train on."""

    def check_order(self, request: Train | Finish) -> None:
        """Refuse a model that has gone into another round which this member helped to open.

        The same model would give much the same update, for a second sum over other members. A
        resumed run may go back some rounds, but then it plays each of them again.
        """
        last = request.step - 1 if isinstance(request, Train) else request.step
        coordinator = self.checker.context.channels[COORDINATOR]
        coordinator.require(request.basis <= last, "its model is of a round that is still to come")
        coordinator.require(last <= self.pipeline.job.training.rounds, "it takes too many rounds")
        for step in range(request.basis + 1, last + 1):
            if round_name(step) in self.journal.signed:
                raise self.checker.accuse(f"it sent a model that leaves out round {step}")
        if isinstance(request, Train):
            name = round_name(request.step)
            if (first := self.journal.by_basis.get(request.basis, name)) != name:
                fault = f"it sent for {name} the model that it had sent for {first}"
                raise self.checker.accuse(fault)

    def check_first(self, model: Model) -> None:
        """Hold the first model to the one that the job's seed gives, where there is one."""
        if self.pipeline.job.verifies_first_model:
            self.checker.context.channels[COORDINATOR].require(
                _are_alike(model, self.pipeline.initial()),
                "its first model is not the one that the seed gives here, so it has crafted that "
                "or runs other versions of the libraries",
            )

    def proven(self, request: Train | Finish) -> Model:
        """Give the model that a request stands for, or accuse the coordinator."""
        model = self._checked(request)
        if isinstance(request, Train) and self.pipeline.member_count <= _MOST_KEEPING:
            self._kept = model
        return model

    def _checked(self, request: Train | Finish) -> Model:
        proof, basis = request.proof, request.basis
        if not proof:
            if not basis:
                self.check_first(request.model)
            elif self.checker.key:
                raise self.checker.accuse(f"it sent {model_name(basis)} with no proof")
            return request.model
        try:
            return self._stepped(request, proof)
        except ValueError as error:
            result = Result(model_name(basis), proof.digest)
            raise self.checker.accuse(str(error), result, proof.signature) from None

    def _stepped(self, request: Train | Finish, proof: Proof) -> Model:
        basis = request.basis
        previous = proof.previous if len(proof.previous.weights.parameters) else self._kept
        self._kept = None  # A large model needs the room.
        if not previous:
            raise ValueError(f"it has left out the model before round {basis}")
        reader = self.checker.reader(proof.receipt, round_name(basis), previous.digest())
        try:
            total = reader.update()
        except ValueError as error:
            raise ValueError(f"{error}, so it has altered that sum or the model before") from None
        own = self.pipeline.apply(previous, basis, [total])
        if isinstance(request, Finish):
            own = own.without_state()
        model = own if self.pipeline.is_exact else request.model
        if model is not own and not _are_alike(model, own):
            raise ValueError(f"its model does not follow from the sum for round {basis}")
        return model


def _are_alike(theirs: Model, ours: Model) -> bool:
    """Say whether two models are the same, but for another machine's rounding."""

    def vectors(model: Model) -> list[Array]:
        state = (model.state[key] for key in sorted(model.state))
        return [model.weights.parameters, model.weights.buffers, np.array([model.clip]), *state]

    def is_near(one: Array, other: Array) -> bool:
        most = _ROUNDING * np.abs(other).max(initial=0)
        return one.shape == other.shape and bool((np.abs(one - other) <= most).all())

    have_same_parts = theirs.state.keys() == ours.state.keys() and theirs.sealed == ours.sealed
    return have_same_parts and all(map(is_near, vectors(theirs), vectors(ours)))
