"""Designs the menu of privacy contracts. Each pays a member per round for spending some rho of
zCDP.

The scheme is Sun et al., "Pain-FL" (2021). The closed forms are for a linear cost of privacy, and
are not the paper's. With n_k members in the group whose price is theta_k, they minimise the noise

    sum of n_k / rho_k

with total pay at most B, and nobody worse off for joining (individual rationality). If the
coordinator does not know who is in which group, nobody may be better off with another group's
contract either (incentive compatibility). Then

    rho_k = B / (sqrt(v_k) * sum of n_j sqrt(v_j)),

where v is theta under complete information. Otherwise v is the virtual cost: theta plus the
information rent that the cheaper groups must be left, pooled wherever that would fall as theta
rises.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from math import sqrt

import msgspec
import numpy as np

from hanse.core.arrays import Doubles
from hanse.core.errors import InputError
from hanse.incentives import money

_TIE = 1e-9
"""Utilities that are this close count as equal, since the menu leaves ties by design."""


class Contract(msgspec.Struct, frozen=True):
    """Offers `pay` for each round in which a member spends `rho`."""

    theta: float
    """This is the price of the group that the contract is meant for. For a single contract, it is
    the highest price that the contract suits."""
    members: int
    rho: float
    pay: Decimal

    def utility(self, price: float) -> float:
        """Return the pay, less the cost of the privacy to a member with this price."""
        return float(self.pay) - price * self.rho

    def plain(self) -> dict[str, float]:
        """Return the fields as plain numbers, for JSON."""
        return msgspec.structs.asdict(self) | {"pay": float(self.pay)}


Groups = tuple[Doubles, Doubles]
"""Groups are the distinct prices in rising order, and the number of members with each."""


def groups(prices: Iterable[float]) -> Groups:
    """Group the members by their prices."""
    theta, members = np.array(sorted(Counter(prices).items()), np.float64).T
    return theta, members


def assigned(groups: Groups, budget: float) -> list[Contract]:
    """Design the menu under complete information, where each group is paid just its cost."""
    theta, members = groups
    pays = _rounded_pays(theta * _optimal_rho(theta, members, budget), members, budget)
    return _contracts(groups, np.array(pays, np.float64) / theta, pays)


def offered(groups: Groups, budget: float) -> list[Contract]:
    """Design the menu under incomplete information, where members choose their contracts.

    Each group is indifferent between its own contract and that of the next dearer group.
    """
    from scipy.optimize import isotonic_regression

    theta, members = groups
    rent = np.diff(theta, prepend=theta[0]) * (members.cumsum() - members) / members
    virtual_costs = isotonic_regression(theta + rent, weights=members).x
    rho = _optimal_rho(virtual_costs, members, budget)
    pays = _rounded_pays(_suffix_sums(theta * _differences(rho)), members, budget)
    # Work rho out again from the rounded pay, so that rounding breaks no tie.
    rho = _suffix_sums(_differences(np.array(pays, np.float64)) / theta)
    return _contracts(groups, rho, pays)


def single(groups: Groups, budget: float, last: int) -> list[Contract]:
    """Design one contract for all, which just covers the cost of group `last`.

    The groups with higher prices stay out.
    """
    prices, counts = groups
    theta = prices[last]
    members = counts[: last + 1].sum(keepdims=True)
    (pay,) = _rounded_pays(budget / members, members, budget)
    return [Contract(float(theta), int(members[0]), float(pay) / float(theta), pay)]


def choose(menu: Sequence[Contract], price: float) -> int | None:
    """Return the index of the best contract at this price, or `None` if each would be a loss."""
    utilities = [contract.utility(price) for contract in menu]
    # The tolerance grows with the pay, since the floats' rounding error does.
    tie = _TIE + 1e-14 * float(max(contract.pay for contract in menu))
    best = [at for at, utility in enumerate(utilities) if utility >= max(*utilities, 0) - tie]
    return max(best, key=lambda at: (menu[at].rho, -abs(menu[at].theta - price)), default=None)


def noise(menu: Iterable[Contract]) -> float:
    """Return the total noise that the menus minimise, which is the sum of n_k / rho_k."""
    return sum(contract.members / contract.rho for contract in menu)


def deviation(rho: float, clip: float, batch: int) -> float:
    """Return the standard deviation of the noise that gives a batch's mean gradient rho-zCDP.

    Replacing one row can move that mean by 2 * clip / batch.
    """
    return sqrt(2 / rho) * clip / batch


def _optimal_rho(costs: Doubles, members: Doubles, budget: float) -> Doubles:
    return np.asarray(budget / (np.sqrt(costs) * (members @ np.sqrt(costs))))


def _differences(falling: Doubles) -> Doubles:
    """Return each value less the next, taking zero after the last. `_suffix_sums` undoes this."""
    return np.asarray(falling - np.append(falling[1:], 0))


def _suffix_sums(steps: Doubles) -> Doubles:
    return steps[::-1].cumsum()[::-1]


def _rounded_pays(pays: Doubles, members: Doubles, budget: float) -> list[Decimal]:
    """Round the pays down, and further if the floats' own rounding would overspend the budget."""
    rounded = list(map(money.floor, pays))
    if not all(rounded):
        raise InputError(
            f"incentives.budget is so small that a member's pay would be under {money.UNIT:f}. "
            "Give it, and the prices, in a smaller unit."
        )
    spent = sum(pay * int(count) for pay, count in zip(rounded, members, strict=True))
    if spent <= money.exact(budget):
        return rounded
    return _rounded_pays(pays * (1 - 1e-12), members, budget)


def _contracts(groups: Groups, rho: Doubles, pays: Sequence[Decimal]) -> list[Contract]:
    theta, members = groups
    return list(map(Contract, theta.tolist(), map(int, members), rho.tolist(), pays))
