"""The lattice engine at its largest: its noise, and trees on up to a million made-up rows.

    python -m benchmarks.lattice [noise] [scale]

`scale` plays each party as a process, and takes about three minutes.
"""

import shutil
import sys
import tempfile
from math import log2
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.harness import joined, megabytes
from tests import products

COLUMNS, MODEL = 20, {"kind": "trees", "trees": 5, "depth": 5, "bins": 32}


def noise():
    for kind, largest in products.noise(flooded=False).items():
        print(f"{kind}: the largest noise is 2^{log2(largest):.1f}")


def write_tables(folder, rows):
    random = np.random.default_rng(0)
    values = random.normal(size=(2, rows, COLUMNS)).round(4)
    risk = values[0, :, :4].sum(axis=1) + np.sin(2 * values[1, :, :4]).sum(axis=1) * 2
    labels = {"bank": {"y": (risk > random.logistic(size=rows)).astype(int)}, "bureau": {}}
    for (party, label), own in zip(labels.items(), values, strict=True):
        table = pd.DataFrame(own).add_prefix(party).assign(id=range(rows), **label)
        table.to_csv(folder / f"{party}.csv", index=False)
    return {party: {"data": str(folder / f"{party}.csv")} for party in labels}


def scale():
    job = {"kind": "vertical", "data": {"id": "id", "label": "y", "label_holder": "bank"}}
    job |= {"model": MODEL, "protection": {"kind": "lattice"}}
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            federation, peaks = joined(job | {"parties": write_tables(Path(folder), rows)})
        (matching, growing), trees = (federation.events("bank", e) for e in ("began", "stepped"))
        (aligned,), (ended,) = (federation.events("bank", kind) for kind in ("aligned", "ended"))
        print(
            f"{rows:,} rows: matching {aligned['time'] - matching['time']:.0f} s, "
            f"bins and hint {growing['time'] - aligned['time']:.1f} s, "
            f"a tree {median(tree['seconds'] for tree in trees):.1f} s, "
            f"in all {ended['time'] - matching['time']:.0f} s, {megabytes(peaks)}",
            flush=True,
        )
        shutil.rmtree(federation.folder)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["noise", "scale"]:
        {"noise": noise, "scale": scale}[part]()
