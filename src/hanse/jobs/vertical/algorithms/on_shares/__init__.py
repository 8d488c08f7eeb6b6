"""These algorithms train and score on secret shares, and open nothing but their results.

Every party runs the same program, and `joint` is its part in the computation. A value that only one
party has is `None`, zero or ignored at the others. `docs/shares.md` has the security argument.
"""
