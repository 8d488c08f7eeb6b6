"""Horizontal boosted trees: accuracy beside pooled XGBoost and scikit-learn, costs, and attacks.

    python -m benchmarks.horizontal_trees [xgboost] [scikit_learn] [costs] [attacks]

Needs the public data sets and jobs in a folder `shared` beside the checkout.
"""

import sys
import tempfile
import time

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

import hanse
from benchmarks.accuracy import SHARED, TABLES

BANK = SHARED / "jobs/bank_trees.toml"
LIKE_SCIKIT_LEARN = {"trees": 100, "depth": 7, "bins": 255, "learning_rate": 0.1}
SEEDS = range(3)


def split(name, seed):
    """Give training and test rows, as the pooled models take them."""
    file, _, _, reading = TABLES[name]
    frame = pd.read_csv(SHARED / "data" / name / file, na_values="?", **reading)
    frame = frame.drop(columns="duration", errors="ignore")  # It is known only after the call.
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    return train_test_split(frame, test_size=0.2, random_state=seed)


def errors(name, seed, pooled, protection, **model):
    """Give the AUC or RMSE of five parties' trees, and that of a pooled estimator."""
    _, label, task, _ = TABLES[name]
    train, test = split(name, seed)
    job = {
        "kind": "horizontal",
        "seed": seed,
        "data": {"label": label, "task": task},
        "simulate": {"parties": 5, "split": {"kind": "dirichlet", "alpha": 1}},
        "model": {"kind": "trees", **model},
        "protection": protection,
    }
    with tempfile.TemporaryDirectory() as folder:
        answers = hanse.run(job, data=train, out=folder, quiet=True).predict(test)
    known, asked = train.drop(columns=label), test.drop(columns=label)
    if task == "regression":
        predictions = answers["prediction"], pooled(task).fit(known, train[label]).predict(asked)
        return [root_mean_squared_error(test[label], one) for one in predictions]
    theirs = pooled(task).fit(known, train[label].cat.codes).predict_proba(asked)[:, 1]
    return [roc_auc_score(test[label].cat.codes, one) for one in (answers["probability"], theirs)]


def xgboost_at_our_defaults(task):
    import xgboost

    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    return kind(n_estimators=20, max_depth=4, max_bin=32, enable_categorical=True, n_jobs=1)


def default_boosting(task):
    if task == "regression":
        return ensemble.HistGradientBoostingRegressor(random_state=0)
    return ensemble.HistGradientBoostingClassifier(random_state=0)


def show(name, pairs):
    each = ", ".join(f"{ours:.5g} / {theirs:.5g}" for ours, theirs in pairs)
    ours, theirs = np.mean(pairs, axis=0)
    print(f"{name}: {ours:.5g}, pooled {theirs:.5g} (by seed: {each})", flush=True)


def xgboost():
    """The first seed runs on shares. The others run in the twin, which gives the same trees."""
    for name in TABLES:
        protections = ({"kind": "none"} if seed else {} for seed in SEEDS)
        pairs = zip(SEEDS, protections, strict=True)
        show(name, [errors(name, seed, xgboost_at_our_defaults, one) for seed, one in pairs])


def scikit_learn():
    masked = {"kind": "masked", "min_rows": 20}
    for name in TABLES:
        show(name, [errors(name, s, default_boosting, masked, **LIKE_SCIKIT_LEARN) for s in SEEDS])


def cost(kind, trees):
    """Give the CPU seconds and the megabytes of a whole run, with all parties together."""
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        keys = {"protection.kind": kind, "model.trees": trees}
        summary = hanse.run(BANK, overrides=keys, out=folder, quiet=True).summary
    sent = sum(party["bytes_sent"] for party in summary["parties"].values())
    return np.array([time.process_time() - started, sent / 1e6])


def costs():
    for kind in ("shares", "masked", "none"):
        cost(kind, 1)  # This loads and compiles what is needed.
        few, many = cost(kind, 2), cost(kind, 20)
        seconds, megabytes = (many - few) / 18
        whole = "the run of 20 trees {:.1f} s and {:.0f} MB".format(*many)
        print(f"{kind}: a tree {seconds:.3f} CPU s and {megabytes:.2f} MB; {whole}", flush=True)


def attacks():
    for job in (BANK, SHARED / "jobs/hospitals.toml"):
        for kind in ("shares", "masked"):
            keys = {"model": {"kind": "trees"}, "training": {}, "protection.kind": kind}
            with tempfile.TemporaryDirectory() as folder:
                names = ["histograms", "membership"]
                audit = hanse.audit(job, overrides=keys, attacks=names, out=folder, quiet=True)
            for attack in audit.summary["attacks"].values():
                for one in attack["findings"]:
                    print(f"{job.stem}, {kind}, {one['seen']}: AUC {one['auc']:.3f}", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["xgboost", "scikit_learn", "costs", "attacks"]:
        globals()[part]()
