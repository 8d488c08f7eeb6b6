"""The side of Hanse that runs inside a user's own training script.

A script may have an interpreter of its own, in which Hanse is not installed. So this package
imports only the standard library and NumPy, uses PyTorch only if the script has imported it, and
runs on Python 3.10. `jobs.horizontal.algorithms.fedavg.scripts` is the other side.
"""
