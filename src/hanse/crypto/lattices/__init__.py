"""Encryption that rests on Ring-LWE."""
