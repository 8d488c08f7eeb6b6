"""What each protection costs: on the hospitals' job, and in one sum of a million values.

python -m benchmarks.protections
"""

import time

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import roc_auc_score

import hanse
from benchmarks.harness import SHARED, family
from benchmarks.masked_sum import ROWS, measure
from hanse.protocols.secure_aggregation import masked_sum, threshold_sum


def cpu_seconds():
    """Give the CPU seconds of this process and its workers, whether they still run or not."""
    me = psutil.Process()
    workers = family(me, lambda one: sum(one.cpu_times()[:4]) * (one != me))
    return time.process_time() + sum(me.cpu_times()[2:4]) + workers


def hospitals():
    job, test = (
        SHARED / "jobs/hospitals.toml",
        pd.read_csv(SHARED / "data/parties/hospitals/test.csv"),
    )
    hanse.run(job, overrides={"protection.kind": "threshold", "training.rounds": 1}, quiet=True)
    clear = None
    for kind in ("none", "masked", "paillier", "threshold", "ckks"):
        started, keys = cpu_seconds(), {"protection.kind": kind, "training.evaluate_every": 30}
        result = hanse.run(job, overrides=keys, quiet=True)
        spent, scores = cpu_seconds() - started, result.predict(test)["probability"]
        clear = scores if clear is None else clear
        sent = sum(party["bytes_sent"] for party in result.summary["parties"].values())
        print(
            f"{kind}: {spent:.1f} CPU s, {sent / 1e6:,.2f} MB, "
            f"AUC {roc_auc_score(test.disease, scores):.4f}, "
            f"probabilities within {np.abs(scores - clear).max():.1e}",
            flush=True,
        )


def million(parties=10, repeats=5):
    random = np.random.default_rng(0)
    inputs = {f"p{n}": random.normal(0, 0.1, 10**6).astype("f4") for n in range(parties)}
    pairs = [
        [measure(protocol, inputs, parties * ROWS) for protocol in (masked_sum, threshold_sum)]
        for _ in range(repeats)
    ]
    seconds = np.array([[one[2] for one in pair] for pair in pairs])
    (masked, encrypted), ratios = pairs[0], seconds[:, 1] / seconds[:, 0]
    print(
        f"{parties} parties, a million values: {np.median(seconds, axis=0).round(2)} CPU s, "
        f"ratio {np.median(ratios):.1f} ({ratios.min():.1f} to {ratios.max():.1f}), "
        f"{encrypted[1][0] / masked[1][0]:.1f} times the bytes, "
        f"means within {np.abs(masked[0] - encrypted[0]).max():.0e}"
    )


if __name__ == "__main__":
    hospitals()
    for parties in (4, 10):
        million(parties)
