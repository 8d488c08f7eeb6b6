"""Linear and logistic regression over several parties' columns, and scorecards."""
