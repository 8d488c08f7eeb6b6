"""The keys of `[privacy]` that every kind of job has."""

from typing import Annotated

import msgspec

from hanse.settings import Settings


class Budget(Settings, frozen=True):
    epsilon: Annotated[float, msgspec.Meta(ge=0.01, le=10**6)]
    delta: Annotated[float, msgspec.Meta(ge=1e-15, le=0.1)] = 1e-5

    def cautions(self, units: int) -> list[str]:
        """`units` is how many are protected, where that is known."""
        weak = [f"An epsilon of {self.epsilon:g} promises little."] * (self.epsilon > 10)
        if self.delta * (units := units or 1000) >= 1:
            weak.append(f"That delta lets one in {units:,} be given away. Lower privacy.delta.")
        return weak

    def __str__(self) -> str:
        return f"epsilon {self.epsilon:g} and delta {self.delta:g}"
