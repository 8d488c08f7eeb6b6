"""What a coordinator does for every algorithm: enrol the members, agree on the data, measure it."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from hanse.aggregation.aggregator import Aggregator, Ready
from hanse.aggregation.keys import Workload
from hanse.core.errors import listing
from hanse.data.rows import Rows
from hanse.data.schema import Schema
from hanse.events import Began, Loaded, Warned
from hanse.jobs import enrolment
from hanse.jobs.horizontal import text_agreement
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.verification import setup as verification
from hanse.jobs.horizontal.verification import statistics as verified_statistics
from hanse.jobs.same_columns import agreement, joint_statistics, noisy_statistics
from hanse.jobs.same_columns.cross_check import Confirm, CrossCheck
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.spending import Spending
from hanse.kind import RoleContext
from hanse.net.wire import Message
from hanse.preparation import categories
from hanse.protocols.secure_aggregation.sums import Section, Sum, SumSpec
from hanse.training.warm_start import WarmStart


class CoordinatorContext:
    """What an algorithm has at the coordinator.

    A new run calls `agree` and then `measure`. One that has a checkpoint calls `resume` instead.
    """

    statistics: JointStatistics
    spending: Spending | None = None
    """Under `[privacy]`, this reads noisy sums and follows the members' budgets."""
    last_topic = ""
    """This names the sum that `aggregate` has last taken."""

    def __init__(self, context: RoleContext, job: Horizontal, test: Rows | None) -> None:
        self.context = context
        self.job = job
        self.test = test
        context.emit(Loaded(0, len(test) if test else 0))
        self.aggregator = Aggregator(job.sums, context)
        self._register = enrolment.Register(
            context, [test] if test else [], begun=self.aggregator.has_summed
        )
        self._sum_numbers = count(1)
        self._lone_classes: list[str] = []
        self._agreed: Schema | None = None

    def aggregate(
        self,
        request: Message,
        *,
        counts: int = 0,
        totals: int = 0,
        sections: Sequence[Section] = (),
        model: str = "",
    ) -> Sum:
        """Send a request to all members, and give the sum of their summands.

        A summand has so many `counts`, which are whole numbers from zero, and so many `totals`.
        The sum has a receipt for any `sections`, and is bound to the hash of any `model`.
        """
        everyone = len(self.aggregator.names)
        self.last_topic = f"request {next(self._sum_numbers)}"
        spec = SumSpec(self.last_topic, everyone, everyone, counts=counts, totals=totals)
        return self.aggregator.sum_of_all(request, spec.tagged(sections, model))

    def agree(self, start: WarmStart | None = None, words: Sequence[str] = ()) -> Schema:
        """Agree on columns, categories and words. An earlier model to start from keeps its own."""
        if not self._agreed:  # An algorithm may hand the job to another, once it knows these.
            self._agreed = self._agree(start, words)
        return self._agreed

    def _agree(self, start: WarmStart | None, words: Sequence[str]) -> Schema:
        job = self.job
        context = self.context
        aggregator = self.aggregator
        self._register.enrol_all()
        context.emit(Began("Agreeing on the data"))
        draft = agreement.agree(aggregator, job, context.emit)
        if start:
            draft = start.draft(draft)
        aggregator.tell(agreement.Draft(draft, scored=not self.test), aggregator.names)
        verification.relay_key(context, job)
        self._open_budget(draft)
        self._warn_outside_the_budget(draft)

        schema, self._lone_classes = text_agreement.agree_on_categories(
            context, job, aggregator, draft, self.spending
        )
        if job.agrees_words:
            words = text_agreement.agree_on_words(context, job, aggregator)
        schema = replace(schema, words=list(words))
        return start.schema(schema) if start else schema

    def measure(
        self, schema: Schema, start: WarmStart | None = None, smallest_step: float = 1.0
    ) -> None:
        """Set up the protection's keys, find the joint `statistics`, and have them checked."""
        job = self.job
        emit = self.context.emit
        aggregator = self.aggregator
        workload = Workload(schema.size, job.training.rounds, smallest_step)
        job.protection.relay_keys(self.context, workload)
        if self.spending and job.noised_scales:
            aggregator.tell(noisy_statistics.Sizes(schema), aggregator.names)
            self.statistics = noisy_statistics.measure(aggregator, job, schema, self.spending, emit)
        elif job.verifies_statistics:
            self.statistics = verified_statistics.measure(self.context, job, aggregator, schema)
        else:
            min_rows = 0 if start else job.min_rows  # An earlier model keeps its own scales.
            is_weighted = bool(job.data.weight)
            self.statistics = joint_statistics.measure(
                aggregator, schema, min_rows, is_weighted, emit
            )
        if job.cross_checks:
            aggregator.ask(CrossCheck(self.statistics, self._lone_classes), Ready)
            aggregator.ask(Confirm(), Ready)

    def enrol(self, schema: Schema) -> None:
        """Enrol the members in place of `agree`, for a run in which Hanse reads no data."""
        self._register.enrol_all()
        self._open_budget(schema)

    def resume(self, statistics: JointStatistics) -> None:
        """Go on with the statistics of a checkpoint, and with the members that have come back."""
        self.context.muster(lambda names: True)
        self._register.enrol(self.aggregator.names)
        self.statistics = statistics
        self._open_budget(statistics.schema)

    def _open_budget(self, schema: Schema) -> None:
        if self.job.privacy:
            self.spending = Spending(self.job, self.context, schema, None, scored=not self.test)

    def _warn_outside_the_budget(self, draft: Schema) -> None:
        emit = self.context.emit
        if self.spending and self.job.agrees_words:
            emit(Warned("No noise protects which words are in use. Give text.vocabulary."))
        names = [column.name for column in categories.undecided(draft)]
        if self.spending and names and not self.spending.covers_categories:
            found = f"No noise hides a whole member from the common values of {listing(names)}."
            emit(Warned(f"{found} Declare them in data.categories."))
