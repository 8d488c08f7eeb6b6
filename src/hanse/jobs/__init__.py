"""The kinds of job, each with its settings, its roles and its disclosure."""
