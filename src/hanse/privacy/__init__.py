"""Differential privacy (DP): secret noise, the mechanisms that add it, and privacy accounting."""
