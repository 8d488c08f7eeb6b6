"""Paying members, for their privacy or for their contribution."""
