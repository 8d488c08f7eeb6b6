"""This package grows and walks boosted trees on secret shares."""
