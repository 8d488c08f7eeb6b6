"""The log-rank test, from the published curves and one more sum over each group.

The test holds each group's events against those expected of it if all groups were alike. Those are
the sum, over its rows, of the common cumulative hazard at the row's time. So the coordinator works
that hazard out from the curves, and members add it up at their rows' exact times. Counts in wide
intervals would not do: they take a group that is followed for longer to be at more risk.

Where each interval holds one time, this is the usual test.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Doubles, Integers
from hanse.jobs.horizontal.algorithms.cells.counting import CellCounter, Strata
from hanse.jobs.horizontal.algorithms.survival_curves.life_table import LifeTable
from hanse.net.wire import Message
from hanse.protocols.secure_aggregation.sums import Summand


class LogRank(msgspec.Struct, frozen=True):
    """The test of whether the groups' hazards differ."""

    statistic: float
    degrees_of_freedom: int
    p_value: float


class SumHazard(Message, frozen=True):
    """The request for the sum of a cumulative hazard over each group's rows."""

    rates: list[tuple[float, float]]
    """Each pair is a time, and the hazard from then until the next."""
    groups: list[Strata]


def own_hazard(times: Doubles, strata: Integers, request: SumHazard) -> Summand:
    """Give the events that are expected of a member's rows in each group."""
    starts, rates = np.array(request.rates).T
    reached = np.concatenate([[0], np.cumsum(rates[:-1] * np.diff(starts))])
    latest = np.searchsorted(starts, times, side="right") - 1
    hazards = reached[latest] + rates[latest] * (times - starts[latest])
    return Summand(totals=[float(hazards[np.isin(strata, one)].sum()) for one in request.groups])


def test(
    counter: CellCounter, tables: Sequence[LifeTable], groups: Sequence[Strata], mean_time: float
) -> LogRank | None:
    """Compare the groups, unless they are too few or have no event in common times."""
    observed = np.array([table.events.sum() for table in tables])
    if len(tables) < 2 or not (observed.any() and mean_time):
        return None
    starts = np.unique(np.concatenate([[0], *(table.ends for table in tables)]))
    starts = starts[starts < np.inf]
    times, events = np.array([table.spread(starts, mean_time) for table in tables]).swapaxes(0, 1)
    is_observed = times.sum(axis=0) > 0
    starts, times, events = starts[is_observed], times[:, is_observed], events[:, is_observed]
    rates = events.sum(axis=0) / times.sum(axis=0)

    request = SumHazard(list(zip(starts.tolist(), rates.tolist(), strict=True)), list(groups))
    expected = np.array(counter.add_up(request, totals=len(groups)).totals, np.float64)
    # The time at risk is only estimated, so each group's is scaled to what its members have found.
    estimated = times @ rates
    times *= np.divide(expected, estimated, out=np.ones(len(groups)), where=estimated > 0)[:, None]
    covariance = _covariance(times, events.sum(axis=0), starts, tables[0].has_whole_times)
    if not (expected.any() and covariance.any()):
        return None
    excess = observed - expected * observed.sum() / expected.sum()
    statistic = float(excess[1:] @ np.linalg.pinv(covariance[1:, 1:]) @ excess[1:])
    freedom = len(tables) - 1
    return LogRank(statistic, freedom, float(scipy.special.chdtrc(freedom, statistic)))


def _covariance(times: Doubles, events: Doubles, starts: Doubles, has_ties: bool) -> Doubles:
    """Give the hypergeometric covariance of the groups' events, from their time at risk."""
    all_time = times.sum(axis=0)
    shares = times / all_time
    weights = events
    if has_ties:
        widths = np.append(np.diff(starts), 1)
        weights = events * (all_time - events).clip(min=0) / (all_time - widths).clip(min=1)
    return np.asarray(np.diag(shares @ weights) - (shares * weights) @ shares.T)
