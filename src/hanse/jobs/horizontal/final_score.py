"""The joint score of a finished model, for an algorithm that has every member to its end."""

from collections.abc import Callable
from dataclasses import replace

from hanse import evaluation
from hanse.aggregation.summation import Collect, Summation
from hanse.crypto.identity import Identity
from hanse.data.rows import Rows
from hanse.data.schema import Examples
from hanse.evaluation import joint_scores
from hanse.events import Scored
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import MemberContext, SumReply
from hanse.jobs.horizontal.settings import Horizontal
from hanse.models.learner import Learner, Weights
from hanse.net.channel import Channel
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.counting import hidden_auc
from hanse.protocols.secure_aggregation.sums import Approval, Sum, Summand, SumSpec

Encode = Callable[[Rows], Examples]
"""This takes the place of `Schema.examples`, for a model that reads rows in its own way."""


class Score(Message, frozen=True):
    """The request for a member's part of the final model's score."""


def pads_scores(job: Horizontal) -> bool:
    """Say whether members pad their histograms of the final scores, so that only the AUC shows."""
    return joint_scores.has_histogram(job.data.task) and job.protected and not job.privacy


def collect_padded(summation: Summation) -> Collect:
    """Give the coordinator's side of a sum before which it relays the members' key for pads."""

    def collect(members: dict[str, Channel], spec: SumSpec, approve: Approval) -> Sum:
        return summation.collect(hidden_auc.relay_key(members), spec, approve)

    return collect


def padding(summation: Summation, identity: Identity) -> Summation:
    """Give the sum in which a member first takes that key, and pads its histogram with it."""

    def contribute(coordinator: Channel, summand: Summand, cohort: int) -> None:
        key = hidden_auc.take_key(coordinator, identity)
        summation.contribute(coordinator, joint_scores.padded(summand, key), cohort)

    return replace(summation, contribute=contribute)


def collect(
    coordinator: CoordinatorContext,
    learner: Learner,
    weights: Weights,
    step: int,
    encode: Encode | None = None,
) -> Scored:
    """Play the coordinator's side. If it has test rows of its own, the members score nothing."""
    job, statistics = coordinator.job, coordinator.statistics
    schema = statistics.schema
    if test := coordinator.test:
        metrics = evaluation.score_model(
            schema, learner, weights, [(encode or schema.examples_to_score)(test)]
        )
        return Scored(step, metrics, len(test), "test")

    everyone = len(coordinator.aggregator.names)
    blank = joint_scores.blank(job.data.task, bool(job.data.weight), final=True)
    spec = SumSpec(f"the model of {step} steps", everyone, everyone).beside(blank)
    summation = job.sums.summation(coordinator.context)
    padded = collect_padded(summation) if pads_scores(job) else None
    total = coordinator.aggregator.sum_of_all(Score(), spec, padded)
    coordinator.context.notice(total)
    scores, _ = joint_scores.of_final(schema, total)
    rows = statistics.test_rows or statistics.rows
    return Scored(step, scores, rows, "test" if statistics.test_rows else "training")


def contribute(
    member: MemberContext, learner: Learner, weights: Weights, encode: Encode | None = None
) -> SumReply:
    """Play a member's side, on its test rows or, if no member has any, on its training rows."""
    job = member.job
    data = member.data
    statistics = member.statistics
    rows = data.test if statistics.test_rows else data.train
    scorer = joint_scores.Scorer(
        statistics.schema,
        [(encode or statistics.schema.examples_to_score)(rows)] if rows else [],
        job.min_rows,
        secret=0,  # Only the scores of a round are rounded by a secret.
        mean_weight=statistics.mean_weight if job.data.weight else None,
    )
    summand = scorer.of_final(learner, weights)
    summation = job.sums.summation(member.context)
    if pads_scores(job):
        summation = padding(summation, member.context.identity)
    elif joint_scores.has_histogram(job.data.task):
        summand = joint_scores.padded(summand, key=None)
    return SumReply(summand, member.member_count, summation)
