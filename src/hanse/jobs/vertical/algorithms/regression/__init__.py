"""This package fits regressions and scorecards over several parties' columns."""
