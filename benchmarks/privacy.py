"""What differential privacy costs in accuracy.

    python -m benchmarks.privacy [cnn] [softmax] [tables] [vertical]

Needs the public data sets and jobs in a folder `shared` beside the checkout. Noise is secret, so no
two runs agree: each figure is the mean of `RUNS`, with their range.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import hanse

SHARED = Path(__file__).resolve().parents[2] / "shared"
RUNS = 3
NETWORK = "benchmarks.privacy:network"


def network():
    """The layers of the MNIST example in Opacus."""
    from torch import nn

    def block(*convolution):
        return nn.Conv2d(*convolution), nn.ReLU(), nn.MaxPool2d(2, 1)

    dense = nn.Flatten(), nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 10)
    return nn.Sequential(*block(1, 16, 8, 2, 3), *block(16, 32, 4, 2), *dense)


def report(name, job, keys, score, runs=RUNS):
    local, path = {"allow_models": [NETWORK]}, SHARED / f"jobs/{job}.toml"
    results = [hanse.run(path, overrides=keys, local=local, quiet=True) for _ in range(runs)]
    scores, summary = list(map(score, results)), results[0].summary
    print(
        f"{name}: {np.mean(scores):.4f} ({min(scores):.4f} to {max(scores):.4f}), "
        f"epsilon {summary.get('epsilon')}, {summary['seconds']:.0f} s",
        flush=True,
    )


def accuracy(result):
    return result.metrics["accuracy"]


def cnn():
    """One party has that example's settings."""
    keys = {
        "model": {"kind": "torch", "factory": NETWORK},
        "privacy": {"epsilon": 1.16, "clip": 1.5},
    }
    training = {"rounds": 15, "batch_size": 256, "learning_rate": 0.25, "evaluate_every": 15}
    alone = {"simulate.parties": 1, "protection.kind": "none", "training": training}
    report("CNN, one party", "mnist", keys | alone, accuracy)
    report(
        "CNN, ten parties", "mnist", keys | {"simulate.parties": 10, "training": training}, accuracy
    )


def softmax():
    model = {"kind": "linear", "solver": "sgd"}
    keys = {"model": model, "simulate.parties": 10, "training": {"rounds": 20}}
    report("softmax, ten parties, no noise", "mnist", keys, accuracy, 1)
    report("softmax, ten parties, rows", "mnist", keys | {"privacy.epsilon": 3}, accuracy)
    keys |= {"simulate.parties": 100, "training.rounds": 10, "training.learning_rate": 0.05}
    report("softmax, a hundred parties, no noise", "mnist", keys, accuracy, 1)
    for noise in ("coordinator", "shared", "local"):
        privacy = {"privacy": {"unit": "party", "epsilon": 8, "noise": noise}}
        report(f"softmax, a hundred parties, {noise}", "mnist", keys | privacy, accuracy, 1)


def tables():
    test = pd.read_csv(SHARED / "data/parties/hospitals/test.csv")

    def auc(result):
        return roc_auc_score(test.disease, result.predict(test)["probability"])

    for epsilon in (1, 3):
        report(f"hospitals, epsilon {epsilon}", "hospitals", {"privacy.epsilon": epsilon}, auc, 5)


def vertical():
    for job in ("credit_trees", "credit_linear"):
        for epsilon in (1, 8):
            keys = {"protection.kind": "lattice", "privacy.epsilon": epsilon}
            report(f"{job}, epsilon {epsilon}", job, keys, lambda result: result.metrics["auc"])


if __name__ == "__main__":
    parts = {"cnn": cnn, "softmax": softmax, "tables": tables, "vertical": vertical}
    for part in sys.argv[1:] or parts:
        parts[part]()
