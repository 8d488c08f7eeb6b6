"""Attacks the gradients and Hessians that the coordinator of an exact fit opens.

A Hessian is a weighted sum of each row's products of two inputs. So it says which rows can be in
it, and it spells out a row that is alone in having some input.
"""

from collections.abc import Sequence

import numpy as np

from hanse.core.arrays import Doubles
from hanse.data.schema import Number
from hanse.training.exact.design import Opened
from hanse.training.exact.likelihoods import Glm, Sample

# More of either makes the attack stronger and slower.
_MOST_EQUATIONS = 4000
_MOST_ENTRIES = 2**24


def by_leverage(first: Opened, inputs: Doubles) -> Doubles:
    """Score each row on its own, lower the further it lies outside what the Hessian spans.

    Inputs are inputs x rows.
    """
    among_inputs = first.evaluation.hessian[: len(inputs), : len(inputs)]
    leverage = (inputs * (np.linalg.pinv(among_inputs, hermitian=True) @ inputs)).sum(axis=0)
    return np.asarray(-leverage)


def by_solving(steps: Sequence[Opened], likelihood: Glm, known: Sample) -> Doubles:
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


def marked_rows(first: Opened) -> Doubles:
    """Give the mean inputs of the rows that have a level, or a one or a zero in some column.

    In the first step each row of a GLM has the same curvature, but for its weight or exposure.
    """
    design = first.design
    width = design.shape[1]
    products = first.evaluation.hessian[:width, :width]
    guesses = []
    for at, term in enumerate(design.terms, design.first_term):
        column = design.schema.columns[term.column]
        usual = column.standardise(np.array([0.0, 1.0])) if isinstance(column, Number) else [0, 1]
        guesses += [products[at] - value * products[0] for value in usual]
    return np.array([one / one[0] for one in guesses if one[0]]).reshape(-1, width)
