"""`protection.kind = "none"`: the coordinator sees every member's summand."""

from functools import partial

from hanse.aggregation.protections.base import Protection
from hanse.aggregation.summation import SumContext, Summation
from hanse.core.compatibility import Property
from hanse.protocols.secure_aggregation import clear_sum
from hanse.protocols.secure_aggregation.inline import pooled


class Clear(Protection, frozen=True, tag="none"):
    """Members send their summands as they are."""

    rules_out = (Property.HIDDEN_UPDATES,)
    plays_inline = True

    def summation(self, context: SumContext) -> Summation:
        if context.is_inline:
            collect = partial(pooled.collect_in_clear, apart=context.keeps_parts)
            return Summation(pooled.contribute_in_clear, collect, binds_request=False)
        collect = partial(clear_sum.collect, apart=context.keeps_parts)
        return Summation(clear_sum.contribute, collect, binds_request=False)
