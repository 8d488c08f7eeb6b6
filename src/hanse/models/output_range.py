"""Find a user's model that squashes its outputs, as a sigmoid, a softmax or a ReLU at its end does.

The loss takes outputs for logits, or for a standardised number. A model that cannot reach those
still trains, and then answers wrongly. However its code is written, it shows in what it gives:
under large random weights, a sound model soon has outputs that are large, and of either sign.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, cycle, islice, pairwise
from math import prod

import numpy as np

from hanse import tasks
from hanse.core.arrays import Array, Floats
from hanse.core.errors import InputError
from hanse.models.learner import Learner, Problem, Weights

# A turn is four trials on a few made-up rows, so the check stays quick for a large model.
_FEWEST_TURNS = 16
_ROWS = 4
# Noise on one tensor is large enough to saturate any activation. Noise on all of them compounds
# from layer to layer, so it is smaller.
_DEVIATION_OF_ONE = 1000.0
_DEVIATION_OF_ALL = 3.0


def check(learner: Learner, problem: Problem) -> None:
    """Raise `InputError` if no weights would let the model give what its task needs."""
    lowest, highest = np.inf, -np.inf
    initial = learner.initial()
    random = np.random.default_rng(0)
    inputs = _inputs(problem, random)
    one_output = problem.outputs == 1 and not problem.words
    try:
        for weights in _perturbed(initial, learner.shapes(), random):
            outputs = _outputs(learner, weights, inputs)
            lowest = np.fmin.reduce(outputs, axis=None, initial=lowest)
            highest = np.fmax.reduce(outputs, axis=None, initial=highest)
            is_bounded = lowest >= -1 and highest <= 1
            has_one_sign = one_output and (lowest >= 0 or highest <= 0)
            if not (is_bounded or has_one_sign):
                return
    finally:
        _outputs(learner, initial, inputs)  # The factory may hand out this very module again.
    if lowest < highest:
        wanted = tasks.named(problem.task).output_words
        found = "stay between -1 and 1" if is_bounded else "never change their sign"
        raise InputError(
            f"The model must give {wanted}, but whatever its weights, its outputs {found}. "
            "Remove its last step, such as a sigmoid, a softmax or a ReLU."
        )


def _inputs(problem: Problem, random: np.random.Generator) -> Array:
    if problem.words:
        return random.choice(np.array(problem.words, object), _ROWS)
    return random.standard_normal((_ROWS, *problem.shape), np.float32)


def _perturbed(
    initial: Weights, shapes: list[tuple[int, ...]], random: np.random.Generator
) -> Iterator[Weights]:
    """Add noise to all tensors, and to each alone, and take the same noise away.

    With noise on all of them, a deep model overflows and a radial one gives only zeros.
    """
    edges = accumulate(map(prod, shapes), initial=0)
    last_first = [slice(*ends) for ends in pairwise(edges)][::-1]
    for tensor in islice(cycle(last_first), max(len(shapes), _FEWEST_TURNS)):
        for part, deviation in ((tensor, _DEVIATION_OF_ONE), (slice(None), _DEVIATION_OF_ALL)):
            noise = random.standard_normal(len(initial.parameters[part]), np.float32)
            for factor in (deviation, -deviation):
                parameters = initial.parameters.copy()
                parameters[part] += factor * noise
                yield Weights(parameters, initial.buffers)


def _outputs(learner: Learner, weights: Weights, inputs: Array) -> Floats:
    """Return the outputs, or none if the model fails on made-up inputs and weights, as it may."""
    with suppress(Exception), np.errstate(all="ignore"):
        return learner.predict(weights, inputs)
    return np.zeros(0, np.float32)
