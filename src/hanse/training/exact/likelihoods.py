"""The likelihood of some rows under a linear model, with its first and second derivatives.

All three add up over parties, which is all that a joint fit needs (GLORE, Wu et al., 2012).
Coefficients are outputs x inputs, and are laid out flat in that order.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Array, Doubles, Integers, slices
from hanse.data.spill import Spill, Vector

_ENTRIES_AT_ONCE = 2**17  # A stretch of inputs of this size stays in the processor's cache.
_FEWEST_ROWS_AT_ONCE = 512
_ENTRIES_IN_A_BAND = 2**22
_MOST_MARGIN = 60  # A step that overshoots is then still finite, and can be halved.


class InputSource(Protocol):
    """Gives some rows as inputs x rows: all of their inputs, or some."""

    def __call__(self, rows: slice, which: slice = ..., /) -> Doubles: ...


@dataclass(frozen=True)
class Sample:
    """Holds one party's rows. Their inputs are written out a stretch at a time."""

    inputs: InputSource
    width: int
    targets: Array
    weights: Doubles
    clusters: Integers | None = None
    """This numbers the rows' ids in rising order, if some id has several rows."""
    may_use_disk: bool = False

    def stretches(self, length: int | None = None) -> list[slice]:
        """Cut the rows, or else `length` items, into stretches that fit the processor's cache."""
        size = max(_ENTRIES_AT_ONCE // max(self.width, 1), _FEWEST_ROWS_AT_ONCE)
        return slices(len(self.weights) if length is None else length, size)

    def bands(self) -> list[slice]:
        """Cut the inputs into bands, each of which can be held for all rows."""
        return slices(self.width, _ENTRIES_IN_A_BAND // len(self.weights))


@dataclass(frozen=True)
class Evaluation:
    """Holds minus the log likelihood at some coefficients, and its derivatives by those."""

    loss: float
    gradient: Doubles
    hessian: Doubles

    def __add__(self, other: "Evaluation") -> "Evaluation":
        return Evaluation(
            self.loss + other.loss, self.gradient + other.gradient, self.hessian + other.hessian
        )


class Likelihood(ABC):
    """A family of models, such as logistic regression, gives the loss of rows and its slopes."""

    ratio_name: str | None = None
    """This is what the exponential of a coefficient is called, if it has a meaning."""
    has_intercept = True
    has_dispersion = False
    """The errors have a variance of their own, which is estimated from the residuals."""
    loss_of_one_error = -np.inf
    """A row whose true outcome is not the likeliest has at least this loss."""

    @abstractmethod
    def evaluate(self, sample: Sample, coefficients: Doubles) -> Evaluation: ...

    @abstractmethod
    def scores(self, sample: Sample, coefficients: Doubles) -> Iterator[Doubles]:
        """Yield each row's part of the gradient, as coefficients x rows, a stretch at a time."""

    def score_products(self, sample: Sample, coefficients: Doubles) -> Doubles:
        """Sum the outer products of each cluster's scores: the middle of the robust sandwich."""
        total = np.zeros((coefficients.size, coefficients.size))
        clusters = sample.clusters
        unfinished = np.zeros(coefficients.size)
        done = 0
        for scores in self.scores(sample, coefficients):
            if clusters is not None:
                own = clusters[done : done + scores.shape[1]]
                done += len(own)
                scores = np.add.reduceat(scores, np.flatnonzero(np.diff(own, prepend=-1)), axis=1)
                scores[:, 0] += unfinished
                if done < len(clusters) and clusters[done] == own[-1]:
                    unfinished = scores[:, -1]  # The last cluster goes on in the next stretch.
                    scores = scores[:, :-1]
                else:
                    unfinished = np.zeros_like(unfinished)
            total += scores @ scores.T
        return total


class Glm(Likelihood):
    """A generalised linear model, in which each row has a likelihood of its own."""

    @abstractmethod
    def of_rows(self, margins: Doubles, targets: Array) -> tuple[Doubles, Doubles, Doubles]:
        """Give each row's loss, slopes by the margins, and second derivatives.

        Margins and slopes are outputs x rows. The second derivatives are a row for each pair of
        outputs, as `numpy.triu_indices` orders those.
        """

    def evaluate(self, sample: Sample, coefficients: Doubles) -> Evaluation:
        outputs, width = coefficients.shape
        loss = 0.0
        gradient = np.zeros((outputs, width))
        blocks = np.zeros((outputs, outputs, width, width))
        down, across = np.triu_indices(outputs)
        for rows in sample.stretches():
            inputs = sample.inputs(rows)
            weights = sample.weights[rows]
            losses, slopes, curvatures = self.of_rows(coefficients @ inputs, sample.targets[rows])
            loss += float(losses @ weights)
            gradient += (slopes * weights) @ inputs.T
            for first, second, curvature in zip(down, across, curvatures, strict=True):
                # Off the diagonal no curvature is positive. A root lets BLAS use the symmetry.
                scaled = inputs * np.sqrt(np.abs(curvature) * weights)
                blocks[first, second] += (1 if first == second else -1) * (scaled @ scaled.T)
        blocks[across, down] = blocks[down, across]
        hessian = blocks.transpose(0, 2, 1, 3).reshape(gradient.size, gradient.size)
        return Evaluation(loss, gradient.ravel(), hessian)

    def scores(self, sample: Sample, coefficients: Doubles) -> Iterator[Doubles]:
        for rows in sample.stretches():
            inputs = sample.inputs(rows)
            _, slopes, _ = self.of_rows(coefficients @ inputs, sample.targets[rows])
            weighted = slopes * sample.weights[rows]
            yield (weighted[:, None] * inputs).reshape(coefficients.size, -1)


class Gaussian(Glm):
    """Errors are normal with one variance, so the fit is that of least squares."""

    has_dispersion = True

    def of_rows(self, margins: Doubles, targets: Array) -> tuple[Doubles, Doubles, Doubles]:
        errors = margins - targets
        return errors[0] ** 2 / 2, errors, np.ones_like(errors)


class Logit(Glm):
    """Logistic regression, or with more classes softmax. The first class has a margin of zero."""

    ratio_name = "odds_ratio"
    loss_of_one_error = np.log(2)

    def of_rows(self, margins: Doubles, targets: Array) -> tuple[Doubles, Doubles, Doubles]:
        top = np.maximum(margins.max(axis=0), 0)
        odds = np.exp(margins - top)
        first = np.exp(-top)
        total = first + odds.sum(axis=0)
        chances = odds / total
        is_true = targets == np.arange(1, len(margins) + 1)[:, None]
        losses = top + np.log(total) - (margins * is_true).sum(axis=0)
        if len(margins) == 1:  # This form keeps its digits where a chance is near one.
            return losses, chances - is_true, chances * first / total
        down, across = np.triu_indices(len(margins))
        return (
            losses,
            chances - is_true,
            chances[down] * ((down == across)[:, None] - chances[across]),
        )


class Poisson(Glm):
    """Counts, whose targets are the count and the exposure."""

    ratio_name = "rate_ratio"

    def of_rows(self, margins: Doubles, targets: Array) -> tuple[Doubles, Doubles, Doubles]:
        counts, exposures = targets.T
        expected = np.exp(np.minimum(margins + np.log(exposures), _MOST_MARGIN))
        return scipy.special.kl_div(counts, expected[0]), expected - counts, expected


class Cox(Likelihood):
    """Cox's partial likelihood of one stratum, with Efron's (1977) rule for tied events.

    Targets are whether a row had the event, and its time. Of d events at one time, the k-th is held
    against all rows still at risk, less k / d of each of those d.
    """

    ratio_name = "hazard_ratio"
    has_intercept = False
    loss_of_one_error = np.log(2)

    def evaluate(self, sample: Sample, coefficients: Doubles) -> Evaluation:
        sets = _RiskSets(sample, coefficients[0])
        loss = sets.event_weights @ np.log(sets.sizes) - sets.of_events @ sets.margins
        spill = Spill(sample.may_use_disk)
        roots = np.sqrt(sets.event_weights)
        means: list[Vector] = []
        for band in sample.bands():
            means += map(spill.keep, sets.means(sets.inputs(band)) * roots)
        gradient = np.zeros(sample.width)
        hessian = np.zeros((sample.width, sample.width))
        for events in sample.stretches(len(roots)):
            some = np.array([one[events] for one in means])
            hessian -= some @ some.T
        expected = sets.unsorted(sets.expected)
        residuals = expected - sets.unsorted(sets.of_events)
        for rows in sample.stretches():
            inputs = sample.inputs(rows) - sets.centre
            gradient += inputs @ residuals[rows]
            scaled = inputs * np.sqrt(expected[rows].clip(min=0))
            hessian += scaled @ scaled.T
        return Evaluation(float(loss), gradient, hessian)

    def scores(self, sample: Sample, coefficients: Doubles) -> Iterator[Doubles]:
        """A row's score is how its inputs differ from the means of the risk sets that it is in."""
        sets = _RiskSets(sample, coefficients[0])
        spill = Spill(sample.may_use_disk)
        scores: list[Vector] = []
        for band in sample.bands():
            scores += map(spill.keep, sets.unsorted(sets.scores(sets.inputs(band))))
        return (np.array([one[rows] for one in scores]) for rows in sample.stretches())


class _RiskSets:
    """Holds a stratum's rows, from the latest time to the earliest, and each event's risk set.

    With r a row's weight times e^margin, the k-th of d tied events has a set whose `sizes` entry is
    (r of all at risk) - k / d (r of those d), where k / d is `_gone`.
    """

    def __init__(self, sample: Sample, coefficients: Doubles) -> None:
        self._sample = sample
        self._order = np.argsort(-sample.targets[:, 1], kind="stable")
        has_event, times = sample.targets[self._order].T
        weights = sample.weights[self._order]
        margins = np.empty(len(weights))
        # A shift changes nothing within a stratum, and keeps the margins of a distant one small.
        self.centre = np.zeros((sample.width, 1))
        for rows in sample.stretches():
            inputs = sample.inputs(rows)
            self.centre += inputs.sum(axis=1, keepdims=True) / len(weights)
            margins[rows] = coefficients @ inputs
        margins -= coefficients @ self.centre
        self.margins = margins[self._order].clip(-_MOST_MARGIN, _MOST_MARGIN)
        self.of_events = weights * has_event
        self._risks = weights * np.exp(self.margins)
        self._is_event = has_event == 1

        is_first = np.diff(times, prepend=np.inf) != 0
        self._starts = np.flatnonzero(is_first)
        self.time_of_row = is_first.cumsum() - 1
        self._time_of_event = self.time_of_row[self._is_event]
        self.tied = np.bincount(self._time_of_event, minlength=len(self._starts))
        ties = self.tied[self._time_of_event]
        before = (self.tied.cumsum() - self.tied)[self._time_of_event]
        self._gone = (np.arange(len(ties)) - before) / ties
        self.event_weights = (
            np.add.reduceat(self.of_events, self._starts)[self._time_of_event] / ties
        )
        """Each event counts with the mean weight of those that it is tied with."""
        self.sizes = self._over_risk_sets(self._risks)
        self.hazards = self.event_weights / self.sizes
        self.expected = self.while_at_risk(self.hazards)
        """This is the number of events that each row is expected to have had."""

    def inputs(self, band: slice) -> Doubles:
        """Give some inputs of all rows, centred and sorted."""
        return self._sample.inputs(slice(None), band)[:, self._order] - self.centre[band]

    def unsorted(self, of_rows: Doubles) -> Doubles:
        """Put figures of the rows, along the last axis, back in the sample's order."""
        in_order = np.empty(of_rows.shape)
        in_order[..., self._order] = of_rows
        return in_order

    def means(self, inputs: Doubles) -> Doubles:
        """Give the mean of some inputs over each event's risk set."""
        return self._over_risk_sets(inputs * self._risks) / self.sizes

    def scores(self, inputs: Doubles) -> Doubles:
        means = self.means(inputs)
        at_own_event = self.by_time(means) / np.maximum(self.tied, 1)
        scores = inputs * self.expected - self.while_at_risk(means * self.hazards)
        scores -= (inputs - at_own_event[:, self.time_of_row]) * self.of_events
        return scores

    def by_time(self, of_events: Doubles) -> Doubles:
        """Add up figures of the events, along the last axis, for each distinct time."""
        of_rows = np.zeros((*of_events.shape[:-1], len(self._risks)))
        of_rows[..., self._is_event] = of_events
        return np.add.reduceat(of_rows, self._starts, axis=-1)

    def while_at_risk(self, of_events: Doubles) -> Doubles:
        """Give each row its risk, times the sum of figures over the risk sets that it is in."""
        up_to = self.by_time(of_events)[..., ::-1].cumsum(axis=-1)[..., ::-1]
        left = self.by_time(of_events * self._gone)[..., self.time_of_row] * self._is_event
        return np.asarray(self._risks * (up_to[..., self.time_of_row] - left))

    def _over_risk_sets(self, of_rows: Doubles) -> Doubles:
        """Add up figures of the rows over each event's risk set, by Efron's rule."""
        at_risk = np.add.reduceat(of_rows, self._starts, axis=-1).cumsum(axis=-1)
        failing = np.add.reduceat(of_rows * self._is_event, self._starts, axis=-1)
        times = self._time_of_event
        return np.asarray(at_risk[..., times] - self._gone * failing[..., times])


_OF_TASK: dict[str, Likelihood] = {
    "regression": Gaussian(),
    "binary": Logit(),
    "multiclass": Logit(),
    "count": Poisson(),
    "survival": Cox(),
}


def of_task(name: str) -> Likelihood:
    return _OF_TASK[name]
