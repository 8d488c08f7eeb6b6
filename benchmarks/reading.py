"""Reading a million rows by 20 columns, beside pandas. Run as `python -m benchmarks.reading`."""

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
        csv, parquet = Path(folder, "t.csv"), Path(folder, "t.parquet")
        rows.to_csv(csv, index=False)
        rows.to_parquet(parquet)
        for path, by_pandas in ((csv, pd.read_csv), (parquet, pd.read_parquet)):
            ours, theirs = cpu_seconds(read_and_type, path), cpu_seconds(by_pandas, path)
            print(f"{path.suffix}: {ours:.2f} CPU seconds, {ours / theirs:.1f} times pandas")


if __name__ == "__main__":
    main()
