"""`hanse audit` runs a job, attacks what each role has seen, and scores that against the truth."""
