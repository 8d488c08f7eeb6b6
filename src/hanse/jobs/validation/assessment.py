"""Turning the figures of some rows into intervals, groups, thresholds and curves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt
from statistics import NormalDist
from typing import Annotated

import msgspec
import numpy as np

from hanse import tasks
from hanse.core.scaling import expit
from hanse.jobs.validation import figures, forecasts, intervals
from hanse.jobs.validation.figures import GroupTotals, Overall, OwnFigures
from hanse.jobs.validation.forecasts import Ratio
from hanse.jobs.validation.intervals import Interval
from hanse.jobs.validation.settings import FEWEST_ROWS, MOST_GROUPS, Validation
from hanse.tasks import curves
from hanse.tasks.base import Metrics

_FEW = msgspec.Meta(max_length=MOST_GROUPS)


class Group(msgspec.Struct, frozen=True):
    """A calibration group: rows with similar scores, and their mean prediction and outcome."""

    rows: int
    predicted: float
    observed: float
    interval: Interval | None
    """This is the 95% interval of `observed`, if the label has classes."""


class OperatingPoint(msgspec.Struct, frozen=True):
    """How a model does if it calls every row positive whose chance is above `probability`."""

    probability: float
    sensitivity: float
    sensitivity_interval: Interval
    specificity: float
    specificity_interval: Interval


class Assessment(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a model does on some rows. Where they are too few, it has no groups and no thresholds."""

    rows: int
    intervals: Annotated[dict[str, Interval], _FEW]
    groups: Annotated[list[Group], _FEW]
    thresholds: Annotated[list[OperatingPoint], _FEW]
    roc: Annotated[curves.Points, msgspec.Meta(max_length=1000)]
    withheld: bool = False
    """The groups are left out because the run is a point of a sweep, and not for lack of rows."""


class Figures(ABC):
    """Answers the three steps that `figures` describes, from one party's rows or by secure sums."""

    @abstractmethod
    def overall(self, with_scores: bool) -> tuple[Overall, Ratio]: ...

    @abstractmethod
    def are_small(self, edges: list[float], small: Sequence[range]) -> list[bool]:
        """Say whether each count of `OwnFigures.run_counts` lies in its range in `small`."""

    @abstractmethod
    def groups(self, edges: list[float]) -> list[GroupTotals]: ...


@dataclass(frozen=True)
class AtHand(Figures):
    """The figures of rows that this party holds."""

    figures: OwnFigures

    def overall(self, with_scores: bool) -> tuple[Overall, Ratio]:
        return self.figures.overall(with_scores), self.figures.own.ratio

    def are_small(self, edges: list[float], small: Sequence[range]) -> list[bool]:
        counts = self.figures.run_counts(edges)
        return [count in values for count, values in zip(counts, small, strict=True)]

    def groups(self, edges: list[float]) -> list[GroupTotals]:
        return self.figures.groups(edges)


@dataclass(frozen=True)
class Assessor:
    """Assesses models as one job says."""

    task: tasks.Task
    settings: Validation
    min_rows: int

    def in_groups(
        self, source: Figures, rows: int, metrics: Metrics, in_sweep: bool = False
    ) -> Assessment:
        """Assess a model in a few large groups, so that the result may be published.

        `rows` is an upper bound on the number of rows.

        The groups of two points of a sweep could differ by one row, so those get only intervals.
        """
        if in_sweep:
            overall, ratio = source.overall(with_scores=False)
            found = self._assessment(overall, intervals_of(overall, ratio, metrics), [], [])
            return msgspec.structs.replace(found, withheld=True)
        group_rows = self.settings.group_rows
        has_groups = forecasts.has_groups(self.task)
        # A binary model's first two bands are parted by its threshold, so only a third needs the
        # spread of the scores.
        fewest = group_rows if self._threshold is None else 3 * group_rows
        overall, ratio = source.overall(with_scores=has_groups and rows >= fewest)
        edges: list[float] = []
        if has_groups and max(group_rows, 2 * FEWEST_ROWS) <= overall.persons <= overall.rows:
            edges = self._joined(self._bands(overall), source)
        totals = source.groups(edges) if edges else []
        return self._assessment(overall, intervals_of(overall, ratio, metrics), edges, totals)

    def exactly(self, held: OwnFigures, metrics: Metrics) -> Assessment:
        """Give the assessment that the holder of the rows keeps to itself, with an exact ROC."""
        own = held.own
        overall = held.overall()
        count = int(np.clip(len(own) // FEWEST_ROWS, 2, MOST_GROUPS))
        edges = self._with_threshold(np.quantile(own.scores, np.arange(1, count) / count).tolist())
        totals = held.groups(edges) if forecasts.has_groups(self.task) else []
        found = self._assessment(overall, intervals_of(overall, own.ratio, metrics), edges, totals)
        if not found.thresholds:
            return found
        roc = curves.roc(own.scores[:, None], own.observed, own.weights)
        return msgspec.structs.replace(found, roc=roc)

    @property
    def _threshold(self) -> float | None:
        """The score above which a row is called positive, if the task has such a thing."""
        is_binary = forecasts.is_binary(self.task)
        threshold = self.settings.threshold
        return math.log(threshold / (1 - threshold)) if is_binary else None

    def _bands(self, overall: Overall) -> list[float]:
        """Give the edges of as many bands as the ids can fill."""
        count = int(np.clip(overall.persons // self.settings.group_rows, 2, MOST_GROUPS))
        mean = overall.scores / overall.rows
        deviation = sqrt(max(overall.squared_scores / overall.rows - mean**2, 0.0))
        quantiles = (NormalDist().inv_cdf(band / count) for band in range(1, count))
        return self._with_threshold([mean + deviation * one for one in quantiles])

    def _with_threshold(self, edges: list[float]) -> list[float]:
        """Put the threshold in the place of the edge that is nearest to it."""
        threshold = self._threshold
        if threshold is None:
            return sorted(set(edges))
        nearest = min(edges, key=lambda edge: abs(edge - threshold))
        return sorted({*edges} - {nearest} | {threshold})

    def _joined(self, edges: list[float], source: Figures) -> list[float]:
        """Join neighbouring bands until no group is too small, and give the edges that remain.

        The threshold stays an edge if both of its sides are large enough.
        """
        bands = len(edges) + 1
        runs = figures.runs(bands)
        small = figures.small_values(self.task, self.min_rows)
        found = np.reshape(source.are_small(edges, small * len(runs)), (len(runs), -1))
        is_large = dict(zip(runs, np.logical_not(found.any(axis=1)), strict=True))
        sides = [0, bands]
        if self._threshold in edges:
            cut = edges.index(self._threshold) + 1
            if is_large[0, cut] and is_large[cut, bands]:
                sides = [0, cut, bands]
        starts = []
        for first, end in pairwise(sides):
            starts.append(first)
            for cut in range(first + 1, end):
                if is_large[starts[-1], cut] and is_large[cut, end]:
                    starts.append(cut)
        return [edges[start - 1] for start in starts[1:]]

    def _assessment(
        self,
        overall: Overall,
        ranges: dict[str, Interval],
        edges: list[float],
        totals: list[GroupTotals],
    ) -> Assessment:
        groups = [self._group(one) for one in totals if one.weight > 0]
        thresholds = []
        roc: curves.Points = []
        if forecasts.is_binary(self.task) and totals and min(class_rows(overall)) > 0:
            thresholds = _thresholds(overall, edges, totals)
            points = [(1 - one.specificity, one.sensitivity) for one in reversed(thresholds)]
            roc = [(0.0, 0.0), *points, (1.0, 1.0)]
        return Assessment(int(overall.rows), ranges, groups, thresholds, roc)

    def _group(self, totals: GroupTotals) -> Group:
        observed = float(totals.observed / totals.weight)
        rows = intervals.effective_rows(totals.weight, totals.squares)
        interval = intervals.of_share(observed, float(rows)) if self.task.has_classes else None
        return Group(int(totals.rows), float(totals.predicted / totals.weight), observed, interval)


def class_rows(overall: Overall) -> tuple[float, float]:
    """Give the effective numbers of positive and of negative rows."""
    positives = intervals.effective_rows(overall.positives, overall.positive_squares)
    negatives = overall.weight - overall.positives
    return float(positives), float(intervals.effective_rows(negatives, overall.negative_squares))


def _thresholds(
    overall: Overall, edges: list[float], totals: list[GroupTotals]
) -> list[OperatingPoint]:
    positives = np.cumsum([one.observed for one in totals])
    negatives = np.cumsum([one.weight - one.observed for one in totals])
    sensitivities = (1 - positives / positives[-1]).tolist()
    specificities = (negatives / negatives[-1]).tolist()
    positive_rows, negative_rows = class_rows(overall)
    return [
        OperatingPoint(
            round(float(expit(edge)), 12),
            sensitivity,
            intervals.of_share(sensitivity, positive_rows),
            specificity,
            intervals.of_share(specificity, negative_rows),
        )
        for edge, sensitivity, specificity in zip(edges, sensitivities, specificities, strict=False)
    ]


def intervals_of(overall: Overall, ratio: Ratio, metrics: Metrics) -> dict[str, Interval]:
    """Give the interval of each metric that has one."""
    found = {}
    if "auc" in metrics and min(class_rows(overall)) > 0:
        found["auc"] = intervals.of_auc(metrics["auc"], *class_rows(overall))
    if "accuracy" in metrics:
        rows = intervals.effective_rows(overall.weight, overall.squares)
        found["accuracy"] = intervals.of_share(metrics["accuracy"], float(rows))
    if min(ratio.top, ratio.bottom) <= 0:
        return found
    if "deviance" in metrics:
        found["deviance"] = intervals.of_error(metrics["deviance"], ratio.relative_variance)
    elif "rmse" in metrics:  # A root has half the relative deviation.
        found["rmse"] = intervals.of_error(metrics["rmse"], ratio.relative_variance / 4)
    elif 0 < metrics.get("c_index", 0) < 1:
        found["c_index"] = intervals.of_concordance(metrics["c_index"], ratio.relative_variance)
    return found
