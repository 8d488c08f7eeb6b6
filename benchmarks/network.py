"""A round between processes on loopback, beside a bare gRPC transfer of the same bytes.

python -m benchmarks.network
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import grpc
import numpy as np
import pandas as pd

import hanse
from hanse.net.certificates import HOST_NAME
from tests.federation import Federation

LARGE = {"kind": "mlp", "hidden": [3155, 3155]}
MODEL_BYTES = 4 * (10 * 3155 + 3156 * 3155 + 3156)
CHUNK = 2**20


def processes(count):
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, max_tasks_per_child=1)


def memory(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(field)).split()[1])


def party(job, name):
    """Gives how far the process grew beyond its libraries."""
    import torch

    import hanse.api.joining
    import hanse.jobs.horizontal.algorithms.fedavg.roles
    import hanse.models.pytorch.neural
    import hanse.reporting.curves
    import hanse.runtime.networked.backend

    torch.set_num_threads(1)
    before, home = memory("VmRSS"), job.parent
    hanse.join(job, party=name, key=home / f"{name}.key", out=home / name, quiet=True)
    return memory("VmHWM") - before


def federate(model, protection, members, rounds):
    """The seconds from one round's end to the next, checkpoint included, and each one's memory."""
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 9))).assign(label=[0, 1, 0, 1])
    table = {
        "kind": "horizontal",
        "data": {"label": "label", "categories": {"label": [0, 1]}},
        "model": model,
        "training": {"rounds": rounds, "evaluate_every": 10**6, "learning_rate": 1e-3},
        "protection": {"kind": protection},
    }
    with tempfile.TemporaryDirectory() as folder, processes(members + 1) as pool:
        run = Federation(table, {f"p{n}": rows for n in range(members)}, folder=folder)
        grown = list(pool.map(partial(party, run.job), run.names))
        ends = [event["time"] for event in run.events("coordinator", "stepped")]
    return median(np.diff(ends)), grown[0] / MODEL_BYTES, max(grown[1:]) / MODEL_BYTES


def pems(folder, name):
    return [Path(folder, f"{name}.{ending}").read_bytes() for ending in ("key", "crt")]


def chunks():
    block = bytes(CHUNK)
    return (block[: MODEL_BYTES - start] for start in range(0, MODEL_BYTES, CHUNK))


def bare_client(folder, port, rounds):
    tls = grpc.ssl_channel_credentials(pems(folder, "server")[1], *pems(folder, "client"))
    options = [("grpc.ssl_target_name_override", HOST_NAME)]
    seconds = []
    with grpc.secure_channel(f"127.0.0.1:{port}", tls, options) as channel:
        for _ in range(rounds):
            started = time.perf_counter()
            assert sum(map(len, channel.stream_stream("/bare/echo")(chunks()))) == MODEL_BYTES
            seconds.append(time.perf_counter() - started)
    return median(seconds)


def bare(members, rounds):
    """Each client sends a model and is then sent one, under the same TLS. Nothing is kept."""

    def echo(incoming, context):
        assert sum(map(len, incoming)) == MODEL_BYTES
        yield from chunks()

    with tempfile.TemporaryDirectory() as folder, processes(members) as pool:
        for name in ("server", "client"):
            hanse.keygen(name, out=folder)
        methods = {"echo": grpc.stream_stream_rpc_method_handler(echo)}
        server = grpc.server(
            ThreadPoolExecutor(members), [grpc.method_handlers_generic_handler("bare", methods)]
        )
        tls = grpc.ssl_server_credentials([pems(folder, "server")], pems(folder, "client")[1], True)
        port = server.add_secure_port("127.0.0.1:0", tls)
        server.start()
        clients = [pool.submit(bare_client, folder, port, rounds) for _ in range(members)]
        seconds = median(client.result() for client in clients)
        server.stop(None)
    return seconds


def main():
    for protection in ("none", "masked"):
        seconds = federate({"kind": "linear", "solver": "sgd"}, protection, 2, 300)[0]
        print(f"10 values, {protection}: {1000 * seconds:.1f} ms a round", flush=True)
    print("40 MB   members  rounds  seconds  bare  ratio  models at: coordinator  member")
    for protection, members, rounds in [
        ("none", 2, 15),
        ("masked", 2, 15),
        ("masked", 2, 60),
        ("masked", 8, 15),
    ]:
        seconds, leader, member = federate(LARGE, protection, members, rounds)
        floor = bare(members, 30)
        print(
            f"{protection:6} {members:8} {rounds:7} {seconds:8.2f} {floor:5.2f} "
            f"{seconds / floor:6.1f} {leader:23.1f} {member:7.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
