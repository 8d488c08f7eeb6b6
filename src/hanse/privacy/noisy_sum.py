"""A sum of the members' vectors, with noise, in integers: so that any protection can carry it.

A unit moves the sum by at most 1 in length. Each member multiplies its vector by `grid` and rounds,
which can add one to every coordinate's change, so the sensitivity is grid + sqrt(length).

| `where` | Who adds what | Trusts |
|---|---|---|
| local | Each member, the whole noise | Nobody |
| coordinator | The coordinator, to the sum | The coordinator |
| shared | Each member, 1 / `honest` of the variance | That the sum hides its terms |

Shares are Skellam. By Agarwal, Kairouz and Liu, "The Skellam Mechanism" (2021), with sensitivity D
and variance m its Renyi divergence at a whole order a is at most

    a D^2 / 2m + ((2a - 1) D^2 + 6 D^2) / 4m^2,

as a vector of integers is no longer in L1 than its squared length. With 3 added to m, that is below
the Gaussian's a D^2 / 2m. The other noise is Gaussian and then rounded, which loses no privacy.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.privacy import noise

Where = Literal["local", "shared", "coordinator"]

FINEST_GRID = 2.0**24


@dataclass(frozen=True)
class NoisySum:
    multiplier: float
    where: Where
    honest: int
    """The fewest members in a sum who keep their noise to themselves."""
    length: int
    grid: float = FINEST_GRID

    def at_member(self, values: Doubles) -> Integers:
        exact = np.rint(values * self.grid).astype(np.int64)
        if self.where == "shared":
            return exact + noise.skellam((self._whole**2 + 3) / self.honest, self.length)
        return exact + self._gaussian() if self.where == "local" else exact

    def at_coordinator(self, total: Integers) -> Integers:
        return total + self._gaussian() if self.where == "coordinator" else total

    def deviation(self, parties: int) -> float:
        """Of each coordinate of a sum over so many, in the vectors' own units."""
        return self._whole / self.grid * sqrt(parties * self._each or 1)

    def widest_grid(self, reach: float) -> float:
        """At which a member's vector of length 1, with its noise, stays within `reach` of zero."""
        spread = noise.MOST_DEVIATIONS * self.multiplier * sqrt(self._each)
        return min(FINEST_GRID, (reach - 2048 - spread * sqrt(self.length)) / (1 + spread))

    @property
    def _whole(self) -> float:
        return self.multiplier * (self.grid + sqrt(self.length))

    @property
    def _each(self) -> float:
        return {"local": 1, "shared": 1 / self.honest, "coordinator": 0}[self.where]

    def _gaussian(self) -> Integers:
        return np.rint(noise.gaussian(self._whole, self.length)).astype(np.int64)
