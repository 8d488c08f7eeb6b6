"""How a swarm's peers write their shared ledger, whose format is `hanse.ledger.shared`.

`copy` is one peer's part. It settles each entry along a `tree`, or failing that by `gossip`.
"""
