"""`hanse audit`: play a job, attack what each role has seen, and score that against the truth."""
