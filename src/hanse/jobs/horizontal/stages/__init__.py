"""What is played around a job's algorithm: the folds before it, and the tests at parties after it.

Each fold is a whole run of the algorithm, in a folder of its own within each party's. It has its
own checkpoints and ledger, and goes over the run's connections. So any algorithm can be
cross-validated, and knows nothing of it. A party that only tests is no member of any such run.

The coordinator opens each stage with one of the `messages`, and sends that again to a party that
comes back. So a party that does not lead has no state to keep between stages.
"""
