"""How the coordinator gets a model's score: from its own test rows, or as a sum over members."""

from collections.abc import Sequence
from dataclasses import replace

from hanse import evaluation
from hanse.aggregation.request import SumRequest
from hanse.data.schema import Examples
from hanse.evaluation import joint_scores
from hanse.events import Scored
from hanse.jobs.horizontal.algorithms.fedavg.coordinator.handover import Handover
from hanse.jobs.horizontal.algorithms.fedavg.messages import model_name
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import RoundPipeline
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.final_score import collect_padded, pads_scores
from hanse.jobs.same_columns.joint_statistics import JointStatistics
from hanse.jobs.same_columns.spending import GAUGE, Spending
from hanse.models.learner import Weights
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec
from hanse.tasks.base import Tally


class Scoreboard:
    """Works out each score of a run, and reports it."""

    def __init__(
        self,
        pipeline: RoundPipeline,
        coordinator: CoordinatorContext,
        statistics: JointStatistics,
        has_test_rows: bool,
    ) -> None:
        self._pipeline = pipeline
        self._job = pipeline.job
        self._context = pipeline.context
        self._aggregator = coordinator.aggregator
        self._spending = coordinator.spending
        self._schema = statistics.schema
        self._member_rows = statistics.test_rows or statistics.rows
        self._is_held_out = has_test_rows or bool(statistics.test_rows)

    def blank(self, final: bool = False) -> Summand:
        """Give a summand of the size of a member's score."""
        return joint_scores.blank(self._schema.task, bool(self._job.data.weight), final)

    def score_here(self, step: int, weights: Weights, test: Examples) -> Scored:
        scores = evaluation.score_model(self._schema, self._pipeline.learner, weights, [test])
        return self._report(step, scores, len(test))

    def read_round(self, step: int, tally: Tally) -> None:
        """Report the members' score of a round's model, which came with their next updates."""
        self._report(step, *joint_scores.of_round(self._schema, tally))

    def score_at_members(self, handover: Handover) -> tuple[Scored, list[str]]:
        """Have the members score the final model. Also give those that did, and so have it."""
        aggregator = self._aggregator
        final = handover.final
        everyone = len(aggregator.names)
        spec = SumSpec(model_name(final.basis), everyone, everyone)
        spec = aggregator.fitted_to(spec, everyone - len(aggregator.excluded))
        request = SumRequest(handover.for_scoring(), spec, model_digest=final.model.digest)
        if self._spending:
            return self._score_with_noise(final.step, request, self._spending)
        return self._score_exactly(final.step, request)

    def _score_with_noise(
        self, step: int, request: SumRequest, spending: Spending
    ) -> tuple[Scored, list[str]]:
        assert self._job.privacy
        spec = replace(request.spec, totals=evaluation.coarse_size(self._schema)).beside(GAUGE)
        total = self._aggregator.sum(replace(request, spec=spec))
        counts, noise = spending.read("scores", total, 1)
        units = self._member_rows if self._job.privacy.unit == "row" else len(total.parties)
        margin = evaluation.noise_margin(self._schema, counts, noise, units)
        scores = evaluation.noisy_score(self._schema, counts)
        swamped = evaluation.swamped(self._schema, counts, noise, units)
        return self._report(step, scores, self._member_rows, margin, swamped), total.parties

    def _score_exactly(self, step: int, request: SumRequest) -> tuple[Scored, list[str]]:
        spec = request.spec.beside(self.blank(final=True))
        collect = None
        if pads_scores(self._job):
            collect = collect_padded(self._job.sums.summation_unread_by_members(self._context))
        total = self._aggregator.sum(replace(request, spec=spec, collect=collect))
        self._context.notice(total)
        scores, rows = joint_scores.of_final(self._schema, total)
        return self._report(step, scores, rows), total.parties

    def _report(
        self,
        step: int,
        scores: dict[str, float],
        rows: int | None,
        noise: float = 0,
        swamped: Sequence[str] = (),
    ) -> Scored:
        if rows is None:
            rows = self._member_rows
        scored = Scored(
            step, scores, rows, "test" if self._is_held_out else "training", noise, [*swamped]
        )
        self._context.emit(scored)
        return scored
