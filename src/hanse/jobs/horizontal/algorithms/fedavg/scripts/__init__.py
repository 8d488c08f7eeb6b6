"""Federated averaging in which a user's own script, or a Flower app, does the local training.

Each member runs its copy as a process of its own, and Hanse reads none of its data. The rounds are
the usual ones. What differs is before and after them: `opening` agrees on the model and its first
weights, and `metrics` averages what the scripts report. `hanse.script` is the scripts' side.
"""
