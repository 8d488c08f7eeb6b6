"""Loads a job, has a backend play its roles, and keeps the run folder. It does no learning."""
