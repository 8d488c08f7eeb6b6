"""Gradient-boosted trees over the rows of all members."""

NEEDS_TEST_ROWS = (
    "model.early_stopping needs test rows. Set data.test_fraction, or give test files."
)
