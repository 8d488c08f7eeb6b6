"""Writes a model as ONNX, with its preprocessing, so that it predicts with no Hanse."""
