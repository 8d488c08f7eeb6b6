"""Serves a model's predictions over HTTP, with the help of any other parties that it needs."""
