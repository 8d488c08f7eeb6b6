"""A sample is a set of the label holder's rows, with what it knows of their scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers
from hanse.jobs.validation import assessment, forecasts, intervals
from hanse.jobs.validation.figures import Overall, OwnFigures
from hanse.jobs.validation.forecasts import Forecasts, Ratio
from hanse.jobs.validation.intervals import Interval
from hanse.jobs.vertical.validation import bands
from hanse.tasks import curves
from hanse.tasks.base import LabelSpec, Metrics, ScoredRows, Supervised


class Banded(NamedTuple):
    """This is all that is known of rows whose scores stay hidden."""

    weights: Doubles
    """Each band has rows of this weight in all."""
    observed: Doubles
    """This is each band's weighted total of the label, or of several classes, of right answers."""
    metrics: Mapping[str, float] = {}
    """These were worked out on shares, from more than the bands show."""


@dataclass(frozen=True)
class Sample:
    """These rows have labels, and either each one's margins or only the totals of bands."""

    name: str
    task: Supervised
    targets: Array
    weights: Doubles
    persons: Integers
    """Rows with the same id have the same number here."""
    known: Doubles | Banded
    segments: Integers | None = None

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def is_exact(self) -> bool:
        return not isinstance(self.known, Banded)

    @property
    def margins(self) -> Doubles:
        assert not isinstance(self.known, Banded)
        return self.known

    @cached_property
    def scores(self) -> Doubles:
        return bands.scores_of(self.task, self.margins)

    @cached_property
    def forecasts(self) -> Forecasts:
        """Hidden scores are taken for zero here, so then only the labels and weights are real."""
        margins = self.margins if self.is_exact else np.zeros((len(self), 1))
        part = ScoredRows(margins, self.targets, self.weights)
        return forecasts.of_part(self.task, LabelSpec(), part, self.persons)

    @cached_property
    def overall(self) -> Overall:
        return OwnFigures(self.task, self.forecasts).overall()

    def effective_rows(self, weight: float) -> float:
        """Give Kish's effective number of rows, for a part of the sample that has this weight."""
        return float(weight * self.overall.weight / self.overall.squares)

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            targets=self.targets[rows],
            weights=self.weights[rows],
            persons=self.persons[rows],
            known=self.margins[rows],
            segments=None,
        )

    def banded(self, edges: list[float]) -> Banded:
        """Give the bands' totals. Those of hidden scores were opened for these very edges."""
        if isinstance(self.known, Banded):
            return self.known
        observed = bands.totals(edges, self.scores, self.weights * self.forecasts.observed)
        return Banded(bands.totals(edges, self.scores, self.weights), observed)

    @cached_property
    def metrics(self) -> Metrics:
        """Give the metrics that a report shows. Those of a binary label need both classes."""
        if isinstance(self.known, Banded):
            return dict(self.known.metrics)
        found = self.task.metrics(self.known, self.targets, 1, self.weights)
        if not self.task.has_positive_class:
            return found
        if "auc" not in found:
            return {}
        return {"auc": found["auc"], "gini": 2 * found["auc"] - 1, "ks": found["ks"]}

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        ratio = self.forecasts.ratio if self.is_exact else Ratio()
        found = assessment.intervals_of(self.overall, ratio, self.metrics)
        if "auc" in found:
            low, high = found["auc"]
            found |= {"gini": (2 * low - 1, 2 * high - 1), "ks": self._interval_of_ks()}
        return found

    def _interval_of_ks(self) -> Interval:
        """Give the interval of KS, as a difference of two rates at the best cut-off.

        If that cut-off is hidden, both classes are taken to have the same error rate there.
        """
        ks = self.metrics["ks"]
        false, true = (1 - ks) / 2, (1 + ks) / 2
        if self.is_exact:
            rates = curves.positive_rates(self.margins, self.targets, self.weights)
            false, true = (float(rate[np.abs(rates[1] - rates[0]).argmax()]) for rate in rates)
        positives, negatives = assessment.class_rows(self.overall)
        lower, upper = sorted([(true, positives), (false, negatives)])
        low, high = intervals.of_gap(*upper, *lower)
        return max(low, 0.0), high
