"""Each attack takes what one role has seen, and returns a guess. None is ever shown the truth."""
