"""`protection.kind = "enclave"`: single summands go to a coordinator that its host cannot read.

The job's `coordinator.attestation` makes each member check the coordinator before it sends
anything. The attested code then keeps summands in memory, and lets out no sum of too few.
"""

from functools import partial
from typing import Annotated

import msgspec

from hanse.aggregation.protections.base import Protection, ProtectionDisclosure
from hanse.aggregation.summation import SumContext, Summation
from hanse.core.compatibility import Property
from hanse.protocols.secure_aggregation import clear_sum, mask_graph


class Enclave(Protection, frozen=True, tag="enclave"):
    """Members send their summands as they are, to a coordinator attested by AMD SEV-SNP."""

    min_parties: Annotated[int, msgspec.Meta(ge=2, le=10**9)] = mask_graph.FEWEST

    rules_out = (Property.HIDDEN_UPDATES,)
    needs_enclave = True

    @property
    def fewest_summands(self) -> int:
        return self.min_parties

    def summation(self, context: SumContext) -> Summation:
        collect = partial(clear_sum.collect, apart=context.keeps_parts)
        return Summation(clear_sum.contribute, collect, binds_request=False)

    def undo(self) -> str:
        return 'set protection.kind = "masked"'

    def disclose(self) -> ProtectionDisclosure:
        headline = (
            "In an enclave: each party's figures go only to a coordinator attested by AMD SEV-SNP, "
            f"which writes none to disk, and uses them only among those of {self.min_parties} or "
            "more."
        )
        assumptions = (
            "AMD's processor and firmware keep the enclave's memory from its host, and the host "
            "uses no side channel or physical attack.",
            "The measurement is of an image that runs only this Hanse, with a fixed local file, "
            "and with no login, swap or crash dump. Someone whom the member trusts has checked it.",
            "The host cannot change the coordinator's run folder. One that can may have a round "
            "played again without a member, and subtract.",
        )
        return ProtectionDisclosure(headline, ("Clear",), (), assumptions=assumptions)
