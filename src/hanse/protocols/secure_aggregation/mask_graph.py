"""The graph of secure aggregation: who masks with whom, and how many shares open a seed.

A *cohort* is the parties that one sum is planned for. Small cohorts use the complete graph, whose
guarantees are certain. Large ones are placed on a ring in a secret random order, with each party
joined to its nearest neighbours. That is the Harary graph of Bell et al., "Secure Single-Server
Aggregation with (Poly)Logarithmic Overhead" (2020), also known as SecAgg+. Its guarantees fail with
the small chances below, given that who colludes and who drops out does not depend on that order.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import accumulate
from math import comb

FEWEST = 3
"""The fewest parties in a sum, by default. With two, each could work out the other's input."""
EXPOSURE = Fraction(1, 2**40)
"""The chance, for one sum, that a sparse graph shows the colluders more than the sum."""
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
        """How many may leave, at any step, without voiding the sum."""
        return self.cohort - max(self.min_parties, self.threshold)

    def draw(self, parties: Sequence[str]) -> dict[str, set[str]]:
        """Draw the graph, as each party's neighbours. Unfilled positions count as dropouts."""
        if self.complete:
            return {party: set(parties) - {party} for party in parties}
        positions = secrets.SystemRandom().sample(range(self.cohort), len(parties))
        party_at = dict(zip(positions, parties, strict=True))
        reach = self.degree // 2
        offsets = [offset for offset in range(-reach, reach + 1) if offset]
        graph = {}
        for position, party in party_at.items():
            nearby = ((position + offset) % self.cohort for offset in offsets)
            graph[party] = {party_at[near] for near in nearby if near in party_at}
        return graph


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
    for degree in range(2, 2 * cohort // 3, 2):
        spare = EXPOSURE - disconnection(cohort, colluders + dropouts, degree)
        if spare <= 0:
            continue
        corrupt = _tails(cohort - 1, colluders, degree)
        threshold = next(t for t in range(2, degree + 3) if cohort * corrupt[t] <= spare)
        if threshold > degree:
            continue
        if cohort * _tails(cohort - 1, dropouts, degree)[degree - threshold + 1] <= FAILURE:
            return threshold, degree
    return None


def disconnection(cohort: int, removed: int, degree: int) -> Fraction:
    """Bound the chance that removing this many parties cuts the ring in two.

    That takes two separate gaps of degree / 2 positions each. There are at most C(cohort, 2) places
    for them, and the removed parties must fill all `degree` positions.
    """
    return Fraction(comb(cohort, 2) * comb(removed, degree), comb(cohort, degree))


def _tails(others: int, marked: int, degree: int) -> list[Fraction]:
    """Return, at each t, the hypergeometric chance that t or more neighbours are marked."""
    ways = [comb(marked, t) * comb(others - marked, degree - t) for t in range(degree + 1)]
    at_least = reversed(list(accumulate(reversed([*ways, 0, 0]))))
    draws = comb(others, degree)
    return [Fraction(count, draws) for count in at_least]
