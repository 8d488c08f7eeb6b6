"""A member's side of an exact fit. `protocol` describes the steps."""

import time
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from math import prod

import numpy as np

from hanse import evaluation
from hanse.aggregation.aggregator import Ready
from hanse.core.arrays import Array, Doubles
from hanse.data.schema import Category
from hanse.events import Began, Trained, Warned
from hanse.jobs import bookkeeping
from hanse.jobs.horizontal import final_score
from hanse.jobs.horizontal.algorithms.newton import optimum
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
from hanse.jobs.horizontal.member import Handlers, MemberContext, MemberSide, SumReply
from hanse.jobs.horizontal.validation.member import Validator
from hanse.jobs.horizontal.verification.setup import Checker
from hanse.ledger.keeping import Post
from hanse.models.learner import Weights
from hanse.models.linear import LinearLearner
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation import symmetric
from hanse.protocols.secure_aggregation.sums import Expected, Section, Summand
from hanse.protocols.secure_aggregation.verification import requests
from hanse.training import model_file
from hanse.training.exact.design import Design, Outline
from hanse.training.exact.likelihoods import Sample

_GRID = 2**80  # A float that is added as it is would keep only 32 bits after the point.
_ROUNDING = 1e-6  # A model is stored in single precision.


class Member(MemberSide):
    """Answers the requests of the fit, each no more often than the job allows."""

    def __init__(self, member: MemberContext) -> None:
        self._member = member
        self._schema = schema = member.statistics.schema
        self._learner = LinearLearner(model_file.problem(schema))
        self._ledger = bookkeeping.copy(member.context, member.job)
        self._validator = Validator(member)
        self._answered = Counter[type[Message]]()
        self._next: Handlers = {CountOutline: self._count}
        self._has_concluded = False
        self._final = np.zeros(0)
        member.announce_rows()
        if test := member.data.test:
            schema.examples_to_score(test)  # A fault in a test row is better found now.

    def handlers(self) -> Handlers:
        return {**self._next, **self._validator.handlers()}

    @property
    def is_finished(self) -> bool:
        return self._has_concluded and self._ledger.complete

    def _count(self, request: CountOutline) -> SumReply:
        member, statistics = self._member, self._member.statistics
        fewest = fewest_in_a_term(member.job)
        own = Outline.of(self._schema, member.data.train, fewest, statistics.mean_weight)
        self._next = {Terms: self._take_terms}
        return self._reply(list(map(_on_grid, own.flat())))

    def _take_terms(self, message: Terms) -> Ready:
        member, columns = self._member, self._schema.columns
        for term in message.terms:
            column = columns[term.column] if term.column < len(columns) else None
            levels = range(len(column.values) + 1) if isinstance(column, Category) else [None]
            member.coordinator.require(column and term.level in levels, "it names no such term")
        self._design = Design(self._schema, message.terms)
        check_size(self._design, member.statistics.rows, rows_per_coefficient(member.job))
        self._sample: Sample = self._design.sample(member.data.train, member.statistics.mean_weight)
        self._next = {Evaluate: self._evaluate, MultiplyScores: self._multiply, Fitted: self._take}
        member.context.emit(Began("Fitting"))
        return Ready()

    def _evaluate(self, request: Evaluate) -> SumReply:
        started = time.perf_counter()
        at = self._checked(request, ATTEMPTS * self._member.job.training.rounds)
        found = self._design.likelihood.evaluate(self._sample, at)
        self._member.context.emit(
            Trained(self._answered[Evaluate], None, time.perf_counter() - started)
        )
        figures = map(_on_grid, [found.loss, *found.gradient.tolist()])
        return self._reply([*figures, *symmetric.packed(found.hessian, request.unit)], at)

    def _multiply(self, request: MultiplyScores) -> SumReply:
        at = self._checked(request, ATTEMPTS)
        products = self._design.likelihood.score_products(self._sample, at)
        totals = symmetric.packed(products, request.unit)
        self._final = request.coefficients
        if not self._member.job.protection.verifies:
            return self._reply(totals, at)
        found = self._design.likelihood.evaluate(self._sample, at)
        figures = map(_on_grid, [*found.gradient.tolist(), float(np.trace(found.hessian))])
        return self._reply([*figures, *totals], at, optimum.sections(self._design))

    def _checked(self, request: Evaluate | MultiplyScores, most_often: int) -> Doubles:
        self._answered[type(request)] += 1
        require = self._member.coordinator.require
        require(self._answered[type(request)] <= most_often, "it takes more steps than the job has")
        is_whole = _is_finite_of_size(request.coefficients, prod(self._design.shape))
        require(is_whole, "its coefficients have another size, or are not finite")
        return request.coefficients.reshape(self._design.shape)

    def _take(self, fitted: Fitted) -> Ready:
        member = self._member
        size = self._learner.sizes()[0]
        is_whole = _is_finite_of_size(fitted.parameters, size) and fitted.estimated.rows
        member.coordinator.require(is_whole, "its model has another size, or is not finite")
        if member.job.protection.verifies:
            self._verify(fitted)
        requests.bind(member.coordinator, "model", fitted)
        self._weights = Weights(fitted.parameters, np.zeros(0))
        if not member.context.is_inline:
            keep(member.context, member.job, self._schema, self._weights, fitted.estimated)
        self._validator.take(
            evaluation.outputs_for_rows(self._schema, self._learner, self._weights)
        )
        self._next = {final_score.Score: self._score, Concluded: self._conclude}
        return Ready()

    def _verify(self, fitted: Fitted) -> None:
        """Hold the model to the coefficients of the last sum, and those to its gradient."""
        member = self._member
        design = self._design
        shown = fitted.optimum
        if not shown:
            has_run_out = self._answered[Evaluate] >= member.job.training.rounds
            member.coordinator.require(has_run_out, "it has stopped short of the optimum")
            text = (
                "The coordinator says that the fit has not settled, so its model is not verified."
            )
            member.context.emit(Warned(text))
            return
        checker, statistics = Checker(member.context), member.statistics
        is_whole = len(self._final) and len(shown.has_blanks) == len(self._schema.columns)
        member.coordinator.require(is_whole, "it has not shown that its model is the optimum")
        own = self._learner.restore(design.stored_for(self._final, shown.has_blanks)).parameters
        try:
            l2 = penalty(member.job) / statistics.mean_weight
            optimum.check(checker, shown, design, self._final, l2, statistics.rows)
            if not np.allclose(fitted.parameters, own, rtol=_ROUNDING, atol=_ROUNDING):
                raise ValueError("its model is not made of the coefficients that it has shown")
        except ValueError as error:
            result = optimum.result(fitted.parameters)
            raise checker.accuse(str(error), result, shown.signature) from None

    def _score(self, request: final_score.Score) -> SumReply:
        self._next = {Concluded: self._conclude}
        return final_score.contribute(self._member, self._learner, self._weights)

    def _conclude(self, message: Concluded) -> Ready:
        self._member.context.emit(message.scored)
        self._has_concluded = True
        self._next = {Post: partial(bookkeeping.countersign, self._member.context, self._ledger)}
        return Ready()

    def _reply(
        self,
        totals: Sequence[Fraction | int],
        at: Doubles | None = None,
        sections: Sequence[Section] = (),
    ) -> SumReply:
        member = self._member
        digest = "" if at is None else optimum.digest(self._design, at)
        expected = Expected(sections=sections)
        summation = member.job.sums.summation(member.context, digest, expected=expected)
        return SumReply(Summand(totals=totals), member.member_count, summation)


def _on_grid(figure: float) -> Fraction:
    return Fraction(round(figure * _GRID), _GRID)


def _is_finite_of_size(vector: Array, size: int) -> bool:
    return len(vector) == size and bool((np.abs(vector) < 1e30).all())
