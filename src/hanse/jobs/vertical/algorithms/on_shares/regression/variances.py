"""Each party is opened the variances of its own coefficients here, and no covariance.

A coefficient is a *contrast* c of its party's weights, which only that party knows. Its variance is
c^T S c, where S is the inverse of the Hessian. With the inverse of X^T X for S, the same form gives
variance inflation. Only a rounded logarithm of each form is opened.

Who learns what. Each party: its own standard errors and variance inflation, to about 0.3%.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import scipy  # Its parts load when they are first used.

from hanse.core.arrays import Array, Doubles
from hanse.jobs.vertical.algorithms.on_shares.labels import Labels
from hanse.jobs.vertical.algorithms.on_shares.losses import LOSS_BITS
from hanse.jobs.vertical.algorithms.on_shares.newton import Curvature, Newton
from hanse.jobs.vertical.algorithms.regression.statistics import Statistics
from hanse.jobs.vertical.algorithms.regression.terms import DesignMatrix
from hanse.jobs.vertical.party import VerticalParty
from hanse.protocols.shares import functions
from hanse.protocols.shares.arithmetic import MOST_WIDTH, Shares
from hanse.protocols.shares.computation import Computation
from hanse.protocols.shares.functions import LOG_BITS, clip, rounded
from hanse.protocols.shares.matrices import matmul

_CONTRAST_BITS = 15  # Twice these and an inverse's 30 fit a word.
_SHOWN_BITS = 7  # A variance is opened in steps of a 128th of a doubling.
_WIDTH = MOST_WIDTH - 1
_NOTABLE_PART = 1e-4  # A smaller part of a contrast is only rounding.


@dataclass(frozen=True)
class InputLayout:
    """This is how a party's columns became the inputs of a fit, and how many all parties have."""

    design: DesignMatrix
    basis: Doubles
    widths: Mapping[str, int]
    """Each party's design has so many inputs."""
    counts: Mapping[str, int]
    """Each party has so many in the fit, of which the label holder's first is the intercept."""

    def places(self, outputs: int = 1) -> dict[str, slice]:
        """Give where each party's weights are among all."""
        ends = pairwise(accumulate((count * outputs for count in self.counts.values()), initial=0))
        return {name: slice(*pair) for name, pair in zip(self.counts, ends, strict=True)}


def statistics(
    party: VerticalParty, labels: Labels, inputs: InputLayout, newton: Newton, final: Curvature
) -> Statistics:
    """Give this party the statistics of its coefficients, in the unit of the shared margins."""
    joint = labels.loss.joint
    intercepts = int(party.is_label_holder)
    contrasts = inputs.design.contrasts() @ inputs.basis
    contrasts = np.asarray(scipy.linalg.block_diag(np.eye(intercepts), contrasts))
    log_factor = joint.constant(-newton.scales.inverse_bits << LOG_BITS)
    spare_rows = None
    if labels.loss.is_quadratic:
        losses = final.point.derivatives.losses
        spare_rows = max(len(losses) - len(final.inverse), 1)
        log_factor = log_factor + _log_dispersion(joint, losses, spare_rows)

    # The classes' weights are shown less their mean, and the first class's is zero in the fit.
    outputs = labels.outputs
    of_classes = (np.eye(outputs) - 1 / outputs)[:, 1:] if outputs > 1 else np.eye(1)
    by_class = np.asarray(np.kron(contrasts, of_classes), np.float64)
    opened = {}
    for name, own in inputs.places(of_classes.shape[1]).items():
        count = (inputs.widths[name] + (name == joint.first)) * outputs
        opened[name] = _opened(joint, name, by_class, count, final.inverse[own, own], log_factor)
    intercept_errors, errors = np.split(
        np.sqrt(opened[party.name]).reshape(-1, outputs), [intercepts]
    )
    inflation = _inflation(party, labels, inputs, newton, contrasts[intercepts:])
    return Statistics(errors, intercept_errors.ravel(), inflation, [None] * len(errors), spare_rows)


def _inflation(
    party: VerticalParty, labels: Labels, inputs: InputLayout, newton: Newton, contrasts: Doubles
) -> Doubles:
    """Give each coefficient's variance inflation, which is infinite if its party repeats it.

    If ids have several rows, a feature holder gets none: it lacks its columns' spread over those.
    """
    joint = labels.loss.joint
    inverse = newton.inverse(newton.gram())
    log_unit = newton.scales.inverse_bits - round(np.log2(labels.loss.curvature))
    log_factor = joint.constant(-log_unit << LOG_BITS)
    variances = np.full(inputs.design.width, np.nan)
    for name, own in inputs.places().items():
        if name == joint.first or not party.table.training_join.repeats:
            count = inputs.widths[name]
            opened = _opened(joint, name, contrasts, count, inverse[own, own], log_factor)
            variances = opened if name == party.name else variances
    # Rounding can take a factor of one a little lower.
    inflation = np.maximum(variances / inputs.design.variances_alone(), 1)
    return np.where(_is_repeated(inputs), np.inf, inflation)


def _is_repeated(inputs: InputLayout) -> Array:
    """Say which coefficients reach into a direction that whitening has left out as redundant."""
    contrasts = inputs.design.contrasts()
    kept = np.linalg.qr(inputs.basis).Q
    outside = np.linalg.norm(contrasts - contrasts @ kept @ kept.T, axis=1)
    return np.asarray(outside > _NOTABLE_PART * np.linalg.norm(contrasts, axis=1))


def _log_dispersion(joint: Computation, losses: Shares, spare_rows: int) -> Shares:
    """Share the logarithm of the errors' variance, given each row's half of a squared error."""
    log_unit = round((LOSS_BITS - 1 + np.log2(spare_rows)) * 2**LOG_BITS)
    return _log2(joint, losses.sum(keepdims=True)) - joint.constant(log_unit)


def _opened(
    joint: Computation,
    party: str,
    contrasts: Doubles,
    count: int,
    inverse: Shares,
    log_factor: Shares,
) -> Doubles:
    """Open c^T inverse c, times a factor, for each of a party's `count` contrasts.

    Only that party's `contrasts` are read, and all others get an empty array.
    """
    is_owner = joint.me == party
    lengths = np.linalg.norm(contrasts, axis=1, keepdims=True)
    directions = np.divide(contrasts, lengths, np.zeros_like(contrasts), where=lengths > 0)
    whole = np.rint(directions * 2**_CONTRAST_BITS).astype(np.int64)
    shared = joint.input(party, whole, (count, len(inverse)))
    halves = matmul(joint, shared, inverse, _CONTRAST_BITS + 1)
    forms = joint.multiply(shared, halves, _CONTRAST_BITS + 1).sum(axis=1)
    logs = rounded(joint, _log2(joint, forms) + log_factor, LOG_BITS - _SHOWN_BITS)
    shown = joint.open(logs, party) / 2**_SHOWN_BITS
    return 2 ** (shown - 2 * _CONTRAST_BITS) * lengths[:, 0] ** 2 if is_owner else np.zeros(0)


def _log2(joint: Computation, values: Shares) -> Shares:
    """Give logarithms, where a number that is not positive counts as one."""
    return functions.log2(joint, clip(joint, values, 1, 2**_WIDTH - 1, _WIDTH), _WIDTH)
