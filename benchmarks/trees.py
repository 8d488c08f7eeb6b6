"""Vertical boosted trees: accuracy beside XGBoost, and across a network.

    python -m benchmarks.trees [accuracy] [network]

Needs the public data sets and jobs in a folder `shared` beside the checkout.
"""

import shutil
import sys
from functools import reduce

import pandas as pd

import hanse
from benchmarks.harness import EXAMPLES, SHARED, joined, megabytes, run
from tests.federation import shared_job
from tests.support import share

TREES = {"trees": 20, "depth": 4, "bins": 32}


def pooled(train, test, keys, trees):
    """The same metric from XGBoost, given the joined tables."""
    import xgboost
    from sklearn.metrics import roc_auc_score, root_mean_squared_error

    train, test = (
        reduce(lambda a, b: a.merge(b, on=keys["id"]), parts.values()).drop(columns=keys["id"])
        for parts in (train, test)
    )
    both = pd.concat([train, test])
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    labels, rows, task = both.pop(keys["label"]), len(train), keys["task"]
    settings = {"n_estimators": trees, "max_depth": TREES["depth"], "max_bin": TREES["bins"]}
    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    model = kind(**settings, enable_categorical=True).fit(both[:rows], labels[:rows])
    if task == "binary":
        return roc_auc_score(labels[rows:], model.predict_proba(both[rows:])[:, 1])
    if task == "multiclass":
        return model.score(both[rows:], labels[rows:])
    return root_mean_squared_error(labels[rows:], model.predict(both[rows:]))


def compare(name, splits, keys, trees=TREES["trees"]):
    """Every split runs in the clear twin. The first also runs on shares, and must agree."""
    metric = {"binary": "auc", "multiclass": "accuracy", "regression": "rmse"}[keys["task"]]
    model, clear = TREES | {"trees": trees}, {"kind": "none"}
    twins = [run(train, keys, model, test, protection=clear) for train, test in splits]
    shared = run(splits[0][0], keys, model, splits[0][1])
    same = (losses(shared), shared["metrics"]) == (losses(twins[0]), twins[0]["metrics"])
    ours = pd.Series([summary["metrics"][metric] for summary in twins])
    theirs = pd.Series([pooled(train, test, keys, trees) for train, test in splits])
    error = f" (standard error of the gap {(ours - theirs).sem():.4f})" * (len(splits) > 1)
    print(
        f"{name}: {twins[0]['aligned_rows']:,} rows, {trees} trees, {metric} {ours.mean():.4f}, "
        f"XGBoost {theirs.mean():.4f}{error}, shares equal the twin: {same}",
        flush=True,
    )


def losses(summary):
    return [entry["loss"] for entry in summary["history"]]


def folds(files, key):
    """Five-fold cross-validation, five times over: one split of so few rows is mostly noise."""
    from sklearn.model_selection import RepeatedKFold

    tables = {file: pd.read_csv(EXAMPLES / f"{file}.csv") for file in files}
    ids = tables[files[0]][key]
    return [
        [{name: t[t[key].isin(ids[at])] for name, t in tables.items()} for at in split]
        for split in RepeatedKFold(n_splits=5, n_repeats=5, random_state=0).split(ids)
    ]


def accuracy():
    credit = [
        {p: pd.read_csv(SHARED / f"data/parties/credit/{p}{end}.csv") for p in ("bank", "bureau")}
        for end in ("", "_test")
    ]
    vehicles = folds(["vehicle_scale_hetero_guest", "vehicle_scale_hetero_host"], "id")
    motors = folds([f"motor_hetero_{role}" for role in ("guest", "host_1", "host_2")], "idx")
    compare("vehicles", vehicles, {"id": "id", "label": "y", "task": "multiclass"})
    compare("motors", motors, {"id": "idx", "label": "motor_speed", "task": "regression"})
    for trees in (3, 20):
        compare("credit", [credit], {"id": "id", "label": "default", "task": "binary"}, trees)


def network():
    federation, memory = joined(shared_job("credit_trees"))
    clear = {"protection": {"kind": "none", "twin_of": "paillier"}}
    twin = hanse.run(federation.job, overrides=clear, quiet=True)
    same = all(
        share(federation.folder / name, name) == share(twin, name) | {"protection": "paillier"}
        for name in federation.names
    )
    print(f"credit, as two processes: {megabytes(memory)}, the simulation's trees: {same}")
    shutil.rmtree(federation.folder)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy", "network"]:
        {"accuracy": accuracy, "network": network}[part]()
