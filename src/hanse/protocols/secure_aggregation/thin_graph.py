"""The graph of a large masked sum in which nobody drops out before its input is in.

Most neighbours in `mask_graph` are there so that a third of the members can leave. If every member
must deliver, no pair seed is ever rebuilt, and a thin ring hides the inputs: only two stretches of
nothing but colluders can cut it. The coordinator could then read the total, and nothing less, as
soon as it has every input.

That is all it takes for a sum whose members are fixed beforehand. Any other sum is begun again on
the full graph if a member leaves. A coordinator could merely claim to lack an input, and subtract
the second total from the first. So the first try must then stay shut:

1. One own mask that stays on is enough to hide the total. A few *guardians* are drawn, of whom at
   least one does not collude. Any other member's own seed opens with one neighbour's share.
2. A guardian shares its own seed within one *committee*, with the degree and the threshold of the
   full graph. The committee returns those shares only once enough members have signed the story
   that all have delivered.
3. A member that has signed joins no second try, which therefore cannot get enough signatures.

The ring's degree, the guardians and the committee grow at most with the cohort's logarithm.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import count
from math import comb

import numpy as np

from hanse.core.arrays import Array, Integers
from hanse.protocols.secure_aggregation.mask_graph import (
    EXPOSURE,
    FAILURE,
    MaskGraph,
    SumPlan,
    tails,
)

_EXPOSURE = EXPOSURE / 4
"""The ring may be cut with this chance, and all guardians may collude with it. The chance that
colluders hold enough shares of a guardian's seed is lower still: the full graph's threshold keeps
that within `EXPOSURE` for as many seeds as there are pairs of parties."""


@dataclass(frozen=True)
class ThinPlan:
    """The sizes of a thin graph."""

    degree: int
    guardians: int


@dataclass(frozen=True)
class ThinGraph(MaskGraph):
    """A thin ring of a whole cohort. Its first positions are the committee."""

    thin: ThinPlan

    @property
    def reach(self) -> int:
        return self.thin.degree // 2

    @cached_property
    def committee(self) -> set[str]:
        return self._at(range(self.plan.degree + 1 if self.thin.guardians else 0))

    @cached_property
    def guardians(self) -> set[str]:
        """These lie far enough inside the committee to have no neighbour outside it."""
        return self._at(range(self.reach, self.reach + self.thin.guardians))

    def neighbours(self, party: str) -> set[str]:
        if party in self.guardians:
            return self.committee - {party}
        nearby = super().neighbours(party)
        return nearby | self.guardians if party in self.committee else nearby

    def over_neighbours(self, values: Integers) -> Integers:
        totals = super().over_neighbours(values)
        committee = self._order[: len(self._off_the_ring)]
        totals[committee] += self._off_the_ring @ values[committee]
        return totals

    @cached_property
    def _off_the_ring(self) -> Array:
        """For each two positions of the committee, whether only a guardian joins them."""
        positions = np.arange(len(self.committee))
        guards = (self.reach <= positions) & (positions < self.reach + self.thin.guardians)
        are_apart = abs(positions - positions[:, None]) > self.reach
        return np.asarray((guards | guards[:, None]) & are_apart)

    def threshold(self, party: str) -> int:
        return self.plan.threshold if party in self.guardians else 1

    def checks_story(self, party: str) -> bool:
        return party in self.committee

    def holds_together(self, parties: Collection[str]) -> bool:
        return True  # No pair mask is ever taken off, whoever leaves.


def graph(full: SumPlan, thin: ThinPlan, parties: Sequence[str], seed: bytes) -> ThinGraph:
    """Give the thin graph that a public seed draws."""
    return _graph(full, tuple(parties), seed, thin)


_graph = lru_cache(4)(ThinGraph)  # Simulated parties share one.


@cache
def plan(full: SumPlan, is_fixed: bool) -> ThinPlan | None:
    """Plan the thin graph, unless it would not save a third of the full graph's edges."""
    cohort, colluders = full.cohort, full.colluders
    if full.complete:
        return None

    def is_enough(degree: int) -> bool:
        is_cut = comb(cohort, 2) * tails(cohort - 1, colluders, degree)[degree]
        loses_a_seed = cohort * tails(cohort - 1, cohort // 3, degree)[degree]
        return is_cut <= _EXPOSURE and loses_a_seed <= FAILURE / 2

    degree = next(filter(is_enough, range(2, full.degree, 2)), full.degree)
    guardians = 0
    if not is_fixed:
        guardians = next(n for n in count(1) if comb(colluders, n) <= _EXPOSURE * comb(cohort, n))
    edges = cohort * degree + 2 * guardians * (full.degree - degree)
    fits = degree + guardians <= full.degree + 1
    return ThinPlan(degree, guardians) if fits and 3 * edges <= 2 * cohort * full.degree else None
