"""What a member makes of the model in a round, and what becomes of the sum of that."""
