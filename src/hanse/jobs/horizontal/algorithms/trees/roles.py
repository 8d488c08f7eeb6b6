"""The coordinator and a member of horizontal trees.

Every sum is over all members, so none can be had by difference. If a connection is lost, all go
back to the coordinator's last whole step, with fresh masks and shares.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from hanse.aggregation.aggregator import Ready
from hanse.core.errors import InputError, suggestion
from hanse.core.settings import COORDINATOR
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.schema import Number, Schema
from hanse.events import Began, Compared, Scored, Stepped, Tested, Trained
from hanse.jobs import bookkeeping
from hanse.jobs.boosting.classes import check_classes
from hanse.jobs.horizontal import final_score
from hanse.jobs.horizontal.algorithm import Roles
from hanse.jobs.horizontal.algorithms.fedavg.messages import Outcome
from hanse.jobs.horizontal.algorithms.trees import NEEDS_TEST_ROWS, checkpoint, scoring
from hanse.jobs.horizontal.algorithms.trees.boosting import Boosting, Outset, Step, forest_of
from hanse.jobs.horizontal.algorithms.trees.own_rows import OwnRows
from hanse.jobs.horizontal.algorithms.trees.report import Gained
from hanse.jobs.horizontal.algorithms.trees.scoring import LEARNER, WEIGHTS
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import Greeting, Handlers, MemberContext, MemberSide, SumReply
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.validation.coordinator import validate
from hanse.jobs.horizontal.validation.member import Validator
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.loading import JobData
from hanse.kind import Emit, RoleContext
from hanse.ledger import keeping
from hanse.ledger.keeping import Post
from hanse.models.catalogue import JointTrees
from hanse.models.forest import Forest
from hanse.net.wire import Large
from hanse.preparation import labels
from hanse.protocols.secure_aggregation.verification import requests
from hanse.protocols.shares.summed import SharedSums
from hanse.training import forest_file

NEEDS_A_TABLE = "model.kind 'trees' needs a table. For images, choose 'cnn'."


class Grow(Large, frozen=True):
    """The request to grow the trees, with what a resumed run has of them already."""

    outset: Outset | None
    steps: list[Step]


class TreeRoles(Roles):
    greeting = Greeting

    def __init__(self, job: Horizontal, data: JobData) -> None:
        self._job = job
        self.compare = partial(_compare, job=job, data=data)

    def lead(self, coordinator: CoordinatorContext) -> None:
        job = self._job
        context = coordinator.context
        aggregator = coordinator.aggregator
        request = self._prepare(coordinator)
        statistics = coordinator.statistics
        labels.announce(statistics.schema, context.emit)
        aggregator.ask(Greeting(statistics), Ready)
        aggregator.tell(request, aggregator.names)
        boosting = _joint_boosting(job, context, statistics, None, coordinator.test)
        outset = request.outset
        if not outset:
            context.emit(Began("Finding the bins"))
            outset = boosting.outset()
            checkpoint.save_outset(context.folder, statistics, outset)

        with bookkeeping.kept(context, job) as booking:
            steps = list(request.steps)
            for step, seconds in _grow_trees(context, boosting, outset, steps):
                booking.emit(Stepped(len(steps), seconds, len(aggregator.names), step.loss))
                checkpoint.save_step(context.folder, len(steps), step)
            context.emit(Began("Scoring the final model"))
            forest, kept = _finish(job, context, boosting, outset, steps)
            encode = partial(scoring.examples, statistics.schema, forest)
            scored = final_score.collect(coordinator, LEARNER, WEIGHTS, kept, encode)
            context.emit(scored)
            outputs = partial(forest_file.outputs, statistics.schema, forest)
            validate(coordinator, statistics.schema, outputs, scored, aggregator.names)
            aggregator.ask(Outcome(**msgspec.structs.asdict(scored)), Ready)

    def join(self, member: MemberContext, greeting: Greeting) -> MemberSide:
        return _Member(member)

    def _prepare(self, coordinator: CoordinatorContext) -> Grow:
        """Agree on the data and measure it, or read the checkpoint."""
        context = coordinator.context
        if begun := checkpoint.begun(context.folder, context.emit):
            coordinator.resume(begun.statistics)
            return Grow(begun.outset, checkpoint.steps(context.folder))
        schema = coordinator.agree()
        if schema.image:
            raise InputError(NEEDS_A_TABLE)
        _check_named(_trees(self._job), schema)
        coordinator.measure(schema)
        has_test_rows = coordinator.test or coordinator.statistics.test_rows
        if _trees(self._job).early_stopping and not has_test_rows:
            raise InputError(NEEDS_TEST_ROWS)
        return Grow(None, [])


class _Member(MemberSide):
    """Grows the trees, scores them at most once, hears the joint score, and signs the ledger."""

    def __init__(self, member: MemberContext) -> None:
        self._member = member
        self._context = member.context
        self._ledger = bookkeeping.copy(member.context, member.job)
        self._next: Handlers = {Grow: self._grow}
        self._validator = Validator(member)
        self._has_outcome = False
        member.announce_rows()

    def handlers(self) -> Handlers:
        return {**self._next, **self._validator.handlers()}

    @property
    def is_finished(self) -> bool:
        return self._has_outcome and self._ledger.complete

    def _grow(self, request: Grow) -> None:
        member, context = self._member, self._context
        statistics = member.statistics
        member.coordinator.require(_fits(request, statistics.schema), "its trees are malformed")
        requests.bind(member.coordinator, "model", request)
        boosting = _joint_boosting(
            member.job, context, statistics, member.data.train, member.data.test
        )
        outset = request.outset or boosting.outset()
        steps = list(request.steps)
        for step, seconds in _grow_trees(context, boosting, outset, steps):
            context.emit(Trained(len(steps), step.loss, seconds))
        forest, _ = _finish(member.job, context, boosting, outset, steps)
        self._validator.take(partial(forest_file.outputs, statistics.schema, forest))
        encode = partial(scoring.examples, statistics.schema, forest)

        def score(request: final_score.Score) -> SumReply:
            self._next = {Outcome: self._hear}
            return final_score.contribute(member, LEARNER, WEIGHTS, encode)

        self._next = {final_score.Score: score, Outcome: self._hear}

    def _hear(self, outcome: Outcome) -> Ready:
        self._context.emit(Scored(**msgspec.structs.asdict(outcome)))
        self._has_outcome = True
        self._next = {Post: partial(bookkeeping.countersign, self._context, self._ledger)}
        self.most_bytes = keeping.MOST_BYTES
        return Ready()


def _grow_trees(
    context: RoleContext, boosting: Boosting, outset: Outset, steps: list[Step]
) -> Iterator[tuple[Step, float]]:
    """Go on from `steps`. Append each new step to those, and yield it with its seconds."""
    may_stop = bool(boosting.model.early_stopping)
    context.emit(Began("Growing trees", boosting.model.trees, len(steps), may_stop))
    for step, seconds in boosting.steps(outset, list(steps)):
        steps.append(step)
        if step.test_loss is not None:
            context.emit(Tested(len(steps), step.test_loss))
        yield step, seconds


def _trees(job: Horizontal) -> JointTrees:
    assert isinstance(job.model, JointTrees)
    return job.model


def _check_named(model: JointTrees, schema: Schema) -> None:
    """Refuse settings that name a column or a class which the members have not agreed on."""
    check_classes(model, schema.label)
    numbers = [column.name for column in schema.columns if isinstance(column, Number)]
    for name in model.monotone or ():
        if name_key(name) not in map(name_key, numbers):
            raise InputError(
                f"model.monotone names {name!r}, which is no column of numbers to learn from. "
                f"{suggestion(name, numbers)}"
            )


def _joint_boosting(
    job: Horizontal,
    context: RoleContext,
    statistics: JointStatistics,
    train: Rows | None,
    test: Rows | None,
) -> Boosting:
    """Read a party's rows, and set up its masks and shares with the others."""
    own = [OwnRows.of(statistics, [rows] if rows else []) for rows in (train, test)]
    members = context.identity.all_but(COORDINATOR)
    plan = job.sums.plan(len(members)) if job.protected else None
    keeper = job.protection.second_keeper(members)
    sums = SharedSums.begin(context.identity, context.channels, plan, keeper)
    me = context.identity.name
    return Boosting(
        sums, _trees(job), statistics, job.min_rows, job.seed, me, own[0], own[1], context.notice
    ).class_weighted()


def _finish(
    job: Horizontal, context: RoleContext, boosting: Boosting, outset: Outset, steps: list[Step]
) -> tuple[Forest, int]:
    """Save the model and rank its columns. Give it, and the number of steps that it keeps."""
    kept = boosting.kept(steps)
    forest = forest_of(outset, kept)
    forest_file.ForestFile(
        format=forest_file.FORMAT,
        kind=job.kind,
        model=_trees(job),
        preprocessing=boosting.statistics.schema,
        reading=replace(job.reading(), needs=()),
        rounds=len(kept),
        protection=job.protected_by,
        forest=forest,
    ).save(context.folder)
    context.emit(Gained(dict(boosting.importance(outset, kept))))
    return forest, len(kept)


def _fits(request: Grow, schema: Schema) -> bool:
    """Say whether what a resumed run brings is of these columns and outputs."""
    if not request.outset:
        return not request.steps
    numbers = {column.name for column in schema.columns if isinstance(column, Number)}
    return (
        request.outset.edges.keys() == numbers
        and all(len(step.trees) == schema.outputs for step in request.steps)
        and forest_file.fits(forest_of(request.outset, request.steps), schema)
    )


def _compare(run: Path, emit: Emit, job: Horizontal, data: JobData) -> None:
    """Grow each member's trees alone and then those of all rows pooled, and emit their scores."""
    begun = checkpoint.begun(run / COORDINATOR, emit)
    if not begun:
        return
    statistics = begun.statistics
    training = {name: own.train for name, own in data.members.items()}
    tests = list(filter(None, [data.shared_test, *(own.test for own in data.members.values())]))
    scored = tests or list(training.values())
    test = OwnRows.of(statistics, tests)
    emit(Began("Comparing", len(training) + 1))
    for party in [*training, None]:
        train = OwnRows.of(statistics, [training[party]] if party else list(training.values()))
        boosting = Boosting(
            SharedSums.alone(), _trees(job), statistics, job.min_rows, job.seed, "", train, test
        ).class_weighted()
        outset = boosting.outset()
        kept = boosting.kept([step for step, _ in boosting.steps(outset, [])])
        emit(Compared(party, scoring.metrics(statistics.schema, forest_of(outset, kept), scored)))
