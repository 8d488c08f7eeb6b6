"""Counting rows in cells over all members, without opening a cell of a few rows."""
