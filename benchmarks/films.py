"""Cross-domain recommendation: a comedy channel predicts ratings with a network's profiles.

python -m benchmarks.films [training] [audit]
"""

import sys
import time

import numpy as np
import pandas as pd
import psutil

import hanse
from benchmarks.harness import SHARED, family, print_audit

JOB = SHARED / "jobs/films.toml"
FILES = SHARED / "data/parties/films"


def cpu_seconds():
    return family(psutil.Process(), lambda one: sum(one.cpu_times()[:4]))


def training():
    network = pd.read_csv(FILES / "network.csv.gz")
    test = pd.read_csv(FILES / "channel_test.csv.gz")
    has_profile = test.user.isin(network.user).to_numpy()
    for join in ("inner", "left"):
        keys = {"alignment.join": join} if join == "left" else {}
        before = cpu_seconds()
        result = hanse.run(JOB, overrides=keys, quiet=True)
        seconds = cpu_seconds() - before
        errors = result.predict({"channel": test, "network": network})["prediction"] - test.rating
        rmse = [np.sqrt(np.mean(errors[rows] ** 2)) for rows in (has_profile, ~has_profile)]
        print(
            f"{join} join: {result.summary['aligned_rows']:,} rows in {seconds:.0f} s of CPU. RMSE "
            f"{rmse[0]:.3f} on {has_profile.sum():,} test rows with a profile, and {rmse[1]:.3f} "
            f"on {(~has_profile).sum():,} without. Alone: {result.summary['comparison']['alone']}",
            flush=True,
        )
        if join == "inner":
            catalogue(result, test[has_profile].user.iloc[0], network)


def catalogue(result, viewer, network):
    films = pd.read_csv(FILES / "channel.csv.gz").film.unique()
    data = {"channel": pd.DataFrame({"user": viewer, "film": films}), "network": network}
    for reasons in (0, 2):
        before = time.process_time()
        result.predict(data, reasons=reasons)
        seconds = time.process_time() - before
        print(f"  {len(films):,} films for one viewer, {reasons} reasons: {seconds:.1f} s of CPU")


def audit():
    print_audit(JOB)


if __name__ == "__main__":
    for part in (training, audit):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
