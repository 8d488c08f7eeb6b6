"""Shapley values (Shapley, 1953), exact or estimated from sampled permutations.

A player's value is its marginal contribution to the players before it, averaged over all their
permutations. The values add up to what all players gain together. That holds for each permutation,
and so for a sample too.
"""

from collections.abc import Callable
from math import comb

import numpy as np

from hanse.core.arrays import Array, Doubles

Worth = Callable[[Array], float]
"""The characteristic function returns the worth of the coalition that a boolean mask picks."""


EXACT_UP_TO = 6
"""By default, values are exact for up to this many players, who form 64 coalitions."""
PERMUTATIONS = 8
"""By default, this many are sampled. For 7 players that costs about as much as 6 do exactly."""


def values(
    worth: Worth,
    players: int,
    random: np.random.Generator,
    exact_up_to: int = EXACT_UP_TO,
    permutations: int = PERMUTATIONS,
) -> list[tuple[float, float]]:
    """Return each player's Shapley value and the variance of that estimate."""
    if players <= exact_up_to:
        return [(value, 0.0) for value in _exact(worth, players).tolist()]
    means, variances = _sampled(worth, players, permutations, random)
    return list(zip(means.tolist(), variances.tolist(), strict=True))


def _exact(worth: Worth, players: int) -> Doubles:
    """Evaluate every coalition, and weight each marginal contribution by Shapley's formula."""
    coalitions = np.arange(1 << players)  # Each player is one bit of these numbers.
    masks = (coalitions[:, None] >> np.arange(players) & 1).astype(bool)
    worths = np.array(list(map(worth, masks)))
    sizes = masks.sum(axis=1)
    weights = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])

    def value(player: int) -> float:
        without = coalitions[~masks[:, player]]
        gains = worths[without | 1 << player] - worths[without]
        return float(weights[sizes[without]] @ gains)

    return np.array([value(player) for player in range(players)])


def _sampled(
    worth: Worth, players: int, permutations: int, random: np.random.Generator
) -> tuple[Doubles, Doubles]:
    """Return the means and their variances, by antithetic sampling.

    Each permutation is also taken backwards, which makes the estimate exact for all interactions
    between pairs of players.
    """
    nobody = worth(np.zeros(players, bool))
    everybody = worth(np.ones(players, bool))

    def gains(positions: Array) -> Doubles:
        growing = (worth(positions < count) for count in range(1, players))
        return np.asarray(np.diff([nobody, *growing, everybody])[positions])

    draws = (random.permutation(players) for _ in range(permutations // 2))
    pairs = np.array(
        [(gains(positions) + gains(players - 1 - positions)) / 2 for positions in draws]
    )
    return pairs.mean(axis=0), pairs.var(axis=0, ddof=1) / len(pairs)
