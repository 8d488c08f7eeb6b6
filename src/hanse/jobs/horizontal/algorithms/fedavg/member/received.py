"""How a member takes a model from the coordinator: it checks it, and unseals it if it is sealed."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from hanse.core.settings import COORDINATOR
from hanse.jobs.horizontal.algorithms.fedavg import proofs
from hanse.jobs.horizontal.algorithms.fedavg.messages import Finish, Train, round_name
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.jobs.horizontal.verification.setup import Checker
from hanse.models.learner import Learner
from hanse.net import wire
from hanse.protocols.secure_aggregation.sums import Sum, Summand
from hanse.protocols.secure_aggregation.verification.journal import StoryJournal
from hanse.training.global_model import Model
from hanse.training.parts.compression import REACH


class ModelReceiver:
    """Checks and opens the models that one member is sent."""

    def __init__(self, pipeline: RoundPipeline, journal: StoryJournal) -> None:
        self._pipeline = pipeline
        self._job = pipeline.job
        self._context = pipeline.context
        self._coordinator = self._context.channels[COORDINATOR]
        self._checker = Checker(self._context)
        self._models = proofs.ModelChecker(pipeline, journal, self._checker)
        self._cipher = self._job.protection.model_cipher(self._context.folder)

    @property
    def seals_models(self) -> bool:
        """Whether members keep the model from the coordinator, and so take its step for it."""
        return bool(self._cipher)

    def salt(self) -> str:
        """Give what the model file is salted with, if the coordinator may not know the model."""
        return self._cipher.salt() if self._cipher else ""

    def verified(self, request: Train | Finish) -> Model:
        """Give a request's model, checked as far as the job allows. It may still be sealed."""
        job = self._job
        if job.verifies_rounds or self._cipher:
            self._models.check_order(request)
        if job.verifies_rounds:
            return self._models.proven(request)
        if self._cipher and not request.model.sealed:
            self._coordinator.require(not request.basis, "its model was not sealed by a member")
            self._models.check_first(request.model)
        return request.model

    def readable(self, model: Model, learner: Learner, basis: int) -> Model:
        """Decrypt a model if it is sealed, and check that it fits the learner."""
        if self._cipher and model.sealed:
            with self._coordinator.blamed():
                plain = self._cipher.unseal(model.sealed, self._sealing_context(basis))
                model = wire.decode(plain, Model)
        self._coordinator.require(
            _fits(model, learner), "its model has another size, or is not finite"
        )
        clips_updates = self._job.privacy and self._job.privacy.unit == "party"
        self._coordinator.require(model.clip or not clips_updates, "its clip is zero")
        self._context.notice(model)  # An audit takes this as something that the member has seen.
        return model

    def step_and_seal(self, model: Model, step: int, tail: Summand, total: Sum) -> Sum:
        """Apply a sum that this member has opened, and give only its tail and the sealed model."""
        assert self._cipher
        update, shown = total.split(tail)
        stepped = wire.encode(self._pipeline.apply(model, step, [update])).whole
        sealed = self._cipher.seal(stepped, self._sealing_context(step))
        counts = np.concatenate([np.zeros_like(update.counts), shown.counts])
        totals = [Fraction(0)] * len(update.totals) + shown.totals
        return replace(shown, counts=counts, totals=totals, sealed=sealed)

    def _sealing_context(self, step: int) -> bytes:
        """Bind a sealed model to its round, except in a run from before there were tags."""
        return round_name(step).encode() if self._checker.key else b""


def _fits(model: Model, learner: Learner) -> bool:
    """Say whether all of a model's vectors are finite, and have the learner's sizes."""
    parameters, buffers = model.weights.parameters, model.weights.buffers
    sizes = learner.sizes()
    if (len(parameters), len(buffers)) != sizes:
        return False
    if any(len(vector) != (1 if key == REACH else sizes[0]) for key, vector in model.state.items()):
        return False
    return model.is_finite
