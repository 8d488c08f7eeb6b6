"""Computing on additive secret shares. `docs/shares.md` has the security argument."""

MOST_ROWS = 2**21
"""The widths of all fixed-point numbers, and the noise budgets, are worked out for so many rows."""
