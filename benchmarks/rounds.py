"""Strategies, personal models, compression, buffers, narrow slices and defences, on the MNIST job.

    python -m benchmarks.rounds [strategies] [personal] [compression] [buffer] [weak] [defences]

Each figure is a mean over the variable SEEDS, by default 1 2 3, and is followed by each seed's.
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.harness import SHARED
from hanse import RunError
from hanse.core import seeds
from hanse.data.formats import images
from hanse.events import Scored, Stepped
from hanse.runtime import job_file, summary
from hanse.runtime.folder import RunFolder
from hanse.runtime.play import Options, play

SEEDS = list(map(int, os.environ.get("SEEDS", "1 2 3").split()))
SHARDS = {"simulate.split": {"kind": "shards", "per_party": 2}}
MASKED = {"protection.kind": "masked"}


def run(keys, until=2.0, **given):
    """The summary, of a run that fails too. It is stopped once it has that accuracy."""

    def listen(event):
        if isinstance(event, Scored) and event.metrics["accuracy"] >= until:
            reached.append(event)
        elif reached and isinstance(event, Stepped):
            raise RunError("It has got there.")

    (table, home), reached = job_file.read(SHARED / "jobs/mnist.toml"), []
    job = job_file.parse(table | given.pop("table", {}), {"protection.kind": "none", **keys})
    inputs = job_file.inputs(home, None, given.get("data", {}), given.get("test", {}))
    with tempfile.TemporaryDirectory() as out:
        with suppress(RunError):
            play(job, inputs, Path(out), Options("benchmark", listener=listen))
        return summary.fold(RunFolder(Path(out)))


def report(title, keys, *measures, until=2.0):
    show(title, [run(keys | {"seed": seed}, until) for seed in SEEDS], *measures)


def show(title, runs, *measures):
    figures = ((one.__name__, np.array(list(map(one, runs)), float)) for one in measures)
    shown = (f"{name} {each.mean():.4g} {each.round(4).tolist()}" for name, each in figures)
    print(f"{title}: {', '.join(shown)}", flush=True)


def accuracy(run):
    return run["metrics"]["accuracy"] if run["status"] == "finished" else np.nan


def rounds(run):
    return run["steps"] if run["status"] == "failed" and "there" in run["reason"] else np.nan


def megabytes_up(run):
    return sum(p["bytes_sent"] for name, p in run["parties"].items() if name != "coordinator") / 1e6


def strategies():
    for kind in ("fedavg", "fedavgm", "fedadam", "fedyogi", "fedprox", "scaffold"):
        keys = SHARDS | {"strategy.kind": kind, "training.rounds": 300}
        keys |= {"training.learning_rate": 0.03} if kind == "scaffold" else {}  # or it diverges
        report(f"{kind}, to 97%", keys, rounds, until=0.97)


def personal():
    def measure(model, figure):
        def read(run):
            return run["personal"][model][figure]

        read.__name__ = f"{model} {figure}"
        return read

    measures = [measure(model, f) for model in ("joint", "own") for f in ("mean", "worst_tenth")]
    for kind in ("finetune", "layers", "ditto", "maml"):
        keys = {"personal.kind": kind, "data.test_fraction": 0.2, "training.rounds": 50}
        report(kind, SHARDS | keys, *measures)


def compression():
    quantise, topk = {"compression.kind": "quantise"}, {"compression.kind": "topk"}
    for title, keys in {
        "none": {},
        "quantise": quantise,
        "quantise, 0.25 bits": quantise | {"compression.bits": 0.25},
        "topk, a hundredth": topk | {"compression.fraction": 0.01},
        "masked": MASKED,
        "masked, quantise": MASKED | quantise,
        "masked, topk": MASKED | topk,
    }.items():
        report(title, keys | {"training.evaluate_every": 87}, accuracy, megabytes_up)


def buffer():
    def virtual_time(run):
        return np.nan if np.isnan(rounds(run)) else run["history"][-1]["virtual_time"]

    for kind in ("fedavg", "fedbuff"):
        keys = {"simulate.slow": {}, "strategy.kind": kind, "training.rounds": 300}
        report(f"{kind}, to 96%", keys, virtual_time, rounds, until=0.96)


def weak():
    """Each party has two shards. With 2, those of the weak half are the digits from 5 up."""
    (pixels, digits), test = images.read_idx_folder(SHARED / "data/mnist")

    def one(seed, split, count, keys):
        random, parts = (
            seeds.generator(seed, "shards"),
            np.split(np.argsort(digits, kind="stable"), split),
        )
        shards = np.vstack([random.permutation(part.reshape(-1, 300)) for part in parts])
        data = {
            f"p{n:02}": (pixels[at], digits[at])
            for n, at in enumerate(shards.reshape(100, -1)[:count])
        }
        table = {"simulate": {}, "parties": {name: {} for name in data}}
        keys = keys | {"seed": seed, "data.categories.label": list(range(10))}
        return run(keys, table=table, data=data, test={None: test})

    narrow = {"weak": {"width": 0.25, "parties": [f"p{n}" for n in range(50, 100)]}}
    for split in (2, 1):
        for title, count, keys in (("left out", 50, {}), ("narrow", 100, narrow)):
            show(f"{title}, {split}", [one(seed, split, count, keys) for seed in SEEDS], accuracy)


def defences(attacks=("sign_flip", "label_flip", "backdoor", "little", "free_ride")):
    def hostile(run):
        return [party for party in run["parties"].values() if "attack" in party]

    def named(run):
        return sum("attack" in run["parties"][name] for name in run.get("suspects", ()))

    def wronged(run):
        return len(run.get("suspects", ())) - named(run)

    def backdoor(run):
        return np.mean([party.get("backdoor_success", np.nan) for party in hostile(run)] or np.nan)

    tables = {"mean": {}} | {
        k: {"defence.kind": k} for k in ("median", "trimmed_mean", "krum", "clip")
    }
    tables |= {f"median, masked groups of {n}": MASKED | {"defence.group": n} for n in (2, 3)}
    for kind in attacks:
        scale = {"scale": 10} if kind == "sign_flip" else {}
        keys = {
            "training.rounds": 20,
            "training.parties_per_round": 30,
            "training.evaluate_every": 20,
        }
        keys["simulate.attack"] = {"kind": kind, "fraction": 0.2, **scale}
        for title, table in tables.items():
            measures = accuracy, named, wronged, *[backdoor] * (kind == "backdoor")
            report(f"{kind}, {title}", keys | table, *measures)


if __name__ == "__main__":
    parts = strategies, personal, compression, buffer, weak, defences
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
