"""Protocols that several parties run together. Each file holds all sides of one protocol."""
