"""The ledger is a signed record of a run: who took part, which models came of it, and who is owed.

`entries` is the format, `rules` says what makes a ledger valid, and `keeping` is how parties write
one together. `shared` is the ledger of a job with no leader. `checking`, `statement` and `anchor`
work on finished ledgers.
"""
