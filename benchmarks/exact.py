"""Exact models beside statsmodels and lifelines. Run as `python -m benchmarks.exact`."""

import tempfile
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index

import hanse

SHARED = Path(__file__).resolve().parents[2] / "shared"


class Gaps(NamedTuple):
    """Holds the largest relative differences from the pooled fit."""

    coefficients: float
    errors: float
    rounds: int


def fitted(job, **options):
    """Run a job, and give its result and its coefficients by column."""
    with tempfile.TemporaryDirectory() as folder:
        result = hanse.run(job, out=Path(folder, "run"), quiet=True, **options)
    table = pd.DataFrame(result.summary["coefficients"]).dropna(subset="standard_error")
    return result, table.replace("(intercept)", "const").set_index("column")


def gaps(result, table, coefficients, errors):
    assert sorted(table.index) == sorted(coefficients.index)
    return Gaps(
        (table["coefficient"] / coefficients - 1).abs().max(),
        (table["standard_error"] / errors - 1).abs().max(),
        len(result.history),
    )


def tables_of(job):
    parties = tomllib.loads(job.read_text())["parties"]
    return {
        name: pd.read_csv(job.parent / own["data"], na_values="?") for name, own in parties.items()
    }


def hospitals(shared):
    job = shared / "jobs/hospitals.toml"
    rows = pd.concat(tables_of(job).values())
    inputs = rows.drop(columns="disease")
    inputs = sm.add_constant(inputs.fillna(inputs.mean()))
    pooled = sm.Logit(rows["disease"] == "yes", inputs).fit(disp=False, tol=1e-13)
    return gaps(*fitted(job, overrides={"model.solver": "newton"}), pooled.params, pooled.bse)


def doctor_visits(shared):
    result, table = fitted(shared / "jobs/doctor_visits.toml")
    rows = pd.read_csv(shared / "data/rand_hie/randhie.csv.gz")
    inputs = sm.add_constant(rows[table.index[1:]])
    pooled = sm.Poisson(rows["mdvis"], inputs.fillna(inputs.mean())).fit(disp=False, tol=1e-13)
    return gaps(result, table, pooled.params, pooled.bse)


def correlated_columns(shared):
    job = shared / "cases/undertrained-linear/job.toml"
    rows = pd.concat(tables_of(job).values())
    pooled = sm.OLS(rows["y"], sm.add_constant(rows.drop(columns="y"))).fit()
    return gaps(*fitted(job), pooled.params, pooled.bse)


def cancer(shared):
    """Lifelines penalises the mean loss, and standardises with n - 1."""
    job = shared / "jobs/cancer.toml"
    result, table = fitted(job)
    rows = pd.concat(own.assign(region=name) for name, own in tables_of(job).items())
    fitter = CoxPHFitter(penalizer=10 * (len(rows) - 1) / len(rows) ** 2)
    precision = {"precision": 1e-12, "r_precision": 1e-16}
    columns = [*table.index, "days", "died", "region"]
    fitter.fit(rows[columns], "days", "died", strata="region", fit_options=precision)
    test = pd.read_csv(shared / "data/parties/cancer/test.csv")
    theirs = concordance_index(test["days"], -test[table.index] @ fitter.params_, test["died"])
    print(f"cancer: C-index {result.metrics['c_index']:.4f}, and {theirs:.4f} by lifelines")
    return gaps(result, table, fitter.params_, fitter.standard_errors_)


CASES = {case.__name__: case for case in (hospitals, doctor_visits, correlated_columns, cancer)}


def speed(rows=1_000_000, columns=50):
    """Time a whole masked run of four parties, from data frames to the report."""
    random = np.random.default_rng(0)
    inputs = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    risk = inputs @ random.normal(0, 0.2, columns)
    table = inputs.assign(y=(risk + random.logistic(size=rows) > 0).astype(int))
    parts = {f"party_{n}": table[n::4].copy() for n in range(4)}
    job = {"kind": "horizontal", "data": {"label": "y"}, "model": {"kind": "linear"}}
    started = time.process_time()
    pooled = sm.Logit(table["y"], sm.add_constant(inputs)).fit(disp=False)
    theirs = time.process_time() - started
    result, found = fitted(job, data=parts)
    ours = time.process_time() - started - theirs
    print(f"{rows:,} rows: {ours:.1f} CPU seconds, {ours / theirs:.2f} times statsmodels' Logit")
    print(gaps(result, found, pooled.params, pooled.bse))


def main():
    for name, case in CASES.items():
        print(f"{name}: {case(SHARED)}")
    speed()


if __name__ == "__main__":
    main()
