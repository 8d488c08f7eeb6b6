"""Lattice-based homomorphic encryption, which rests on Ring-LWE."""
