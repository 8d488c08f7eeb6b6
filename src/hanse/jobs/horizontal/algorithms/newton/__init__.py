"""Exact generalised linear models and Cox regression, by Newton's method over secure sums."""
