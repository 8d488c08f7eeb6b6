"""One group's survival, from the events and the censored rows in intervals of time.

Where each interval holds one time, this is the usual Kaplan-Meier estimate. In a wider one, a
censored row is at risk of only some of the events, as in a life table.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

from hanse.core.arrays import Doubles, Integers

_NORMAL_QUANTILE = 1.959963984540054  # With this, an interval covers 95%.


class LifeTableRow(msgspec.Struct, frozen=True):
    """One group in the interval after `start`, up to and with `time`. The last may have no end."""

    start: float
    time: float | None
    at_risk: int
    events: int
    censored: int
    survival: float | None = None
    lower: float | None = None
    upper: float | None = None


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
        """The rows at risk, less the censored rows that an event is expected to come after.

        If the last interval has an end, follow-up stops there, so its censored rows miss nothing.
        """
        stays = (self.ends == self.ends[-1]) & (self.ends < np.inf)
        return np.asarray(self.at_risk - self.censored * self._missed * ~stays)

    @property
    def _missed(self) -> Doubles:
        """The share of each interval that a row which leaves in it misses, on average."""
        widths = np.diff(self.ends, prepend=0).clip(min=1)
        return np.asarray((1 - self.has_whole_times / widths) / 2)

    def spread(self, starts: Doubles, mean_time: float) -> tuple[Doubles, Doubles]:
        """Estimate the time at risk and the events in narrower intervals, the last without an end.

        In the group's own open interval, rows are taken to leave at the rate at which they have so
        far. If it has no other, that is the rate of all groups' rows, which have that mean time.
        """
        own_starts = np.concatenate([[0], self.ends[:-1]])
        leaving = self.events + self.censored
        is_closed = self.ends < np.inf
        times = (self.ends - own_starts) * (self.at_risk - leaving * self._missed)
        if not is_closed[-1]:
            left = leaving[:-1].sum()
            stay = times[:-1].sum() / left if left else mean_time
            times[-1] = leaving[-1] * stay
        ends = np.append(starts[1:], np.inf)
        own = np.searchsorted(self.ends, ends)
        is_within = own < len(self.ends)
        own = own.clip(max=len(self.ends) - 1)
        shares = np.zeros(len(starts))
        for at in np.flatnonzero(is_within):
            since = np.array([starts[at], ends[at]]) - own_starts[own[at]]
            if is_closed[own[at]]:
                shares[at] = np.diff(since)[0] / (self.ends - own_starts)[own[at]]
            else:
                shares[at] = -np.diff(np.exp(-since / stay))[0]
        return shares * times[own], shares * self.events[own]

    def points(self) -> list[LifeTableRow]:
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
            LifeTableRow(start, end, *own, *estimate)
            if end < np.inf
            else LifeTableRow(start, None, *own)
            for start, end, own, estimate in zip(
                starts, self.ends.tolist(), counts, estimates.tolist(), strict=True
            )
        ]
