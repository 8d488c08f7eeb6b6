"""Attacks the gradients and Hessians that the coordinator of an exact fit opens.

A Hessian is a weighted sum of each row's products of two inputs. So it says which rows can be in
it, and the Hessians of several steps spell out the few rows that have some rare input.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from hanse.core.arrays import Doubles
from hanse.data.schema import Number
from hanse.training.exact.design import OpenedStep
from hanse.training.exact.likelihoods import Glm, Sample

# More of either makes the attack stronger and slower.
_MOST_EQUATIONS = 4000
_MOST_ENTRIES = 2**24
_MOST_UNKNOWNS = 200
_STARTS = 12
_SOLVED = 1e-22
_PRECISION = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def by_leverage(first: OpenedStep, inputs: Doubles) -> Doubles:
    """Score each row on its own, lower the further it lies outside what the Hessian spans.

    Inputs are inputs x rows.
    """
    among_inputs = first.evaluation.hessian[: len(inputs), : len(inputs)]
    leverage = (inputs * (np.linalg.pinv(among_inputs, hermitian=True) @ inputs)).sum(axis=0)
    return np.asarray(-leverage)


def by_solving(steps: Sequence[OpenedStep], likelihood: Glm, known: Sample) -> Doubles:
    """Give the weights of the known rows under which they add up to each step's sums.

    This is the linear reconstruction of Dinur and Nissim (2003). It uses the first output's sums.
    """
    inputs = known.inputs(slice(None))
    down, across = np.triu_indices(len(inputs))
    each_step = min(_MOST_EQUATIONS, _MOST_ENTRIES // inputs.shape[1]) // len(steps)
    down, across = down[:each_step], across[:each_step]
    products = inputs[down] * inputs[across]
    equations, sums = [], []
    for step in steps:
        margins = step.coefficients.reshape(-1, len(inputs)) @ inputs
        _, slopes, curvatures = likelihood.of_rows(margins, known.targets)
        equations += [inputs * slopes[0], products * curvatures[0]]
        sums += [step.evaluation.gradient[: len(inputs)], step.evaluation.hessian[down, across]]
    matrix = np.vstack(equations) * known.weights
    if_all_were_in = matrix.sum(axis=1)
    return np.asarray(1 + np.linalg.lstsq(matrix, np.concatenate(sums) - if_all_were_in, 1e-11)[0])


def marked_rows(steps: Sequence[OpenedStep], rows: int) -> Iterator[Doubles]:
    """Guess, in a logistic regression, the inputs of the rows that have a rare level or value.

    The level's line of each Hessian is a sum over only those rows, and so is its gradient.
    """
    design = steps[0].design
    width = design.shape[1]
    coefficients = np.array([step.coefficients for step in steps])
    hessians = np.array([step.evaluation.hessian for step in steps])
    gradients = np.array([step.evaluation.gradient for step in steps])
    for at, term in enumerate(design.terms, design.first_term):
        column = design.schema.columns[term.column]
        ends = np.array([0.0, 1.0])
        ends = column.standardise(ends) if isinstance(column, Number) else ends
        for usual, rare in ends, ends[::-1]:
            lines = (hessians[:, at] - usual * hessians[:, 0]) / (rare - usual)
            slopes = (gradients[:, at] - usual * gradients[:, 0]) / (rare - usual)
            # In the first step, all rows have the same curvature.
            marked = rows * lines[0, 0] / hessians[0, 0, 0]
            unknowns = round(marked) * (width - 2)
            is_determined = 0 < unknowns <= min(lines.size, _MOST_UNKNOWNS)
            if is_determined and abs(marked - round(marked)) < 1e-6:
                yield from _solved(coefficients, lines, slopes, round(marked), at)


def _solved(coefficients: Doubles, lines: Doubles, slopes: Doubles, rows: int, at: int) -> Doubles:
    """Search for so many rows, alike in the input `at`, that give these lines and gradients."""
    mean = lines[0] / lines[0, 0]
    is_unknown = ~np.isin(np.arange(len(mean)), [0, at])

    def as_rows(unknowns: Doubles) -> Doubles:
        inputs = np.tile(mean, (rows, 1))
        inputs[:, is_unknown] += unknowns.reshape(rows, -1)
        return inputs

    def misfit(unknowns: Doubles) -> Doubles:
        inputs = as_rows(unknowns)
        chances = expit(coefficients @ inputs.T)
        positives = chances.sum(axis=1) - slopes  # This must be the same in every step.
        of_hessians = (chances * (1 - chances)) @ inputs - lines
        return np.concatenate([of_hessians.ravel(), positives - positives[0]])

    found = []
    for start in np.random.default_rng(0).normal(size=(_STARTS, rows * is_unknown.sum())):
        found.append(least_squares(misfit, start, method="lm", max_nfev=1500, **_PRECISION))
        if found[-1].cost < _SOLVED:
            break
    return as_rows(min(found, key=lambda one: one.cost).x)
