"""Privacy accounting: from noise to epsilon and back, by Google's `dp-accounting`.

That library has two accountants, and each gives an upper bound. The Renyi (RDP) accountant is
quick, and takes any of our noise. The privacy loss distribution (PLD) accountant is up to a fifth
tighter, but is slow and takes only Gaussian noise.

A unit is what is protected: a row, or a whole party. Neighbouring data sets differ in that one unit
adds nothing, except in `epsilon_replaced`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from math import exp, log, sqrt
from typing import Any

import msgspec
import numpy as np

from hanse.core.arrays import Doubles

# The Renyi orders are whole numbers, since the Skellam bound holds only for those.
_ORDERS = np.array([*range(2, 41), *(round(40 * 1.2**power) for power in range(1, 36))])
_MOST_SAMPLED = 512
"""Above this order, sampling is slow to account for, so a sample counts as all rows."""
_MOST_TIGHTENED = 100
"""Above this epsilon, PLD is skipped: the bound promises nothing, and e^epsilon nears overflow."""
_GRID_STEPS = 4000
"""PLD rounds losses up to this many steps of the RDP bound. Fewer are quicker, but looser."""


class Release(msgspec.Struct, frozen=True):
    """A noisy value that leaves a party, described for the accountant.

    It is released `times` times. Each time takes `steps` noisy steps, and each step takes a Poisson
    sample of the units at `rate`.
    """

    multiplier: float
    """The noise multiplier: the noise's standard deviation divided by the sensitivity."""
    times: int = 1
    rate: float = 1.0
    steps: int = 1
    discrete: bool = False
    """Whether the noise is Skellam, in which case `rate` must be 1. `NoisySum` keeps such noise
    within the Gaussian's bound."""


def of_rho(rho: float, delta: float) -> float:
    """Convert rho-zCDP to epsilon (Bun and Steinke, "Concentrated Differential Privacy", 2016)."""
    return rho + 2 * sqrt(rho * log(1 / delta))


def renyi_epsilon(releases: Sequence[Release], delta: float) -> float:
    """Return the RDP accountant's bound on the epsilon of all the releases together."""
    from dp_accounting import rdp  # It is slow to import.

    curves = (r.times * r.steps * _renyi(r.multiplier, r.rate) for r in releases)
    return float(rdp.compute_epsilon(_ORDERS, sum(curves, np.zeros(len(_ORDERS))), delta)[0])


@lru_cache(maxsize=1024)
def epsilon(releases: tuple[Release, ...], delta: float) -> float:
    """Return the lower of the RDP and PLD bounds on the epsilon of all the releases together."""
    from dp_accounting import pld

    bound = renyi_epsilon(releases, delta)
    if any(release.discrete for release in releases) or not 0 < bound < _MOST_TIGHTENED:
        return bound
    accountant = pld.PLDAccountant(value_discretization_interval=bound / _GRID_STEPS)
    # Gaussians on all rows add up to one Gaussian.
    precision = sum(r.times * r.steps / r.multiplier**2 for r in releases if r.rate == 1)
    if precision:
        accountant.compose(_event(1 / sqrt(precision), 1))
    for release in releases:
        if release.rate < 1 and release.times:
            accountant.compose(
                _event(release.multiplier, release.rate), release.times * release.steps
            )
    return min(bound, float(accountant.get_epsilon(delta)))


@lru_cache(maxsize=1024)
def epsilon_replaced(releases: tuple[Release, ...], delta: float) -> float:
    """Return the epsilon if one unit is replaced by another, rather than left out.

    Replacing a unit can move a sum twice as far.
    """
    from dp_accounting import NeighboringRelation
    from dp_accounting.pld import privacy_loss_distribution as losses

    doubled = [msgspec.structs.replace(one, multiplier=one.multiplier / 2) for one in releases]
    sampled = [release for release in releases if release.rate < 1]
    if not sampled:
        return epsilon(tuple(doubled), delta)
    usual = epsilon(releases, delta)
    if usual > _MOST_TIGHTENED / 2:
        # This is too large to tighten, so account as if every step took all rows.
        return epsilon(tuple(msgspec.structs.replace(one, rate=1.0) for one in doubled), delta)

    def loss(multiplier: float, rate: float) -> Any:
        return losses.from_gaussian_mechanism(
            multiplier,
            value_discretization_interval=usual / 1000,
            sampling_prob=rate,
            neighboring_relation=NeighboringRelation.REPLACE_ONE,
        )

    parts = (loss(one.multiplier, one.rate).self_compose(one.times * one.steps) for one in releases)
    return float(reduce(lambda a, b: a.compose(b), parts).get_epsilon_for_delta(delta))


@lru_cache(maxsize=1024)
def calibrate(release: Release, beside: tuple[Release, ...], most: float, delta: float) -> Release:
    """Return `release` with about the least noise at which it and `beside` spend at most `most`."""

    def at(multiplier: float) -> Release:
        return msgspec.structs.replace(release, multiplier=multiplier)

    return at(_least_multiplier(lambda multiplier: epsilon((at(multiplier), *beside), delta), most))


def _least_multiplier(spent: Callable[[float], float], most: float) -> float:
    """Search, on a log scale, for the least multiplier whose epsilon `spent` is at most `most`."""
    from scipy.optimize import brentq

    def excess(power: float) -> float:
        return log(max(spent(exp(power)), most / 1000) / most)

    low, high = -1.0, 1.0
    while excess(high) > 0:
        low, high = high, high + 2
    while excess(low) <= 0:
        low, high = low - 1, low
    multiplier: float = exp(brentq(excess, low, high, xtol=5e-4))
    while spent(multiplier) > most:
        multiplier *= 1.001
    return multiplier


@lru_cache(maxsize=4096)
def _renyi(multiplier: float, rate: float) -> Doubles:
    """Return the Renyi divergence of one step at each of `_ORDERS`."""
    from dp_accounting import rdp

    parts = (_ORDERS[_ORDERS <= _MOST_SAMPLED], rate), (_ORDERS[_ORDERS > _MOST_SAMPLED], 1)
    curves = [rdp.RdpAccountant(some).compose(_event(multiplier, at)).rdp for some, at in parts]
    # At tiny rates rounding can leave a divergence below zero, which would count as no loss at all.
    return np.asarray(np.abs(np.concatenate(curves)))


def _event(multiplier: float, rate: float) -> Any:
    """Describe one Gaussian step, sampled or not, to `dp-accounting`."""
    import dp_accounting

    gaussian = dp_accounting.GaussianDpEvent(multiplier)
    return dp_accounting.PoissonSampledDpEvent(rate, gaussian) if rate < 1 else gaussian
