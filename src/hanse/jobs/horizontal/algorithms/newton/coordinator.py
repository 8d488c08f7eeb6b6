"""The coordinator's side of an exact fit. `protocol` describes the steps."""

import time
from collections.abc import Sequence
from math import prod

import numpy as np

from hanse import evaluation
from hanse.aggregation.aggregator import Ready
from hanse.core.arrays import Doubles, Floats
from hanse.core.errors import InputError, RunError
from hanse.data.schema import Category, Schema
from hanse.events import Began, Stepped
from hanse.jobs import bookkeeping
from hanse.jobs.horizontal import final_score
from hanse.jobs.horizontal.algorithms.newton import optimum, report
from hanse.jobs.horizontal.algorithms.newton.protocol import (
    ATTEMPTS,
    Concluded,
    CountOutline,
    Evaluate,
    Fitted,
    MultiplyScores,
    Terms,
    check_size,
    fewest_in_a_term,
    keep,
    penalty,
    rows_per_coefficient,
)
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import Greeting
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.validation.coordinator import validate
from hanse.jobs.horizontal.verification.setup import vouch
from hanse.kind import Emit
from hanse.models.linear import LinearLearner
from hanse.preparation import labels
from hanse.protocols.secure_aggregation import symmetric
from hanse.protocols.secure_aggregation.sums import Receipt, Section
from hanse.training import model_file
from hanse.training.exact import coefficients, newton, pooled
from hanse.training.exact.design import Design, OpenedStep, Outline
from hanse.training.exact.likelihoods import Evaluation


def lead(coordinator: CoordinatorContext) -> None:
    """Play the coordinator, once the data has been measured."""
    job, aggregator = coordinator.job, coordinator.aggregator
    schema = coordinator.statistics.schema
    labels.announce(schema, coordinator.context.emit)
    aggregator.ask(Greeting(coordinator.statistics), Ready)
    with bookkeeping.kept(coordinator.context, job) as booking:
        fitter = _Fitter(coordinator, booking.emit)
        estimates = fitter.estimates()
        learner = LinearLearner(model_file.problem(schema))
        weights = learner.restore(
            estimates.design.stored(estimates.fit.coefficients, estimates.outline)
        )
        estimated = report.estimated(job, estimates)
        keep(coordinator.context, job, schema, weights, estimated)
        shown = fitter.proof(estimates.fit, weights.parameters)
        aggregator.ask(Fitted(weights.parameters, estimated, shown), Ready)
        scored = final_score.collect(coordinator, learner, weights, estimated.steps)
        coordinator.context.emit(scored)
        outputs = evaluation.outputs_for_rows(schema, learner, weights)
        validate(coordinator, schema, outputs, scored, aggregator.names)
        aggregator.ask(Concluded(scored), Ready)


class _Fitter:
    """The coordinator's side of steps 1 to 3."""

    def __init__(self, coordinator: CoordinatorContext, emit: Emit) -> None:
        self._coordinator = coordinator
        self._emit = emit
        self._statistics = statistics = coordinator.statistics
        self._fewest = fewest_in_a_term(coordinator.job)
        schema = statistics.schema
        total = coordinator.aggregate(CountOutline(), totals=sum(Outline.sizes(schema)))
        self._outline = Outline.unflattened(schema, list(map(float, total.totals)))
        self._design = Design.of(schema, self._outline, self._fewest)
        self._size = prod(self._design.shape)
        check_size(self._design, self._outline.rows, rows_per_coefficient(coordinator.job))
        # A standardised input adds about one to the trace for each row, or for each event counted.
        self._trace = self._size * max(self._outline.rows, self._outline.outcomes[0])
        self._steps = 0
        self._receipt: Receipt | None = None

    def estimates(self) -> coefficients.Estimates:
        coordinator = self._coordinator
        design = self._design
        outline = self._outline
        most_steps = coordinator.job.training.rounds
        mean_weight = self._statistics.mean_weight
        if not design.first_term and not outline.outcomes[-1]:
            raise InputError("No training row has the event, so there is nothing to learn.")
        coordinator.aggregator.ask(Terms(list(design.terms)), Ready)
        self._emit(Began("Fitting"))
        problem = pooled.problem(
            design, outline, self._evaluate, penalty(coordinator.job) / mean_weight
        )
        fit = newton.fit(problem, most_steps)
        if design.likelihood.has_dispersion:
            self._trace *= max(2 * fit.loss / outline.rows, 1e-30)
        sections = optimum.sections(design) if coordinator.job.protection.verifies else []
        figures = sum(len(section.totals) for section in sections)
        _, products = self._sum(MultiplyScores, fit.coefficients, figures, sections)
        reference = _reference_class(coordinator.job, design.schema)
        return coefficients.Estimates(
            design, outline, fit, products, self._fewest, mean_weight, reference
        )

    def proof(self, fit: newton.Fit, parameters: Floats) -> optimum.Optimum | None:
        """Give what shows that the fit is the optimum. Short of it, the gradient is no zero."""
        if not (self._receipt and fit.has_settled):
            return None
        design, coordinator = self._design, self._coordinator
        is_penalised = fit.separated | (fit.penalises_all & ~design.is_intercept())
        return optimum.Optimum(
            self._receipt,
            coordinator.last_topic,
            list(fit.aliased),
            np.flatnonzero(is_penalised).tolist(),
            design.blanks(self._outline),
            vouch(coordinator.context, optimum.result(parameters)),
        )

    def _evaluate(self, at: Doubles) -> Evaluation:
        started = time.perf_counter()
        (loss, *gradient), hessian = self._sum(Evaluate, at, figures=1 + self._size)
        self._steps += 1
        seconds = time.perf_counter() - started
        members = len(self._coordinator.aggregator.names)
        self._emit(Stepped(self._steps, seconds, members, loss / self._outline.rows))
        found = Evaluation(loss, np.array(gradient), hessian)
        self._coordinator.context.notice(OpenedStep(self._design, at, found))
        return found

    def _sum(
        self,
        request: type[Evaluate | MultiplyScores],
        at: Doubles,
        figures: int,
        sections: Sequence[Section] = (),
    ) -> tuple[list[float], Doubles]:
        """Take a sum of so many figures, and then of a matrix over the coefficients."""
        for attempt in range(1, ATTEMPTS + 1):
            unit = symmetric.unit_for(self._trace)
            size = figures + symmetric.size(self._size)
            model = optimum.digest(self._design, at)
            total = self._coordinator.aggregate(
                request(at, unit), totals=size, sections=sections, model=model
            )
            totals, self._receipt = total.totals, total.receipt
            self._trace = max(symmetric.trace(totals[figures:], unit), unit)
            # A perfect fit leaves scores of nearly zero, which no unit is fine enough for.
            is_next_to_zero = attempt == ATTEMPTS and self._trace < 1
            if symmetric.fits(totals[figures:]) or is_next_to_zero:
                matrix = symmetric.unpacked(totals[figures:], self._size, unit)
                return list(map(float, totals[:figures])), matrix
        raise RunError("The members' Hessians do not add up: one of them has sent wrong figures.")


def _reference_class(job: Horizontal, schema: Schema) -> int:
    """Of several classes, the reference is the first that the job lists, or the first in order."""
    if isinstance(schema.label, Category) and job.task.has_output_per_class:
        first = (job.data.declared(schema.label.name) or schema.label.values)[0]
        return int(schema.label.look_up([first])[0])
    return 0
