"""The statistics of one column, as they are published and stored."""

import msgspec


class Statistics(msgspec.Struct, frozen=True, omit_defaults=True):
    """One column over all parties. It has either `categories`, or a mean and `edges`."""

    count: int
    missing: int
    mean: float | None = None
    deviation: float | None = None
    edges: list[float] = []
    categories: list[str] = []
    counts: list[int] = []
    """There is one for each category, or else one below each edge and one from the last up."""
    noise: float = 0.0
    """This is the standard deviation of the noise in each count."""
