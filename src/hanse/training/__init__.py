"""Local training and model files, which several kinds of job share."""
