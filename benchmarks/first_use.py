"""What is paid before the work begins: compiling on a new machine, and loading a served table.

python -m benchmarks.first_use
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import family, process_usage
from tests.federation import free_address

HANSE = [sys.executable, "-m", "hanse"]
IDS = 1_000_000


def cpu_seconds(folder, cache, *arguments):
    variables = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*HANSE, *arguments], cwd=folder, env=variables, **silent)
    return process_usage(process)[0]


def compiling(demo):
    for kind in ("shares", "lattice"):
        protection = f"protection.kind={kind}"
        run = "run", "vertical.toml", "--out", kind, "--force", "--set", protection
        first, second = (cpu_seconds(demo, demo / f"{kind}-cache", *run) for _ in range(2))
        print(f"{kind}: the first run takes {first - second:.0f} CPU seconds more", flush=True)


def loading(demo):
    small = pd.read_csv(demo / "laboratory.csv")
    large = small.sample(IDS, replace=True, random_state=0)
    large["patient"] = np.char.add("id", np.arange(IDS).astype(str))
    large.to_csv(demo / "large.csv", index=False)
    port = free_address().split(":")[1]
    command = [*HANSE, "serve", "shares", "--data", "laboratory=large.csv", "--port", port]
    with subprocess.Popen(command, cwd=demo, stdout=subprocess.PIPE, text=True) as server:
        try:
            print(server.stdout.readline(), end="")
            seconds = family(psutil.Process(server.pid), lambda one: sum(one.cpu_times()[:4]))
        finally:
            server.terminate()
    print(f"Serving {IDS:,} ids by {small.shape[1] - 1} columns begins after {seconds:.0f} CPU s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([*HANSE, "demo", "vertical"], cwd=scratch, check=True, capture_output=True)
        demo = next(Path(scratch).rglob("laboratory.csv")).parent
        compiling(demo)
        loading(demo)
