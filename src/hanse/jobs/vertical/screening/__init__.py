"""Binning, weighing, correlating and selecting several parties' columns."""
