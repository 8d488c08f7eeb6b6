"""A whole regression, from both sides: the epochs, calibrating the scores, and the shares."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from hanse import tasks
from hanse.core import seeds
from hanse.core.arrays import Array, Doubles, Integers
from hanse.core.errors import InputError, listing
from hanse.data import limits
from hanse.events import Began, Compared, Credited, Stepped, Trained, Warned
from hanse.incentives import shapley
from hanse.jobs import enrolment
from hanse.jobs.vertical import sizes
from hanse.jobs.vertical.algorithms import fallback
from hanse.jobs.vertical.algorithms.regression import descent, sheets, terms
from hanse.jobs.vertical.algorithms.regression.descent import SolverState
from hanse.jobs.vertical.algorithms.regression.noise import LabelNoise
from hanse.jobs.vertical.algorithms.regression.operations import SecureOperations
from hanse.jobs.vertical.algorithms.regression.report import Tabulated
from hanse.jobs.vertical.algorithms.regression.terms import DesignMatrix, PartialScores
from hanse.jobs.vertical.checkpoint import Checkpoint, ShareSaved
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.settings import FEW_ROWS, Linear, Scorecard, Vertical
from hanse.jobs.vertical.shares import ENCODED_FORMAT, SLOPES_FORMAT, Blend, LocalModel, Share, Term
from hanse.jobs.vertical.tables import AlignedTable
from hanse.models import ridge
from hanse.models.boosting import Penalty
from hanse.models.ridge import Block, RidgeTargets
from hanse.net.wire import Message
from hanse.protocols.product import dense

Inputs = Annotated[int, msgspec.Meta(ge=0, le=limits.COLUMNS * limits.CATEGORIES)]


@dataclass(frozen=True)
class FittedBlock:
    """What a feature holder's gradients have come to."""

    block: Block
    weights: Doubles


class InputCount(Message, frozen=True):
    inputs: Inputs
    token: Annotated[int, msgspec.Meta(ge=0, lt=2**48)]


class ProblemShape(Message, frozen=True):
    widest: Inputs
    outputs: Annotated[int, msgspec.Meta(ge=1, le=limits.CATEGORIES)]
    noise: Penalty


class Epoch(Message, frozen=True):
    pass


class ScoreRequest(Message, frozen=True):
    pass


class Calibrated(Message, frozen=True):
    """The slopes, as outputs x outputs. Under `[privacy]` they are the ones that theory gives."""

    values: Doubles


def lead(party: VerticalParty, model: Linear) -> None:
    """The label holder's side."""
    job, context, own, holders = party.job, party.context, party.table, party.feature_holders
    design, targets = _design(party), _targets(job, own)
    told, outputs = [holder.receive(InputCount) for holder in holders.values()], own.schema.outputs
    widths, tokens = [one.inputs for one in told], sum(one.token for one in told)
    label_noise = (
        LabelNoise(party, job.privacy, sum(widths), outputs, tokens) if job.privacy else None
    )
    if label_noise:
        targets = targets.within(*job.data.span(job.data.label or "", own.schema) or (0, 1))
    party.broadcast(
        shape := ProblemShape(
            max(design.width, *widths), outputs, label_noise.size if label_noise else 0.0
        )
    )
    operations, checkpoint = _operations(party, model, design, shape), Checkpoint(context)
    checkpoint.lead(holders)
    state, epoch = _restore(checkpoint, design, shape), len(checkpoint.steps)

    def settled() -> bool:
        return bool(epoch and state.promise.sum() <= model.tolerance * own.training)

    tested: dict[str, Doubles] = {}  # each party's latest scores, for the rows that are scored
    received: dict[str, Doubles] = {}  # each feature holder's, for all rows that are shown

    def calibrated() -> tuple[Doubles, Doubles, Doubles]:
        party.broadcast(ScoreRequest())
        scores = terms.scores(design.terms(state.weights), own.values, shape.outputs)
        shown, tested[party.name] = scores[_shown(party)], scores[own.scored].copy()
        for name, holder in holders.items():
            shown += (theirs := terms.receive_scores(holder, *shown.shape))
            received[name] = theirs
            tested[name] = theirs[-len(tested[party.name]) :]
        slopes, start = targets.calibrate(scores[: own.training])
        return slopes, start, start + scores @ slopes

    context.emit(Began("Fitting", model.epochs, epoch))
    while epoch < model.epochs and not settled():
        epoch, started = epoch + 1, time.perf_counter()
        party.broadcast(Epoch())
        if batches := _batches(party, model, epoch):
            descent.lead_batches(operations, state, targets, epoch, batches)
        else:
            descent.lead(operations, state, targets, epoch, label_noise)
        seconds = time.perf_counter() - started
        if _evaluates(model, epoch):
            party.score(epoch, calibrated()[2])
        loss = None if label_noise else targets.loss(float(state.squares.sum()))
        context.emit(Stepped(epoch, seconds, operations.parties, loss))
        _save(checkpoint, state)
    if not settled():
        advice = "Raise model.epochs, and go on with --resume."
        context.emit(Warned(f"The loss had not settled by epoch {epoch}. {advice}"))

    slopes, start, margins = calibrated()
    party.assess(epoch, margins)
    context.emit(_credited(party, each := {n: one @ slopes for n, one in tested.items()}, start))
    # Fitted slopes follow from the labels with no noise, so under [privacy] they stay here.
    told_slopes = targets.usual_slopes() if label_noise else slopes
    party.broadcast(Calibrated(told_slopes))
    correction = np.linalg.solve(told_slopes, slopes).tolist() if label_noise else None
    alone, metrics = baseline(job, model, {party.name: own})
    fitted = design.terms(state.weights @ slopes)
    blends = _blends(party, alone, {name: one @ slopes for name, one in received.items()})
    parts = {"alone": alone, "slopes": correction, "blends": blends}
    share = _keep(party, model, checkpoint, fitted, shape, start.tolist(), **parts)
    without = {name: margins[own.scored] - each[name] for name in holders}
    fallback.assess(party, terms.local_margins, share, without)
    for holder in holders.values():
        holder.receive(ShareSaved)
    party.exchange().close()
    context.emit(Compared(party.name, metrics))


def follow(party: VerticalParty, model: Linear) -> None:
    """A feature holder's side."""
    context, label_holder, design = party.context, party.label_holder, _design(party)
    label_holder.send(InputCount(design.width, enrolment.token(context.folder)))
    shape = label_holder.receive(ProblemShape)
    label_holder.require(shape.widest >= design.width, "it left out our inputs")
    several = tasks.named(party.job.data.task).has_output_per_class
    label_holder.require(several or shape.outputs == 1, "it has too many outputs")
    if 0 < design.width < max(shape.outputs, 2):
        context.emit(Warned(f"The scores of {party.name} show its inputs, up to a linear map."))
    operations, checkpoint = _operations(party, model, design, shape), Checkpoint(context)
    checkpoint.follow(label_holder)
    state, epoch = _restore(checkpoint, design, shape), len(checkpoint.steps)

    context.emit(Began("Fitting", model.epochs, epoch))
    last = False
    while not isinstance(
        asked := label_holder.receive_any(Epoch, ScoreRequest, Calibrated), Calibrated
    ):
        if isinstance(asked, ScoreRequest):
            last = not _evaluates(model, epoch)
            exact = terms.scores(design.terms(state.weights), party.table.values, shape.outputs)
            steps = terms.resolution(exact[: party.table.training])
            label_holder.send(PartialScores(terms.rounded(exact[_shown(party)], steps)))
            continue
        label_holder.require(epoch < model.epochs and not last, "it asks for more than the job has")
        epoch, started = epoch + 1, time.perf_counter()
        if batches := _batches(party, model, epoch):
            descent.follow_batches(operations, state, epoch, batches)
        else:
            descent.follow(operations, state, epoch, noisy=bool(party.job.privacy))
        context.emit(Trained(epoch, seconds=time.perf_counter() - started))
        _save(checkpoint, state)

    context.notice(FittedBlock(operations.block, state.weights))
    label_holder.require(epoch, "it keeps a model that was never fitted")
    sound = len(asked.values) == shape.outputs**2 and (np.abs(asked.values) < 1e100).all()
    label_holder.require(sound, "its calibration is impossible")
    slopes = asked.values.reshape(shape.outputs, -1)
    fitted = design.terms(state.weights @ slopes)
    exact = terms.scores(fitted, party.table.values[:, : party.table.training], shape.outputs)
    _keep(party, model, checkpoint, fitted, shape, [], resolution=terms.resolution(exact))
    label_holder.send(ShareSaved())


def baseline(
    job: Vertical, model: Linear, tables: Mapping[str, AlignedTable]
) -> tuple[LocalModel, dict[str, float]]:
    """The same regression on columns that are all in one place, and its metrics."""
    own = tables[job.label_holder]
    features = [feature for table in tables.values() for feature in table.features]
    values = np.concatenate([table.values for table in tables.values()])
    design, targets = DesignMatrix(features, values[:, : own.training]), _targets(job, own)
    block = _block(job, model, design)
    weights = block.inverse @ block.gradient(targets.values)
    scores = terms.scores(design.terms(weights), values, own.schema.outputs)
    slopes, start = targets.calibrate(scores[: own.training])
    margins = start + scores[own.scored] @ slopes
    alone = LocalModel(start.tolist(), terms=design.terms(weights @ slopes))
    return alone, tasks.supervised(job.data.task).metrics(margins, own.targets[own.scored])


def _blends(party: VerticalParty, alone: LocalModel, added: Mapping[str, Doubles]) -> list[Blend]:
    """Calibrate the fallback. For a numeric label its mean is right as it is."""
    job, own = party.job, party.table
    if not tasks.named(job.data.task).has_classes:
        return []
    training = slice(own.training)
    margins = terms.scores(alone.terms, own.values[:, training], len(alone.start)) + alone.start
    added = {name: one[training] for name, one in added.items()}
    return fallback.fit(margins, added, own.targets[training], seeds.generator(job.seed, "absent"))


def _credited(party: VerticalParty, margins: Mapping[str, Doubles], start: Doubles) -> Credited:
    """Shapley values. Scores are centred, so a party that is left out counts as its average."""
    job, each = party.job, np.array(list(margins.values()))
    targets = party.table.targets[party.table.scored]

    def worth(some: Array) -> float:
        return -tasks.supervised(job.data.task).loss(start + each[some].sum(axis=0), targets)

    found = shapley.values(worth, len(each), seeds.generator(job.seed, "orders"))
    return Credited.of("loss", dict(zip(margins, found, strict=True)))


def _design(party: VerticalParty) -> DesignMatrix:
    design = DesignMatrix(party.table.features, party.table.values[:, : party.table.training])
    if design.left_out:
        party.context.emit(
            Warned(
                f"{party.name} leaves out {listing(design.left_out)}, where fewer than {FEW_ROWS} "
                "training rows differ from the rest, or all are in one bin."
            )
        )
    return design


def _targets(job: Vertical, own: AlignedTable) -> RidgeTargets:
    return RidgeTargets.of(job.data.task, own.targets[: own.training], own.schema.outputs)


def _block(job: Vertical, model: Linear, design: DesignMatrix, noise: float = 0.0) -> Block:
    return Block(design.inputs(), ridge.penalty(job.data.task, model.l2), dense.BITS, noise)


def _operations(
    party: VerticalParty, model: Linear, design: DesignMatrix, shape: ProblemShape
) -> SecureOperations:
    rows, widest = party.table.training, shape.widest
    if not widest:
        raise InputError("No party has a column left to learn from.")
    way_out = "Leave columns out or group categories, since each category is an input."
    sizes.check_rows(party.job, rows + 2 * widest * len(party.job.parties) * bool(shape.noise))
    sizes.check_width("Training has", rows, widest, way_out)
    way_out = "Raise it, or remove it to take all rows at once."
    sizes.check_width("model.batch_size is", model.batch_size or rows, widest, way_out)
    limits.check_values(party.name, rows * design.width)
    block = _block(party.job, model, design, 0.0 if party.leads else shape.noise)
    return SecureOperations(party, block, widest, shape.outputs)


def _batches(party: VerticalParty, model: Linear, epoch: int) -> list[Integers]:
    """None smaller than the job says. One batch of all rows counts as no batches."""
    rows = party.table.training
    if (count := rows // (model.batch_size or rows)) < 2:
        return []
    return np.array_split(
        seeds.generator(party.job.seed, "batches", epoch).permutation(rows), count
    )


def _evaluates(model: Linear, epoch: int) -> bool:
    return bool(model.evaluate_every and epoch % model.evaluate_every == 0)


def _shown(party: VerticalParty) -> slice:
    """The rows whose scores the label holder needs. Calibrating takes the training rows too."""
    return slice(None) if tasks.named(party.job.data.task).has_classes else party.table.scored


def _save(checkpoint: Checkpoint, state: SolverState) -> None:
    checkpoint.save(state={name: part.ravel().tolist() for name, part in vars(state).items()})


def _restore(checkpoint: Checkpoint, design: DesignMatrix, shape: ProblemShape) -> SolverState:
    if not checkpoint.steps:
        return SolverState.zero(design.width, shape.outputs)
    parts = checkpoint.steps[-1].state.items()
    return SolverState(**{name: np.reshape(part, (-1, shape.outputs)) for name, part in parts})


def _keep(
    party: VerticalParty,
    model: Linear,
    checkpoint: Checkpoint,
    fitted: list[Term],
    shape: ProblemShape,
    start: list[float],
    **parts: Any,
) -> Share:
    points = terms.points_scale(model) if isinstance(model, Scorecard) else None
    share = party.save_share(
        checkpoint.steps,
        SLOPES_FORMAT if parts.get("slopes") else ENCODED_FORMAT,
        terms=fitted,
        outputs=shape.outputs,
        start=start,
        points=points,
        **parts,
    )
    if points:
        table = Tabulated("scorecard", sheets.scorecard(party.table, fitted, start, points))
    else:
        table = Tabulated("coefficients", sheets.coefficients(party.table, fitted, start))
    party.save_sheet(table.name, party.with_positive(table.rows))
    party.context.emit(table)
    return share
