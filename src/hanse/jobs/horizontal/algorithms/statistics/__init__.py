"""Joint statistics of every column, with histograms. A job with no model computes them."""
