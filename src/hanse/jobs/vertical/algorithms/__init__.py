"""The models that a vertical job can train."""
