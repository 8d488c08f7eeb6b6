"""What people see: progress, tables in the terminal, the report, and experiment trackers."""
