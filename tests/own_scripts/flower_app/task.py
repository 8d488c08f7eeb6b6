"""The arithmetic of a small Flower app, whose result depends on its state and every setting."""

import os

import numpy as np

assert os.environ["FLWR_TELEMETRY_ENABLED"] == "0"


def first_weights():
    return [np.linspace(-1, 1, 4, dtype=np.float32), np.zeros(1, np.float32)]


def rows(context, turn=1):
    """Each party takes another share of its rows in each round."""
    data = np.load(context.node_config["data"])
    data = data[(turn % 2) * 3 * context.node_config["partition-id"] :]
    return data[:, :-1], data[:, -1]


def train(weights, context, rate):
    from flwr.app import ConfigRecord

    counter = context.state.config_records.get("counter") or ConfigRecord({"turns": 0})
    counter["turns"] += 1
    context.state["counter"] = counter
    x, y = rows(context, counter["turns"])
    w, b = weights
    for _ in range(context.run_config["local-epochs"] + counter["turns"]):
        errors = x @ w + b - y
        w, b = w - rate * x.T @ errors / len(y), b - rate * errors.mean()
    return [w.astype(np.float32), b.astype(np.float32)], len(y), float(np.square(errors).mean())


def evaluate(weights, context):
    x, y = rows(context, 0)
    errors = (x @ weights[0] + weights[1] - y)[:10]
    return float(np.square(errors).mean()), len(errors), float(np.abs(errors).mean())
