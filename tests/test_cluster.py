import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster

import hanse
from hanse import InputError
from hanse.core import cluster, workers
from hanse.data.schema import Examples
from hanse.events import Stepped
from tests.federation import free_address
from tests.support import CLEAR, clinics, job, lenders, share, simulate, trees, weights


@pytest.fixture
def two():
    """A scheduler in this process, and two workers in their own."""
    place = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, **place) as scheduler,
        Client(scheduler, set_as_default=False) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        flags = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-nanny --nthreads 1"
        crew = [
            subprocess.Popen([*command, *flags.split()], stderr=subprocess.DEVNULL) for _ in "ab"
        ]
        try:
            client.wait_for_workers(2, 60)
            yield scheduler.scheduler_address, client, crew
        finally:
            for one in crew:
                one.kill()
                one.wait()


def done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.slow
def test_a_cluster_gives_the_local_result_gets_rows_once_and_may_lose_a_worker(two, monkeypatch):
    (address, client, crew), sent = two, []
    data, table = lenders(1500), trees(trees=1, depth=2)
    spread = hanse.run(table, data=data, local={"cluster": address}, quiet=True)
    assert done(client) > 0
    assert share(spread, "bank")["trees"] == share(simulate(data, CLEAR, table)[1], "bank")["trees"]

    def counted(examples, protocol):
        sent.append(examples)
        return Examples, (examples.inputs, examples.targets)

    def lose_one(event):
        if isinstance(event, Stepped) and event.step == 5:
            assert len(sent) == 2 * 6  # to the scheduler, and from there to a worker
            crew[0].kill()

    monkeypatch.setattr(Examples, "__reduce_ex__", counted, raising=False)
    keys = {"training.rounds": 8, "strategy": {"kind": "fedavg", "mixup": 0.2}}
    with workers.on(address):
        _, afar = simulate(clinics(6), keys, listener=lose_one)
    np.testing.assert_array_equal(weights(afar), weights(simulate(clinics(6), keys)[1]))
    assert len(client.nthreads()) == 1


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine with no GPU")
def test_a_gpu_is_asked_of_the_workers_and_not_of_the_driver(two):
    address, client, _ = two
    table, local = job(model={"kind": "mlp"}), {"cluster": address, "device": "cuda"}
    with pytest.raises(InputError, match=r"On a worker of the cluster.*finds 0 GPUs"):
        hanse.run(table, data=clinics(), overrides=CLEAR, local=local, quiet=True)

    def let_the_cpu_stand_in():
        from hanse.models.pytorch import modules

        modules._usable = lambda name: {"cuda": torch.device("cpu")}[name]

    client.run(let_the_cpu_stand_in)
    run = hanse.run(table, data=clinics(), overrides=CLEAR, local=local, quiet=True)
    np.testing.assert_allclose(
        weights(run), weights(simulate(clinics(), CLEAR, table)[1]), atol=1e-6
    )


class StandIn:
    """A cluster that does its work at once, and counts the tasks."""

    cores = 1
    tasks = 0

    def submit(self, function, task, *shared):
        self.tasks += 1
        return partial(function, task, *shared)


def test_a_cluster_gets_no_work_from_a_run_in_another_thread(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr(cluster, "connected", lambda address: nullcontext(stand_in))
    run = partial(simulate, clinics(), CLEAR, job(model={"kind": "mlp"}))
    with workers.on("tcp://127.0.0.1:1"), ThreadPoolExecutor(1) as pool:
        pool.submit(run).result()
        assert stand_in.tasks == 0
        run()
        assert stand_in.tasks > 0


def test_a_cluster_or_a_gpu_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_WAIT_SECONDS", 0.3)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    for local, said in [
        ({"cluster": free_address()}, "Cannot reach the cluster"),
        ({"cluster": "inproc://x"}, "cluster cannot be"),
        ({"device": "cuda"}, "finds 0 GPUs"),
        ({"device": "gpu"}, "device must be"),
    ]:
        with pytest.raises(InputError, match=said):
            hanse.run(job(model={"kind": "mlp"}), data=clinics(), local=local, quiet=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_a_gpu_gives_about_the_same_model():
    table = job(model={"kind": "mlp"})
    runs = (
        hanse.run(table, data=clinics(), local={"device": name}, quiet=True)
        for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(*map(weights, runs), atol=1e-3)
