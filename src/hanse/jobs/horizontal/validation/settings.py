"""The keys of `[validation]`, and the limits on its groups and folds."""

from typing import Annotated, Literal

import msgspec

from hanse.core.settings import Count, Settings

FEWEST_ROWS = 20
"""No group of scores, fold or party that only tests has fewer rows, or fewer ids."""
ROWS_PER_INPUT = 3
"""A fold's sums are as good as opened, so it needs the rows that DataSHIELD asks of a model."""
MOST_GROUPS = 10  # Calibration is usually shown by deciles.
MOST_FOLDS = 20


class Validation(Settings, frozen=True):
    """`[validation]` says how a model is assessed, beyond its final metrics."""

    curves: bool = True
    threshold: Annotated[float, msgspec.Meta(ge=1e-4, le=1 - 1e-4)] = 0.5
    group_rows: Annotated[int, msgspec.Meta(ge=FEWEST_ROWS, le=10**9)] = 100
    folds: Annotated[int, msgspec.Meta(ge=2, le=MOST_FOLDS)] | Literal["parties"] | None = None
    fold_rows: Count | None = None
    test_only: tuple[str, ...] | None = None
