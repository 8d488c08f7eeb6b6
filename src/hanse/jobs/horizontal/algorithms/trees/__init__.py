"""Gradient-boosted trees over the rows of all members."""
