"""Differential privacy: secret noise, the mechanisms that add it, and what they spend."""
