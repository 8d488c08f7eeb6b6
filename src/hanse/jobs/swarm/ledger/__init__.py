"""How a swarm's peers write their shared ledger, whose format is `hanse.ledger.shared`.

Each keeps a `copy`, and stores only what has passed its `checks`. By `entering` they agree on each
entry, along a `tree` or else by `gossip`.
"""
