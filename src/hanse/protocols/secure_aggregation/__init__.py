"""Secure aggregation: sums whose terms stay hidden, and the protocols that are built on them.

`sums` has the types that all ways of summing share. `masked_sum`, `paillier_sum`, `threshold_sum`
and `clear_sum` each have `contribute` for a member and `collect` for the coordinator.
`verification` has what the first three share in order to catch a coordinator that cheats.
`counting` has the protocols that are built on sums.
"""
