"""`protection.kind = "none"`: the coordinator sees every member's summand."""

from functools import partial

from hanse.aggregation.protections.base import Protection
from hanse.aggregation.summation import SumContext, Summation
from hanse.core.compatibility import Property
from hanse.protocols.secure_aggregation import clear_sum


class Clear(Protection, frozen=True, tag="none"):
    """Members send their summands as they are."""

    rules_out = (Property.HIDDEN_UPDATES,)

    def summation(self, context: SumContext) -> Summation:
        collect = partial(clear_sum.collect, apart=context.keeps_parts)
        return Summation(clear_sum.contribute, collect)
