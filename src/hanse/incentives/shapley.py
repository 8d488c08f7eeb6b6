"""Each player's mean gain to those before it, over all orders (Shapley, 1953).

The values add up to what all gain together. That holds for each order, and so for a sample too.
"""

from collections.abc import Callable
from math import comb

import numpy as np

from hanse.core.arrays import Array, Doubles

Worth = Callable[[Array], float]
"""Of the players that a mask picks."""


EXACT_UP_TO, ORDERS = 6, 8


def values(
    worth: Worth,
    players: int,
    random: np.random.Generator,
    exact_up_to: int = EXACT_UP_TO,
    orders: int = ORDERS,
) -> list[tuple[float, float]]:
    """Each with its variance."""
    if players <= exact_up_to:
        return [(value, 0.0) for value in _exact(worth, players).tolist()]
    means, variances = _sampled(worth, players, orders, random)
    return list(zip(means.tolist(), variances.tolist(), strict=True))


def _exact(worth: Worth, players: int) -> Doubles:
    numbers = np.arange(1 << players)
    masks = (numbers[:, None] >> np.arange(players) & 1).astype(bool)
    worths, sizes = np.array(list(map(worth, masks))), masks.sum(axis=1)
    chances = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    others = (numbers[~masks[:, player]] for player in range(players))
    return np.array(
        [chances[sizes[at]] @ (worths[at | 1 << one] - worths[at]) for one, at in enumerate(others)]
    )


def _sampled(
    worth: Worth, players: int, orders: int, random: np.random.Generator
) -> tuple[Doubles, Doubles]:
    """Each order is taken backwards too, which is exact for all that pairs do to each other."""
    nobody, everybody = worth(np.zeros(players, bool)), worth(np.ones(players, bool))

    def gains(turns: Array) -> Doubles:
        growing = (worth(turns < count) for count in range(1, players))
        return np.asarray(np.diff([nobody, *growing, everybody])[turns])

    draws = (random.permutation(players) for _ in range(orders // 2))
    pairs = np.array([(gains(turns) + gains(players - 1 - turns)) / 2 for turns in draws])
    return pairs.mean(axis=0), pairs.var(axis=0, ddof=1) / len(pairs)
