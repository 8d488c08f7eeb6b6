"""Local, central and distributed differential privacy for a sum of the members' vectors.

The sum is over integers, so that any protection can carry it.

One unit (a row or a party) moves the sum by at most 1 in L2 norm. Each member multiplies its vector
by `grid` and rounds, which can add one to every coordinate's change, so the sensitivity is grid +
sqrt(length).

| `where` | Who adds what | Trusts |
|---|---|---|
| local | Each member, the whole noise | Nobody |
| coordinator | The coordinator, to the sum | The coordinator |
| shared | Each member, 1 / `honest` of the variance | That the sum hides its terms |

Shared noise is Skellam. By Agarwal, Kairouz and Liu, "The Skellam Mechanism" (2021), with
sensitivity D and variance m its Renyi divergence at a whole order a is at most

    a D^2 / 2m + ((2a - 1) D^2 + 6 D^2) / 4m^2,

as a vector of integers has an L1 norm of at most its squared L2 norm. With 3 added to m, that is
below the Gaussian's a D^2 / 2m. The other noise is Gaussian and then rounded, which loses no
privacy.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.privacy import noise

Where = Literal["local", "shared", "coordinator"]

FINEST_GRID = 2.0**24
"""The most integer steps to a norm of 1. It matches the 24 bits of a float32's precision."""


@dataclass(frozen=True)
class NoisySum:
    """Rounds vectors of `length` values to integers, and adds noise at the place `where` names."""

    multiplier: float
    where: Where
    honest: int
    """The fewest members in a sum who keep their noise to themselves."""
    length: int
    grid: float = FINEST_GRID

    def at_member(self, values: Doubles) -> Integers:
        """Round a member's vector to the grid, and add the noise that members add."""
        exact = np.rint(values * self.grid).astype(np.int64)
        if self.where == "shared":
            return exact + noise.skellam((self._full_deviation**2 + 3) / self.honest, self.length)
        return exact + self._gaussian() if self.where == "local" else exact

    def at_coordinator(self, total: Integers) -> Integers:
        """Add the coordinator's noise to the sum, if it is the one to add any."""
        return total + self._gaussian() if self.where == "coordinator" else total

    def deviation(self, parties: int) -> float:
        """Return the noise's standard deviation in a sum over `parties`, in the vectors' own
        units."""
        return self._full_deviation / self.grid * sqrt(parties * self._member_share or 1)

    def widest_grid(self, reach: float) -> float:
        """Return the largest grid at which a noisy vector of norm 1 stays within `reach` of
        zero."""
        spread = noise.MOST_DEVIATIONS * self.multiplier * sqrt(self._member_share)
        return min(FINEST_GRID, (reach - 2048 - spread * sqrt(self.length)) / (1 + spread))

    @property
    def _full_deviation(self) -> float:
        """The standard deviation that the whole noise must have, in steps of the grid."""
        return self.multiplier * (self.grid + sqrt(self.length))

    @property
    def _member_share(self) -> float:
        """The fraction of the whole variance that each member adds."""
        return {"local": 1, "shared": 1 / self.honest, "coordinator": 0}[self.where]

    def _gaussian(self) -> Integers:
        return np.rint(noise.gaussian(self._full_deviation, self.length)).astype(np.int64)
