"""Each takes what one role has seen, and gives its guess. None is ever shown the truth."""
