"""Secure aggregation as a job uses it: the aggregator, and a file for each protection."""
