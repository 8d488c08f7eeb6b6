"""Table 1: every column described by group, with standardised differences and tests."""
