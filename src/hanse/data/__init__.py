"""This package reads a party's own data, partitions it, and turns it into numbers."""
