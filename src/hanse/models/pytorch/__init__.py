"""The learners that run on PyTorch, which is an extra."""
