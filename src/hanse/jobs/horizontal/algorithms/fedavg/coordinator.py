"""The coordinator's side of the rounds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import msgspec
import numpy as np

from hanse import evaluation
from hanse.aggregation.aggregator import ATTEMPTS, Aggregator, SumRequest
from hanse.aggregation.summation import unread_by_members
from hanse.core.errors import RunError, listing
from hanse.core.settings import COORDINATOR
from hanse.data.schema import Examples
from hanse.evaluation import joint_scores
from hanse.events import Began, Scored, Stepped, Warned
from hanse.jobs.horizontal.algorithms.fedavg import checkpoint
from hanse.jobs.horizontal.algorithms.fedavg.checkpoint import Progress
from hanse.jobs.horizontal.algorithms.fedavg.messages import Begin, Finish, Outcome, Train, advice
from hanse.jobs.horizontal.algorithms.fedavg.payments.accounts import Payments
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.jobs.horizontal.algorithms.fedavg.report import Rated, Standing
from hanse.jobs.horizontal.algorithms.fedavg.schedules import MAX_VOID_ROUNDS, Buffered, Together
from hanse.jobs.same_columns.spending import GAUGE, Spending
from hanse.kind import MODEL_FILE
from hanse.net.channel import Channel
from hanse.protocols.secure_aggregation import hidden_auc
from hanse.protocols.secure_aggregation.sums import Approval, Sum, Summand, SumSpec, TooFew
from hanse.tasks.base import Tally
from hanse.training import model_file
from hanse.training.global_model import Model
from hanse.training.parts.strategies import FedBuff


@dataclass
class Leader:
    recipe: RoundPipeline
    spending: Spending | None
    cohort: Aggregator
    test: Examples | None
    progress: Progress
    model: Model
    _void_rounds: int = 0
    _warned_of_rounding: bool = False

    def __post_init__(self) -> None:
        self.job, self.site, self.learner = self.recipe.job, self.recipe.site, self.recipe.learner
        self.census = self.progress.census
        self._tally = joint_scores.blank(self.census.schema.task)
        self._treasury = Payments(
            self.recipe, self.spending, self.cohort, self.test, self.model, self.progress.values
        )
        self._buffered = isinstance(self.job.strategy, FedBuff)
        schedule = Buffered if self._buffered else Together
        self._schedule = schedule(
            self.recipe, self.cohort, self.progress.clock, dict(self.progress.missed)
        )

    def lead(self) -> None:
        training, signature = self.job.training, self.learner.signature()
        begin = Begin(self.census, signature, self.cohort.lineage, not self.test, self.recipe.grid)
        self.cohort.greet(begin, resumed=self.cohort.has_begun("round 1") or self.progress.step > 0)
        paid_for = self.spending.account.plan.steps if self.spending else training.rounds
        self._treasury.convene()
        self.site.emit(Began("Training", training.rounds, self.progress.step))
        with checkpoint.writer(self.site.folder) as save:
            while not self.progress.done(training) and self.progress.step < paid_for:
                self.progress = self._round()
                save(self.progress, self.model)
                self._treasury.convene()
        self._schedule.close()
        self._rate()
        if paid_for < training.rounds:
            self.site.emit(Warned(f"The privacy budget was spent by round {paid_for}, the last."))
        if not self.progress.changed:
            raise RunError("Too many parties dropped out of every round: nothing was trained.")
        if (self.progress.best_loss or 0) > 1.5 * evaluation.loss_of_guessing(self.census.schema):
            self.site.emit(
                Warned(f"The model's loss stayed above that of guessing. {advice(self.job)}")
            )
        self._finish()

    def _round(self) -> Progress:
        job, step, started = self.job, self.progress.step + 1, time.perf_counter()
        # A run that finished and is taken further has had this model scored by everyone.
        scored = self.test or self._buffered or self.cohort.opened(self._final())
        score = job.shows_rounds and self._due(step - 1) and not scored
        tail = GAUGE if self.spending else Summand(totals=[0.0] * job.shows_rounds)
        tail = tail.beside(self._tally) if score else tail
        self.site.notice(request := Train(step, self.model, score))
        try:
            totals = [total.split(tail) for total in self._schedule.sums(request, tail)]
        except TooFew as error:
            self._skip(step, error)
            parties, loss, progress = 0, None, self.progress.after_void()
            self._treasury.settle(step, self.model, self.model, [])
        else:
            heads, tails = zip(*totals, strict=True)
            loss = self._read(step, tails, score)
            self._check(step, loss or 0.0, heads[0])
            self._advance(step, heads)
            self._treasury.settle(step, request.model, self.model, heads)
            parties, self._void_rounds = sum(len(head.parties) for head in heads), 0
            progress = self.progress.after(loss, job.training)
        if self.test and self._due(step) and not self.model.sealed:
            self._score_here(step, self.test)
        clock = self._schedule.clock
        shown = clock if job.simulate.slow else None
        self.site.emit(Stepped(step, time.perf_counter() - started, parties, loss, shown))
        missed, values = dict(self._schedule.missed), self._treasury.values
        return msgspec.structs.replace(progress, clock=clock, missed=missed, values=values)

    def _read(self, step: int, tails: Sequence[Sum], score: bool) -> float | None:
        """Gives the loss. Under a defence it is the median, which no liar can stop a run with."""
        counts = np.sum([tail.counts for tail in tails], axis=0)
        totals = list(map(sum, zip(*(tail.totals for tail in tails), strict=True)))
        if score:
            tally = Tally(counts, totals[1:])
            self._emit(step - 1, joint_scores.of_round(self.census.schema, tally), tally.rows)
        if self.spending:
            self.spending.read_gauge(step, counts)
        if not self.job.shows_rounds:
            return None
        if self.job.defence:
            return float(median(tail.totals[0] / tail.weight for tail in tails))
        return float(totals[0] / sum(tail.weight for tail in tails))

    def _advance(self, step: int, heads: Sequence[Sum]) -> None:
        if sealed := heads[0].sealed:
            self.site.notice(heads[0])
            self.model = Model(sealed=sealed)
        else:
            self.model = self.recipe.apply(self.model, step, heads)

    def _rate(self) -> None:
        if self.job.defence and self.job.defence.reputation:
            one = self.recipe.lineup.reputation(self.model.state)
            columns = one.scores, one.turns.astype(int), one.strikes.astype(int), one.shut_out
            standings = map(Standing, *(column.tolist() for column in columns))
            self.site.emit(Rated(dict(zip(one.members, standings, strict=True))))

    def _finish(self) -> None:
        cohort, step, everyone = self.cohort, self.progress.step, len(self.cohort.names)
        self.site.emit(Began("Scoring the final model"))
        self.model = model = self.recipe.final(self.model, cohort)
        self.site.notice(Finish(step, model, score=False))
        if not model.sealed:
            tensors = self.learner.export(model.weights)
            model_file.save(self.site.folder, self.job, self.census.schema, step, tensors)
        awaited = cohort.present(lambda names: len(names) == everyone)
        scored, holders = (self._score_here(step, self.test), []) if self.test else self._ask(step)

        out, closed = cohort.excluded, set[str]()
        for _ in range(ATTEMPTS):  # for one whose connection is lost just now
            if (present := cohort.present(awaited.issubset)) <= closed and closed:
                break
            lacking = present.difference(holders, out, closed)
            cohort.tell(Finish(step, model, score=False), sorted(lacking))
            awaited, closed = present, self._treasury.close(step, sorted(present))
        told = cohort.confirm(Outcome(**msgspec.structs.asdict(scored)), sorted(present))
        told.update(holders)
        if missed := [name for name in cohort.names if name not in told | out]:
            file = f"{min(told - out) if model.sealed else COORDINATOR}/{MODEL_FILE}"
            self.site.emit(Warned(f"{listing(missed)} missed the final model. Pass on {file}."))

    def _ask(self, step: int) -> tuple[Scored, list[str]]:
        """Have the members score the final model. Also gives those who did."""
        everyone, schema = len(self.cohort.names), self.census.schema
        request, order = Finish(step, self.model, True), SumSpec(self._final(), everyone, everyone)
        order = self.cohort.within(order, everyone - len(self.cohort.excluded))
        if not self.spending:
            return self._ask_exactly(request, order)
        order = replace(order, totals=evaluation.coarse_size(schema)).beside(GAUGE)
        total = self.cohort.sum(SumRequest(request, order, model=self.model))
        counts, noise = self.spending.read("scores", total, 1)
        rows = self.census.test_rows or self.census.rows
        units = rows if self.job.privacy and self.job.privacy.unit == "row" else len(total.parties)
        margin = min(noise * len(counts) ** 0.5 / units, 1)
        return self._emit(step, evaluation.noisy_score(schema, counts), rows, margin), total.parties

    def _ask_exactly(self, request: Finish, order: SumSpec) -> tuple[Scored, list[str]]:
        def padded(members: dict[str, Channel], order: SumSpec, approve: Approval) -> Sum:
            adding = unread_by_members(self.job, self.site)
            return adding.collect(hidden_auc.relay_key(members), order, approve)

        order = order.beside(joint_scores.blank(self.census.schema.task, final=True))
        collect = padded if joint_scores.pads(self.job) else None
        total = self.cohort.sum(SumRequest(request, order, collect=collect, model=self.model))
        self.site.notice(total)
        scores, rows = joint_scores.of_final(self.census.schema, total)
        return self._emit(request.step, scores, rows), total.parties

    def _final(self) -> str:
        return f"the model after round {self.progress.changed}"

    def _due(self, step: int) -> bool:
        return step > 0 and step % self.job.training.evaluate_every == 0

    def _score_here(self, step: int, test: Examples) -> Scored:
        tally = evaluation.tally(self.census.schema, self.learner, self.model.weights, [test])
        return self._emit(step, evaluation.score(self.census.schema, tally), tally.rows)

    def _emit(self, step: int, scores: dict[str, float], rows: int, noise: float = 0) -> Scored:
        held_out = self.test or self.census.test_rows
        scored = Scored(step, scores, rows, "test" if held_out else "training", noise)
        self.site.emit(scored)
        return scored

    def _skip(self, step: int, error: TooFew) -> None:
        self._void_rounds += 1
        if self._void_rounds >= MAX_VOID_ROUNDS:
            raise RunError(f"{MAX_VOID_ROUNDS} rounds in a row were void. In the last, {error}.")
        self.site.emit(Warned(f"Round {step} changed nothing: {error}."))

    def _check(self, step: int, loss: float, total: Sum) -> None:
        if loss > 100 * evaluation.loss_of_guessing(self.census.schema):
            raise RunError(
                f"Training diverged in round {step}: the loss is {loss:.3g}. {advice(self.job)}"
            )
        if total.rounding > 1e-4 and not self._warned_of_rounding:
            self._warned_of_rounding = True
            self.site.emit(
                Warned(
                    f"Masking may round a weight by up to {total.rounding:.0e} in a round. "
                    "A lower protection.range rounds more finely."
                )
            )
