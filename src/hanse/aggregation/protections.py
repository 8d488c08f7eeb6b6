"""The kinds of `[protection]` that hide what each member sends, and whom each counts on."""

from typing import Annotated, Literal

import msgspec

from hanse.core.settings import Choice, Count
from hanse.preparation.settings import Unprotected
from hanse.protocols.secure_aggregation import mask_graph
from hanse.protocols.secure_aggregation.mask_graph import SumPlan

Range = Annotated[float, msgspec.Meta(ge=1e-6, le=1e12)]

CKKS_ROUNDS, CKKS_INPUTS = 52, 126
"""All rounds share one modulus, and the width sets what a round costs."""
CKKS_PRECISIONS = {14: CKKS_ROUNDS, 19: 39, 28: 26}
"""The bits that a member's steps may be rounded to, and how many rounds the modulus then lasts."""
MOST_PARTIES = {"threshold": 100, "ckks": 20}
"""Under the one every two members swap 160 kB in each sum, and under the other each keeps keys of
up to 200 MB."""
MIN_ROWS = 5
"""The fewest rows that a published figure describes, as is usual in official statistics."""


class Clear(Unprotected, frozen=True, tag="none"):
    min_rows: Count = MIN_ROWS


class Masked(Choice, frozen=True, tag="masked"):
    min_rows: Count = MIN_ROWS
    colluders: Annotated[int, msgspec.Meta(ge=0)] | None = None
    min_parties: Count | None = None
    threshold: Count | None = None
    range: Range = 16.0

    def plan(self, cohort: int) -> SumPlan:
        """Of a round. Raises `ValueError` with a sentence that starts with the key."""
        return mask_graph.plan(cohort, self.colluders, self.min_parties, self.threshold)

    def wider_plan(self, cohort: int) -> SumPlan:
        """Of a sum over more than a round's members, which is never less careful."""
        colluders = max(self.colluders or 0, cohort // 5)
        least = max(self.min_parties or 0, mask_graph.usual_min_parties(cohort, colluders))
        return mask_graph.plan(cohort, colluders, least)


class Threshold(Masked, frozen=True, tag="threshold"):
    def plan(self, cohort: int) -> SumPlan:
        """By default, a sum finishes so long as enough stay to decrypt it."""
        if not 2 <= (needed := self.threshold or cohort // 2 + 1) <= cohort:
            raise ValueError(
                f"threshold must be from 2 to {cohort}, the members in a round. "
                "With 1, one member could decrypt alone."
            )
        colluders = min(cohort // 5, needed - 2) if self.colluders is None else self.colluders
        least = self.min_parties or min(max(needed, colluders + 2, mask_graph.FEWEST), cohort)
        return mask_graph.plan(cohort, colluders, least, needed)

    def wider_plan(self, cohort: int) -> SumPlan:
        wide, needed = super().wider_plan(cohort), max(self.threshold or 0, cohort // 2 + 1)
        needed = max(needed, wide.colluders + 1)
        return mask_graph.plan(cohort, wide.colluders, wide.min_parties, needed)


class Ckks(Masked, frozen=True, tag="ckks"):
    """Statistics and the final scores go through the masked sum."""

    key_holder: str | None = None


class Paillier(Choice, frozen=True, tag="paillier"):
    key_bits: Literal[2048, 3072] = 2048
    min_rows: Count = MIN_ROWS
    min_parties: Count | None = None
    range: Range = 16.0

    def plan(self, cohort: int) -> SumPlan:
        return mask_graph.plan(cohort, 0, self.min_parties, 1)

    def wider_plan(self, cohort: int) -> SumPlan:
        least = max(self.min_parties or 0, mask_graph.usual_min_parties(cohort, 0))
        return mask_graph.plan(cohort, 0, least, 1)
