import gc
import os
import threading
from collections import defaultdict
from functools import cache
from hashlib import sha256
from itertools import count
from math import prod
from types import SimpleNamespace

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests themselves run side by side
os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # likewise, unless a test asks for `two_workers`
os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112

gc.set_threshold(50_000)  # the imports alone make a million objects

import numpy as np
import pytest
from hypothesis import settings

from hanse.crypto import stream
from hanse.models import factories
from hanse.privacy import accountant, noise
from hanse.protocols.psi import intersection
from hanse.reporting import page
from hanse.training import convergence

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# What is worked out on the coarse grid must not be found by a test that runs as shipped.
_COARSE_CACHES = {
    name: cache(getattr(accountant, name).__wrapped__)
    for name in ("epsilon", "epsilon_replaced", "calibrate")
}


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def two_workers(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 2)


@pytest.fixture
def unrounded(monkeypatch):
    """Partial scores so fine that a vertical regression can be held to the exact pooled one."""
    monkeypatch.setattr("hanse.jobs.vertical.algorithms.regression.terms.STEPS_A_DEVIATION", 2**40)


@pytest.fixture(autouse=True)
def _shortcuts(request, monkeypatch):
    """Spare a test four costs that are seldom its subject, unless it is `slow` or `as_shipped`.

    Reports are rendered but their charts are not drawn. Files are not flushed to the disk. Privacy
    is accounted for on a coarser grid. The quicker way to match ids is chosen from fewer rows on,
    so a process that the test starts would not agree with it on how to match 250 to 2,000 ids.
    """
    if any(map(request.node.get_closest_marker, ("slow", "as_shipped"))):
        return
    monkeypatch.setattr(page, "_draw", lambda charts: dict.fromkeys(charts, ""))
    monkeypatch.setattr(os, "fsync", lambda file: None)
    monkeypatch.setattr(intersection, "KKRT_FROM", 250)
    monkeypatch.setattr(accountant, "_GRID_STEPS", 300)
    for name, cached in _COARSE_CACHES.items():
        monkeypatch.setattr(accountant, name, cached)


@pytest.fixture(autouse=True)
def _repeatable_noise(request, monkeypatch):
    """Give each simulated party the same privacy noise whenever a test runs, so none fails by luck.

    Every draw still differs from the last. The tests of the noise itself keep the real source.
    """
    if request.path.name == "test_noise.py":
        return
    draws = defaultdict(count)

    def secret_words(*shape):
        party = threading.current_thread().name
        seed = sha256(f"{request.node.name} {party} {next(draws[party])}".encode()).digest()
        return np.frombuffer(stream.Stream(seed).read(8 * prod(shape)), np.uint64).reshape(shape)

    monkeypatch.setattr(
        noise, "stream", SimpleNamespace(secret_words=secret_words, Stream=stream.Stream)
    )


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(factories, "_searched", set())


@pytest.fixture(autouse=True)
def _few_rounds(request, monkeypatch):
    """Most tests train for a few rounds on purpose, and are spared the warning that this brings."""
    if "converge" not in request.node.name:
        monkeypatch.setattr(convergence.Watch, "is_moving", lambda *_: False)
