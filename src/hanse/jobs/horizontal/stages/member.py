"""The side of the stages that the other parties play: members, and those that only test."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.data.rows import Rows
from hanse.events import Began, Folded, Scored, Warned
from hanse.jobs import enrolment
from hanse.jobs.horizontal import member
from hanse.jobs.horizontal.algorithm import Roles
from hanse.jobs.horizontal.member import Greeting, Handlers, MemberContext
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.stages import contexts, planning
from hanse.jobs.horizontal.stages.contexts import PLANNING
from hanse.jobs.horizontal.stages.folds import OwnFolds, Plan
from hanse.jobs.horizontal.stages.messages import (
    Conclude,
    PlanFolds,
    PlayFold,
    PlayJob,
    PoolFolds,
    Tried,
    TryModel,
)
from hanse.jobs.horizontal.stages.report import PartyScore, TestedAt
from hanse.jobs.horizontal.validation.coordinator import assessor
from hanse.jobs.horizontal.validation.member import FiguresResponder
from hanse.jobs.horizontal.verification.setup import CROSS_VALIDATING
from hanse.jobs.validation import forecasts
from hanse.jobs.validation.assessment import Assessment, AtHand
from hanse.jobs.validation.cross_validation import of_fold
from hanse.jobs.validation.figures import OwnFigures
from hanse.jobs.validation.forecasts import Forecasts
from hanse.jobs.validation.report import ScoredOwn, Validated
from hanse.jobs.validation.settings import FEWEST_ROWS
from hanse.kind import FOLD_FOLDER, MODEL_FILE, RoleContext
from hanse.models.catalogue import Permit
from hanse.net.channel import BrokenOff
from hanse.outputs import Outputs
from hanse.preparation import cautions, hold_out, labels
from hanse.preparation.local_data import LocalData
from hanse.protocols.secure_aggregation.verification import evidence, requests
from hanse.training import model_file


def take_part(
    context: RoleContext, job: Horizontal, data: LocalData, roles: Roles, permit: Permit
) -> None:
    """Play a member, in whichever stage the coordinator opens."""
    if not job.has_stages:
        member.take_part(context, job, data, roles.greetings, roles.join)
        return
    for folder in [context.folder, *context.folder.glob(FOLD_FOLDER.format("*"))]:
        evidence.refuse_after_a_cheat(folder)
    members = context.identity.roster.keys() - set(job.test_only)
    side = _Member(contexts.among(context, members), job, data, roles, permit)
    while not side.is_finished:
        with suppress(BrokenOff):  # The coordinator has gone on to another request.
            member.answer(context.channels[COORDINATOR], side.handlers())


@dataclass
class _Member:
    context: RoleContext
    job: Horizontal
    data: LocalData
    roles: Roles
    permit: Permit
    is_finished: bool = False
    _has_begun_folds: bool = False
    _pooling: FiguresResponder | None = None

    def handlers(self) -> Handlers:
        always: Handlers = {PlayJob: self._play_job, Conclude: self._conclude}
        if not self.job.validation_settings.folds:
            return always
        return {
            enrolment.Enrol: self._enrol,
            PlanFolds: self._plan,
            PlayFold: self._play_fold,
            PoolFolds: self._pool,
            TryModel: self._try_fold,
            **(self._pooling.handlers() if self._pooling else {}),
            **always,
        }

    def _enrol(self, asked: enrolment.Enrol) -> None:
        enrolment.answer(self.context, self.data.parts, self.context.channels[COORDINATOR], asked)

    def _plan(self, request: PlanFolds) -> None:
        context = of_fold(self.context, PLANNING)
        join = partial(planning.join, warn=self.context.emit)
        member.take_part(context, self.job, LocalData(self.data.train), [Greeting], join)

    def _play_fold(self, request: PlayFold) -> None:
        job = self.job
        fold = request.fold
        members = list(self._members)
        coordinator, count = self.context.channels[COORDINATOR], job.fold_count(len(members))
        coordinator.require(fold <= count, "it asked for a fold that the job lacks")
        enrolment.returning(self.context, self.data.parts)
        if not self._has_begun_folds:
            self._has_begun_folds = True
            self.context.emit(Began(CROSS_VALIDATING, count, fold - 1))
        if job.leaves_parties_out and members.pop(fold - 1) == self.context.identity.name:
            return
        context = of_fold(contexts.among(self.context, members), fold)
        data = LocalData(self.data.train)
        if not job.leaves_parties_out:
            data = self._folds(request.plan).split(request.plan.rare, fold - 1)
        member.take_part(context, job.of_a_fold(), data, self.roles.greetings, self.roles.join)
        self._end_fold(context, fold)

    def _try_fold(self, request: TryModel) -> Tried:
        """Score the model of the fold that has left this member out, and of no other."""
        fold = self._members.index(self.context.identity.name) + 1
        is_due = self.job.leaves_parties_out and request.fold == fold
        self.context.channels[COORDINATOR].require(is_due, "it asked for a member's own score")
        context = of_fold(self.context, fold)
        score = _try(context, self.job.of_a_fold(), request, self.data.train, self.permit)
        self._end_fold(context, fold)
        return Tried(score)

    def _end_fold(self, context: RoleContext, fold: int) -> None:
        Outputs(context.folder).publish()
        self.context.emit(Folded(fold))

    def _pool(self, request: PoolFolds) -> None:
        """Make ready to answer for each row's forecast by the fold that did not train on it."""
        job = self.job
        plan = request.plan
        name = self.context.identity.name
        requests.begin(self.context.channels[COORDINATOR], request)
        held = {self._members.index(name) + 1: self.data.train}
        if not job.leaves_parties_out:
            own = self._folds(plan)
            tests = {fold + 1: own.split(plan.rare, fold).test for fold in range(own.count)}
            held = {fold: rows for fold, rows in tests.items() if rows}
        parts = []
        for fold, rows in held.items():
            path = Outputs(of_fold(self.context, fold).folder).model_path()
            if path.exists():  # A member that was away at the end of a fold has no model of it.
                header, outputs = model_file.open_outputs(path, self.permit)
                schema, weight = header.preprocessing, plan.statistics.mean_weight
                parts.append(forecasts.forecast(job.data, schema, rows, outputs(rows), weight))
        context = of_fold(self.context, PLANNING)
        own_context = MemberContext(context, job, self.data, plan.statistics, None)
        self._pooling = FiguresResponder(own_context, partial(Forecasts.joined, parts))

    def _play_job(self, request: PlayJob) -> None:
        self._pooling = None
        if request.cross_validated:
            self.context.emit(request.cross_validated)
        member.take_part(self.context, self.job, self.data, self.roles.greetings, self.roles.join)

    def _conclude(self, last: Conclude) -> None:
        if last.scores:
            self.context.emit(TestedAt(last.scores))
        self.is_finished = True

    @property
    def _members(self) -> list[str]:
        return list(self.context.identity.all_but(COORDINATOR))

    def _folds(self, plan: Plan) -> OwnFolds:
        name, count = self.context.identity.name, self.job.fold_count(len(self._members))
        schema = plan.statistics.schema
        data = (
            member.complete_cases(self.data, schema) if self.job.keeps_complete_cases else self.data
        )
        return OwnFolds(self.job, name, data.train, schema, count)


def check_tester(job: Horizontal, rows: Rows) -> None:
    """Refuse a party that only tests, if its published score would be of a handful of people."""
    count = hold_out.persons(job.data, rows).max() + 1
    if count < FEWEST_ROWS and not job.privacy:
        raise InputError(
            f"The others learn the score of a party that only tests, so it needs {FEWEST_ROWS} "
            f"rows of different ids, and {rows.source} has {count}. Take that party out of the "
            "job, and give it the model for hanse predict."
        )


def only_test(context: RoleContext, job: Horizontal, rows: Rows, permit: Permit) -> None:
    """Play a party that only tests. It waits for the final model, and scores that."""
    coordinator = context.channels[COORDINATOR]
    enrolment.check_rows(context.folder, [rows])
    context.emit(Began("Waiting for the model"))
    message = coordinator.receive_any(TryModel, Conclude)
    if isinstance(message, TryModel):  # One that has answered, and come back, is not asked again.
        score = _try(context, job, message, rows, permit)
        enrolment.alone(context, [rows])  # Until it tells a score, its rows may still be mended.
        coordinator.send(Tried(None if job.privacy else score))
        message = coordinator.receive(Conclude)
    if message.scores:
        context.emit(TestedAt(message.scores))


def _try(
    context: RoleContext, job: Horizontal, request: TryModel, rows: Rows, permit: Permit
) -> PartyScore:
    """Keep a model, record its exact score, and give what may be published."""
    coordinator, outputs_here = context.channels[COORDINATOR], Outputs(context.folder)
    outputs_here.write(MODEL_FILE, request.file)
    header, outputs = model_file.open_outputs(outputs_here.model_path(), permit)
    schema = header.preprocessing
    assert job.model
    is_the_jobs = header.model == job.model.bare() and schema.task == job.data.task
    coordinator.require(is_the_jobs, "its model is not the job's")
    labels.announce(schema, context.emit)
    for caution in cautions.of_new_rows(schema, rows):
        context.emit(Warned(caution))

    found = outputs(rows)
    metrics = forecasts.metrics(schema, rows, found)
    context.emit(ScoredOwn(metrics, len(rows), "test"))
    context.emit(Scored(0, metrics, len(rows), "test"))
    if not job.validation_settings.curves:
        return PartyScore(metrics, Assessment(len(rows), {}, [], [], []))
    own = OwnFigures(job.task, forecasts.forecast(job.data, schema, rows, found))
    context.emit(Validated(assessor(job).exactly(own, metrics), is_exact=True))
    return PartyScore(
        metrics, assessor(job).in_groups(AtHand(own), len(rows), metrics, context.guards_sweep)
    )
