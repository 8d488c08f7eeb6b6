"""Reading a million rows beside pandas, and the memory of jobs on a table of many categories.

python -m benchmarks.reading [speed] [memory]
"""

import csv
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import peak_megabytes
from hanse.data import sources
from hanse.data.reading import Reading
from hanse.preparation import columns
from hanse.preparation.settings import Data

ROWS = 1_000_000


def table():
    random = np.random.default_rng(0)
    numbers = {f"x{n}": random.normal(50, 10, ROWS).round(2) for n in range(10)}
    counts = {f"n{n}": random.integers(1000, size=ROWS) for n in range(5)}
    words = {f"w{n}": random.choice(["north", "east", "south"], ROWS) for n in range(4)}
    return pd.DataFrame(numbers | counts | words | {"id": np.arange(ROWS)})


def cpu_seconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def read_and_type(path):
    rows, _ = sources.read(path, Reading(id="id"), "a")
    columns.features(Data(), rows)


def speed():
    rows = table()
    with tempfile.TemporaryDirectory() as folder:
        plain, quoted = Path(folder, "plain.csv"), Path(folder, "quoted.csv")
        parquet = Path(folder, "table.parquet")
        rows.to_csv(plain, index=False)
        rows.to_csv(quoted, index=False, quoting=csv.QUOTE_NONNUMERIC)
        rows.to_parquet(parquet)
        for path in plain, quoted, parquet:
            by_pandas = pd.read_parquet if path == parquet else pd.read_csv
            ours, theirs = cpu_seconds(read_and_type, path), cpu_seconds(by_pandas, path)
            print(f"{path.name}: {ours:.2f} CPU seconds, {ours / theirs:.1f} times pandas")


def write_categories(folder, rows=900_000):
    """Write a table with 1,000 categories, a small one like it, and a partner's column."""
    random = np.random.default_rng(0)
    number = random.normal(size=rows).round(2)
    category = np.char.add("c", random.integers(1000, size=rows).astype(str))
    label = (number > random.logistic(size=rows)).astype(int)
    large = pd.DataFrame({"id": np.arange(rows), "x": number, "category": category, "y": label})
    large.to_csv(folder / "large.csv", index=False)
    large[:5000].to_csv(folder / "small.csv", index=False)
    partner = large[["id"]].assign(z=random.normal(size=rows).round(2))
    partner.to_csv(folder / "partner.csv", index=False)


def jobs_on_categories():
    keys, large = {"id": "id", "label": "y"}, {"data": "large.csv"}
    for kind in ("horizontal", "swarm", "vote"):
        yield kind, {"kind": kind, "data": keys, "simulate": large | {"parties": 3}}
    for method in ("parameters", "instances"):
        job = {"kind": "transfer", "data": keys | {"source": "source"}, "method": {"kind": method}}
        yield method, job | {"parties": {"source": large, "target": {"data": "small.csv"}}}
    job = {"kind": "vertical", "data": keys | {"label_holder": "bank"}}
    parties = {"bank": large, "partner": {"data": "partner.csv"}}
    twin = {"kind": "none", "twin_of": "lattice"}  # Shares refuse so many weights.
    yield "vertical", job | {"parties": parties, "protection": twin}


def memory():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_categories(folder)
        print(f"The table has {(folder / 'large.csv').stat().st_size / 1e6:.0f} MB")
        for name, job in jobs_on_categories():
            job["model"] = {"kind": "linear"}
            training = f"hanse.run('job.toml', out='{name}', quiet=True)"
            print(f"{name}: {peak_megabytes(job, folder, training):,.0f} MB", flush=True)
        predicting = "hanse.predict('horizontal', 'large.csv')"
        print(f"predict: {peak_megabytes({}, folder, predicting):,.0f} MB")


if __name__ == "__main__":
    for part in (speed, memory):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
