"""The aggregator, through which a coordinator gets its sums, and each kind of protection."""
