"""A member's side of the rounds. All that it needs from one round to the next is on its disk."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import isfinite

import msgspec

from hanse import evaluation
from hanse.aggregation.aggregator import Ready
from hanse.core.errors import InputError, RunError
from hanse.core.settings import COORDINATOR
from hanse.evaluation import joint_scores
from hanse.evaluation.joint_scores import Scorer
from hanse.events import Began, Misbehaved, Scored, Trained, Warned
from hanse.incentives import money
from hanse.jobs import bookkeeping
from hanse.jobs.horizontal.algorithms.fedavg import checkpoint, memory
from hanse.jobs.horizontal.algorithms.fedavg.member import personal
from hanse.jobs.horizontal.algorithms.fedavg.member.received import ModelReceiver
from hanse.jobs.horizontal.algorithms.fedavg.messages import (
    Begin,
    Finish,
    Outcome,
    Train,
    divergence_advice,
    model_name,
    round_name,
)
from hanse.jobs.horizontal.algorithms.fedavg.payments.contracts import ContractPipeline
from hanse.jobs.horizontal.algorithms.fedavg.payments.report import Earned
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import MemberRound, RoundPipeline
from hanse.jobs.horizontal.final_score import padding, pads_scores
from hanse.jobs.horizontal.member import Handlers, MemberSide, SumReply
from hanse.jobs.horizontal.validation.member import Validator
from hanse.jobs.same_columns.faults import SimulatedFaults
from hanse.jobs.same_columns.spending import Spending
from hanse.ledger import keeping
from hanse.ledger.entries import NOTHING, Line
from hanse.ledger.keeping import Post
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation import ring
from hanse.protocols.secure_aggregation.sums import (
    Expected,
    OutOfRange,
    Section,
    Summand,
    Unsummable,
)
from hanse.protocols.secure_aggregation.verification import requests, story
from hanse.protocols.secure_aggregation.verification.journal import StoryJournal
from hanse.training import model_file
from hanse.training.global_model import Model

_NAME_BYTES = 300  # A name has up to 64 letters of four bytes, and comes with a round's number.
_VECTORS = 4  # A model has at most its parameters, an anchor, and Adam's two moments.


class Member(MemberSide):
    """Answers the requests for updates, for the final score and for signatures."""

    def __init__(
        self,
        pipeline: RoundPipeline,
        spending: Spending | None,
        begin: Begin,
        data: LocalData,
        faults: SimulatedFaults,
        validator: Validator | None,
    ) -> None:
        job = pipeline.job
        context = pipeline.context
        schema = begin.statistics.schema
        self._job = job
        self._context = context
        self._schema = schema
        self._spending = spending
        self._faults = faults
        self._validator = validator
        self._name = context.identity.name
        self._coordinator = context.channels[COORDINATOR]
        self._whole = pipeline
        is_weak = self._name in pipeline.sampler.weak
        self._pipeline = next(one for one in pipeline.widths if one.is_narrow == is_weak)
        self._learner = pipeline.learner
        if self._learner.signature() != begin.signature:
            raise InputError(f"The model that {self._name} built differs from the coordinator's.")
        self._journal = StoryJournal(context.folder)
        self._lineage = begin.lineage
        if not context.is_inline:
            is_settled = bool(self._journal.signed) and not job.unverifiable()
            checkpoint.follow(context.folder, begin, is_settled)
        self._received = ModelReceiver(self._pipeline, self._journal)

        self._examples = schema.examples(data.train)
        self._trained_on = faults.poisoned_rows(self._examples, schema)
        self._scored = [self._examples]
        if begin.statistics.test_rows or job.contracts:
            self._scored = [schema.examples(data.test)] if data.test else []
        mean_weight = begin.statistics.mean_weight if job.data.weight else None
        secret = int(data.digest(), 16)
        self._scorer = Scorer(schema, self._scored, job.min_rows, secret, mean_weight)

        self._ledger = bookkeeping.copy(context, job)
        self._last_turn = 0
        self._is_finished = False
        if not job.protection.encrypts_model:
            parameters, buffers = self._learner.sizes()
            model = 4 * _VECTORS * parameters + 8 * buffers
            if job.verifies_rounds:  # A proof has another model, and a sum.
                model = 2 * model + 4 * parameters + ring.SLOT_BYTES * buffers
            self.most_bytes = model + _NAME_BYTES * pipeline.member_count + keeping.MOST_BYTES

        context.emit(
            Began("Training", job.training.rounds, may_end_sooner=job.training.tolerance > 0)
        )
        if faults.attack:
            context.emit(Misbehaved(faults.attack.kind))

    def handlers(self) -> Handlers:
        return {
            Train: self._train,
            Finish: self._finish,
            Post: self._countersign,
            Outcome: self._hear_outcome,
            **(self._validator.handlers() if self._validator else {}),
            **self._pipeline.handlers(len(self._examples)),
        }

    @property
    def is_finished(self) -> bool:
        return self._is_finished

    # These methods make up a round.

    def _train(self, request: Train) -> SumReply:
        started = time.perf_counter()
        job = self._job
        pipeline = self._pipeline
        step = request.step
        folder = self._context.folder
        self._coordinator.require(
            job.shows_rounds or not request.score, "it asked for scores too soon"
        )
        model = self._received.verified(request)
        digest = model.digest() if job.protected else ""
        if not job.protection.encrypts_model:
            model = self._received.readable(model, pipeline.learner, request.basis)
        rows = self._spending.rows if self._spending else pipeline.training.size(self._examples)
        remembered = memory.before(folder, request.missed.get(self._name, step))

        with self._explaining_failure(step):
            turn = MemberRound(step, model, self._trained_on, rows, remembered, self._faults)
            summand, loss = pipeline.summand(turn)
        tail = self._tail(request, model, rows * (loss or 0.0))
        conceal = None
        if self._received.seals_models:
            conceal = partial(self._received.step_and_seal, model, step, tail)
        memory.keep(folder, step, remembered)
        self._last_turn = step
        tagged = Section.whole(len(summand.counts), len(summand.totals))
        sections = [tagged] if job.verifies_rounds else []
        expected = Expected(
            round_name(step),
            self._journal,
            sections=sections,
            basis=request.basis,
            capacity=None if job.unverifiable() else pipeline.spec(model, step).capacity,
            lineage=self._lineage,
        )
        return SumReply(
            summand.beside(tail),
            pipeline.cohort,
            pipeline.summation(digest, conceal, expected),
            self._sending_update(step, loss, started),
            msgspec.structs.replace(request, model=Model(), proof=None),
        )

    def _tail(self, request: Train, model: Model, total_loss: float) -> Summand:
        """Give the figures that follow the update, for the coordinator to read."""
        if self._spending:
            return self._spending.gauge(request.step)
        if not self._job.shows_rounds:
            return Summand()
        tail = Summand(totals=[total_loss])
        if request.score:
            return tail.beside(self._scorer.of_round(self._pipeline.learner, model.weights))
        return tail

    @contextmanager
    def _sending_update(self, step: int, loss: float | None, started: float) -> Iterator[None]:
        """Drop out where a simulation says so, and record the turn once the update is in."""
        self._coordinator.drop_after(self._faults.dropout(step))
        try:
            with self._explaining_failure(step):
                yield
        finally:
            self._coordinator.drop_after(None)
        finite_loss = loss if loss is not None and isfinite(loss) else None
        self._context.emit(Trained(step, finite_loss, time.perf_counter() - started))

    @contextmanager
    def _explaining_failure(self, step: int) -> Iterator[None]:
        advice = divergence_advice(self._job)
        try:
            yield
        except OutOfRange as error:
            raise RunError(
                f"Round {step}: {self._name} cannot mask its update, since {error}. Training has "
                f"most likely diverged. {advice} If such updates are right, raise protection.range."
            ) from None
        except Unsummable as error:
            raise RunError(
                f"Training diverged at {self._name} in round {step}: {error}. {advice}"
            ) from None

    def _countersign(self, post: Post) -> None:
        """Sign this member's line in the ledger, if that gives its true turn and pay."""
        state = self._ledger.state
        paid = self._whole if isinstance(self._whole, ContractPipeline) else None
        contract = paid.contract if paid else None

        def is_true(step: int, line: Line) -> bool:
            """Under FedBuff, an update counts in a later round than it was asked for."""
            pay = keeping.due(state, self._name, step, contract.pay if contract else NOTHING)
            rho = money.exact(contract.rho) if contract else None
            return 0 < self._last_turn <= step and (line.pay, line.rho) == (pay, rho)

        spent = bookkeeping.privacy_spent(paid.spent() if paid else None)
        line = self._ledger.answer(post, is_true, spent)
        if line and line.rho:
            self._context.emit(Earned(float(state.owed[self._name] + line.pay)))
        if line and self._name in state.forfeited:
            taken = "for a free rider. It is unpaid, and has no final model"
            self._context.emit(Warned(f"The coordinator has taken {self._name} {taken}."))

    # These methods end the run.

    def _finish(self, request: Finish) -> SumReply | None:
        job, step = self._job, request.step
        model = self._received.verified(request)
        weights = self._received.readable(model, self._learner, request.basis).weights
        expected = Expected(model_name(request.basis), self._journal, lineage=self._lineage)
        requests.bind(self._coordinator, "model", model)
        if not self._context.is_inline:
            salt = self._received.salt()
            tensors = self._learner.export(weights)
            model_file.save(self._context.folder, job, self._schema, step, tensors, salt=salt)
        self._faults.report_backdoor(self._whole.training, weights, self._examples)
        if job.personal:
            own = personal.personalise(self._whole, step, weights, self._examples)
            if self._scored:
                personal.compare(self._whole, weights, own, self._scored)
        if self._validator:  # A script scores its own model.
            outputs = evaluation.outputs_for_rows(self._schema, self._learner, weights)
            self._validator.take(outputs, partial(self._members_of, expected.name))
        if not request.score:
            return None

        digest = model.digest()
        summation = job.sums.summation(self._context, digest, expected=expected)
        if self._spending:
            counts = evaluation.coarse(self._schema, self._learner, weights, self._scored)
            summand = self._spending.figures("scores", counts, 1, sum(map(len, self._scored)))
        else:
            summand = self._scorer.of_final(self._learner, weights)
            if pads_scores(job):
                unread = job.sums.summation_unread_by_members(self._context, digest, expected)
                summation = padding(unread, self._context.identity)
            elif joint_scores.has_histogram(job.data.task):
                summand = joint_scores.padded(summand, key=None)
        brief = msgspec.structs.replace(request, model=Model(), proof=None)
        cohort = self._whole.member_count
        return SumReply(summand, cohort, summation, self._explaining_failure(step), brief)

    def _members_of(self, name: str) -> list[str]:
        """Give the members of a sum, or nobody if this one has not been told them."""
        told = self._journal.story(name)
        return story.from_bits(self._whole.sampler.members, told.parties) if told else []

    def _hear_outcome(self, outcome: Outcome) -> Ready:
        self._context.emit(Scored(**msgspec.structs.asdict(outcome)))
        return self._leave()

    def _leave(self) -> Ready:
        bookkeeping.announce(self._context, self._ledger)
        self._is_finished = True
        return Ready()
