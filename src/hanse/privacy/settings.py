"""The keys of `[privacy]` that every kind of job has."""

from math import ceil, exp
from typing import Annotated

import msgspec

from hanse.core.settings import Settings

_MOST_EPSILON = 700  # whose odds a float still holds


class PrivacyBudget(Settings, frozen=True):
    epsilon: Annotated[float, msgspec.Meta(ge=0.01, le=10**6)]
    delta: Annotated[float, msgspec.Meta(ge=1e-15, le=0.1)] = 1e-5

    def cautions(self, units: int) -> list[str]:
        """`units` is how many are protected, where that is known."""
        weak = [f"An epsilon of {self.epsilon:g} promises little."] * (self.epsilon > 10)
        if self.delta * (units := units or 1000) >= 1:
            weak.append(f"That delta lets one in {units:,} be given away. Lower privacy.delta.")
        return weak

    def meaning(self, unit: str) -> str:
        return meaning(self.epsilon, self.delta, f"with {unit} as without it")

    def __str__(self) -> str:
        return f"epsilon {self.epsilon:g} and delta {self.delta:g}"


def meaning(epsilon: float, delta: float, neighbours: str) -> str:
    """What an epsilon promises, in a sentence that needs no mathematics. `neighbours` are the two
    cases that it holds alike, as in "with one row as without it"."""
    odds = exp(min(epsilon, _MOST_EPSILON))
    times = f"{odds:,.1f}" if odds < 10 else f"{odds:,.0f}" if odds < 1e9 else f"{odds:.0e}"
    sure = ceil(10_000 * odds / (1 + odds)) / 100
    chance = f", but for a chance of 1 in {1 / delta:,.0f}" if delta else ""
    return (
        f"Epsilon {epsilon:g} means that any result is at most {times} times as likely "
        f"{neighbours}{chance}. So someone who thought the two equally likely can become at most "
        f"{sure:g}% sure which it is."
    )
