"""Vertical learning on secret shares: its accuracy, time, traffic and memory.

    python -m benchmarks.shares [PART ...]

The parts are the functions in `PARTS`.
Needs the public data sets and jobs in a folder `shared` beside the checkout. `line` needs root.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks import fate, harness, lines
from hanse.events import Stepped
from hanse.kind import Inputs
from hanse.runtime import job_file
from hanse.runtime.backends import Simulated
from hanse.runtime.play import Options, play
from tests.federation import Federation, shared_job

T1 = {"kind": "trees", "trees": 5, "depth": 3, "bins": 32}
T1_JOB = {
    "kind": "vertical",
    "data": fate.CREDIT_KEYS | {"label_holder": "guest"},
    "parties": {name: {"data": str(path)} for name, path in fate.CREDIT.items()},
    "model": T1,
}


def measured(table, overrides=None, data=None, out=None):
    """Run a job. Give its summary, and the CPU seconds and bytes up to each step and the end."""
    sent, marks = [0], []

    def tap(sender, recipient, frame):
        sent[0] += len(frame)

    def mark():
        marks.append((time.process_time() - started, sent[0]))

    job = job_file.parse(job_file.read(table)[0], overrides or {})
    listener = lambda event: isinstance(event, Stepped) and mark()  # noqa: E731
    options = Options("benchmark", listener=listener, backend=Simulated(tap))
    with tempfile.TemporaryDirectory() as scratch:
        started = time.process_time()
        summary = play(job, Inputs(data=data or {}), Path(out or scratch), options)
    mark()
    return summary, np.array(marks)


def trees():
    _, marks = measured(T1_JOB)
    seconds, sent = np.median(np.diff(marks[:-1], axis=0), axis=0)
    given = fate.CREDIT, fate.CREDIT_KEYS, T1 | {"trees": 1}
    paillier = harness.cpu_seconds(*given, protection={"kind": "paillier"})[1]
    print(
        f"A tree: {seconds:.1f} CPU s and {sent / 1e6:.0f} MB. Paillier: {paillier:.1f} s, "
        f"{paillier / seconds:.1f} times as much. Before the first tree, from the files on: "
        f"{marks[0, 0] - seconds:.1f} s and {(marks[0, 1] - sent) / 1e6:.0f} MB"
    )


def against_fate():
    _, *each = harness.cpu_seconds(fate.CREDIT, fate.CREDIT_KEYS, T1)
    theirs = fate.seconds("fate_tree.py", fate.CREDIT)
    print(
        f"A tree: {median(each):.1f} CPU s. FATE: {theirs:.0f}, {theirs / median(each):.0f} times"
    )


def line():
    with (
        tempfile.TemporaryDirectory() as folder,
        Federation(T1_JOB, {}, folder=folder) as run,
        lines.line(run, 0.010, 100e6),
    ):
        started = time.monotonic()
        assert not any([process.wait(1200) for process in run.processes]), run.log("guest")  # noqa: C419
        seconds = median(event["seconds"] for event in run.events("guest", "stepped"))
        whole = time.monotonic() - started
    print(f"A tree at 100 Mbit/s and 20 ms: {seconds:.1f} s. The job of five: {whole:.0f} s")


def gaps(folder, parties, joined, label):
    """Give each coefficient's distance from statsmodels', in its standard errors."""
    sheets = pd.concat(pd.read_csv(Path(folder, name, "coefficients.csv")) for name in parties)
    ours = sheets.set_index("column")["coefficient"]
    columns = joined[ours.index[1:]]
    fit = sm.Logit(joined[label], sm.add_constant(columns - columns.mean())).fit(disp=0)
    return np.abs(ours.to_numpy() - fit.params.to_numpy()) / fit.bse.to_numpy()


def regression():
    table = shared_job("credit_default") | {"model": {"kind": "linear", "l2": 0}}
    table.pop("network", None)
    joined = pd.merge(*(pd.read_csv(one["data"]) for one in table["parties"].values()), on="id")
    with tempfile.TemporaryDirectory() as folder:
        summary, marks = measured(table, out=folder)
        worst = gaps(folder, table["parties"], joined, "default").max()
    print(
        f"Credit: AUC {summary['metrics']['auc']:.4f} in {summary['steps']} steps, "
        f"{marks[-1, 0]:.0f} CPU s and {marks[-1, 1] / 1e6:.0f} MB. "
        f"The furthest coefficient is {worst:.3f} standard errors from statsmodels'"
    )


def made_up(rows, columns, intercept=-1.0, parties=("bank", "bureau")):
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, columns * len(parties))).astype(np.float32).round(3)
    margins = intercept + values @ random.normal(0, values.shape[1] ** -0.5, values.shape[1])
    whole = pd.DataFrame(values).add_prefix("x").assign(id=np.arange(rows))
    data = {
        name: whole[["id", *whole.columns[at * columns : (at + 1) * columns]]]
        for at, name in enumerate(parties)
    }
    data["bank"] = data["bank"].assign(y=(margins + random.logistic(size=rows) > 0).astype(int))
    keys = {"id": "id", "label": "y", "label_holder": "bank"}
    return {"kind": "vertical", "data": keys, "parties": {name: {} for name in data}}, data


def rare():
    table, data = made_up(100_000, 5, intercept=-7.5)
    joined = pd.merge(*data.values())
    with tempfile.TemporaryDirectory() as folder:
        summary, _ = measured(table | {"model": {"kind": "linear", "l2": 0}}, data=data, out=folder)
        worst = gaps(folder, data, joined, "y").max()
    print(
        f"{joined.y.sum()} positives in 100,000: {summary['steps']} steps, {worst:.3f} errors off"
    )


def as_processes(rows, columns, model):
    table, data = made_up(rows, columns)
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in data.items():
            table["parties"][name] = {"data": f"{folder}/{name}.parquet"}
            frame.to_parquet(table["parties"][name]["data"])
        del data, frame
        started = time.monotonic()
        run, memory = harness.joined(table | {"model": model, "network": {"deadline": 3600}})
    step = median(event["seconds"] for event in run.events("bank", "stepped"))
    shutil.rmtree(run.folder)
    print(
        f"{rows:,} rows by {columns} + {columns}, {model}: a step {step:.1f} s, the job "
        f"{time.monotonic() - started:.0f} s, {harness.megabytes(memory)}",
        flush=True,
    )


def size():
    for rows in 30_000, 300_000:
        as_processes(rows, 20, {"kind": "trees", "trees": 2})
    for rows in 30_000, 300_000:
        as_processes(rows, 20, {"kind": "linear", "epochs": 1})


def largest():
    as_processes(2**21, 2, {"kind": "trees", "trees": 1})
    as_processes(2**21, 2, {"kind": "linear", "epochs": 1})


def estimates():
    two, three = ("bank", "bureau"), ("bank", "bureau", "telecom")
    for rows, columns, parties, keys in [
        (500, 3, two, {"model": {"trees": 6, "depth": 2}}),
        (500, 20, two, {"model": {"trees": 2, "depth": 4}}),
        (20_000, 3, two, {"model": {"trees": 3, "depth": 4}}),
        (5000, 5, three, {"model": {"trees": 3, "depth": 3}}),
        (500, 3, two, {"model": {"kind": "linear"}}),
        (20_000, 3, two, {"model": {"kind": "linear"}}),
        (3000, 25, two, {"model": {"kind": "linear"}}),
        (5000, 5, three, {"model": {"kind": "linear"}}),
        (20_000, 10, two, {"model": {"trees": 10}, "protection": {"kind": "lattice"}}),
        (50_000, 10, two, {"model": {"kind": "linear"}, "protection": {"kind": "lattice"}}),
    ]:
        table, data = made_up(rows, columns, parties=parties)
        summary, marks = measured(table | keys, data=data)
        print(
            f"{rows:,} x {columns} x {len(parties)}, {keys}: {marks[-1, 0]:.1f} s, "
            f"{marks[-1, 1] / 1e6:,.0f} MB in {summary['steps']} steps. "
            + summary["disclosure"]["cost"].partition("expect ")[2].partition(", over")[0],
            flush=True,
        )


PARTS = trees, against_fate, line, regression, rare, size, largest, estimates
ALL = {one.__name__: one for one in PARTS}

if __name__ == "__main__":
    for name in sys.argv[1:] or ALL:
        ALL[name]()
