"""Find a user's model that squashes its outputs, as a sigmoid, a softmax or a ReLU at its end does.

The loss takes outputs for logits, or for a standardised number. A model that cannot reach those
still trains, and then answers wrongly. However its code is written, it shows in what it gives:
under large random weights, a sound model soon has outputs that are large, and of either sign.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice

import numpy as np

from hanse.arrays import Array, Floats
from hanse.errors import InputError
from hanse.models.learner import Learner, Problem, Weights

_TRIALS = 64  # Each gives a sound model either sign about as often, so none is refused by chance.
_ROWS = 4
_DEVIATION = 10.0


def check(learner: Learner, problem: Problem) -> None:
    """Raise `InputError` if no weights would let the model give what its task needs."""
    lowest, highest = np.inf, -np.inf
    initial = learner.initial()
    random = np.random.default_rng(0)
    inputs = _inputs(problem, random)
    one_output = problem.outputs == 1 and not problem.words
    try:
        for weights in islice(_shaken(initial, learner.layers(), random), _TRIALS):
            outputs = _outputs(learner, weights, inputs)
            lowest = np.fmin.reduce(outputs, axis=None, initial=lowest)
            highest = np.fmax.reduce(outputs, axis=None, initial=highest)
            is_bounded = lowest >= -1 and highest <= 1
            has_one_sign = one_output and (lowest >= 0 or highest <= 0)
            if not (is_bounded or has_one_sign):
                return
    finally:
        _outputs(learner, initial, inputs)  # its factory may hand out this very module again
    if lowest < highest:
        wanted = "a standardised number" if problem.task == "regression" else "logits"
        found = "stay between -1 and 1" if is_bounded else "never change their sign"
        raise InputError(
            f"The model must give {wanted}, but whatever its weights, its outputs {found}. "
            "Remove its last step, such as a sigmoid, a softmax or a ReLU."
        )


def _inputs(problem: Problem, random: np.random.Generator) -> Array:
    if problem.words:
        return random.choice(np.array(problem.words, object), _ROWS)
    return random.standard_normal((_ROWS, *problem.shape), np.float32)


def _shaken(initial: Weights, layers: list[int], random: np.random.Generator) -> Iterator[Weights]:
    """Add noise to all layers and to one in turn, since a deep model overflows under the first."""
    ends = [*layers[1:], len(initial.parameters)]
    for one_layer in cycle(reversed(list(map(slice, layers, ends)))):
        for part in (one_layer, slice(None)):
            parameters = initial.parameters.copy()
            noise = random.standard_normal(len(parameters[part]), np.float32)
            parameters[part] += _DEVIATION * noise
            yield Weights(parameters, initial.buffers)


def _outputs(learner: Learner, weights: Weights, inputs: Array) -> Floats:
    """A model need not work on made-up inputs and weights. It then tells nothing."""
    with suppress(Exception), np.errstate(all="ignore"):
        return learner.predict(weights, inputs)
    return np.zeros(0, np.float32)
