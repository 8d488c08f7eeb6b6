"""Reinforcement learning on Gymnasium, which is an extra."""
