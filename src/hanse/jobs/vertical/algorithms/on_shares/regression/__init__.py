"""This package fits regressions and scorecards on secret shares."""
