"""Noise on a feature holder's sums hides from the label holder which bins a row is in.

A level's nodes share no row, so a level is one release. A row that changes its bins takes its
gradient and its hessian out of one bin of each column, and puts them into another. So with both
within 2^VALUE_BITS, the sums move by at most 2^VALUE_BITS * 2 * sqrt(columns).
"""

from math import prod, sqrt
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Integers
from hanse.core.errors import InputError
from hanse.core.settings import Count, Positive
from hanse.events import Spent
from hanse.jobs.vertical.party import VerticalParty
from hanse.net.wire import Message
from hanse.privacy import account, accountant, noise
from hanse.privacy.account import Account
from hanse.privacy.accountant import Release
from hanse.privacy.settings import PrivacyBudget
from hanse.protocols.product.histogram import NOISE_ROWS, VALUE_BITS

Levels = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class PlannedLevels(Message, frozen=True):
    """The label holder says how many levels the noise must be planned for."""

    levels: Count


class RemainingBudget(Message, frozen=True):
    """A feature holder gives its noise multiplier, and how many levels are spent and left."""

    multiplier: Positive
    spent: Levels
    left: Levels


def deviation(multiplier: float, columns: int) -> float:
    """Give the noise's deviation: the multiplier times the sensitivity of the sums."""
    return float(multiplier * 2**VALUE_BITS * 2 * sqrt(columns))


def check_budget(budget: PrivacyBudget, levels: int) -> None:
    """Refuse a budget whose noise is too large even for a feature holder with one column."""
    multiplier = _plan(budget, levels).releases["level"].multiplier
    _check_room(deviation(multiplier, columns=1))


def _plan(budget: PrivacyBudget, levels: int) -> account.Plan:
    return account.plan(budget.epsilon, budget.delta, {}, ("level", Release(1, levels)))


def _check_room(noise_deviation: float) -> None:
    if noise.MOST_DEVIATIONS * noise_deviation > NOISE_ROWS << VALUE_BITS:
        raise InputError(
            "The noise for so many trees is more than the sums have room for. "
            "Raise privacy.epsilon, or grow fewer or shallower trees."
        )


class BudgetTracker:
    """The label holder follows each feature holder's budget with this.

    A tree that a crash cut short has been paid for all the same.
    """

    def __init__(self, party: VerticalParty, budget: PrivacyBudget, levels: int) -> None:
        party.broadcast(PlannedLevels(levels))
        self._emit = party.context.emit
        self._delta = budget.delta
        self.by_holder = {
            name: one.receive(RemainingBudget) for name, one in party.feature_holders.items()
        }

    def cover(self, levels: int) -> bool:
        """Say whether every feature holder can pay for so many levels."""
        return all(budget.left >= levels for budget in self.by_holder.values())

    def report(self, step: int, levels: int) -> None:
        spent = (Release(one.multiplier, one.spent + levels) for one in self.by_holder.values())
        epsilon = max(accountant.epsilon((release,), self._delta) for release in spent)
        self._emit(Spent(epsilon, self._delta, step))


class HistogramNoise:
    """A feature holder draws its noise from this, and pays for a level with each call."""

    def __init__(self, party: VerticalParty, budget: PrivacyBudget, columns: int) -> None:
        levels = party.label_holder.receive(PlannedLevels).levels
        self._emit = party.context.emit
        self._delta = budget.delta
        self._account = Account(party.context.folder, lambda: _plan(budget, levels))
        release = self._account.plan.releases["level"]
        left = self._account.left("level")
        self._deviation = deviation(release.multiplier, columns)
        _check_room(self._deviation)
        self.report(0)
        party.label_holder.send(RemainingBudget(release.multiplier, release.times - left, left))

    def __call__(self, shape: tuple[int, ...]) -> Integers:
        self._account.spend("level")
        return np.rint(noise.gaussian(self._deviation, prod(shape))).astype(np.int64).reshape(shape)

    def report(self, step: int) -> None:
        self._emit(Spent(self._account.epsilon(), self._delta, step))
