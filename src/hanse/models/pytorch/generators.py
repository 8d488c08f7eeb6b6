"""Takes turns at PyTorch's global generators, which all threads of a process share.

Layers draw their first weights and their dropout from those. If two threads drew at once, neither
would get what its seed gives, and a member would take the coordinator's first model for a cheat.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import torch

_TURN = RLock()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators for the CPU and the device, and restore them afterwards."""
    gpus = [device.index or 0] if device.type == "cuda" else []
    with _TURN, torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


@contextmanager
def unseeded() -> Iterator[None]:
    """Draw from the generators as they stand, at a time when no other thread has seeded them."""
    with _TURN:
        yield
