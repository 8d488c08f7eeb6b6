"""Choosing splits and leaves on secret shares, for horizontal and vertical trees alike."""
