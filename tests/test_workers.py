import os

import loky
import psutil
import pytest

from hanse.core import workers
from hanse.core.errors import RunError

pytestmark = pytest.mark.usefixtures("two_workers")


def spread(function, count):
    return workers.spread(function, range(count), lambda: None)


def test_dismissed_workers_end_and_others_come_when_needed():
    first = set(spread(lambda _: os.getpid(), 8))
    workers.dismiss()
    assert not any(map(psutil.pid_exists, first))
    assert set(spread(lambda _: os.getpid(), 8)).isdisjoint({*first, os.getpid()})


def test_workers_in_use_are_not_dismissed():
    count = 8 * loky.cpu_count()
    results = spread(abs, count)
    first = next(results)
    workers.dismiss()
    assert [first, *results] == list(range(count))


def test_a_killed_worker_is_reported_and_replaced():
    with pytest.raises(RunError, match="worker process was killed"):
        list(spread(os._exit, 4))
    assert list(spread(abs, 4)) == [0, 1, 2, 3]
