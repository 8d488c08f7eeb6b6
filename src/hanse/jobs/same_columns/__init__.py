"""What horizontal jobs, swarms and votes share: their parties have the same columns."""
