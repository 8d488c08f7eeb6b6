"""This package grows boosted trees over several parties' columns, as SecureBoost does."""
