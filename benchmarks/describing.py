"""Survival curves beside lifelines on the pooled rows, and what describing the data costs.

python -m benchmarks.describing [curves] [costs]
"""

import sys
import time

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test

import hanse
from benchmarks.harness import SHARED

SURVIVAL = {"task": "survival", "label": "died", "time": "days", "id": "pid"}


def parties(name):
    files = sorted((SHARED / "data/parties" / name).glob("*.csv"))
    return {path.stem: path for path in files if path.stem != "test"}


def curves():
    """Group the cancer regions by each column of zeros and ones in turn."""
    data = parties("cancer")
    pooled = pd.concat(map(pd.read_csv, data.values()))
    survival, deviates = [], []
    for by in pooled.columns[2:-2]:
        job = {"kind": "horizontal", "data": SURVIVAL, "statistics": {"by": by}}
        try:  # The figures are the same under every protection.
            result = hanse.run(job, data=data, overrides={"protection.kind": "none"}, quiet=True)
        except hanse.InputError:
            continue
        found = result.summary["survival"]
        for group, points in found["curves"]:
            rows = pooled[pooled[by] == int(group)]
            fitted = KaplanMeierFitter().fit(rows.days, rows.died)
            ended = [point for point in points if point["time"]]
            survival += [point["survival"] - fitted.predict(point["time"]) for point in ended]
        exact = multivariate_logrank_test(pooled.days, pooled[by], pooled.died).test_statistic
        deviates.append((found["log_rank"]["statistic"] ** 0.5, exact**0.5))
    print(f"{len(deviates)} of {len(pooled.columns) - 4} columns make two groups.")
    near = [ours - exact for ours, exact in deviates if exact < 3.29]
    every = [ours - exact for ours, exact in deviates]
    for name, gaps in {"survival": survival, "z": every, "z where p > 0.001": near}.items():
        print(f"{name}: median gap {np.median(np.abs(gaps)):.3f}, most {np.abs(gaps).max():.3f}")


def costs():
    by_treatment = {"data": SURVIVAL, "statistics": {"by": "treatment_or_therapy_yes"}}
    cases = {
        "statistics": ("hospitals", {}),
        "Table 1": ("hospitals", {"statistics": {"by": "disease"}}),
        "survival curves": ("cancer", by_treatment),
    }
    for name, (data, tables) in 2 * list(cases.items()):  # The first pass pays for the imports.
        before = time.process_time()
        result = hanse.run({"kind": "horizontal", **tables}, data=parties(data), quiet=True)
        sent = sum(party["bytes_sent"] for party in result.summary["parties"].values())
        print(f"{name}: {time.process_time() - before:.1f} CPU seconds, {sent / 1e6:.1f} MB")


if __name__ == "__main__":
    for measure in (curves, costs):
        if measure.__name__ in sys.argv or len(sys.argv) == 1:
            measure()
