"""What a protection hands to a party: its side of one sum."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hanse.aggregation import keys
from hanse.crypto.identity import Identity
from hanse.net.channel import Channel
from hanse.protocols.secure_aggregation.mask_graph import SumPlan
from hanse.protocols.secure_aggregation.sums import (
    Approval,
    Expected,
    Sum,
    SumConfig,
    Summand,
    SumSpec,
)

Contribute = Callable[[Channel, Summand, int], None]
"""This sends a member's summand. The number is the cohort, which the member takes from the job."""
Collect = Callable[[dict[str, Channel], SumSpec, Approval], Sum]
"""This gathers the summands of the invited members, and opens their sum."""
Conceal = Callable[[Sum], Sum]
"""Where a member is the one to open a sum, this gives what the coordinator may see of it."""


@dataclass(frozen=True)
class Summation:
    """Both sides of a sum. A member calls the one, and the coordinator the other."""

    contribute: Contribute
    collect: Collect
    binds_request: bool = True
    """The sum opens only if all its members were asked the same, so each must hash the request."""


@dataclass(frozen=True)
class SumContext:
    """What a party brings to a sum. None of it comes from the coordinator."""

    identity: Identity
    folder: Path
    plan: Callable[[int], SumPlan]
    model_digest: str = ""
    """This is the hash of the model that the summands were made from, and is bound into masks."""
    conceal: Conceal | None = None
    keeps_parts: bool = False
    """This asks for each member's summand as well as the sum, where the protection shows them."""
    expected: Expected = field(default_factory=Expected)
    is_inline: bool = False

    def config(self, limit: float) -> SumConfig:
        """Give the settings of a protected sum, for vectors whose values lie within the limit."""
        key = b"" if self.is_inline else keys.tag_key(self.folder)
        return SumConfig(
            self.identity, self.plan, limit, self.model_digest, self.expected, key, self.folder
        )
