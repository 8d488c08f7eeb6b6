"""How the roles of federated averaging begin, each with the pipeline that its job calls for."""

import dataclasses
from functools import partial

from msgspec.structs import replace

from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.data.schema import Schema
from hanse.jobs.horizontal import text_agreement
from hanse.jobs.horizontal.algorithm import Roles
from hanse.jobs.horizontal.algorithms.fedavg import checkpoint, checks
from hanse.jobs.horizontal.algorithms.fedavg.coordinator.rounds import RoundCoordinator
from hanse.jobs.horizontal.algorithms.fedavg.member.handlers import Member
from hanse.jobs.horizontal.algorithms.fedavg.messages import Begin, Train
from hanse.jobs.horizontal.algorithms.fedavg.payments.contracts import ContractPipeline
from hanse.jobs.horizontal.algorithms.fedavg.pipelines import ckks
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.averaging import AveragingPipeline
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.private import PrivatePartyPipeline
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import MemberContext
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.validation.member import Validator
from hanse.jobs.same_columns import (
    comparison,
    faults,
    model_checks,
    noisy_categories,
    noisy_statistics,
)
from hanse.jobs.same_columns.faults import SimulatedFaults
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.loading import JobData
from hanse.jobs.same_columns.local_training import DpSgdTraining, LocalTraining
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import Inputs, RoleContext
from hanse.models.catalogue import Cnn, Mlp
from hanse.preparation import labels
from hanse.training.learner_pool import LearnerPool
from hanse.training.warm_start import WarmStart


class AveragingRoles(Roles):
    """The roles of the parties played here, which share their learners."""

    greeting = Begin
    turn = Train

    def __init__(self, job: Horizontal, inputs: Inputs, data: JobData) -> None:
        self._job = job
        self._learners = LearnerPool(job.seed, inputs.permit)
        self._warm_start = None
        self._words: list[str] = []
        if inputs.plays(COORDINATOR):
            self._warm_start = WarmStart.load(job.model, inputs)
            self._words = [] if self._warm_start else text_agreement.listed_words(job, inputs)
        self._cheats = bool(job.simulate.coordinator and not inputs.party)
        self._faults = {}
        if not inputs.party:
            self._faults = faults.planned(job, data, job.protection.messages_per_sum)
        self._prices = {name: _price(job, inputs, name) for name in data.members}
        self.start = self._warm_start.path if self._warm_start else None
        self.compare = partial(
            comparison.compare, job=job, data=data, learners=self._learners, start=self._warm_start
        )

    def lead(self, coordinator: CoordinatorContext) -> None:
        self._coordinator(coordinator).lead()

    def join(self, member: MemberContext, greeting: Begin) -> Member:
        job = self._job
        context = member.context
        data = member.data
        schema = member.statistics.schema
        if member.spending and member.spending.covers_categories:
            data = noisy_categories.trainable(job.data, schema, data, context.emit)
            member = dataclasses.replace(member, data=data)
        member.announce_rows()
        noisy_statistics.warn(member.statistics, context.emit)
        self._check_private(schema)
        pipeline = self._pipeline(context, member.statistics, member.spending, greeting.grid)
        own_faults = self._faults.get(member.name, SimulatedFaults())
        return Member(pipeline, member.spending, greeting, data, own_faults, Validator(member))

    def _coordinator(self, coordinator: CoordinatorContext) -> RoundCoordinator:
        """Agree and measure, or read the last checkpoint.

        This is apart from `lead`, so that no local variable keeps the first weights in memory.
        """
        job = self._job
        context = coordinator.context
        start = self._warm_start
        saved = checkpoint.latest(context.folder, context.emit)
        if saved:
            progress, _ = saved
            coordinator.resume(progress.statistics)
        else:
            schema = coordinator.agree(start, self._words)
            self._check_private(schema)
            parties = len(coordinator.aggregator.names)
            step = ckks.step_share(job, schema, parties, 1) if job.protection.encrypts_model else 1
            coordinator.measure(schema, start, step)
        statistics = coordinator.statistics
        if job.contracts and not (coordinator.test or statistics.test_rows):
            raise InputError(checks.CONTRACTS_NEED_TEST_ROWS)
        if start:
            statistics = replace(statistics, schema=start.schema(statistics.schema))
        labels.announce(statistics.schema, context.emit)

        pipeline = self._pipeline(context, statistics, coordinator.spending)
        test = statistics.schema.examples(coordinator.test) if coordinator.test else None
        progress, model = saved or (
            checkpoint.Progress(statistics=statistics),
            pipeline.initial(start),
        )
        return RoundCoordinator(pipeline, coordinator, test, progress, model, self._cheats)

    def _check_private(self, schema: Schema) -> None:
        """Refuse a model that noise would not protect, before any budget is spent on it."""
        job = self._job
        if job.model and (job.privacy or job.contracts):
            by_row = not job.privacy or job.privacy.unit == "row"
            self._learners(job.model, schema).check_private(by_row)

    def _pipeline(
        self,
        context: RoleContext,
        statistics: JointStatistics,
        spending: Spending | None,
        grid: float = 0.0,
    ) -> RoundPipeline:
        """Put a party's pipeline together, as the job's protection, privacy and pay call for."""
        job, schema = self._job, statistics.schema
        assert job.model
        learner = self._learners(job.model, schema)
        if not schema.image:
            model_checks.check_takes_tables(job)
        if job.personal:
            checks.check_personal_layers(job, len(learner.layers()))

        if spending and job.privacy and job.privacy.unit == "row":
            return AveragingPipeline(
                job, DpSgdTraining(job, context, statistics, learner, spending)
            )
        training = LocalTraining(job, context, statistics, learner, personal=job.personal)
        if spending:
            return PrivatePartyPipeline(job, training, spending, grid=grid)
        if job.protection.encrypts_model:
            return ckks.CkksRound(job, training)
        if job.contracts:
            price = self._prices.get(context.identity.name)
            return ContractPipeline(job, training, job.contracts, price)
        if job.weak and isinstance(job.model, Mlp | Cnn):
            narrow = self._learners(job.weak.narrowed(job.model), schema)
            return AveragingPipeline(job, training, narrow_learner=narrow)
        return AveragingPipeline(job, training)


def _price(job: Horizontal, inputs: Inputs, name: str) -> float | None:
    """Give a member's own price. A real party is never signed up at one that the job supposes."""
    if inputs.party and job.contracts and not (job.contracts.assigns or name in inputs.prices):
        raise InputError(
            f"{name} picks a contract by its own price for privacy. Put privacy_price = NUMBER "
            f"under [parties.{name}] in a file, and give that as --local."
        )
    return inputs.prices.get(name)
