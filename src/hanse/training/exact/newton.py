"""Newton's method for a likelihood that is evaluated elsewhere, such as by a secure sum.

An input that earlier ones determine is *aliased*, and its coefficient stays at zero. Where some
inputs *separate* the outcomes, the likelihood has no optimum. The fit then begins again, with a
penalty on just those coefficients. If every row is predicted perfectly, all coefficients get it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Array, Doubles
from hanse.training.exact.likelihoods import Evaluation

SEPARATION_PENALTY = 1.0
"""This is scikit-learn's default, which is a prior of unit variance."""

# The *decrement* is the squared length of a step, in standard errors of the coefficients.
_SETTLED = 1e-13
_ALIASED = 1e-11  # A variance that is a smaller share of the Hessian's trace is only rounding.
_IN_THE_MIX = 1e-4  # An input that makes a smaller part of an aliased one goes unmentioned.
_ROUNDING = 1e-11  # A loss that rises by a smaller share than this has only been rounded.
# These two tell separation from convergence. Under separation each step goes as far as the last,
# and the decrement falls only by a factor of e. Near an optimum, it is squared in each step.
_CREEPING = 1e-4
_SLOW_FALL = 0.1
# A coefficient counts as separating if its part of a step is at least such a share of the largest.
_INVOLVED = 1e-3
_PROMINENT = 0.25  # This takes the place of `_INVOLVED` where every row is predicted perfectly.


@dataclass(frozen=True)
class PenalisedLikelihood:
    """A penalised likelihood to minimise. All vectors are over the flat coefficients."""

    evaluate: Callable[[Doubles], Evaluation]
    start: Doubles
    penalty: Doubles
    """With d the coefficients less `centre`, the loss gains d^T penalty d / 2."""
    is_intercept: Array
    centre: Doubles | float = 0.0
    rows_with_dispersion: float | None = None
    """This is the number of rows, if the errors' variance is estimated, as 2 * loss / rows."""
    loss_of_one_error: float = -inf
    """A lower loss than this shows that every row is predicted rightly."""


@dataclass(frozen=True)
class Fit:
    """Holds the coefficients that a fit has reached."""

    coefficients: Doubles
    loss: float
    """This is without the penalty."""
    curvature: Doubles
    """This is the Hessian of the penalised loss."""
    aliased: dict[int, list[int]]
    """Each key is a coefficient left at zero, since the inputs in its list determine its own."""
    separated: Array
    """These coefficients ran away, and so have a penalty."""
    penalises_all: bool
    steps: int
    has_settled: bool

    @property
    def is_free(self) -> Array:
        return ~np.isin(np.arange(len(self.coefficients)), list(self.aliased))

    def inverse_curvature(self) -> Doubles:
        """Invert the curvature among the free coefficients, and leave zeros for the others."""
        return _solved(self.curvature, np.eye(len(self.curvature)), self.is_free)


def fit(problem: PenalisedLikelihood, most_steps: int) -> Fit:
    """Minimise the problem, with at most so many evaluations."""
    return _Descent(problem, most_steps).run()


@dataclass(frozen=True)
class _RunningAway:
    """The marked coefficients grow without end, so the fit must begin again with a penalty."""

    coefficients: Array


@dataclass
class _Descent:
    """Holds the state of one fit, which begins again whenever it finds separation."""

    problem: PenalisedLikelihood
    most_steps: int
    steps: int = 0
    _separated: Array = field(init=False)
    _penalises_all: bool = False

    def run(self) -> Fit:
        problem = self.problem
        self._separated = np.zeros(len(problem.start), bool)
        first = self._evaluate(problem.start)
        aliased = _aliased(first.hessian + problem.penalty)
        while True:
            found = self._descend(first, aliased)
            if isinstance(found, Fit):
                return found
            self._separated |= found.coefficients

    def _descend(self, first: Evaluation, aliased: dict[int, list[int]]) -> Fit | _RunningAway:
        """Go down from the start, until the optimum is reached or is seen not to exist."""
        problem = self.problem
        is_free = ~np.isin(np.arange(len(problem.start)), list(aliased))
        coefficients = problem.start
        at = first
        history: list[tuple[float, float]] = []  # Each step has a decrement and a squared length.
        while True:
            here = self._penalised(at, coefficients)
            step = _solved(here.hessian, here.gradient, is_free)
            decrement = float(step @ here.gradient)
            has_settled = decrement <= _SETTLED * self._dispersion(at)
            if has_settled or self.steps >= self.most_steps:
                # A last step needs no evaluation, where it is known to be short.
                is_short = decrement < self._dispersion(at)
                return Fit(
                    coefficients=coefficients - step if is_short else coefficients,
                    loss=at.loss - decrement / 2 if has_settled else at.loss,
                    curvature=here.hessian,
                    aliased=aliased,
                    separated=self._separated & is_free,
                    penalises_all=self._penalises_all,
                    steps=self.steps,
                    has_settled=has_settled,
                )
            has_penalty = problem.penalty.any() or self._penalises_all
            if at.loss < problem.loss_of_one_error and not has_penalty:
                self._penalises_all = True
                return self._running_away(coefficients - problem.start, first, _PROMINENT)
            history.append((decrement, float(step @ first.hessian @ step)))
            if _creeps(history):
                running = self._running_away(step, first, _INVOLVED)
                if running.coefficients.any():
                    return running
            coefficients, at = self._line_search(coefficients, at, step)

    def _line_search(
        self, coefficients: Doubles, at: Evaluation, step: Doubles
    ) -> tuple[Doubles, Evaluation]:
        """Halve a step until it lowers the loss, or until no evaluation is left."""
        before = self._penalised(at, coefficients).loss
        while self.steps < self.most_steps:
            reached = self._evaluate(coefficients - step)
            after = self._penalised(reached, coefficients - step).loss
            if after <= before + _ROUNDING * (abs(before) + 1):
                return coefficients - step, reached
            step = step / 2
        return coefficients, at

    def _running_away(self, step: Doubles, first: Evaluation, share: float) -> _RunningAway:
        """Mark the unpenalised coefficients that a step moves by `share` of its largest move."""
        problem = self.problem
        sizes = np.abs(step) * np.sqrt(np.diag(first.hessian).clip(min=0))
        is_running = sizes >= share * sizes.max()
        is_running &= ~self._separated & (np.diag(problem.penalty) == 0)
        slopes = is_running & ~problem.is_intercept
        # An intercept runs away alone where a class has no row at all.
        return _RunningAway(slopes if slopes.any() else is_running)

    def _evaluate(self, coefficients: Doubles) -> Evaluation:
        self.steps += 1
        return self.problem.evaluate(coefficients)

    def _penalised(self, at: Evaluation, coefficients: Doubles) -> Evaluation:
        is_penalised = self._separated | (self._penalises_all & ~self.problem.is_intercept)
        penalty = self.problem.penalty + np.diag(SEPARATION_PENALTY * is_penalised)
        distance = coefficients - self.problem.centre
        slope = penalty @ distance
        return at + Evaluation(float(distance @ slope) / 2, slope, penalty)

    def _dispersion(self, at: Evaluation) -> float:
        rows = self.problem.rows_with_dispersion
        return max(2 * at.loss / rows, 1e-10) if rows else 1.0


def _creeps(history: list[tuple[float, float]]) -> bool:
    """Say whether the last steps have gained next to nothing, and yet have not got shorter."""
    decrements, lengths = np.array(history[-3:]).T
    if len(history) < 3 or decrements[-1] > _CREEPING:
        return False
    falls_slowly = (decrements[1:] > _SLOW_FALL * decrements[:-1]).all()
    return bool(falls_slowly and (lengths[1:] > lengths[:-1] / 2).all())


def _solved(hessian: Doubles, right: Doubles, is_free: Array) -> Doubles:
    """Solve among the free coefficients, with the Hessian scaled to a diagonal of ones."""
    among_free = hessian[np.ix_(is_free, is_free)]
    scales = np.sqrt(np.diag(among_free).clip(min=np.finfo(float).tiny))
    scaled = among_free / np.outer(scales, scales)
    # Where rows are fitted perfectly, rounding can leave the Hessian just short of full rank.
    scaled[np.diag_indices(len(scaled))] += len(scaled) * np.finfo(float).eps
    solution = np.zeros_like(right)
    # The transposes scale the rows, whether `right` is a vector or a matrix.
    scaled_right = (right[is_free].T / scales).T
    solution[is_free] = (np.linalg.solve(scaled, scaled_right).T / scales).T
    return solution


def _aliased(hessian: Doubles) -> dict[int, list[int]]:
    """Find the inputs that earlier ones determine, by a Cholesky factorisation that skips them."""
    variances = np.diag(hessian)
    lower = np.zeros_like(hessian)
    least = _ALIASED * variances.sum()
    kept: list[int] = []
    aliased: dict[int, list[int]] = {}
    for at, variance in enumerate(variances):
        left = hessian[at:, at] - lower[at:, :at] @ lower[at, :at]
        if variance <= least:  # The input itself never varies.
            aliased[at] = []
        elif left[0] <= least:
            factor = lower[np.ix_(kept, kept)]
            mix = scipy.linalg.solve_triangular(factor.T, lower[at, kept])
            is_involved = np.abs(mix) * np.sqrt(variances[kept] / variance) > _IN_THE_MIX
            aliased[at] = np.array(kept)[is_involved].tolist()
        else:
            lower[at:, at] = left / np.sqrt(left[0])
            kept.append(at)
    return aliased
