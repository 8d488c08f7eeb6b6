"""Logistic and softmax regression by maximum likelihood, on columns that are all in one place.

Unlike `training.exact`, this never forms the Hessian. So it takes the thousands of sparse and
redundant inputs that the baseline of a vertical job may have.
"""

import numpy as np
from scipy.special import log_softmax

from hanse.core.arrays import Doubles, Integers
from hanse.core.shifted import Shifted

_TOLERANCE = 1e-9  # The fit ends when the gradient of the mean loss is this short.
_MOST_STEPS = 200


def fit(
    inputs: Doubles | Shifted,
    labels: Integers,
    outputs: int,
    l2: float,
    row_weights: Doubles | None = None,
) -> tuple[Doubles, Doubles]:
    """Give the weights, as inputs x outputs, and the intercepts.

    They minimise the summed loss plus `l2` times half of the squared weights, as in scikit-learn
    with C = 1 / l2. Newton steps within a trust region take redundant inputs in their stride.
    """
    from scipy.optimize import minimize

    fixed = int(outputs == 1)  # Of two classes, the first has a margin that stays at zero.
    truth = labels[:, None] == np.arange(outputs + fixed)
    each = np.ones(len(labels)) if row_weights is None else row_weights
    last: dict[bytes, Doubles] = {}

    def margins(flat: Doubles) -> Doubles:
        unknowns = flat.reshape(-1, outputs)
        return np.pad(inputs @ unknowns[:-1] + unknowns[-1], ((0, 0), (fixed, 0)))

    def log_chances(flat: Doubles) -> Doubles:
        if flat.tobytes() not in last:
            last.clear()
            last[flat.tobytes()] = log_softmax(margins(flat), axis=1)
        return last[flat.tobytes()]

    def by_unknowns(by_margins: Doubles, flat: Doubles) -> Doubles:
        by_margins = by_margins[:, fixed:] * each[:, None]
        by_weights = inputs.T @ by_margins + l2 * flat.reshape(-1, outputs)[:-1]
        return np.vstack([by_weights, by_margins.sum(axis=0)]).ravel() / len(labels)

    def loss(flat: Doubles) -> tuple[float, Doubles]:
        logs = log_chances(flat)
        total = l2 * np.square(flat[:-outputs]).sum() / 2 - logs[truth] @ each
        return total / len(labels), by_unknowns(np.exp(logs) - truth, flat)

    def hessian_times(flat: Doubles, direction: Doubles) -> Doubles:
        chances = np.exp(log_chances(flat))
        weighted = chances * margins(direction)
        return by_unknowns(weighted - chances * weighted.sum(axis=1, keepdims=True), direction)

    start = np.zeros((inputs.shape[1] + 1) * outputs)
    options = {"gtol": _TOLERANCE, "maxiter": _MOST_STEPS}
    found = minimize(
        loss, start, method="trust-ncg", jac=True, hessp=hessian_times, options=options
    )
    unknowns = found.x.reshape(-1, outputs)
    return unknowns[:-1], unknowns[-1]
