"""The coordinator's side of validating a final model."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from hanse.aggregation.aggregator import Aggregator
from hanse.data.schema import Schema
from hanse.events import Scored, Warned
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.validation import small_counts
from hanse.jobs.horizontal.validation.member import Assessed
from hanse.jobs.horizontal.validation.requests import Spread, SumGroups, TryBands
from hanse.jobs.validation import forecasts
from hanse.jobs.validation.assessment import Assessment, Assessor, AtHand, Figures
from hanse.jobs.validation.figures import GroupTotals, Overall, OwnFigures
from hanse.jobs.validation.forecasts import Outputs, Ratio
from hanse.jobs.validation.report import Validated
from hanse.kind import Emit, RoleContext
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.counting import hidden_auc
from hanse.protocols.secure_aggregation.sums import Approval, Sum, SumSpec, TooFew
from hanse.tasks.base import Metrics


def validate(
    coordinator: CoordinatorContext,
    schema: Schema,
    outputs: Outputs,
    scored: Scored,
    scorers: Sequence[str],
) -> None:
    """Assess the final model, once it has been `scored`, and tell the members the result.

    `scorers` are the members in the sum of those scores. If the coordinator holds the test rows,
    it asks nobody, and only then calls `outputs`.
    """
    job = coordinator.job
    context = coordinator.context
    aggregator = coordinator.aggregator
    test = coordinator.test
    if not job.draws_curves(has_shared_test=bool(test)):
        return
    if test:
        own = OwnFigures(job.task, forecasts.forecast(job.data, schema, test, outputs(test)))
        context.emit(Validated(assessor(job).exactly(own, scored.metrics), is_exact=True))
        published = assessor(job).in_groups(
            AtHand(own), len(test), scored.metrics, context.guards_sweep
        )
        aggregator.tell(Assessed(published), aggregator.names)
    elif scored.on == "test" or not job.pools_folds:  # Folds give better curves of training rows.
        joint = Joint(job, context, aggregator, scorers, f"the model after step {scored.step}")
        if found := joint.assess(scored.rows, scored.metrics, context.emit):
            context.emit(Validated(found))
            aggregator.tell(Assessed(found), scorers)


def assessor(job: Horizontal) -> Assessor:
    return Assessor(job.task, job.validation_settings, job.min_rows)


@dataclass(frozen=True)
class Joint(Figures):
    """The figures of the members' rows. Every sum is over the same members, or is not opened."""

    job: Horizontal
    context: RoleContext
    aggregator: Aggregator
    members: Sequence[str]
    model: str = ""
    """This names the model in the topics of the sums."""

    def assess(self, rows: int, metrics: Metrics, warn: Emit) -> Assessment | None:
        """Assess a model on so many rows. If a member leaves meanwhile, warn and give nothing."""
        try:
            return assessor(self.job).in_groups(self, rows, metrics, self.context.guards_sweep)
        except TooFew as error:
            warn(Warned(f"There are no curves or intervals, since {error}."))
            return None

    def overall(self, with_scores: bool) -> tuple[Overall, Ratio]:
        size, topic = len(Overall._fields), f"the spread of {self.model}"
        total = self.add_up(Spread(with_scores), topic, size + len(Ratio._fields))
        return Overall(*map(float, total[:size])), Ratio(*map(float, total[size:]))

    def are_small(self, edges: list[float], small: Sequence[range]) -> list[bool]:
        request, topic = TryBands(edges, list(self.members)), f"the bands of {self.model}"
        total = self.add_up(request, topic, small_counts.size(small), is_blinded=True)
        return small_counts.are_small(total, small, len(self.members))

    def groups(self, edges: list[float]) -> list[GroupTotals]:
        size = len(GroupTotals._fields)
        total = self.add_up(
            SumGroups(edges), f"the groups of {self.model}", size * (len(edges) + 1)
        )
        return [
            GroupTotals(*map(float, total[at : at + size])) for at in range(0, len(total), size)
        ]

    def add_up(
        self, request: Message, topic: str, totals: int, is_blinded: bool = False
    ) -> list[Fraction]:
        """Sum so many totals. For a blinded sum, the members first agree on a key."""

        def collect(members: dict[str, Channel], spec: SumSpec, approve: Approval) -> Sum:
            if is_blinded and self.job.protected:
                members = hidden_auc.relay_key(members)
            summation = self.job.sums.summation_unread_by_members(self.context)
            return summation.collect(members, spec, approve)

        everyone = len(self.aggregator.names)
        spec = SumSpec(topic, everyone, everyone, totals=totals)
        total = self.aggregator.sum_of_same(request, spec, self.members, collect)
        self.context.notice(OpenedValidationSum(request, total.totals))
        return total.totals


@dataclass(frozen=True)
class OpenedValidationSum:
    """A sum of validation as the coordinator sees it, for an audit."""

    request: Message
    totals: list[Fraction]
