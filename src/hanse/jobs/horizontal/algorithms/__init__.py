"""The algorithms of horizontal jobs."""
