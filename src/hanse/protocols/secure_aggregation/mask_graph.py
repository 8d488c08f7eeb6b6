"""The graph of secure aggregation: who masks with whom, and how many shares open a seed.

A *cohort* is the parties that one sum is planned for. Small cohorts use the complete graph, whose
guarantees are certain. Large ones are placed on a ring in a random order, with each party joined to
its nearest neighbours. That is the Harary graph of Bell et al., "Secure Single-Server Aggregation
with (Poly)Logarithmic Overhead" (2020), also known as SecAgg+.

Every party derives that order from a hash, so the coordinator cannot choose it. It can try many
hashes, which `EXPOSURE` allows for. It can also say who has dropped out once it knows the order, so
members check that the ring `holds_together`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from math import comb

import numpy as np

from hanse.core.arrays import Integers
from hanse.crypto.stream import Stream

FEWEST = 3
"""The fewest parties in a sum, by default. With two, each could work out the other's input."""
EXPOSURE = Fraction(1, 2**80)
"""The chance, for one order, that a sparse graph shows the colluders more than the sum. A
coordinator that tries 2^40 orders for a sum still has only a chance of 2^-40."""
FAILURE = Fraction(1, 2**30)
"""The chance that a sparse graph voids a sum although no more than `dropouts` parties left."""


@dataclass(frozen=True)
class SumPlan:
    """The security parameters of one sum."""

    cohort: int
    """How many parties the sum is planned for."""
    colluders: int
    """The most members that may collude with the coordinator."""
    min_parties: int
    """The fewest inputs whose sum may be opened."""
    threshold: int
    """How many Shamir shares open a secret."""
    degree: int
    """How many neighbours each party has."""

    @property
    def complete(self) -> bool:
        """Whether every party is a neighbour of every other."""
        return self.degree == self.cohort - 1

    @property
    def dropouts(self) -> int:
        """How many may be away without voiding the sum. Fewer may leave midway: see `signers`."""
        return self.cohort - max(self.min_parties, self.threshold)

    @property
    def has_one_set(self) -> bool:
        """Whether a coordinator that calls several rolls of the cohort can open only one set.

        An honest signer adds to no later sum of that name over others. So there is no second set
        if the honest signers leave fewer than `min_parties`. That takes no more signers than must
        stay anyway if `min_parties` is over half of the cohort and the colluders together.
        """
        return 2 * self.min_parties > self.cohort + self.colluders

    def signers(self, present: int) -> int:
        """Give how many of those present at the start must sign the story of who delivered.

        Any two groups of that size on one roll share a member that does not collude. A short roll
        may take more, for the sake of `has_one_set`.
        """
        for_one_story = (present + self.colluders) // 2 + 1
        for_one_set = self.cohort - self.min_parties + self.colluders + 1
        return max(for_one_story, for_one_set) if self.has_one_set else for_one_story

    def graph(self, parties: Sequence[str], seed: bytes) -> "MaskGraph":
        """Give the graph that a public seed draws. Unfilled positions count as dropouts."""
        return _graph(self, tuple(parties), seed)


@dataclass(frozen=True)
class MaskGraph:
    """Says who masks with whom in one sum."""

    plan: SumPlan
    parties: Sequence[str]
    seed: bytes

    @cached_property
    def index(self) -> dict[str, int]:
        return {party: index for index, party in enumerate(self.parties)}

    @property
    def reach(self) -> int:
        """How many neighbours a party has on each side of the ring."""
        return self.plan.degree // 2

    def neighbours(self, party: str) -> set[str]:
        if self.plan.complete:
            return set(self.parties) - {party}
        position, reach = self._position(party), self.reach
        return self._at(range(position - reach, position + reach + 1)) - {party}

    def threshold(self, party: str) -> int:
        """Give how many of its neighbours' shares open a party's own seed."""
        return self.plan.threshold

    def checks_story(self, party: str) -> bool:
        """Say whether a party must see the others' signatures before it returns any shares."""
        return True

    def over_neighbours(self, values: Integers) -> Integers:
        """Given a value for each party, add up those of each party's neighbours."""
        if self.plan.complete:
            return np.asarray(values.sum() - values)
        reach = self.reach
        around = np.pad(self._on_ring(values), reach, "wrap")
        running = np.concatenate([[0], np.cumsum(around)])
        within_reach = running[2 * reach + 1 :] - running[: -2 * reach - 1]
        return np.asarray(within_reach[self._positions[: len(values)]] - values)

    def _on_ring(self, values: Integers) -> Integers:
        """Put each party's value at its position, and zero at an unfilled one."""
        return np.pad(values, (0, self.plan.cohort - len(values)))[self._order]

    def holds_together(self, parties: Collection[str]) -> bool:
        """Say whether these parties stay linked to each other, even without any that collude.

        To cut the ring takes two separate stretches of half the degree, with only colluders left in
        them. No two such stretches hold `threshold` colluders, so it is enough that each two hold
        that many of the parties.
        """
        plan, reach = self.plan, self.plan.degree // 2
        if plan.complete:
            return True
        is_left = np.zeros(plan.cohort, np.int64)
        is_left[self._positions[[self.index[party] for party in parties]]] = 1
        running = np.cumsum(np.concatenate([[0], is_left, is_left[: reach - 1]]))
        stretches = running[reach:] - running[:-reach]
        for start in np.flatnonzero(2 * stretches < plan.threshold):
            apart = np.roll(stretches, -start)[reach : plan.cohort - reach + 1]
            if stretches[start] + apart.min() < plan.threshold:
                return False
        return True

    def _position(self, party: str) -> int:
        return int(self._positions[self.index[party]])

    def _at(self, positions: range) -> set[str]:
        """Give the parties at some positions, which may run on round the ring."""
        found = self._order.take(positions, mode="wrap").tolist()
        return {self.parties[at] for at in found if at < len(self.parties)}

    @cached_property
    def _order(self) -> Integers:
        """The index of the party at each position of the ring."""
        draws = np.frombuffer(Stream(self.seed).read(8 * self.plan.cohort), "<u8")
        return np.argsort(draws, kind="stable")

    @cached_property
    def _positions(self) -> Integers:
        return np.argsort(self._order)


_graph = lru_cache(4)(MaskGraph)  # Simulated parties share one.


@cache
def plan(
    cohort: int,
    colluders: int | None = None,
    min_parties: int | None = None,
    threshold: int | None = None,
) -> SumPlan:
    """Plan a sum, with defaults for the settings that are None.

    Impossible settings raise `ValueError`, with a sentence that starts with the setting's name.
    """
    majority = cohort // 2 + 1
    if colluders is None:
        colluders = usual_colluders(cohort)
    if min_parties is None:
        min_parties = usual_min_parties(cohort, colluders)
    if colluders + 2 > cohort:
        raise ValueError(
            f"colluders must be at most {cohort - 2} for a sum over {cohort} parties: "
            "it takes two others to hide each other."
        )
    if not colluders + 2 <= min_parties <= cohort:
        raise ValueError(
            f"min_parties must lie between {colluders + 2} (colluders + 2) "
            f"and {cohort} (the parties in a sum)."
        )
    if threshold is None:
        # A sparse graph stays connected only up to its planned dropouts, so they become the limit.
        survivors = max(min_parties, cohort - cohort // 3)
        if sparse := _sparsest(cohort, colluders, cohort - survivors):
            return SumPlan(cohort, colluders, survivors, *sparse)
        threshold = max(majority, colluders + 1)
    if not colluders < threshold <= cohort:
        raise ValueError(
            f"threshold must lie between {colluders + 1} (colluders + 1) "
            f"and {cohort} (the parties in a sum)."
        )
    return SumPlan(cohort, colluders, min_parties, threshold, cohort - 1)


def usual_colluders(cohort: int) -> int:
    """Give the colluders that a sum withstands by default. A fifth is a rule of thumb."""
    return cohort // 5


def usual_min_parties(cohort: int, colluders: int) -> int:
    """Return the default: a majority, two more than the colluders, and `FEWEST` if possible."""
    return max(cohort // 2 + 1, colluders + 2, min(FEWEST, cohort))


def _sparsest(cohort: int, colluders: int, dropouts: int) -> tuple[int, int] | None:
    """Return the threshold and the lowest degree that meet `EXPOSURE` and `FAILURE`.

    Return None for a small cohort, or if that would not save a third of the complete graph's edges.
    """
    if cohort < 50:
        return None
    pairs = comb(cohort, 2)  # There are no more places than this for two stretches of the ring.

    def threshold_at(degree: int) -> int | None:
        corrupt = tails(cohort - 1, colluders, degree)
        threshold = next(t for t in range(2, degree + 3) if pairs * corrupt[t] <= EXPOSURE)
        if threshold > degree:
            return None
        failure = pairs * tails(cohort - 1, dropouts, degree)[degree - threshold + 1]
        return threshold if failure <= FAILURE else None

    for degree in range(2, 2 * cohort // 3, 2):
        if threshold := threshold_at(degree):
            return threshold, degree
    return None


def tails(others: int, marked: int, degree: int) -> list[Fraction]:
    """Return, at each t, the hypergeometric chance that t or more neighbours are marked."""
    ways = [comb(marked, t) * comb(others - marked, degree - t) for t in range(degree + 1)]
    at_least = reversed(list(accumulate(reversed([*ways, 0, 0]))))
    draws = comb(others, degree)
    return [Fraction(count, draws) for count in at_least]
