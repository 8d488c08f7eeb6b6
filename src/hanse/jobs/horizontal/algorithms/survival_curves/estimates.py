"""Survival and the log-rank test, from the events and the censored rows in intervals of time.

Where each interval holds one time, these are the usual Kaplan-Meier estimate and log-rank test. In
a wider one, a censored row is at risk of only some of the events, as in a life table.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Doubles, Integers

_NORMAL_QUANTILE = 1.959963984540054  # With this, an interval covers 95%.


class Point(msgspec.Struct, frozen=True):
    """One group in the interval after `start`, up to and with `time`. The last may have no end."""

    start: float
    time: float | None
    at_risk: int
    events: int
    censored: int
    survival: float | None = None
    lower: float | None = None
    upper: float | None = None


class LogRank(msgspec.Struct, frozen=True):
    """The test of whether the groups' hazards differ, over so many intervals."""

    statistic: float
    degrees_of_freedom: int
    p_value: float
    intervals: int


@dataclass(frozen=True)
class LifeTable:
    """One group's rows by the interval in which their time lies."""

    ends: Doubles
    """The last of these may be infinite."""
    events: Integers
    censored: Integers
    has_whole_times: bool

    @property
    def at_risk(self) -> Integers:
        return np.asarray((self.events + self.censored)[::-1].cumsum()[::-1])

    @property
    def exposed(self) -> Doubles:
        """The rows at risk, less the censored rows that an event is expected to come after."""
        widths = np.diff(self.ends, prepend=0).clip(min=1)
        tied = 1 / widths if self.has_whole_times else 0
        return np.asarray(self.at_risk - self.censored * (1 - tied) / 2)

    def points(self) -> list[Point]:
        """Give the curve, with Greenwood's variance on the scale of log(-log(survival))."""
        events, exposed = self.events, self.exposed
        with np.errstate(divide="ignore", invalid="ignore"):
            survival = np.cumprod(1 - np.nan_to_num(events / exposed))
            variance = np.cumsum(np.nan_to_num(events / (exposed * (exposed - events))))
            spread = np.nan_to_num(_NORMAL_QUANTILE * np.sqrt(variance) / -np.log(survival))
        estimates = np.column_stack([survival ** np.exp(side * spread) for side in (0, 1, -1)])
        counts = np.column_stack([self.at_risk, events, self.censored]).tolist()
        starts = [0.0, *self.ends[:-1].tolist()]
        return [
            Point(start, end, *own, *estimate) if end < np.inf else Point(start, None, *own)
            for start, end, own, estimate in zip(
                starts, self.ends.tolist(), counts, estimates.tolist(), strict=True
            )
        ]


def log_rank(tables: Sequence[LifeTable], ends: Doubles) -> LogRank | None:
    """Compare the groups in the intervals with those ends, which every table has among its own."""
    events, exposed = np.array([_coarsened(table, ends) for table in tables]).transpose(1, 2, 0)
    used = (events.sum(axis=1) > 0) & (exposed.sum(axis=1) > 1)
    events, exposed = events[used], exposed[used]
    all_events, all_exposed = events.sum(axis=1), exposed.sum(axis=1)
    shares = exposed / all_exposed[:, None]
    excess = events.sum(axis=0) - all_events @ shares
    spread = all_events * (all_exposed - all_events) / (all_exposed - 1)
    covariance = np.diag(spread @ shares) - (shares.T * spread) @ shares
    if not covariance.any():
        return None
    statistic = float(excess[1:] @ np.linalg.pinv(covariance[1:, 1:]) @ excess[1:])
    freedom = len(tables) - 1
    return LogRank(statistic, freedom, float(scipy.special.chdtrc(freedom, statistic)), len(ends))


def _coarsened(table: LifeTable, ends: Doubles) -> tuple[Doubles, Doubles]:
    """Give a group's events in wider intervals, and the rows exposed that keep its survival."""
    wider = np.searchsorted(ends, table.ends)
    events = np.bincount(wider, table.events)
    with np.errstate(divide="ignore", invalid="ignore"):
        surviving = np.log1p(-np.nan_to_num(table.events / table.exposed))
        exposed = events / -np.expm1(np.bincount(wider, surviving))
    without_events = np.bincount(wider, table.exposed) / np.bincount(wider)
    return events.astype(np.float64), np.where(events > 0, exposed, without_events)
