"""All parties fit a regression on shares here, and each is opened only its own coefficients.

Each party first *whitens* its own inputs: it turns them into uncorrelated ones of one size. That
bounds every sum in the fit, and leaves only the likeness between parties for Newton's method to
undo. A scorecard that chooses its terms only scales them, since each must keep a weight of its own.
Of several classes, the first keeps a margin of zero until the end.

Who learns what, besides what `newton`, `stepwise` and `variances` open. All: each party's number of
inputs, before and after whitening, and a numeric label's deviation and that of its errors, to a
power of two. The label holder: the mean loss after each step.
"""

import time
from dataclasses import dataclass, replace
from math import floor, log2
from typing import Annotated

import msgspec
import numpy as np

from hanse.core.arrays import Doubles
from hanse.core.errors import InputError
from hanse.data import limits
from hanse.events import Began
from hanse.jobs.vertical import sizes
from hanse.jobs.vertical.algorithms.on_shares.labels import SHOWN_LOSS_BITS, Labels
from hanse.jobs.vertical.algorithms.on_shares.losses import (
    GRADIENT_BITS,
    MARGIN_BITS,
    Derivatives,
    Loss,
)
from hanse.jobs.vertical.algorithms.on_shares.newton import (
    PENALTY_BITS,
    WEIGHT_BITS,
    Curvature,
    Iterate,
    Newton,
    Scales,
)
from hanse.jobs.vertical.algorithms.on_shares.regression import variances
from hanse.jobs.vertical.algorithms.on_shares.regression.stepwise import Stepwise
from hanse.jobs.vertical.algorithms.on_shares.regression.variances import InputLayout
from hanse.jobs.vertical.algorithms.regression import baseline, report, terms
from hanse.jobs.vertical.algorithms.regression.statistics import Statistics
from hanse.jobs.vertical.algorithms.regression.terms import DesignMatrix
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.settings import Linear, Scorecard
from hanse.net.channel import ProtocolError
from hanse.net.wire import Message
from hanse.protocols.shares.arithmetic import Shares
from hanse.protocols.shares.functions import rounded
from hanse.protocols.shares.join import Join
from hanse.protocols.shares.matrices import TallMatrix

_LEAST_VARIANCE = 1e-10
"""A mix of standardised inputs that varies less is redundant, as one indicator of a column is."""
_WEIGHT_STEPS_BITS = 5  # A standard error is at least 2^5 steps of an opened weight.
_MOST_TEST_INPUT = 2.0**10  # Only the test loss reads a test row's whitened inputs.


class Width(Message, frozen=True):
    """A party tells all its number of inputs."""

    inputs: Annotated[int, msgspec.Meta(ge=0, le=limits.COLUMNS * limits.CATEGORIES)]


class ErrorSize(Message, frozen=True):
    """The label holder says that a row's error is about 2^exponent units, or a little more."""

    exponent: Annotated[int, msgspec.Meta(ge=-MARGIN_BITS, le=1)]


class Fitting:
    """This is one party's part in fitting a job's regression."""

    def __init__(
        self, party: VerticalParty, model: Linear, labels: Labels, design: DesignMatrix
    ) -> None:
        self._party = party
        self._model = model
        self._labels = labels
        self._joint = labels.loss.joint
        self._design = design
        self._free_outputs = max(labels.outputs - 1, 1)
        self._l2 = baseline.penalty(party.job, model)
        self._intercepts = 1 if party.is_label_holder else 0
        self._design_widths = widths = self._widths(design.width)
        self._check_size(widths)
        if not party.is_label_holder:
            terms.warn_of_few_inputs(party, design.width, labels.outputs)
        selects_terms = isinstance(model, Scorecard) and model.selects_terms
        self.checkpoint = party.checkpoint()
        steps = self.checkpoint.steps
        # Another machine might whiten otherwise, so a resumed run keeps its first basis.
        basis = np.array(steps[0].state["basis"]) if steps else self._whitening(selects_terms)
        self._basis = basis.flatten().reshape(design.width, basis.size // max(design.width, 1))
        self._input_counts = self._widths(self._basis.shape[1] + self._intercepts)
        for name, count in self._input_counts.items():
            if count > widths[name] + 1:
                raise ProtocolError(name, "it has more inputs after whitening than before")
        blocks = sum(map(bool, self._input_counts.values()))
        weights = sum(self._input_counts.values()) * self._free_outputs
        table = party.table
        gram_bound = blocks * table.heaviest * table.training_join.rows
        self._scales = Scales(labels.loss, gram_bound, weights)
        self._stepwise = None
        if isinstance(model, Scorecard) and selects_terms:
            stored = steps[-1].state if steps else {}
            self._stepwise = Stepwise(self._joint, model, self._scales, stored)
        self._made_newton: Newton | None = None
        self._final: Curvature | None = None

    def run(self) -> Shares:
        """Take steps until the fit settles, and give all parties' weights."""
        party = self._party
        steps = self.checkpoint.steps
        weights = np.zeros((sum(self._input_counts.values()), self._free_outputs), np.int64)
        if steps:
            weights = np.array(steps[-1].shared, np.int64).reshape(weights.shape)
        if not (steps and steps[-1].settled) and len(steps) < self._model.epochs:
            weights = self._descend(weights)
        if party.is_label_holder and not steps[-1].settled:
            party.context.emit(report.unsettled(len(steps)))
        return weights

    def error_exponent(self) -> int:
        """Agree on the size of a row's error, beside which results are rounded.

        For classes it is at least 2 in log odds. A numeric label's follows from the loss, and if
        that is too small to have been opened, it counts as the least that a margin can hold.
        """
        exponent = 1
        if self._labels.loss.is_quadratic:
            variance = 2 * self.checkpoint.steps[-1].loss / self._labels.unit**2
            is_known = variance >= 2.0 ** (2 - SHOWN_LOSS_BITS)
            exponent = min(floor(log2(variance) / 2), 1) if is_known else -MARGIN_BITS
        return self._joint.announce(self._joint.first, ErrorSize, ErrorSize(exponent)).exponent

    def open(self, weights: Shares, error_exponent: int) -> tuple[Doubles, Doubles]:
        """Give this party's weights of its design's inputs, and the label holder the intercepts.

        Exact weights would be equations in the labels, so they are rounded to a thirtieth of the
        least standard error. That is a row's error over the root of the number of rows.
        """
        joint = self._joint
        party = self._party
        of_rows = (party.table.training_join.rows.bit_length() + 1) // 2
        shown_bits = min(of_rows - error_exponent + _WEIGHT_STEPS_BITS, WEIGHT_BITS)
        shown = rounded(joint, weights, WEIGHT_BITS - shown_bits)
        blocks = np.split(shown, np.cumsum(list(self._input_counts.values()))[:-1])
        opened = {
            name: joint.open(one, name)
            for name, one in zip(self._input_counts, blocks, strict=True)
        }
        own = opened[party.name] / 2**shown_bits
        if self._labels.outputs > 1:
            own = np.pad(own, ((0, 0), (1, 0)))
            own -= own.mean(axis=1, keepdims=True)
        intercepts, own = np.split(own, [self._intercepts])
        return self._basis @ own, intercepts.ravel()

    def statistics(self, weights: Shares) -> Statistics:
        """Open to each party the statistics of its own coefficients."""
        party = self._party
        inputs = InputLayout(self._design, self._basis, self._design_widths, self._input_counts)
        final = self._final or self._newton.curvature(weights)
        found = variances.statistics(party, self._labels, inputs, self._newton, final)
        if not self._stepwise:
            return found
        exits = {name: self._stepwise.exits(name, own) for name, own in inputs.places().items()}
        return replace(found, exits=exits[party.name][self._intercepts :])

    def _descend(self, weights: Shares) -> Shares:
        party = self._party
        table = party.table
        steps = self.checkpoint.steps  # This list grows with each step that is saved.
        newton = self._newton
        party.context.emit(Began("Fitting", self._model.epochs, len(steps), may_end_sooner=True))
        point = newton.at(weights)
        is_final = False
        while not is_final and len(steps) < self._model.epochs:
            number = len(steps) + 1
            started = time.perf_counter()
            point, settled = newton.step(point)
            weights = point.weights if settled is None else settled
            loss = self._labels.mean_loss(point.derivatives.losses)
            every = self._model.evaluate_every
            is_tested = every and number % every == 0 and table.has_test_rows
            test_loss = self._test_loss(newton, weights) if is_tested else None
            is_final = settled is not None
            if is_final and self._stepwise:
                point, is_final = self._revised(self._stepwise, weights)
                weights = point.weights
            party.report_step(number, time.perf_counter() - started, loss, test_loss)
            state = {} if steps else {"basis": self._basis.ravel().tolist()}
            self.checkpoint.save(
                state=state | (self._stepwise.stored() if self._stepwise else {}),
                shared=weights.ravel().tolist(),
                loss=loss,
                settled=is_final,
            )
        return weights

    def _revised(self, stepwise: Stepwise, settled: Shares) -> tuple[Iterate, bool]:
        """Test a settled fit's terms. Give the point to go on from, and whether it is the last."""
        curvature = self._newton.curvature(settled)
        revised = stepwise.revise(self._newton, curvature)
        if revised is not None:
            return self._newton.at(revised), False
        self._final = curvature
        return curvature.point, True

    @property
    def _newton(self) -> Newton:
        # On Python 3.11, `cached_property` has one lock for all parties, which would deadlock.
        self._made_newton = self._made_newton or self._new_newton()
        return self._made_newton

    def _new_newton(self) -> Newton:
        """Input the training rows and the penalties.

        With the first of K classes fixed at zero, the penalty on an input's centred weights is
        l2 / K times w^T (K I - 1 1^T) w.
        """
        joint = self._joint
        classes = self._labels.outputs
        coupling = np.eye(self._free_outputs, dtype=np.int64)
        if classes > 1:
            coupling = classes * coupling - 1
        own = np.square(self._basis).sum(axis=0) * self._l2 / classes
        own = np.pad(own, (self._intercepts, 0))
        whole = np.rint(own * 2**PENALTY_BITS).astype(np.int64)
        penalties = [
            joint.input(name, whole, (count,)) for name, count in self._input_counts.items()
        ]
        table = self._party.table
        objective = _Likelihood(self._labels.loss, table.joined_training)
        newton = Newton(
            self._shared_inputs(self._whitened(slice(table.training)), table.training_join),
            self._scales,
            objective,
            np.concatenate(penalties),
            coupling,
            self._model.tolerance,
        )
        if self._stepwise:
            newton.restrict(self._stepwise.free)
        return newton

    def _test_loss(self, newton: Newton, weights: Shares) -> float:
        table = self._party.table
        whitened = self._whitened(table.scored).clip(-_MOST_TEST_INPUT, _MOST_TEST_INPUT)
        margins = newton.margins(self._shared_inputs(whitened, table.scored_join), weights)
        width = self._scales.margin_width + int(_MOST_TEST_INPUT).bit_length()
        return self._labels.mean_loss(
            _Likelihood(self._labels.loss, table.joined_scored).at(margins, width).losses
        )

    def _whitened(self, rows: slice) -> Doubles:
        """Give this party's inputs for some rows, after the label holder's column of ones."""
        whitened = self._design.inputs(self._party.table.values[:, rows]) @ self._basis
        return np.pad(whitened, ((0, 0), (self._intercepts, 0)), constant_values=1)

    def _shared_inputs(self, whitened: Doubles, join: Join) -> TallMatrix:
        whole = np.rint(whitened * 2**self._scales.matrix_bits).astype(np.int64)
        return TallMatrix.of_parties(self._joint, whole, self._input_counts, join)

    def _whitening(self, only_scales: bool) -> Doubles:
        """Give B, for which B^T (X^T X + l2 / curvature) B is the number of rows times I.

        If B only scales, that product is no larger.
        """
        rows = self._party.table.training
        spreads, directions = np.linalg.eigh(self._design.gram() / rows)
        kept = spreads > _LEAST_VARIANCE
        shrinkage = self._l2 / self._labels.loss.curvature / rows
        if only_scales:
            return np.asarray(np.eye(len(kept)) / np.sqrt(spreads.max(initial=1) + shrinkage))
        return np.asarray(directions[:, kept] / np.sqrt(spreads[kept] + shrinkage))

    def _widths(self, own: int) -> dict[str, int]:
        joint = self._joint
        return {name: joint.announce(name, Width, Width(own)).inputs for name in joint.parties}

    def _check_size(self, widths: dict[str, int]) -> None:
        join = self._party.table.training_join
        if not any(widths.values()):
            raise InputError("No party has a column left to learn from.")
        way_out = "Leave columns out or group categories, since each category is an input."
        sizes.check_width("Training has", join.ids, max(widths.values()), way_out)
        sizes.check_overlaps(self._party.table, widths, [[name] for name in widths])
        sizes.check_regression_on_shares(join.rows, sum(widths.values()) + 1, self._free_outputs)


@dataclass
class _Likelihood:
    """This objective is the loss of some rows, with the first of several classes at zero."""

    loss: Loss
    rows: slice

    def at(self, products: Shares, width: int) -> Derivatives:
        if self.loss.targets.shape[1] == 1:
            return self.loss.derivatives(products, self.rows, width)
        found = self.loss.derivatives(np.pad(products, ((0, 0), (1, 0))), self.rows, width)
        return _without_first_class(found)

    def hessians(self, derivatives: Derivatives) -> Shares:
        """Off the diagonal, the Hessian has minus the product of two classes' probabilities."""
        free = derivatives.hessians.shape[1]
        if free == 1:
            return derivatives.hessians
        joint = self.loss.joint
        derivatives = derivatives.unweighted or derivatives
        chances = derivatives.gradients + (self.loss.targets[self.rows, 1:] << GRADIENT_BITS)
        entries = []
        for at in range(free):
            products = joint.multiply(chances[:, at], chances[:, at + 1 :], GRADIENT_BITS + 1)
            entries += [derivatives.hessians[:, at, None], -rounded(joint, products, GRADIENT_BITS)]
        return self.loss.weighted(np.hstack(entries), self.rows)


def _without_first_class(found: Derivatives) -> Derivatives:
    unweighted = found.unweighted and _without_first_class(found.unweighted)
    return Derivatives(found.gradients[:, 1:], found.hessians[:, 1:], found.losses, unweighted)
