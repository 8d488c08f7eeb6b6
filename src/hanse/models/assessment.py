"""Exact metrics and curves, for a party that holds every score and every label.

scikit-learn has these too, but importing it would cost the label holder a fifth of its memory.
"""

import numpy as np
from scipy.special import expit, log_softmax

from hanse.core.arrays import Array, Doubles

Points = list[tuple[float, float]]


def metrics(task: str, margins: Doubles, targets: Array) -> dict[str, float]:
    if task == "regression":
        return {"rmse": float(np.sqrt(np.mean((margins[:, 0] - targets) ** 2)))}
    if task == "multiclass":
        return {"accuracy": float(np.mean(margins.argmax(axis=1) == targets))}
    result = {"accuracy": float(np.mean((margins[:, 0] > 0) == targets))}
    if targets.min() < targets.max():
        false, true = _rates(margins, targets)
        result |= {"auc": float(np.trapezoid(true, false)), "ks": float(np.abs(true - false).max())}
    return result


def loss(task: str, margins: Doubles, targets: Array) -> float:
    if task == "multiclass":
        return -float(log_softmax(margins, axis=1)[np.arange(len(targets)), targets].mean())
    if task == "binary":
        return float((np.logaddexp(0, margins[:, 0]) - targets * margins[:, 0]).mean())
    return float(((margins[:, 0] - targets) ** 2).mean() / 2)


def roc(margins: Doubles, targets: Array, most: int = 200) -> Points:
    false, true = _rates(margins, targets)
    kept = np.unique(np.linspace(0, len(false) - 1, most).round().astype(int))
    return list(zip(false[kept].tolist(), true[kept].tolist(), strict=True))


def calibration(margins: Doubles, targets: Array) -> Points:
    """The mean probability and the share of positives, in up to ten groups of like scores."""
    groups, scores = int(np.clip(len(targets) // 20, 2, 10)), expit(margins[:, 0])
    edges = np.quantile(scores, np.linspace(0, 1, groups + 1)[1:-1])
    _, group = np.unique(np.searchsorted(edges, scores), return_inverse=True)
    predicted, observed = (np.bincount(group, v) / np.bincount(group) for v in (scores, targets))
    return list(zip(predicted.tolist(), observed.tolist(), strict=True))


def _rates(margins: Doubles, targets: Array) -> tuple[Doubles, Doubles]:
    """The false and true positive rates, as the threshold falls past each distinct score."""
    _, rank = np.unique(-margins[:, 0], return_inverse=True)
    false, true = (np.bincount(rank + 1, targets == label).cumsum() for label in (0, 1))
    return false / false[-1], true / true[-1]
