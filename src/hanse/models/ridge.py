"""Regression as least squares, for one party's block of the inputs.

To second order, the logistic loss of a margin z with a label y of 1 or -1 is

    log 2 - y z / 2 + z^2 / 8  =  log 2 - 1/2 + (z - 2 y)^2 / 8.

So every task is a ridge regression. That ranks rows well, but its margins are no log odds until
they are calibrated. Several classes are fitted one against the rest.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from hanse import tasks
from hanse.core.arrays import Array, Doubles, Integers
from hanse.core.shifted import Shifted

Rows = slice | Integers


class Block:
    """Centred inputs, rounded to integers of so many bits, since those are what is encrypted."""

    def __init__(
        self, inputs: Doubles | Shifted, penalty: float, bits: int, noise: float = 0.0
    ) -> None:
        """`noise` is in the gradient of an input that reaches 1. A penalty as large holds it in."""
        self.units, self.integers = _quantised(inputs, bits)
        self.penalty = penalty + noise * 2**bits * self.units[:, None]
        self.hessian = self.gram(slice(None)) + self.penalty * np.eye(len(self.units))
        self.inverse = pseudo_inverse(self.hessian)

    def scores(self, weights: Doubles, rows: Rows = slice(None)) -> Doubles:
        return self.integers[rows] @ (self.units[:, None] * weights)

    def gradient(self, residuals: Doubles, rows: Rows = slice(None)) -> Doubles:
        return self.units[:, None] * (self.integers[rows].T @ residuals)

    def gram(self, rows: Rows) -> Doubles:
        integers = self.integers[rows]
        if isinstance(integers, Shifted):
            return integers.mapped(lambda entries, at: entries * self.units[at]).gram()
        inputs = integers * self.units
        return inputs.T @ inputs

    def without_negatives(self, weights: Doubles) -> Doubles:
        """Drop the most negative of one output's weights and fit the rest again, until none is.

        Where the gradient is zero, the Hessian times the weights is the inputs' product with all
        that other blocks leave unexplained. So this needs no label, and no other block.
        """
        products = self.hessian @ weights[:, 0]
        kept = np.arange(len(weights))
        fitted, inverse = weights[:, 0], self.inverse
        while (fitted < 0).any():
            kept = np.delete(kept, (fitted / np.sqrt(inverse.diagonal())).argmin())
            inverse = pseudo_inverse(self.hessian[np.ix_(kept, kept)])
            fitted = inverse @ products[kept]
        found = np.zeros_like(weights)
        found[kept, 0] = fitted
        return found

    def longest_row(self) -> float:
        """Give the greatest length of a row of `integers`."""
        if not isinstance(self.integers, Shifted):
            return float(np.linalg.norm(self.integers, axis=1).max())
        squares = self.integers.mapped(lambda entries, _: np.square(entries, dtype=np.float64))
        return float(np.sqrt((squares @ np.ones(len(self.units))).max()))


def _quantised(inputs: Doubles | Shifted, bits: int) -> tuple[Doubles, Integers | Shifted]:
    """Give each column's unit, and the inputs as whole numbers of those."""
    if not isinstance(inputs, Shifted):
        units = np.abs(inputs).max(axis=0) / 2**bits
        return units, np.rint(inputs / units).astype(np.int64)
    units = np.abs(inputs.extremes()).max(axis=0) / 2**bits
    return units, inputs.mapped(lambda entries, at: np.rint(entries / units[at]).astype(np.int64))


def pseudo_inverse(hessian: Doubles) -> Doubles:
    """Invert a Hessian, leaving at zero what repeated columns or indicators make redundant."""
    return np.asarray(np.linalg.pinv(hessian, rtol=1e-11, hermitian=True), np.float64)


@dataclass(frozen=True)
class RidgeTargets:
    """The training rows' labels, and those as the numbers to fit: centred, and of size one."""

    has_classes: bool
    labels: Array
    values: Doubles
    spread: float

    @classmethod
    def of(cls, task: str, labels: Array, outputs: int) -> "RidgeTargets":
        values = labels[:, None].astype(np.float64)
        has_classes = tasks.named(task).has_classes
        if has_classes:
            values = np.where(values == (np.arange(outputs) if outputs > 1 else 1), 2.0, -2.0)
        values -= values.mean(axis=0)
        spread = float(np.sqrt(np.square(values).sum() / len(values)))
        return cls(has_classes, labels, values / spread, spread)

    def within(self, low: float, high: float) -> "RidgeTargets":
        """Return targets between -1 and 1, each of which follows from its own label alone."""
        if self.has_classes:
            classes = np.arange(self.values.shape[1]) if self.values.shape[1] > 1 else 1
            return replace(self, values=np.where(self.labels[:, None] == classes, 1.0, -1.0))
        half = (high - low) / 2
        return replace(
            self, values=((self.labels[:, None] - low) / half - 1).clip(-1, 1), spread=half
        )

    def loss(self, squares: float) -> float:
        """Return a row's mean loss, given the sum of squared residuals and the penalty."""
        if not self.has_classes:
            return squares / len(self.values) / 2
        floor = self.values.shape[1] * (np.log(2) - 1 / 2)
        return float(floor + squares * self.spread**2 / len(self.values) / 8)

    def usual_slopes(self) -> Doubles:
        """Return slopes that need no label, for targets from `within`.

        To second order, a margin is twice the fit to labels of 1 and -1.
        """
        return np.eye(self.values.shape[1]) * (2.0 if self.has_classes else self.spread)

    def calibrate(self, scores: Doubles) -> tuple[Doubles, Doubles]:
        """Return the slopes and intercepts for which `scores @ slopes + intercepts` are margins."""
        if not self.has_classes:
            return np.array([[self.spread]]), np.array([self.labels.mean()])
        return _platt(scores, self.labels)


def _platt(scores: Doubles, labels: Integers) -> tuple[Doubles, Doubles]:
    """Fit Platt's (1999) scaling, and return its slopes and intercepts.

    Softened labels keep the slopes finite where the classes do not overlap.
    Each class draws on every score, since least squares alone overlooks one that lies between two.
    """
    from scipy.optimize import minimize

    outputs = scores.shape[1]
    size = float(scores.std()) or 1.0
    fixed = int(outputs == 1)  # Of two classes, the first one's margin stays at zero.
    classes = outputs + fixed
    inputs = np.column_stack([scores / size, np.ones(len(scores))])
    smoothing = 1 / (np.bincount(labels, minlength=classes)[labels, None] + 2)
    wanted = np.where(
        labels[:, None] == np.arange(classes), 1 - smoothing, smoothing / (classes - 1)
    )

    def loss(flat: Doubles) -> tuple[float, Doubles]:
        logs = log_softmax(np.pad(inputs @ flat.reshape(-1, outputs), ((0, 0), (fixed, 0))), axis=1)
        gradient = inputs.T @ (np.exp(logs) - wanted)[:, fixed:]
        return -float((wanted * logs).sum()) / len(scores), gradient.ravel() / len(scores)

    start = np.zeros((outputs + 1) * outputs)
    lines = minimize(loss, start, method="L-BFGS-B", jac=True, tol=1e-12).x.reshape(-1, outputs)
    return lines[:-1] / size, lines[-1]
