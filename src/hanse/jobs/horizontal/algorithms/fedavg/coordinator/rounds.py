"""The coordinator's side of the rounds."""

import time
from collections.abc import Sequence
from contextlib import closing
from statistics import median

import msgspec
import numpy as np

from hanse import evaluation
from hanse.core.errors import RunError
from hanse.data.schema import Examples
from hanse.events import Began, Stepped, Warned
from hanse.jobs.horizontal.algorithms.fedavg import checkpoint
from hanse.jobs.horizontal.algorithms.fedavg.cheats import Cheating
from hanse.jobs.horizontal.algorithms.fedavg.checkpoint import Progress
from hanse.jobs.horizontal.algorithms.fedavg.coordinator.handover import Handover
from hanse.jobs.horizontal.algorithms.fedavg.coordinator.scores import Scoreboard
from hanse.jobs.horizontal.algorithms.fedavg.messages import (
    Begin,
    Finish,
    Outcome,
    Proof,
    Train,
    divergence_advice,
    model_name,
    round_name,
)
from hanse.jobs.horizontal.algorithms.fedavg.payments.accounts import Payments
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.jobs.horizontal.algorithms.fedavg.report import Rated, Standing
from hanse.jobs.horizontal.algorithms.fedavg.schedules import (
    MAX_VOID_ROUNDS,
    Buffered,
    RoundPlan,
    Synchronous,
)
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.validation.coordinator import validate
from hanse.jobs.same_columns.spending import GAUGE
from hanse.protocols.secure_aggregation.sums import Sum, Summand, TooFew
from hanse.tasks.base import Tally
from hanse.training import convergence, model_file
from hanse.training.exact import design
from hanse.training.global_model import Model
from hanse.training.parts.strategies import FedBuff

# These are rules of thumb. The first two are multiples of the loss of guessing.
_DIVERGED = 100
_NEVER_LEARNED = 1.5
_COARSE_ROUNDING = 1e-4


class RoundCoordinator:
    """Runs the rounds from a checkpoint or from the first model, and then hands the model out."""

    def __init__(
        self,
        pipeline: RoundPipeline,
        coordinator: CoordinatorContext,
        test: Examples | None,
        progress: Progress,
        model: Model,
        cheats: bool = False,
    ) -> None:
        spending, aggregator = coordinator.spending, coordinator.aggregator
        self._pipeline = pipeline
        self._coordinator = coordinator
        self._spending = spending
        self._aggregator = aggregator
        self._test = test
        self._progress = progress
        self._model = model
        self._job = pipeline.job
        self._context = pipeline.context
        self._checkpoints = checkpoint.Checkpoints(self._context.folder, progress.step)
        self._statistics = progress.statistics
        self._schema = progress.statistics.schema
        self._payments = Payments(pipeline, spending, aggregator, test, model, progress.values)
        self._scores = Scoreboard(pipeline, coordinator, progress.statistics, bool(test))
        self._is_buffered = isinstance(self._job.strategy, FedBuff)
        synchronous = Cheating if cheats else Synchronous
        schedule = Buffered if self._is_buffered else synchronous
        self._schedule = schedule(pipeline, aggregator, progress.clock, dict(progress.missed))
        self._void_rounds = 0
        self._warned_of_rounding = False
        self._watch = convergence.Watch(self._job.training.rounds, self._job.solver is not None)

    def lead(self) -> None:
        training, emit = self._job.training, self._context.emit
        self._greet()
        affordable = self._spending.account.plan.steps if self._spending else training.rounds
        self._payments.admit()
        may_converge = training.tolerance > 0
        emit(Began("Training", training.rounds, self._progress.step, may_converge))
        with closing(self._checkpoints):
            while not self._progress.is_done(training) and self._progress.step < affordable:
                self._round()
                self._payments.admit()
        self._checkpoints.wait()  # This raises if the last one could not be written.
        self._schedule.close()
        self._report_reputation()

        if affordable < training.rounds:
            emit(Warned(f"The privacy budget was spent by round {affordable}, the last."))
        if not self._progress.changed:
            raise RunError("Too many parties dropped out of every round: nothing was trained.")
        best_loss = self._progress.best_loss or 0
        if best_loss > _NEVER_LEARNED * evaluation.loss_of_guessing(self._schema):
            advice = divergence_advice(self._job)
            emit(Warned(f"The model's loss stayed above that of guessing. {advice}"))
        self._warn_if_unconverged()
        self._finish()

    def _warn_if_unconverged(self) -> None:
        """Under noise a run ends with its budget, and under a tolerance where the job says."""
        job = self._job
        if job.privacy or job.contracts or self._progress.step < job.training.rounds:
            return
        if self._watch.is_moving(evaluation.loss_of_guessing(self._schema)):
            could_be_exact = job.solver and not job.only_for_sgd() and design.fits(self._schema)
            self._context.emit(Warned(self._watch.warning(bool(could_be_exact))))

    def _greet(self) -> None:
        aggregator = self._aggregator
        begin = Begin(
            self._statistics,
            signature=self._pipeline.learner.signature(),
            lineage=aggregator.lineage,
            scored=not self._test,
            grid=self._pipeline.grid,
        )
        resumed = aggregator.has_begun(round_name(1)) or self._progress.step > 0
        aggregator.greet(begin, resumed)

    # These methods make up a round.

    def _round(self) -> None:
        started = time.perf_counter()
        step = self._progress.step + 1
        score = self._members_score(step - 1)
        before = self._model
        try:
            totals = self._sums(step, score)
        except TooFew as error:
            self._note_void_round(step, error)
            updates: Sequence[Sum] = []
            loss = None
            proof = self._checkpoints.take_proof()  # The unchanged model is saved with it again.
            progress = self._progress.after_void_round()
        else:
            updates, tails = zip(*totals, strict=True)
            loss = self._read_tails(step, tails, score)
            self._check_round(step, loss or 0.0, updates[0])
            receipt = updates[0].receipt
            proof = Proof(before, receipt) if receipt else None
            self._model = self._pipeline.apply(before, step, updates)
            self._watch.note(step, loss, self._model.weights.parameters)
            self._void_rounds = 0
            progress = self._progress.after_round(loss, self._job.training)
        self._payments.settle(step, before, self._model, updates)
        if self._test and self._score_is_due(step) and not self._model.sealed:
            self._scores.score_here(step, self._model.weights, self._test)

        parties = sum(len(total.parties) for total in updates)
        clock = self._schedule.clock
        virtual_time = clock if self._job.simulate.slow else None
        seconds = time.perf_counter() - started
        self._context.emit(Stepped(step, seconds, parties, loss, virtual_time))
        self._progress = msgspec.structs.replace(
            progress, clock=clock, missed=dict(self._schedule.missed), values=self._payments.values
        )
        self._checkpoints.save(self._progress, self._model, proof)

    def _sums(self, step: int, score: bool) -> list[tuple[Sum, Sum]]:
        """Give each of a round's sums, as its update and its tail."""
        basis = self._progress.changed
        # An audit takes this as something that was seen here.
        self._context.notice(Train(step, self._model, score, basis=basis))
        plan = RoundPlan(step, self._model, score, basis, self._checkpoints.take_proof)
        tail = self._tail(score)
        return [total.split(tail) for total in self._schedule.sums(plan, tail)]

    def _members_score(self, step: int) -> bool:
        """Say whether the next round's members are to score the model that this round gave."""
        if self._test or self._is_buffered or not self._job.shows_rounds:
            return False
        # A run that finished and is taken further has had this model scored by everyone.
        was_scored = self._aggregator.members_of_opened(model_name(self._progress.changed))
        return self._score_is_due(step) and not was_scored

    def _score_is_due(self, step: int) -> bool:
        return step > 0 and step % self._job.training.evaluate_every == 0

    def _tail(self, with_score: bool) -> Summand:
        """Give a summand of the size that follows each member's update."""
        if self._spending:
            return GAUGE
        if not self._job.shows_rounds:
            return Summand()
        loss = Summand(totals=[0.0])
        return loss.beside(self._scores.blank()) if with_score else loss

    def _read_tails(self, step: int, tails: Sequence[Sum], with_score: bool) -> float | None:
        """Report what the tails hold, and give the loss.

        Under a defence that is the median loss, with which no liar can stop a run.
        """
        counts = np.sum([tail.counts for tail in tails], axis=0)
        totals = list(map(sum, zip(*(tail.totals for tail in tails), strict=True)))
        if with_score:
            self._scores.read_round(step - 1, Tally(counts, totals[1:]))
        if self._spending:
            self._spending.read_gauge(step, counts)
        if not self._job.shows_rounds:
            return None
        if self._job.defence:
            return float(median(tail.totals[0] / tail.weight for tail in tails))
        return float(totals[0] / sum(tail.weight for tail in tails))

    def _note_void_round(self, step: int, error: TooFew) -> None:
        self._void_rounds += 1
        if self._void_rounds >= MAX_VOID_ROUNDS:
            raise RunError(f"{MAX_VOID_ROUNDS} rounds in a row were void. In the last, {error}.")
        self._context.emit(Warned(f"Round {step} changed nothing: {error}."))

    def _check_round(self, step: int, loss: float, total: Sum) -> None:
        if loss > _DIVERGED * evaluation.loss_of_guessing(self._schema):
            advice = divergence_advice(self._job)
            raise RunError(f"Training diverged in round {step}: the loss is {loss:.3g}. {advice}")
        if total.rounding > _COARSE_ROUNDING and not self._warned_of_rounding:
            self._warned_of_rounding = True
            self._context.emit(
                Warned(
                    f"Masking may round a weight by up to {total.rounding:.0e} in a round. "
                    "A lower protection.range rounds more finely."
                )
            )

    # These methods end the run.

    def _report_reputation(self) -> None:
        if not (self._job.defence and self._job.defence.reputation):
            return
        found = self._pipeline.sampler.reputation(self._model.state)
        columns = found.scores, found.turns.astype(int), found.strikes.astype(int), found.shut_out
        standings = map(Standing, *(column.tolist() for column in columns))
        self._context.emit(Rated(dict(zip(found.members, standings, strict=True))))

    def _finish(self) -> None:
        """Score the final model, give it to every member, and close the ledger."""
        aggregator = self._aggregator
        context = self._context
        step = self._progress.step
        context.emit(Began("Scoring the final model"))
        self._model = self._pipeline.final(self._model, aggregator)
        weights = self._model.weights
        context.notice(Finish(step, self._model, score=False))
        if not self._model.sealed:
            tensors = self._pipeline.learner.export(weights)
            model_file.save(context.folder, self._job, self._schema, step, tensors)
        awaited = aggregator.await_present(lambda names: len(names) == len(aggregator.names))
        handover = self._handover()
        if self._test:
            scored, holders = self._scores.score_here(step, weights, self._test), list[str]()
        else:
            scored, holders = self._scores.score_at_members(handover)
        outputs = evaluation.outputs_for_rows(self._schema, self._pipeline.learner, weights)
        validate(self._coordinator, self._schema, outputs, scored, holders)
        handover.conclude(awaited, holders, Outcome(**msgspec.structs.asdict(scored)))

    def _handover(self) -> Handover:
        """Begin the end of the run, with the final model and its proof."""
        progress = self._progress
        proof = self._checkpoints.take_proof()
        final = Finish(progress.step, self._model, score=False, basis=progress.changed, proof=proof)
        return Handover(self._pipeline, self._aggregator, self._payments, final)
