"""Both roles run a whole regression here: the epochs, the calibration, and the shares."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from hanse import tasks
from hanse.core import seeds
from hanse.core.arrays import Doubles, Integers
from hanse.core.errors import InputError
from hanse.data import limits
from hanse.events import Began, Compared, Stepped, Trained
from hanse.jobs import enrolment
from hanse.jobs.vertical import sizes
from hanse.jobs.vertical.algorithms import fallback
from hanse.jobs.vertical.algorithms.regression import (
    baseline,
    descent,
    points,
    report,
    sheets,
    terms,
)
from hanse.jobs.vertical.algorithms.regression.descent import SolverState
from hanse.jobs.vertical.algorithms.regression.noise import LabelNoise
from hanse.jobs.vertical.algorithms.regression.operations import SecureOperations
from hanse.jobs.vertical.algorithms.regression.points import drops_wrong_signs
from hanse.jobs.vertical.algorithms.regression.terms import DesignMatrix, PartialScores
from hanse.jobs.vertical.checkpoint import Checkpoint, ShareSaved
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.settings import Linear, Vertical
from hanse.jobs.vertical.shares import ENCODED_FORMAT, SLOPES_FORMAT, Blend, LocalModel, Share, Term
from hanse.jobs.vertical.tables import AlignedTable
from hanse.jobs.vertical.validation.assessing import by_part
from hanse.models.boosting import Penalty
from hanse.models.ridge import Block, RidgeTargets
from hanse.net.wire import Message
from hanse.protocols.product import dense

_Count = Annotated[int, msgspec.Meta(ge=0, le=limits.COLUMNS * limits.CATEGORIES)]


@dataclass(frozen=True)
class FittedBlock:
    """An audit is shown what a feature holder's gradients have come to."""

    block: Block
    weights: Doubles


class InputCount(Message, frozen=True):
    """A feature holder gives its number of inputs, and the token of its enrolment."""

    inputs: _Count
    token: Annotated[int, msgspec.Meta(ge=0, lt=2**48)]


class ProblemShape(Message, frozen=True):
    """The label holder announces the widest party's inputs, the outputs, and the noise's size."""

    widest: _Count
    outputs: Annotated[int, msgspec.Meta(ge=1, le=limits.CATEGORIES)]
    noise: Penalty


class Epoch(Message, frozen=True):
    """The label holder starts another epoch."""


class ScoreRequest(Message, frozen=True):
    """The label holder asks for each feature holder's part of the scores."""


class Calibrated(Message, frozen=True):
    """The label holder ends training with the slopes, as outputs x outputs.

    Under `[privacy]` they are the ones that theory gives.
    """

    values: Doubles


@dataclass(frozen=True)
class _Calibration:
    """The label holder has gathered all parties' scores, and calibrated their sum."""

    slopes: Doubles
    start: Doubles
    margins: Doubles
    scored_by_party: Mapping[str, Doubles]
    """These are each party's scores of the rows that metrics are computed on."""
    received: Mapping[str, Doubles]
    """These are each feature holder's scores of all the rows that it has sent."""


def lead(party: VerticalParty, model: Linear) -> None:
    """Fit the regression as the label holder, and save its share."""
    job = party.job
    table = party.table
    design = terms.design_of(party)
    shape, label_noise = _agree_on_shape(party, design)
    targets = _targets(job, table)
    if label_noise:
        low, high = job.data.span(job.data.label or "", table.schema) or (0, 1)
        targets = targets.within(low, high)
    operations = _operations(party, model, design, shape)
    checkpoint = party.checkpoint()
    state = _restore(checkpoint, design, shape)
    epoch = len(checkpoint.steps)

    def settled() -> bool:
        return bool(epoch and state.decrement.sum() <= model.tolerance * table.training)

    def calibrate() -> _Calibration:
        return _calibrate(party, design.terms(_kept(model, operations.block, state)), targets)

    party.context.emit(Began("Fitting", model.epochs, epoch, may_end_sooner=True))
    while epoch < model.epochs and not settled():
        epoch += 1
        started = time.perf_counter()
        party.broadcast(Epoch())
        if batches := _batches(party, model, epoch):
            descent.lead_batches(operations, state, targets, epoch, batches)
        else:
            descent.lead(operations, state, targets, epoch, label_noise)
        seconds = time.perf_counter() - started
        if _evaluates(model, epoch):
            party.score(epoch, calibrate().margins[table.scored])
        loss = None if label_noise else targets.loss(float(state.squares.sum()))
        party.context.emit(Stepped(epoch, seconds, operations.parties, loss))
        checkpoint.save(state=state.stored())
    if not settled():
        party.context.emit(report.unsettled(epoch))

    final = calibrate()
    party.assess(epoch, by_part(party.table, final.margins[_shown(party)]), points.scale(model))
    by_party = {name: scores @ final.slopes for name, scores in final.scored_by_party.items()}
    party.context.emit(report.credited(party, by_party, final.start))
    # Fitted slopes follow from the labels with no noise, so under [privacy] they stay here.
    sent_slopes = targets.usual_slopes() if label_noise else final.slopes
    party.broadcast(Calibrated(sent_slopes))
    correction = np.linalg.solve(sent_slopes, final.slopes).tolist() if label_noise else None

    alone, metrics = baseline.fit(job, model, {party.name: table})
    fitted = design.terms(_kept(model, operations.block, state) @ final.slopes)
    added = {name: scores @ final.slopes for name, scores in final.received.items()}
    parts = {"alone": alone, "slopes": correction, "blends": _blends(party, alone, added)}
    share = _save_share(
        party, model, checkpoint, design, fitted, shape, final.start.tolist(), **parts
    )
    without = {name: final.margins[table.scored] - by_party[name] for name in job.feature_holders}
    fallback.assess(party, terms.local_margins, share, without)
    for holder in party.feature_holders.values():
        holder.receive(ShareSaved)
    party.exchange().close()
    party.context.emit(Compared(party.name, metrics))


def follow(party: VerticalParty, model: Linear) -> None:
    """Fit the regression as a feature holder, and save its share."""
    context = party.context
    label_holder = party.label_holder
    design = terms.design_of(party)
    label_holder.send(InputCount(design.width, enrolment.token(context.folder)))
    shape = label_holder.receive(ProblemShape)
    label_holder.require(shape.widest >= design.width, "it left out our inputs")
    several = tasks.named(party.job.data.task).has_output_per_class
    label_holder.require(several or shape.outputs == 1, "it has too many outputs")
    terms.warn_of_few_inputs(party, design.width, shape.outputs)
    operations = _operations(party, model, design, shape)
    checkpoint = party.checkpoint()
    state = _restore(checkpoint, design, shape)
    epoch = len(checkpoint.steps)

    context.emit(Began("Fitting", model.epochs, epoch, may_end_sooner=True))
    scored_for_good = False
    while True:
        asked = label_holder.receive_any(Epoch, ScoreRequest, Calibrated)
        if isinstance(asked, Calibrated):
            break
        if isinstance(asked, ScoreRequest):
            scored_for_good = not _evaluates(model, epoch)
            kept = _kept(model, operations.block, state)
            exact = terms.scores(design.terms(kept), party.table.values, shape.outputs)
            steps = terms.resolution(exact[: party.table.training])
            label_holder.send(PartialScores(terms.rounded(exact[_shown(party)], steps)))
            continue
        label_holder.require(
            epoch < model.epochs and not scored_for_good, "it asks for more than the job has"
        )
        epoch += 1
        started = time.perf_counter()
        if batches := _batches(party, model, epoch):
            descent.follow_batches(operations, state, epoch, batches)
        else:
            descent.follow(operations, state, epoch, noisy=bool(party.job.privacy))
        context.emit(Trained(epoch, seconds=time.perf_counter() - started))
        checkpoint.save(state=state.stored())

    context.notice(FittedBlock(operations.block, state.weights))
    label_holder.require(epoch, "it keeps a model that was never fitted")
    valid = len(asked.values) == shape.outputs**2 and (np.abs(asked.values) < 1e100).all()
    label_holder.require(valid, "its calibration is impossible")
    slopes = asked.values.reshape(shape.outputs, -1)
    kept = _kept(model, operations.block, state)
    if design.width > 1:  # A party that has only one input has been warned already.
        terms.warn_of_few_inputs(party, int(kept.any(axis=1).sum()), shape.outputs)
    fitted = design.terms(kept @ slopes)
    exact = terms.scores(fitted, party.table.values[:, : party.table.training], shape.outputs)
    _save_share(
        party, model, checkpoint, design, fitted, shape, [], resolution=terms.resolution(exact)
    )
    label_holder.send(ShareSaved())


def _agree_on_shape(
    party: VerticalParty, design: DesignMatrix
) -> tuple[ProblemShape, LabelNoise | None]:
    """Learn each feature holder's number of inputs, plan any noise, and announce the shape."""
    counts = [holder.receive(InputCount) for holder in party.feature_holders.values()]
    widths = [count.inputs for count in counts]
    outputs = party.table.schema.outputs
    label_noise = None
    if party.job.privacy:
        tokens = sum(count.token for count in counts)
        label_noise = LabelNoise(party, party.job.privacy, sum(widths), outputs, tokens)
    deviation = label_noise.deviation if label_noise else 0.0
    shape = ProblemShape(max(design.width, *widths), outputs, deviation)
    party.broadcast(shape)
    return shape, label_noise


def _calibrate(party: VerticalParty, fitted: list[Term], targets: RidgeTargets) -> _Calibration:
    """Ask for the feature holders' scores, and fit the line that turns their sum into margins."""
    table = party.table
    party.broadcast(ScoreRequest())
    scores = terms.scores(fitted, table.values, table.schema.outputs)
    scored_by_party = {party.name: scores[table.scored].copy()}
    scored_rows = len(scored_by_party[party.name])
    received = {}
    # This is a view, so what is added to it is added to `scores`.
    shown = scores[_shown(party)]
    for name, holder in party.feature_holders.items():
        received[name] = terms.receive_scores(holder, *shown.shape)
        shown += received[name]
        scored_by_party[name] = received[name][-scored_rows:]
    slopes, start = targets.calibrate(scores[: table.training])
    return _Calibration(slopes, start, start + scores @ slopes, scored_by_party, received)


def _kept(model: Linear, block: Block, state: SolverState) -> Doubles:
    """Give the weights that a party scores with. The solver's stay as they are, for a resume."""
    return block.without_negatives(state.weights) if drops_wrong_signs(model) else state.weights


def _blends(party: VerticalParty, alone: LocalModel, added: Mapping[str, Doubles]) -> list[Blend]:
    """Calibrate the fallback. For a numeric label its mean is right as it is."""
    job = party.job
    table = party.table
    if not tasks.named(job.data.task).has_classes:
        return []
    training = slice(table.training)
    margins = terms.scores(alone.terms, table.values[:, training], len(alone.start)) + alone.start
    added = {name: one[training] for name, one in added.items()}
    random = seeds.generator(job.seed, "absent")
    return fallback.fit(margins, added, table.targets[training], random, job.is_monotone)


def _targets(job: Vertical, table: AlignedTable) -> RidgeTargets:
    return RidgeTargets.of(job.data.task, table.targets[: table.training], table.schema.outputs)


def _operations(
    party: VerticalParty, model: Linear, design: DesignMatrix, shape: ProblemShape
) -> SecureOperations:
    """Check that the rows are enough to hide behind, and prepare the party's products."""
    rows = party.table.training
    widest = shape.widest
    if not widest:
        raise InputError("No party has a column left to learn from.")
    way_out = "Leave columns out or group categories, since each category is an input."
    noise_rows = 2 * widest * len(party.job.parties) if shape.noise else 0
    sizes.check_rows(party.job, rows + noise_rows)
    sizes.check_width("Training has", rows, widest, way_out)
    way_out = "Raise it, or remove it to take all rows at once."
    sizes.check_width("model.batch_size is", model.batch_size or rows, widest, way_out)
    limits.check_values(party.name, rows * design.width)
    penalty = baseline.penalty(party.job, model) / tasks.supervised(party.job.data.task).curvature
    noise = 0.0 if party.is_label_holder else shape.noise
    block = Block(design.inputs(), penalty, dense.BITS, noise)
    return SecureOperations(party, block, widest, shape.outputs)


def _batches(party: VerticalParty, model: Linear, epoch: int) -> list[Integers]:
    """Draw batches, none smaller than the job says. One batch of all rows counts as none."""
    rows = party.table.training
    count = rows // (model.batch_size or rows)
    if count < 2:
        return []
    return np.array_split(
        seeds.generator(party.job.seed, "batches", epoch).permutation(rows), count
    )


def _evaluates(model: Linear, epoch: int) -> bool:
    return bool(model.evaluate_every and epoch % model.evaluate_every == 0)


def _shown(party: VerticalParty) -> slice:
    """Give the rows whose scores the label holder needs. Calibration needs training rows too."""
    job = party.job
    is_wanted = job.validation_settings.open_scores or not party.table.has_test_rows
    needs_all = is_wanted or tasks.named(job.data.task).has_classes
    return slice(0 if needs_all else party.table.training, None)


def _restore(checkpoint: Checkpoint, design: DesignMatrix, shape: ProblemShape) -> SolverState:
    if not checkpoint.steps:
        return SolverState.zero(design.width, shape.outputs)
    return SolverState.restored(checkpoint.steps[-1].state, shape.outputs)


def _save_share(
    party: VerticalParty,
    model: Linear,
    checkpoint: Checkpoint,
    design: DesignMatrix,
    fitted: list[Term],
    shape: ProblemShape,
    start: list[float],
    **parts: Any,
) -> Share:
    """Save the party's share, and its coefficients and any scorecard as CSV files."""
    share = party.new_share(
        checkpoint.steps,
        SLOPES_FORMAT if parts.get("slopes") else ENCODED_FORMAT,
        terms=fitted,
        outputs=shape.outputs,
        start=start,
        **parts,
    )
    scaled = points.scaled(share, model)
    party.save(scaled)
    sheets.save_coefficients(party, share, design, None, drops_wrong_signs(model))
    sheets.save_scorecard(party, scaled)
    if drops_wrong_signs(model):
        sheets.warn_of_wrong_signs(party, fitted)
    return scaled
