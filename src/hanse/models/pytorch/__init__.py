"""The learners that run on PyTorch, which is an extra."""

import os

# Hugging Face's libraries would report their use, and ask the hub to convert pickled weights.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
