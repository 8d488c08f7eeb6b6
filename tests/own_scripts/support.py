"""A small regression in NumPy as a user's script, and the same federation worked out by hand."""

from pathlib import Path
from textwrap import indent

import numpy as np

import hanse
from tests.support import tensors

ALLOWED = {"allow_scripts": ["train.py"]}
ROWS = {"a": 20, "b": 60, "c": 120}
SCRIPT = """\
import os, sys, time
import numpy as np
import hanse

party = hanse.party()
data = np.load(party.data)
x, y = data[:, :-1], data[:, -1]
model = {{"w": np.linspace(-1, 1, 4), "b": np.zeros(())}}
{before}
for round in hanse.rounds(model, rows=len(y)):
    errors = x @ model["w"] + model["b"] - y
    model["w"] -= 0.2 * x.T @ errors / len(y)
    model["b"] = model["b"] - 0.2 * errors.mean()
    round.report(loss=np.square(errors).mean())
{within}
{after}
"""


def write_data(rows=ROWS):
    for seed, (name, count) in enumerate(rows.items()):
        random = np.random.default_rng(seed)
        x = random.normal(seed / 4, 1, (count, 4))
        np.save(name, np.column_stack([x, x @ [1, 2, 0, -1] + 3 + random.normal(size=count)]))


def write_script(before="", within="", after=""):
    text = SCRIPT.format(before=before, within=indent(within, "    "), after=after)
    Path("train.py").write_text(text)


def job(names=ROWS, **tables):
    return {
        "kind": "horizontal",
        "model": {"kind": "script", "script": "train.py"},
        "training": {"rounds": 3},
        "parties": {name: {"data": f"{name}.npy"} for name in names},
        **tables,
    }


def run(table=None, out="run", local=ALLOWED, **options):
    return hanse.run(table or job(), out=out, local=local, quiet=True, **options)


def alone(**tables):
    """Give a job of one party, which starts only one process."""
    return job(["a"], protection={"kind": "none"}, **tables)


def vector(party="a", out="run"):
    found = tensors(out, party)
    return np.append(found["w"], found["b"])


def by_hand(rounds=3, names=ROWS, step=lambda mean: mean):
    """Give the weights and each round's loss of gradient descent on the pooled rows."""
    data = np.concatenate([np.load(f"{name}.npy") for name in names])
    x, y = np.column_stack([data[:, :-1], np.ones(len(data))]), data[:, -1]
    weights, losses = np.append(np.linspace(-1, 1, 4), 0), []
    for _ in range(rounds):
        errors = x @ weights - y
        losses.append(np.square(errors).mean())
        weights = weights + step(-0.2 * x.T @ errors / len(y))
    return weights, losses
