"""Ranking all parties' columns, and choosing among them. The label holder does this."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.jobs.vertical.settings import Screening

Reason = Literal["missing", "information value", "correlation"]


@dataclass
class Candidate:
    party: str
    caption: str
    missing: float  # as a share of the rows
    place: int | None
    """Among the correlations, for a column of numbers."""
    counts: Integers | None = None
    information_value: float | None = None
    dropped: Reason | None = None


def select(
    candidates: list[Candidate], correlations: Doubles | None, settings: Screening
) -> list[Candidate]:
    """Mark those that are dropped, and give all with the best first. Of two that are too alike,
    the better stays: by information value, then by fewer missing values, then by their order."""
    ranked = sorted(
        candidates, key=lambda one: (-round(one.information_value or 0, 12), one.missing)
    )
    kept: list[int] = []
    for one in ranked:
        if one.missing > settings.max_missing:
            one.dropped = "missing"
        elif (one.information_value or 0) < settings.min_information_value:
            one.dropped = "information value"
        elif correlations is not None and one.place is not None:
            if (np.abs(correlations[one.place, kept]) > settings.max_correlation).any():
                one.dropped = "correlation"
            else:
                kept.append(one.place)
    return ranked
