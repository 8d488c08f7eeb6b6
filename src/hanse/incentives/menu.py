"""Contracts that buy privacy: so much pay a round, for noise that leaves so much rho of zCDP.

The scheme is Sun et al., "Pain-FL" (2021). The closed forms are for a linear cost of privacy, and
are not the paper's. With n_k members in the group whose price is theta_k, they minimise the noise

    sum of n_k / rho_k

with total pay at most B, nobody worse off for joining (IR), and, if the coordinator does not know
who is in which group, nobody better off with another group's contract (IC). Then

    rho_k = B / (sqrt(v_k) * sum of n_j sqrt(v_j)),

where v is theta under complete information. Otherwise it is theta with the rent that the cheaper
groups must be left, pooled wherever that would fall as theta rises.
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


class Contract(msgspec.Struct, frozen=True):
    theta: float
    """The price of the group that it is meant for, or else the highest that it suits."""
    members: int
    rho: float
    pay: Decimal

    def utility(self, price: float) -> float:
        return float(self.pay) - price * self.rho

    def plain(self) -> dict[str, float]:
        return msgspec.structs.asdict(self) | {"pay": float(self.pay)}


Groups = tuple[Doubles, Doubles]
"""The prices in rising order, and how many members have each."""


def groups(prices: Iterable[float]) -> Groups:
    theta, members = np.array(sorted(Counter(prices).items()), np.float64).T
    return theta, members


def assigned(groups: Groups, budget: float) -> list[Contract]:
    """Under complete information, where each group is paid just its cost."""
    theta, members = groups
    pays = _payable(theta * _rho(theta, members, budget), members, budget)
    return _contracts(groups, np.array(pays, np.float64) / theta, pays)


def offered(groups: Groups, budget: float) -> list[Contract]:
    """Under incomplete information. Each group would as soon have the next one's contract."""
    from scipy.optimize import isotonic_regression

    theta, members = groups
    rent = np.diff(theta, prepend=theta[0]) * (members.cumsum() - members) / members
    rho = _rho(isotonic_regression(theta + rent, weights=members).x, members, budget)
    pays = _payable(_from_the_top(theta * _steps(rho)), members, budget)
    # From the rounded pay back to rho, so that rounding breaks no tie.
    return _contracts(groups, _from_the_top(_steps(np.array(pays, np.float64)) / theta), pays)


def single(groups: Groups, budget: float, last: int) -> list[Contract]:
    """One contract, which leaves nothing to that group. Those above it stay out."""
    theta, members = groups[0][last], groups[1][: last + 1].sum(keepdims=True)
    (pay,) = _payable(budget / members, members, budget)
    return [Contract(float(theta), int(members[0]), float(pay) / float(theta), pay)]


def choose(menu: Sequence[Contract], price: float) -> int | None:
    """The place of the contract that is worth most at that price, if any is worth having."""
    utilities = [contract.utility(price) for contract in menu]
    tie = _TIE + 1e-14 * float(max(contract.pay for contract in menu))  # or what floats can tell
    best = [at for at, utility in enumerate(utilities) if utility >= max(*utilities, 0) - tie]
    return max(best, key=lambda at: (menu[at].rho, -abs(menu[at].theta - price)), default=None)


def noise(menu: Iterable[Contract]) -> float:
    return sum(contract.members / contract.rho for contract in menu)


def deviation(rho: float, clip: float, batch: int) -> float:
    """Of the noise on a batch's mean gradient, which another row could move by 2 clip / batch."""
    return sqrt(2 / rho) * clip / batch


def _rho(costs: Doubles, members: Doubles, budget: float) -> Doubles:
    return np.asarray(budget / (np.sqrt(costs) * (members @ np.sqrt(costs))))


def _steps(falling: Doubles) -> Doubles:
    return np.asarray(falling - np.append(falling[1:], 0))


def _from_the_top(steps: Doubles) -> Doubles:
    return steps[::-1].cumsum()[::-1]


def _payable(pays: Doubles, members: Doubles, budget: float) -> list[Decimal]:
    """Rounded down, and further if the floats' own rounding would overspend."""
    rounded = list(map(money.floor, pays))
    if not all(rounded):
        raise InputError(
            f"incentives.budget is so small that a member's pay would be under {money.UNIT:f}. "
            "Give it, and the prices, in a smaller unit."
        )
    spent = sum(pay * int(count) for pay, count in zip(rounded, members, strict=True))
    return (
        rounded if spent <= money.exact(budget) else _payable(pays * (1 - 1e-12), members, budget)
    )


def _contracts(groups: Groups, rho: Doubles, pays: Sequence[Decimal]) -> list[Contract]:
    theta, members = groups
    return list(map(Contract, theta.tolist(), map(int, members), rho.tolist(), pays))
