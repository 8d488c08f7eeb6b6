"""The ledger is a signed record of a run: who took part, which models came of it, and who is owed.

`entries` is the format, and `rules` says what makes a ledger valid. `keeping` is how parties write
one together, with `keeper` and `copy` as its two sides. `shared` is the ledger of a job with no
leader. `checking`, `statement` and `anchor` work on finished ledgers.
"""
