"""`protection.kind = "shares"`: masked sums that stay in secret shares, the default for trees."""

from collections.abc import Collection
from dataclasses import replace

from hanse.aggregation.protections.base import ProtectionDisclosure, only_sums
from hanse.aggregation.protections.masked import Masked
from hanse.core.errors import InputError, suggestion
from hanse.protocols.secure_aggregation.mask_graph import SumPlan


class OnShares(Masked, frozen=True, tag="shares"):
    """The coordinator and one member compute on shares of the sums, and open only the result.

    The sums that agree on the data and score the model are masked ones.
    """

    keeper: str | None = None

    def second_keeper(self, members: Collection[str]) -> str:
        if self.keeper and self.keeper not in members:
            advice = suggestion(self.keeper, members)
            raise InputError(f"protection.keeper {self.keeper!r} is not a member. {advice}")
        return self.keeper or min(members)

    def disclose(
        self, plan: SumPlan, has_model: bool, members: Collection[str]
    ) -> ProtectionDisclosure:
        headline = f"On secret shares: no histogram is opened, and other {only_sums(plan)}."
        return replace(super().disclose(plan, has_model, members), headline=headline)
