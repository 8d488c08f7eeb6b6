"""This package bins, weighs, correlates and selects several parties' columns."""
