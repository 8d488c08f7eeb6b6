"""The audit of a job with no model, whose coordinator counts rows in cells."""
