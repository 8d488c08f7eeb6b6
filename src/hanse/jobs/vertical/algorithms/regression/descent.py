"""Both roles take one epoch of a ridge regression over several parties' inputs here.

On all rows at once, the feature holders take conjugate gradients, each scaled by the inverse of its
own Hessian. The label holder answers every direction with its own best move, so only what its
inputs cannot do is left to find. For two parties that ends within one epoch more than the narrower
has inputs, and usually sooner. There is no rate to choose, and few epochs mean few equations leak.

On batches, every party takes a damped Newton step of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core.arrays import Doubles, Integers
from hanse.jobs.vertical.algorithms.regression.noise import LabelNoise
from hanse.jobs.vertical.algorithms.regression.operations import SecureOperations
from hanse.models.ridge import Block, RidgeTargets, pseudo_inverse

_NEGLIGIBLE = 1e-16
"""The rounding of inputs leaves this fraction of the loss of guessing, so less is no gain."""

_STORED_KEYS = {
    "weights": "weights",
    "gradient": "gradient",
    "direction": "direction",
    "squares": "squares",
    "promise": "decrement",
}
"""A checkpoint keeps each field of `SolverState` under these keys."""


@dataclass
class SolverState:
    """Each array has a column for each output. Only the weights are kept by every party."""

    weights: Doubles
    gradient: Doubles
    direction: Doubles
    squares: Doubles
    """The label holder has this sum of the squared residuals and the penalty."""
    decrement: Doubles
    """This is the squared Newton decrement: about how far `squares` can still fall."""

    @classmethod
    def zero(cls, width: int, outputs: int) -> "SolverState":
        weights, gradient, direction = np.zeros((3, width, outputs))
        squares, decrement = np.zeros((2, 1, outputs))
        return cls(weights, gradient, direction, squares, decrement)

    def stored(self) -> dict[str, list[float]]:
        """Flatten the state for a checkpoint."""
        return {key: getattr(self, name).ravel().tolist() for key, name in _STORED_KEYS.items()}

    @classmethod
    def restored(cls, stored: Mapping[str, list[float]], outputs: int) -> "SolverState":
        """Undo `stored`."""
        parts = {name: np.reshape(stored[key], (-1, outputs)) for key, name in _STORED_KEYS.items()}
        return cls(**parts)


def lead(
    operations: SecureOperations,
    state: SolverState,
    targets: RidgeTargets,
    epoch: int,
    label_noise: LabelNoise | None,
) -> None:
    """Take the label holder's part in one epoch over all rows."""
    block = operations.block
    if epoch == 1 and label_noise:
        state.weights, values, bounds = label_noise.first_epoch(
            block, targets, operations.noise_slots
        )
        operations.with_noise(values, bounds)
        state.decrement[0] = operations.total(None)
    elif epoch == 1:
        state.weights = block.inverse @ block.gradient(targets.values)
        residuals = block.scores(state.weights) - targets.values
        operations.from_label_holder(residuals)
        state.squares[0] = -_dots(residuals, targets.values)
        state.decrement[0] = operations.total(None)

    move = -block.inverse @ operations.from_feature_holders(None)
    operations.from_label_holder(block.scores(move))
    length = _step_length(block, state.decrement, operations.total(None))
    state.weights += length * move
    state.squares -= length * state.decrement
    state.decrement[0] = operations.total(None)


def follow(operations: SecureOperations, state: SolverState, epoch: int, noisy: bool) -> None:
    """Take a feature holder's part in one epoch of preconditioned conjugate gradients."""
    block = operations.block
    if epoch == 1:
        state.gradient = (
            operations.with_noise(None, None) if noisy else operations.from_label_holder(None)
        )
        state.direction = -block.inverse @ state.gradient
        state.decrement[0] = operations.total(-_dots(state.gradient, state.direction))

    change = operations.from_feature_holders(block.scores(state.direction))
    change += operations.from_label_holder(None) + block.penalty * state.direction
    length = _step_length(block, state.decrement, operations.total(_dots(state.direction, change)))
    state.weights += length * state.direction
    state.gradient += length * change
    steepest = -block.inverse @ state.gradient
    decrement = operations.total(-_dots(state.gradient, steepest))
    state.direction = steepest + _ratio(decrement, state.decrement) * state.direction
    state.decrement[0] = decrement


def lead_batches(
    operations: SecureOperations,
    state: SolverState,
    targets: RidgeTargets,
    epoch: int,
    batches: Sequence[Integers],
) -> None:
    """Take the label holder's part in one epoch over batches."""
    block = operations.block
    squares = np.zeros_like(state.squares)
    for number, rows in enumerate(batches):
        residuals = block.scores(state.weights, rows) - targets.values[rows]
        gradient = operations.from_feature_holders(None, rows) + block.gradient(residuals, rows)
        operations.from_label_holder(residuals, rows)
        squares += _dots(residuals, residuals) + operations.total(None)
        squares += _dots(state.weights, block.penalty / len(batches) * state.weights)
        _descend(operations, state, gradient, rows, epoch - 1 + number / len(batches), len(batches))
    state.decrement = state.squares - squares if epoch > 1 else squares
    state.squares = squares


def follow_batches(
    operations: SecureOperations, state: SolverState, epoch: int, batches: Sequence[Integers]
) -> None:
    """Take a feature holder's part in one epoch over batches."""
    block = operations.block
    for number, rows in enumerate(batches):
        ours = operations.from_feature_holders(block.scores(state.weights, rows), rows)
        theirs = operations.from_label_holder(None, rows)
        # The loss is |u + r|^2 = |r|^2 + u . (u + 2 r), where u is the sum of each holder's X w.
        penalty = block.penalty / len(batches) * state.weights
        operations.total(_dots(state.weights, ours + 2 * theirs + penalty))
        _descend(
            operations, state, ours + theirs, rows, epoch - 1 + number / len(batches), len(batches)
        )


def _descend(
    operations: SecureOperations,
    state: SolverState,
    gradient: Doubles,
    rows: Integers,
    epochs: float,
    batches: int,
) -> None:
    """Take a damped Newton step on one batch.

    The batch's own curvature keeps a step from overshooting, even if all parties move alike. The
    rest of the Hessian makes steps shrink as 4 / (batches so far).
    """
    block = operations.block
    hessian = operations.parties * block.gram(rows) + (1 / batches + epochs / 4) * block.hessian
    state.weights -= pseudo_inverse(hessian) @ (gradient + block.penalty / batches * state.weights)


def _step_length(block: Block, decrement: Doubles, curvature: Doubles) -> Doubles:
    """Give the exact line search's step for each output, or 0 where nothing is left to gain."""
    return _ratio(decrement, curvature) * (decrement > _NEGLIGIBLE * len(block.integers))


def _ratio(above: Doubles, below: Doubles) -> Doubles:
    """Divide, and give 0 where the divisor is not positive."""
    return above / np.where(below > 0, below, np.inf)


def _dots(left: Doubles, right: Doubles) -> Doubles:
    """Give the dot product of each pair of columns."""
    return np.asarray((left * right).sum(axis=0))
