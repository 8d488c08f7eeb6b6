"""Reading a million rows by 20 columns, beside pandas. Run as `python -m benchmarks.reading`."""

import csv
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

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


def main():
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


if __name__ == "__main__":
    main()
