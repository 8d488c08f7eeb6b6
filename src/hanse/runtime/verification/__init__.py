"""Checks what a run has left: its ledgers, and any evidence against its coordinator."""
