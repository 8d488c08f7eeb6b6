"""Secure aggregation: sums whose terms stay hidden, and what is built on them."""
