"""This package applies a trained vertical model, to a table or as a service."""
