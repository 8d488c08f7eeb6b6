"""The final model's joint score, from the test rows of the coordinator or of the members."""

from dataclasses import dataclass, replace
from typing import cast

from hanse import evaluation
from hanse.core.arrays import Doubles
from hanse.data.schema import Examples
from hanse.evaluation import joint_scores
from hanse.events import Scored
from hanse.jobs.horizontal.algorithms.fedavg.disclosure import pads_scores
from hanse.jobs.horizontal.algorithms.trees.own_rows import OwnRows
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import MemberContext, SumReply
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.models.forest import Forest
from hanse.models.learner import Learner, Weights
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation import hidden_auc
from hanse.protocols.secure_aggregation.sums import Approval, Sum, Summand, SumSpec
from hanse.tasks.base import Metrics


class Score(Message, frozen=True):
    """The request for a member's part of the final model's score."""


@dataclass(frozen=True)
class _Given:
    """This stands in for a learner and its weights, where the inputs are the outputs already."""

    def predict(self, weights: Weights, inputs: Doubles) -> Doubles:
        return inputs


LEARNER, WEIGHTS = cast(Learner, _Given()), cast(Weights, None)


def metrics(statistics: JointStatistics, forest: Forest, rows: OwnRows) -> Metrics:
    """Score a model on rows that are all at hand."""
    examples = Examples(forest.margins(rows.columns), rows.targets, rows.weights)
    tally = evaluation.tally(statistics.schema, LEARNER, WEIGHTS, [examples])
    return evaluation.score(statistics.schema, tally)


def collect(coordinator: CoordinatorContext, forest: Forest, test: OwnRows, step: int) -> Scored:
    """Play the coordinator's side. If it has test rows of its own, the members score nothing."""
    job, statistics = coordinator.job, coordinator.statistics
    if len(test):
        return Scored(step, metrics(statistics, forest, test), len(test), "test")

    def collect_padded(members: dict[str, Channel], spec: SumSpec, approve: Approval) -> Sum:
        summation = job.sums.summation(coordinator.context)
        return summation.collect(hidden_auc.relay_key(members), spec, approve)

    everyone = len(coordinator.aggregator.names)
    blank = joint_scores.blank(job.data.task, bool(job.data.weight), final=True)
    spec = SumSpec(f"the model of {step} steps", everyone, everyone).beside(blank)
    padded = collect_padded if pads_scores(job) else None
    total = coordinator.aggregator.sum_of_all(Score(), spec, padded)
    coordinator.context.notice(total)
    scores, _ = joint_scores.of_final(statistics.schema, total)
    rows = statistics.test_rows or statistics.rows
    return Scored(step, scores, rows, "test" if statistics.test_rows else "training")


def contribute(member: MemberContext, forest: Forest, rows: OwnRows) -> SumReply:
    """Play a member's side, on its test rows or, if no member has any, on its training rows."""
    job = member.job
    examples = Examples(forest.margins(rows.columns), rows.targets, rows.weights)
    secret = int(member.data.digest(), 16)
    mean_weight = 1.0 if job.data.weight else None
    scorer = joint_scores.Scorer(
        member.statistics.schema, [examples], job.min_rows, secret, mean_weight
    )
    summand = scorer.of_final(LEARNER, WEIGHTS)
    summation = job.sums.summation(member.context)
    if not joint_scores.has_histogram(job.data.task):
        return SumReply(summand, member.member_count, summation)

    def with_pad(coordinator: Channel, summand: Summand, cohort: int) -> None:
        key = hidden_auc.take_key(coordinator, member.context.identity) if job.protected else None
        summation.contribute(coordinator, joint_scores.padded(summand, key), cohort)

    return SumReply(summand, member.member_count, replace(summation, contribute=with_pad))
