"""The credit trees served by two processes over TLS, beside an empty route. Then the bureau dies.

python -m benchmarks.serving
"""

import asyncio
import gc
import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import hanse
from tests.federation import Federation, free_address, shared_job

SECONDS = 5


def request(path, body=None):
    text = json.dumps(body) if body else ""
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n"
    return f"{head}\r\n{text}".encode()


async def load(address, requests, callers, midway=lambda: None, seconds=SECONDS):
    """Each caller asks again as soon as it has its answer. Gives the waits and the answers."""
    waits, answers, requests, end = [], [], cycle(requests), time.perf_counter() + seconds

    async def call():
        reader, writer = await asyncio.open_connection(*address.split(":"))
        while (started := time.perf_counter()) < end:
            writer.write(next(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            answers.append(await reader.readexactly(int(head.split(b"length: ")[1].split()[0])))
            waits.append(time.perf_counter() - started)
        writer.close()

    asyncio.get_running_loop().call_later(seconds / 2, midway)
    await asyncio.gather(*(call() for _ in range(callers)))
    return np.array(waits), list(map(json.loads, answers))


def main(folder):
    table = shared_job("credit_default")
    tests = {name: files["test"] for name, files in table["parties"].items()}
    run = hanse.run(table, out=folder / "run", quiet=True)
    bank, expected = pd.read_csv(tests["bank"], dtype={"id": str}), run.predict(tests)
    rows = json.loads(bank.to_json(orient="records"))
    alone = hanse.predict(run, {"bank": bank}, without="bureau")["probability"]
    print(f"AUC {run.metrics['auc']:.4f}. Without the bureau: {run.summary['without']['bureau']}")
    print(f"On all the bank's test rows: {roc_auc_score(bank['default'], alone):.4f}")

    (folder / "local.toml").write_text("serve.rate = 1e6")
    with Federation(table, {}, folder=folder) as federation:
        for name, flags in (("bureau", ["--data", tests["bureau"]]), ("bank", [])):
            flags += ["--job", federation.job, "--as", name, "--local", "local.toml"]
            flags += ["--port", (address := free_address()).split(":")[1]]
            command = [sys.executable, "-m", "hanse", "serve", run.folder / name, *flags]
            federation.processes.append(
                subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE)
            )
            federation.processes[-1].stdout.readline()
        time.sleep(2)
        gc.disable()  # our own pauses are not the server's
        empty, ones = [request("/ready")], [request("/predict", row) for row in rows]
        for callers in (1, 16, 64, 256):
            floor, waits = (asyncio.run(load(address, each, callers))[0] for each in (empty, ones))
            said = (
                f"{len(w) / SECONDS:,.0f}/s, p99 {np.quantile(w, 0.99) * 1e3:.1f} ms"
                for w in (waits, floor)
            )
            print(
                callers, "callers:", ", and empty ".join(said), f"({len(floor) / len(waits):.1f})"
            )
        waits, _ = asyncio.run(load(address, [request("/predict/batch", {"rows": rows[:1000]})], 2))
        print(f"In batches: {1000 * len(waits) / SECONDS:,.0f} rows/s")

        waits, answers = asyncio.run(load(address, ones, 64, federation.processes[0].kill))
    by_parties = {2: expected["probability"], 1: alone}
    places = {name: at for at, name in enumerate(bank["id"])}
    errors = [a["probability"] - by_parties[len(a["parties"])][places[a["id"]]] for a in answers]
    fell_back = sum(len(answer["parties"]) == 1 for answer in answers)
    print(f"Killing the bureau: {len(answers):,} answered, {fell_back:,} without it, and none lost")
    print(
        f"The longest wait: {waits.max() * 1e3:.0f} ms. Off predict by {np.abs(errors).max():.1g}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
