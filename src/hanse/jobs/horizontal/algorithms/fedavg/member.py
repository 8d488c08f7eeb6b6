"""A member's side of the rounds."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from math import ceil, isfinite

import msgspec
import numpy as np

from hanse import evaluation
from hanse.aggregation.aggregator import Ready
from hanse.aggregation.keys import Keys
from hanse.aggregation.protections import Ckks
from hanse.aggregation.summation import summation, unread_by_members
from hanse.core.arrays import Array
from hanse.core.errors import InputError, RunError
from hanse.core.settings import COORDINATOR
from hanse.crypto import stream
from hanse.evaluation import joint_scores
from hanse.evaluation.joint_scores import Scorer
from hanse.events import Began, Misbehaved, Scored, Trained, Warned
from hanse.incentives import money
from hanse.jobs import bookkeeping
from hanse.jobs.horizontal.algorithms.fedavg import checkpoint, memory
from hanse.jobs.horizontal.algorithms.fedavg.messages import (
    ADVICE,
    Begin,
    Finish,
    Outcome,
    Train,
    advice,
)
from hanse.jobs.horizontal.algorithms.fedavg.payments.contracted import Contracted, Menu
from hanse.jobs.horizontal.algorithms.fedavg.payments.report import Earned
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.jobs.horizontal.algorithms.fedavg.report import Personalised
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns.spending import Spending
from hanse.ledger import keeping
from hanse.ledger.entries import NOTHING, Line
from hanse.ledger.keeping import Post
from hanse.models.learner import Learner, Weights
from hanse.net import wire
from hanse.net.channel import BrokenOff
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation import hidden_auc
from hanse.protocols.secure_aggregation.sums import OutOfRange, Sum, Summand, Unsummable
from hanse.simulation.faults import SimulatedFaults
from hanse.training import model_file
from hanse.training.global_model import Model, Reveal
from hanse.training.parts import State
from hanse.training.parts.compression import REACH
from hanse.training.parts.personal import Personal

PERSONAL_FILE = "personal.safetensors"
_NAME_BYTES = 300
_VECTORS = 4  # the most that a model has: its parameters, an anchor, and Adam's two


class Member:
    """All that it needs from one round to the next is on its disk."""

    def __init__(
        self,
        recipe: RoundPipeline,
        spending: Spending | None,
        begin: Begin,
        holding: LocalData,
        script: SimulatedFaults,
    ) -> None:
        self._whole, self._spending, self._script = recipe, spending, script
        self._job, self._site, self._learner = recipe.job, recipe.site, recipe.learner
        self._name, self._schema = self._site.identity.name, begin.census.schema
        self._coordinator = self._site.channels[COORDINATOR]
        self._recipe = recipe.widths[1] if self._name in recipe.lineup.weak else recipe
        if self._learner.signature() != begin.signature:
            raise InputError(f"The model that {self._name} built differs from the coordinator's.")
        checkpoint.follow(self._site.folder, begin.lineage)
        self._keys = Keys.load(self._site.folder) if self._job.hides_model else None
        self._examples = self._schema.examples(holding.train)
        tests = [self._schema.examples(holding.test)] if holding.test else []
        self._scored = tests if begin.census.test_rows or self._job.contracts else [self._examples]
        min_rows = self._job.protection.min_rows
        self._scorer = Scorer(self._schema, self._scored, min_rows, int(holding.digest(), 16))
        self._taught = script.poisoned(self._examples, self._schema)
        self._ledger, self._turn = bookkeeping.copy(self._site, self._job), 0

    def take_part(self) -> None:
        self._coordinator.send(Ready())
        self._site.emit(Began("Training", self._job.training.rounds))
        if attack := self._script.attack:
            self._site.emit(Misbehaved(attack.kind))
        done = False
        while not done:
            with suppress(BrokenOff):
                done = self._answer()

    def _answer(self) -> bool:
        coordinator, sizes = self._coordinator, self._learner.sizes()
        blind = isinstance(self._job.protection, Ckks)
        model = 4 * _VECTORS * sizes[0] + 8 * sizes[1] + _NAME_BYTES * self._whole.everyone
        most = None if blind else model + keeping.MOST_BYTES
        coordinator.drop_after(None)
        request = coordinator.receive_any(Train, Finish, Reveal, Outcome, Post, Menu, most=most)
        if isinstance(request, Outcome):
            coordinator.send(Ready())
            self._site.emit(Scored(**msgspec.structs.asdict(request)))
            bookkeeping.announce(self._site, self._ledger)
            return True
        if isinstance(request, Post):
            self._countersign(request)
        elif isinstance(request, Menu):
            coordinator.require(isinstance(self._whole, Contracted), "the job has no contracts")
            assert isinstance(self._whole, Contracted)
            coordinator.send(self._whole.pick(request, len(self._examples)))
        elif isinstance(request, Reveal):
            self._recipe.reveal(request)
        elif isinstance(request, Finish):
            self._finish(request)
        else:
            step, score, held = request.step, request.score, [request.model]
            own = memory.before(self._site.folder, request.missed.get(self._name, step))
            del request
            with _explained(step, self._name, self._job):
                self._train(step, held, score, own)
        return False

    def _train(self, step: int, held: list[Model], score: bool, own: State) -> None:
        """It takes the model out of the list, so as to let go of it: masking needs the room."""
        job, recipe, started = self._job, self._recipe, time.perf_counter()
        self._coordinator.require(job.shows_rounds or not score, "it asked for scores too soon")
        digest = held[0].digest() if job.protected else ""
        rows = self._spending.rows if self._spending else len(self._examples)
        blind, learner = isinstance(job.protection, Ckks), recipe.learner
        model = held.pop() if blind else self._read(held.pop(), learner)
        change, loss = recipe.change(model, step, self._taught, own)
        change = self._script.sent(change, recipe, model, step, own)
        self._site.notice(Summand(rows, change.parameters))
        summand = recipe.summand(model, step, change, rows, own)
        tail = self._spending.gauge(step) if self._spending else Summand()
        if job.shows_rounds:
            tail = Summand(totals=[rows * (loss or 0.0)])
            if score:
                tail = tail.beside(self._scorer.of_round(learner, model.weights))
        conceal = partial(self._conceal, model, step, tail) if self._keys else None
        del model, change
        self._coordinator.drop_after(self._script.outage(step))
        contribute = recipe.summation(None, conceal, digest).contribute
        memory.keep(self._site.folder, step, own)
        self._turn = step
        contribute(self._coordinator, summand.beside(tail), recipe.lineup.cohort(recipe.weak))
        shown = loss if loss is not None and isfinite(loss) else None
        self._site.emit(Trained(step, shown, time.perf_counter() - started))

    def _countersign(self, post: Post) -> None:
        book = self._ledger.state
        contract = self._whole.contract if isinstance(self._whole, Contracted) else None

        def true(step: int, line: Line) -> bool:
            """Under `fedbuff` a change counts in a later round than it was asked for."""
            pay = keeping.due(book, self._name, step, contract.pay if contract else NOTHING)
            rho = money.exact(contract.rho) if contract else None
            return 0 < self._turn <= step and (line.pay, line.rho) == (pay, rho)

        spent = self._whole.spent() if isinstance(self._whole, Contracted) else None
        if (line := self._ledger.answer(post, true, bookkeeping.privacy(spent))) and line.rho:
            self._site.emit(Earned(float(book.owed[self._name] + line.pay)))
        if line and self._name in book.forfeited:
            taken = "for a free rider. It is unpaid, and has no final model"
            self._site.emit(Warned(f"The coordinator has taken {self._name} {taken}."))

    def _finish(self, request: Finish) -> None:
        step, weights = request.step, self._read(request.model, self._learner).weights
        tensors = self._learner.export(weights)
        salt = stream.derive(self._keys.secret, "model file").hex() if self._keys else ""
        model_file.save(self._site.folder, self._job, self._schema, step, tensors, salt=salt)
        self._script.own_up(self._whole, weights, self._examples)
        if self._job.personal:
            self._personalise(self._job.personal, step, weights)
        if not request.score:
            return
        job, coordinator, digest = self._job, self._coordinator, request.model.digest()
        adding, key = summation(job, self._site, model=digest), None
        if joint_scores.pads(job):
            adding = unread_by_members(job, self._site, digest)
            key = hidden_auc.take_key(coordinator, self._site.identity)
        if self._spending:
            counts = evaluation.coarse(self._schema, self._learner, weights, self._scored)
            summand = self._spending.figures("scores", counts, 1, sum(map(len, self._scored)))
        else:
            summand = self._scorer.of_final(self._learner, weights, key)
        with _explained(step, self._name, job):
            adding.contribute(coordinator, summand, self._recipe.everyone)

    def _personalise(self, personal: Personal, step: int, joint: Weights) -> None:
        job, schema, folder = self._job, self._schema, self._site.folder
        steps = personal.epochs * ceil(len(self._examples) / job.training.batch_size)
        trainer = self._whole.trainer(step + 1, self._examples, steps)
        own, trainer = personal.own(joint, trainer, memory.before(folder, step + 1))
        own = trainer.train(own).weights if steps else own
        if not np.isfinite(own.parameters).all():
            raise RunError(f"The personal model of {self._name} diverged. {ADVICE}")
        model_file.save(folder, job, schema, step, self._learner.export(own), PERSONAL_FILE)
        if self._scored:
            tallies = (
                evaluation.tally(schema, self._learner, w, self._scored) for w in (joint, own)
            )
            before, after = (evaluation.score(schema, tally) for tally in tallies)
            held_out = self._whole.census.test_rows
            self._site.emit(Personalised(before, after, "test" if held_out else "training"))

    def _read(self, model: Model, learner: Learner) -> Model:
        if self._keys and model.sealed:
            with self._coordinator.blamed():
                model = wire.decode(self._keys.unseal(model.sealed), Model)
        fits = _fits(model, learner.sizes())
        self._coordinator.require(fits, "its model has another size, or is not finite")
        adapts = self._job.privacy and self._job.privacy.unit == "party"
        self._coordinator.require(model.clip or not adapts, "its clip is zero")
        self._site.notice(model)
        return model

    def _conceal(self, model: Model, step: int, tail: Summand, total: Sum) -> Sum:
        """Where this member is the one to read the sum, it takes the coordinator's step for it."""
        assert self._keys
        head, shown = total.split(tail)
        sealed = self._keys.seal(wire.encode(self._recipe.apply(model, step, [head])).whole)
        counts = np.concatenate([np.zeros_like(head.counts), shown.counts])
        totals = [*(0 * hidden for hidden in head.totals), *shown.totals]
        return replace(shown, counts=counts, totals=totals, sealed=sealed)


def _fits(model: Model, sizes: tuple[int, int]) -> bool:
    parameters, buffers = model.weights.parameters, model.weights.buffers
    vectors: list[Array] = [parameters, buffers, *model.state.values()]
    finite = all(np.isfinite(one).all() for one in vectors)
    state = all(len(one) == (1 if key == REACH else sizes[0]) for key, one in model.state.items())
    return finite and state and (len(parameters), len(buffers)) == sizes


@contextmanager
def _explained(step: int, name: str, job: Horizontal) -> Iterator[None]:
    try:
        yield
    except OutOfRange as error:
        raise RunError(
            f"Round {step}: {name} cannot mask its update, since {error}. Training has most likely "
            f"diverged. {advice(job)} If such updates are right, raise protection.range."
        ) from None
    except Unsummable as error:
        raise RunError(
            f"Training diverged at {name} in round {step}: {error}. {advice(job)}"
        ) from None
