"""The settings of a job's `[incentives]` table."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Annotated, Literal

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.core.compatibility import Part, Property
from hanse.core.errors import InputError, listing
from hanse.core.settings import Choice, Count
from hanse.incentives import menu, shapley
from hanse.incentives.menu import Contract

Amount = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Price = Annotated[float, msgspec.Meta(ge=1e-9, le=1e9)]

_FOR_ANY_PAY = (
    Property.LOCAL_TRAINING,
    Property.READABLE_UPDATES,
    Property.SYNCHRONOUS,
    Property.ONE_SUM,
)
"""Pay is reckoned from one readable sum in each round."""
_FREE_RIDERS = Part(
    "incentives.free_riders", [Property.SINGLE_UPDATES, Property.NO_PRIVACY_BUDGET], rules_out=()
)


class Contracts(Choice, frozen=True, kw_only=True, tag="contracts"):
    """Members are paid each round for the privacy that they give up, by a menu of contracts."""

    budget: Amount
    information: Literal["incomplete", "complete"] = "incomplete"
    privacy_price: tuple[Price, Price] | None = None
    groups: Annotated[int, msgspec.Meta(ge=1, le=10_000)] | None = None
    prices: list[Price] | dict[str, Price] | None = None
    members: list[Annotated[int, msgspec.Meta(ge=0)]] | None = None
    single: Literal["highest", "median", "random"] | None = None
    weights: Literal["equal", "rho"] = "equal"
    clip: Price = 1.0
    delta: Annotated[float, msgspec.Meta(ge=1e-15, le=0.1)] = 1e-5
    free_riders: bool | None = None

    def __post_init__(self) -> None:
        if bool(self.privacy_price) == bool(self.prices):
            raise InputError(
                "Say what privacy costs the members: incentives.privacy_price = [lowest, highest], "
                "or else incentives.prices."
            )
        if self.privacy_price and self.privacy_price[0] > self.privacy_price[1]:
            raise InputError("incentives.privacy_price must be [lowest, highest], in that order.")
        if self.groups and self.prices:
            raise InputError("incentives.prices lists the groups. Remove incentives.groups.")
        listed = len(self.prices) if isinstance(self.prices, list) else inf
        if self.members is not None and len(self.members) != listed:
            raise InputError("incentives.members needs a count for each in the list of prices.")

    def parts(self) -> Iterator[Part]:
        """A contract is for one plain gradient in each round, with the noise that it is paid
        for."""
        needs = (
            Property.EACH_STEP,
            *_FOR_ANY_PAY,
            Property.NO_PRIVACY_BUDGET,
            Property.NO_SPARES,
            Property.ONE_GRADIENT,
            Property.PLAIN_SGD,
            Property.PLAIN_TRAINING,
            Property.WHOLE_UPDATES,
        )
        name = 'incentives.kind = "contracts"'
        yield Part(name, (*needs, Property.EQUAL_ROWS), [Property.LOSS], "remove [incentives]")
        if self.free_riders:
            yield _FREE_RIDERS

    def supposed(self, members: Sequence[str], seed: int) -> dict[str, float]:
        """Return each member's price of privacy as the job assumes it.

        A real party may know its own price better.
        """
        random = seeds.generator(seed, "prices")
        if isinstance(self.prices, dict):
            if self.prices.keys() != set(members):
                raise InputError(f"incentives.prices must name each of {listing(members)}.")
            return self.prices
        if self.privacy_price:
            prices = random.uniform(*self.privacy_price, self.groups or len(members))
            drawn = random.choice(prices, len(members))
        elif self.prices and self.members:
            if sum(self.members) != len(members):
                raise InputError(
                    f"incentives.members come to {sum(self.members)}, "
                    f"and the job has {len(members)} parties."
                )
            drawn = random.permutation(np.repeat(self.prices, self.members))
        else:
            drawn = random.permutation(np.resize(self.prices or [], len(members)))
        return dict(zip(members, drawn.tolist(), strict=True))

    def design(self, groups: menu.Groups, seed: int) -> list[Contract]:
        """Design the menu of contracts for these groups."""
        if not self.single:
            design = menu.assigned if self.assigns else menu.offered
            return design(groups, self.budget)
        count = len(groups[0])
        drawn = int(seeds.generator(seed, "single").integers(count))
        last = {"highest": count - 1, "median": (count - 1) // 2, "random": drawn}[self.single]
        return menu.single(groups, self.budget, last)

    @property
    def assigns(self) -> bool:
        """Say whether each member is assigned its contract, and does not choose it."""
        return self.information == "complete" and not self.single


class Contribution(Choice, frozen=True, tag="contribution"):
    """Each party's Shapley value is measured, and any budget is shared out by those values."""

    budget: Amount | None = None


class HorizontalContribution(Contribution, frozen=True, tag="contribution"):
    """Adds the keys with which a horizontal job measures contributions."""

    exact_up_to: Annotated[int, msgspec.Meta(ge=0, le=16)] = shapley.EXACT_UP_TO
    permutations: Annotated[int, msgspec.Meta(ge=4, le=10_000, multiple_of=2)] = (
        shapley.PERMUTATIONS
    )
    validation_rows: Count = 2000
    free_riders: bool | None = None

    def parts(self) -> Iterator[Part]:
        needs = *_FOR_ANY_PAY, Property.SINGLE_UPDATES, Property.PLAIN_MEAN, Property.MEAN_IS_STEP
        yield Part('incentives.kind = "contribution"', needs, (), "remove [incentives]")
        if self.free_riders:
            yield _FREE_RIDERS
