"""What the attacks achieve on public data.

python -m benchmarks.audit [rebuilding] [membership] [vertical] [exact]
"""

import sys

import numpy as np

import hanse
from benchmarks.harness import SHARED, print_audit
from hanse.data.formats.images import read_idx
from hanse.reporting import audit

ONE_ROW = {"rounds": 3, "local_steps": 1, "batch_size": 1, "learning_rate": 0.01}
MLP = {"kind": "mlp", "hidden": [512, 512]}
PRIVATE = {"privacy.epsilon": 3}


def mnist(rows):
    folder = SHARED / "data/mnist"
    files = (next(folder.glob(f"train-{name}*")) for name in ("images", "labels"))
    return tuple(read_idx(path)[:rows] for path in files)


def report(title, job, attack, keys, **options):
    result = hanse.audit(job, attacks=attack, overrides=keys, quiet=True, **options)
    print(title)
    for name, outcome in result.summary["attacks"].items():
        for one in outcome["findings"]:
            print(f"  {name}, {one['role']}, {one['seen']}: {one['verdict']} {audit.figures(one)}")
            if len(one.get("errors", ())) == 10:
                print(f"    errors under 0.01: {(np.array(one['errors']) < 0.01).sum()} of 10")
    sys.stdout.flush()


def digits(model, training, parties=10, **data):
    table = {"data": {"task": "multiclass", **data}, "simulate": {"parties": parties}}
    return {"kind": "horizontal", "model": model, "training": training, **table}


def rebuilding():
    data = mnist(6000)
    for model, attack in ((MLP, "first_layer"), ({"kind": "cnn"}, "gradient_matching")):
        for kind in ("none", "masked", "threshold", "paillier")[: 4 if model is MLP else 2]:
            shown = {"kind": "mlp", "hidden": [32]} if kind == "paillier" else model
            keys = {"protection.kind": kind}
            report(f"{shown}, {kind}", digits(shown, ONE_ROW), [attack], keys, data=data)
        keys = PRIVATE | {"protection.kind": "none"}
        report(f"{model}, epsilon 3", digits(model, ONE_ROW), [attack], keys, data=data)


def membership():
    training = {"rounds": 30, "local_epochs": 2, "evaluate_every": 30}
    job = digits({"kind": "mlp", "hidden": [256]}, training, 4, test_fraction=0.5)
    for title, keys in (
        ("overfitted", {}),
        ("epsilon 1", {"privacy.epsilon": 1}),
        ("epsilon 3", PRIVATE),
    ):
        report(title, job, ["membership", "inversion"], keys, data=mnist(1000))


def vertical():
    job = SHARED / "jobs/credit_trees.toml"
    for local in (0, 5, 10, 15, 19):
        keys = {
            "protection": {"kind": "none", "twin_of": "paillier"},
            "model.local_trees": local,
        }  # Paillier's row sets
        report(f"local_trees {local}", job, ["label_guess"], keys)
    print_audit(SHARED / "jobs/credit_default.toml")
    report("lattice", job, [], {"protection.kind": "lattice"})
    report("lattice, epsilon 3", job, ["bin_guess"], PRIVATE | {"protection.kind": "lattice"})


def exact():
    for job in ("hospitals", "doctor_visits"):
        report(job, SHARED / f"jobs/{job}.toml", ["sums"], {"model.solver": "newton"})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rebuilding, membership, vertical, exact)}
    for part in sys.argv[1:] or parts:
        parts[part]()
