"""Work that is held to a budget of its own, and not to a peer.

python -m benchmarks.budgets [start] [large_model] [large_match] [crowd]
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.harness import process_usage
from tests.federation import Federation
from tests.support import readme_job

ROWS = 10_000_000
ROWS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Budgeted:
    work: str
    ours: float
    unit: str
    target: float
    beside: str = ""


def start():
    """All of the job's CPU counts as overhead, since its arithmetic takes a few milliseconds."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "hanse", "run", readme_job(Path(folder)), "--compare"]
        # An installed package has its bytecode. The first turn writes it, and does not count.
        cached = {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode"} | os.environ
        cached["PYTHONDONTWRITEBYTECODE"] = ""
        turns = [
            process_usage(
                subprocess.Popen(
                    [*command, "--out", f"{folder}/{turn}"], env=cached, stdout=subprocess.DEVNULL
                )
            )[0]
            for turn in range(6)
        ]
    yield Budgeted("The README's job, from command to report", median(turns[1:]), "CPU seconds", 1)


def large_model(rows=ROWS):
    sizes = {"large": rows, "second": rows // 1000, "third": rows // 1000}
    job = {
        "kind": "horizontal",
        "data": {"id": "id", "label": "y", "test_fraction": 0.2},
        "model": {"kind": "linear"},
        "parties": {name: {"data": f"{name}.csv"} for name in sizes},
    }
    tables = {name: _customers(size, seed) for seed, (name, size) in enumerate(sizes.items())}
    yield _largest_party(
        f"An exact logistic regression on {rows:,} rows of 20 columns", job, tables
    )


def large_match(rows=ROWS):
    starts = {"first": 0, "second": rows // 2}
    job = {
        "kind": "vertical",
        "data": {"id": "id", "label_holder": "first"},
        "parties": {name: {"data": f"{name}.csv"} for name in starts},
    }
    order = np.random.default_rng(0).permutation(rows)
    tables = {name: [pa.table({"id": _ids(order + first)})] for name, first in starts.items()}
    yield _largest_party(f"Matching {rows:,} ids a side, from files to files", job, tables)


def crowd():
    command = [sys.executable, "-m", "benchmarks.crowd"]
    seconds, peak = process_usage(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    work = "100,000 inline parties of ten rows, a linear model, 100 rounds of 100"
    yield Budgeted(work, seconds, "CPU seconds", 120)
    yield Budgeted("The same", peak / 1e9, "GB", 2)


def _ids(numbers):
    digits = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 9, "0")
    return pc.binary_join_element_wise("ID", digits, "-")


def _customers(rows, seed):
    """Yield a table in pieces: an id, 16 columns of numbers, 4 of text, and a label."""
    random = np.random.default_rng(seed)
    regions = pa.array(["north", "east", "south", "west"])
    for first in range(0, rows, ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, rows - first)
        numbers = random.normal(size=(16, count))
        places = random.integers(len(regions), size=(4, count))
        margins = numbers[:4].sum(axis=0) / 2 + (places[0] == 1) + random.logistic(size=count)
        yield pa.table(
            {"id": _ids(np.arange(count) + first)}
            | {f"x{n}": (500 + 100 * one).round(2) for n, one in enumerate(numbers)}
            | {f"region{n}": regions.take(one) for n, one in enumerate(places)}
            | {"y": (margins > 0).astype(np.int8)}
        )


def _write(path, pieces):
    with path.open("wb") as file:
        for number, piece in enumerate(pieces):
            file.write(b"" if number else f"{','.join(piece.column_names)}\n".encode())
            plain = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(piece, file, plain)


def _largest_party(work, job, tables):
    """Play each party as a process, and give the highest peak of memory."""
    with tempfile.TemporaryDirectory() as folder:
        job |= {"coordinator": {}} if job["kind"] == "horizontal" else {}
        federation = Federation(job, {}, folder=folder, wait=7200, rejoin=7200)
        for name, pieces in tables.items():
            _write(Path(folder, f"{name}.csv"), pieces)
        size = max(path.stat().st_size for path in Path(folder).glob("*.csv"))
        started = {name: federation.start(name) for name in federation.names}
        usages = [
            process_usage(one, lambda name=name: federation.log(name))
            for name, one in started.items()
        ]
    seconds, peak = (max(figures) for figures in zip(*usages, strict=True))
    beside = f"The file has {size / 1e9:.2g} GB, and the party takes {seconds:,.0f} CPU seconds."
    return Budgeted(work, peak / 1e9, "GB", 4, beside)


ALL = {one.__name__: one for one in (start, large_model, large_match, crowd)}

if __name__ == "__main__":
    for name in sys.argv[1:] or ALL:
        for measured in ALL[name]():
            print(measured, flush=True)
