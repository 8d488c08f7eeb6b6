"""The parties find the edges of each numeric column's bins, near its joint quantiles.

An exact quantile is some row's own value, and an exact count shows whether a row is there. So edges
are round binary numbers, found by bisection, and counts are opened only in *steps* of at least
twice `min_rows` rows.

1. The number of rows that have a value is opened, for each column.
2. Members count their rows below some probes. The first are laid out from the mean and deviation.
3. Each joint count is rounded down to whole steps on shares, and then opened.
4. An interval that holds two steps or more, and a fair part of a bin, gets a probe in its middle.

Who learns what. Everyone: how many whole steps of rows lie below each probe. An interval is halved
only if it holds more than a step of rows, so only a value that so many share is ever closed in on.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil, floor, log2, sqrt

import msgspec
import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.data.schema import Number, Schema
from hanse.jobs.horizontal.algorithms.trees.own_rows import WHOLE_ROW, OwnRows
from hanse.models.trees import quantiles
from hanse.protocols.shares.summed import SharedSums

_STEP_BITS = 36  # A step has so many fraction bits, which leaves room for 2^26 steps.
_MOST_STEPS = 2**20
_HALVINGS = 48  # A double has few more bits than that.
_CELLS_IN_A_BIN = 4  # The search stops at intervals of which about so many make a bin.


class Edges(msgspec.Struct, frozen=True):
    """These are the agreed bins of a column of numbers."""

    starts: list[float]
    """Each bin but the first starts at one of these."""
    has_missing: bool
    """At least `min_rows` values are missing, and have a bin. Fewer go where the mean does."""


def agree(
    sums: SharedSums, schema: Schema, own: OwnRows, bins: int, min_rows: int
) -> dict[str, Edges]:
    """Find the edges of every column of numbers, all at once."""
    columns = [column for column in schema.columns if isinstance(column, Number)]
    values = [own.columns.values[column.name] for column in columns]
    own_counts = [own.counts.sum(), *(own.counts[~np.isnan(one)].sum() for one in values)]
    rows, *known = (sums.total(np.array(own_counts)) / WHOLE_ROW).tolist()
    searches = [
        _Search(column, one, own.counts, count, bins, min_rows)
        for column, one, count in zip(columns, values, known, strict=True)
    ]
    for _ in range(_HALVINGS):
        if going := [search for search in searches if len(search.pending)]:
            _probe(sums, going)
    return {
        column.name: Edges(search.starts(), rows - count >= min_rows)
        for column, search, count in zip(columns, searches, known, strict=True)
    }


class _Search:
    """This is one party's state in the search for one column's edges."""

    def __init__(
        self, column: Number, values: Doubles, counts: Integers, rows: float, bins: int, least: int
    ) -> None:
        # Half a step is left over, so that the last whole one ends `least` rows below the top.
        steps = min(max(floor(rows / (2 * least) - 0.5), 0), _MOST_STEPS)
        in_steps = counts / WHOLE_ROW * ((steps + 0.5) / max(rows, 1)) * 2**_STEP_BITS
        order = np.argsort(values)  # Missing values come last, and so are below no probe.
        self._sorted = values[order]
        self._below = np.append(0, in_steps[order].astype(np.int64).cumsum())
        self._bins = bins
        self._crowded = max(2, steps // (_CELLS_IN_A_BIN * bins))
        self._probes = np.array([-np.inf, np.inf])
        self._ranks = np.array([0, steps])
        self._rounds = np.array([_HALVINGS, _HALVINGS])
        self._round = 0
        self.pending: Doubles = np.zeros(0)
        """These are the probes of the next round."""
        if steps and column.deviation:
            # By Chebyshev's inequality, less than a step of rows lies beyond this reach.
            reach = 2.0 ** ceil(log2(column.deviation * sqrt(steps + 1)))
            self.pending = np.unique(reach * (floor(column.mean / reach) + np.arange(-1, 3.0)))

    def own_steps(self) -> Integers:
        """Count this party's rows below each pending probe, in fractions of a step."""
        return self._below[np.searchsorted(self._sorted, self.pending)]

    def advance(self, ranks: Integers) -> None:
        """Take the whole steps below each pending probe, and lay out the next probes."""
        places = np.searchsorted(self._probes, self.pending)
        self._probes = np.insert(self._probes, places, self.pending)
        self._ranks = np.insert(self._ranks, places, ranks.clip(0, self._ranks[-1]))
        self._rounds = np.insert(self._rounds, places, self._round)
        self._round += 1
        low, high = self._probes[:-1], self._probes[1:]
        middles = low / 2 + high / 2
        is_crowded = np.diff(self._ranks) >= self._crowded
        self.pending = middles[is_crowded & (low < middles) & (middles < high)]

    def starts(self) -> list[float]:
        """Choose edges that fill the bins evenly. Of probes of equal rank, the roundest serves."""
        held = np.diff(self._ranks).clip(min=0)
        ranks = quantiles(np.repeat(self._ranks[:-1], held).astype(np.float64), self._bins)[1:]
        alike = (np.flatnonzero(self._ranks == rank) for rank in ranks)
        return sorted(float(self._probes[at[self._rounds[at].argmin()]]) for at in alike)


def _probe(sums: SharedSums, searches: Sequence[_Search]) -> None:
    shares = sums.add(np.concatenate([search.own_steps() for search in searches]))
    ranks = sums.publish(lambda joint: joint.truncate(shares, _STEP_BITS), shares.shape)
    ends = list(accumulate(len(search.pending) for search in searches))
    for search, some in zip(searches, np.split(ranks, ends[:-1]), strict=True):
        search.advance(some)
