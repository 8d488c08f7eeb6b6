"""Applying a trained vertical model, to a table or as a service."""
