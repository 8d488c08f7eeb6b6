"""A whole regression, from both sides: the epochs, calibrating the scores, and the shares."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from hanse.core import seeds
from hanse.core.arrays import Array, Doubles, Integers
from hanse.core.errors import InputError, listing
from hanse.data import limits
from hanse.events import Began, Compared, Credited, Stepped, Tabulated, Trained, Warned
from hanse.incentives import shapley
from hanse.jobs import enrolment
from hanse.jobs.vertical import fallback, sizes
from hanse.jobs.vertical.party import Party
from hanse.jobs.vertical.regression import descent, sheets, terms
from hanse.jobs.vertical.regression.descent import State
from hanse.jobs.vertical.regression.joint import Joint
from hanse.jobs.vertical.regression.noise import Blur
from hanse.jobs.vertical.regression.terms import Design, Points, Scores
from hanse.jobs.vertical.settings import FEW_ROWS, Linear, Scorecard, Vertical
from hanse.jobs.vertical.shares import Alone, Blend, Share
from hanse.jobs.vertical.steps import Checkpoint, Kept
from hanse.jobs.vertical.tables import Matched
from hanse.models import assessment, ridge
from hanse.models.boosting import Penalty
from hanse.models.ridge import Block, RidgeTargets
from hanse.net.wire import Message
from hanse.protocols.product import dense

Inputs = Annotated[int, msgspec.Meta(ge=0, le=limits.COLUMNS * limits.CATEGORIES)]


@dataclass(frozen=True)
class Fitted:
    """What a feature holder's gradients have come to."""

    block: Block
    weights: Doubles


class Width(Message, frozen=True):
    inputs: Inputs
    token: Annotated[int, msgspec.Meta(ge=0, lt=2**48)]


class Extent(Message, frozen=True):
    widest: Inputs
    outputs: Annotated[int, msgspec.Meta(ge=1, le=limits.CATEGORIES)]
    noise: Penalty


class Epoch(Message, frozen=True):
    pass


class Score(Message, frozen=True):
    pass


class Calibrated(Message, frozen=True):
    """The slopes, as outputs x outputs. Under `[privacy]` they are the ones that theory gives."""

    values: Doubles


def lead(party: Party, model: Linear) -> None:
    """The label holder's side."""
    job, site, own, holders = party.job, party.site, party.own, party.feature_holders
    design, goal = _design(party), _goal(job, own)
    told, outputs = [holder.receive(Width) for holder in holders.values()], own.schema.outputs
    widths, tokens = [one.inputs for one in told], sum(one.token for one in told)
    blur = Blur(party, job.privacy, sum(widths), outputs, tokens) if job.privacy else None
    if blur:
        goal = goal.within(*job.data.span(job.data.label or "", own.schema) or (0, 1))
    party.tell(extent := Extent(max(design.width, *widths), outputs, blur.size if blur else 0.0))
    joint, checkpoint = _joint(party, model, design, extent), Checkpoint(site)
    checkpoint.lead(holders)
    state, epoch = _restore(checkpoint, design, extent), len(checkpoint.steps)

    def settled() -> bool:
        return bool(epoch and state.promise.sum() <= model.tolerance * own.training)

    tested: dict[str, Doubles] = {}  # each party's latest scores, for the rows that are scored
    received: dict[str, Doubles] = {}  # each feature holder's, for all rows that are shown

    def calibrated() -> tuple[Doubles, Doubles, Doubles]:
        party.tell(Score())
        scores = terms.scores(design.terms(state.weights), own.values, extent.outputs)
        shown, tested[party.name] = scores[_shown(party)], scores[own.scored].copy()
        for name, holder in holders.items():
            shown += (theirs := terms.receive_scores(holder, *shown.shape))
            received[name] = theirs
            tested[name] = theirs[-len(tested[party.name]) :]
        slopes, start = goal.calibrate(scores[: own.training])
        return slopes, start, start + scores @ slopes

    site.emit(Began("Fitting", model.epochs, epoch))
    while epoch < model.epochs and not settled():
        epoch, started = epoch + 1, time.perf_counter()
        party.tell(Epoch())
        if batches := _batches(party, model, epoch):
            descent.lead_batches(joint, state, goal, epoch, batches)
        else:
            descent.lead(joint, state, goal, epoch, blur)
        seconds = time.perf_counter() - started
        if _evaluates(model, epoch):
            party.score(epoch, calibrated()[2])
        loss = None if blur else goal.loss(float(state.squares.sum()))
        site.emit(Stepped(epoch, seconds, joint.parties, loss))
        _save(checkpoint, state)
    if not settled():
        advice = "Raise model.epochs, and go on with --resume."
        site.emit(Warned(f"The loss had not settled by epoch {epoch}. {advice}"))

    slopes, start, margins = calibrated()
    party.assess(epoch, margins)
    site.emit(_credited(party, each := {n: one @ slopes for n, one in tested.items()}, start))
    # Fitted slopes follow from the labels with no noise, so under [privacy] they stay here.
    told_slopes = goal.usual_slopes() if blur else slopes
    party.tell(Calibrated(told_slopes))
    correction = np.linalg.solve(told_slopes, slopes).tolist() if blur else None
    alone, metrics = baseline(job, model, {party.name: own})
    fitted = design.terms(state.weights @ slopes)
    blends = _blends(party, alone, {name: one @ slopes for name, one in received.items()})
    parts = {"alone": alone, "slopes": correction, "blends": blends}
    share = _keep(party, model, checkpoint, fitted, extent, start.tolist(), **parts)
    party.assess_losses(share, {name: margins[own.scored] - each[name] for name in holders})
    for holder in holders.values():
        holder.receive(Kept)
    party.exchange().close()
    site.emit(Compared(party.name, metrics))


def follow(party: Party, model: Linear) -> None:
    """A feature holder's side."""
    site, label_holder, design = party.site, party.label_holder, _design(party)
    label_holder.send(Width(design.width, enrolment.token(site.folder)))
    extent = label_holder.receive(Extent)
    label_holder.require(extent.widest >= design.width, "it left out our inputs")
    several = party.job.data.task == "multiclass"
    label_holder.require(several or extent.outputs == 1, "it has too many outputs")
    if 0 < design.width < max(extent.outputs, 2):
        site.emit(Warned(f"The scores of {party.name} show its inputs, up to a linear map."))
    joint, checkpoint = _joint(party, model, design, extent), Checkpoint(site)
    checkpoint.follow(label_holder)
    state, epoch = _restore(checkpoint, design, extent), len(checkpoint.steps)

    site.emit(Began("Fitting", model.epochs, epoch))
    last = False
    while not isinstance(asked := label_holder.receive_any(Epoch, Score, Calibrated), Calibrated):
        if isinstance(asked, Score):
            last = not _evaluates(model, epoch)
            exact = terms.scores(design.terms(state.weights), party.own.values, extent.outputs)
            steps = terms.resolution(exact[: party.own.training])
            label_holder.send(Scores(terms.rounded(exact[_shown(party)], steps)))
            continue
        label_holder.require(epoch < model.epochs and not last, "it asks for more than the job has")
        epoch, started = epoch + 1, time.perf_counter()
        if batches := _batches(party, model, epoch):
            descent.follow_batches(joint, state, epoch, batches)
        else:
            descent.follow(joint, state, epoch, noisy=bool(party.job.privacy))
        site.emit(Trained(epoch, seconds=time.perf_counter() - started))
        _save(checkpoint, state)

    site.notice(Fitted(joint.block, state.weights))
    label_holder.require(epoch, "it keeps a model that was never fitted")
    sound = len(asked.values) == extent.outputs**2 and (np.abs(asked.values) < 1e100).all()
    label_holder.require(sound, "its calibration is impossible")
    slopes = asked.values.reshape(extent.outputs, -1)
    fitted = design.terms(state.weights @ slopes)
    exact = terms.scores(fitted, party.own.values[:, : party.own.training], extent.outputs)
    _keep(party, model, checkpoint, fitted, extent, [], resolution=terms.resolution(exact))
    label_holder.send(Kept())


def baseline(
    job: Vertical, model: Linear, tables: Mapping[str, Matched]
) -> tuple[Alone, dict[str, float]]:
    """The same regression on columns that are all in one place, and its metrics."""
    own = tables[job.label_holder]
    features = [feature for table in tables.values() for feature in table.features]
    values = np.concatenate([table.values for table in tables.values()])
    design, goal = Design(features, values[:, : own.training]), _goal(job, own)
    block = _block(job, model, design)
    weights = block.inverse @ block.gradient(goal.values)
    scores = terms.scores(design.terms(weights), values, own.schema.outputs)
    slopes, start = goal.calibrate(scores[: own.training])
    margins = start + scores[own.scored] @ slopes
    alone = Alone(start.tolist(), terms=design.terms(weights @ slopes))
    return alone, assessment.metrics(job.data.task, margins, own.targets[own.scored])


def _blends(party: Party, alone: Alone, added: Mapping[str, Doubles]) -> list[Blend]:
    """Calibrate the fallback. For a numeric label its mean is right as it is."""
    job, own = party.job, party.own
    if job.data.task == "regression":
        return []
    training = slice(own.training)
    margins = terms.scores(alone.terms, own.values[:, training], len(alone.start)) + alone.start
    added = {name: one[training] for name, one in added.items()}
    return fallback.fit(margins, added, own.targets[training], seeds.generator(job.seed, "absent"))


def _credited(party: Party, margins: Mapping[str, Doubles], start: Doubles) -> Credited:
    """Shapley values. Scores are centred, so a party that is left out counts as its average."""
    job, each = party.job, np.array(list(margins.values()))
    targets = party.own.targets[party.own.scored]

    def worth(some: Array) -> float:
        return -assessment.loss(job.data.task, start + each[some].sum(axis=0), targets)

    found = shapley.values(worth, len(each), seeds.generator(job.seed, "orders"))
    return Credited.of("loss", dict(zip(margins, found, strict=True)))


def _design(party: Party) -> Design:
    design = Design(party.own.features, party.own.values[:, : party.own.training])
    if design.left_out:
        party.site.emit(
            Warned(
                f"{party.name} leaves out {listing(design.left_out)}, where fewer than {FEW_ROWS} "
                "training rows differ from the rest, or all are in one bin."
            )
        )
    return design


def _goal(job: Vertical, own: Matched) -> RidgeTargets:
    return RidgeTargets.of(job.data.task, own.targets[: own.training], own.schema.outputs)


def _block(job: Vertical, model: Linear, design: Design, noise: float = 0.0) -> Block:
    return Block(design.inputs(), ridge.penalty(job.data.task, model.l2), dense.BITS, noise)


def _joint(party: Party, model: Linear, design: Design, extent: Extent) -> Joint:
    rows, widest = party.own.training, extent.widest
    if not widest:
        raise InputError("No party has a column left to learn from.")
    way_out = "Leave columns out or group categories, since each category is an input."
    sizes.check_rows(party.job, rows + 2 * widest * len(party.job.parties) * bool(extent.noise))
    sizes.check_width("Training has", rows, widest, way_out)
    way_out = "Raise it, or remove it to take all rows at once."
    sizes.check_width("model.batch_size is", model.batch_size or rows, widest, way_out)
    limits.check_values(party.name, rows * design.width)
    block = _block(party.job, model, design, 0.0 if party.leads else extent.noise)
    return Joint(party, block, widest, extent.outputs)


def _batches(party: Party, model: Linear, epoch: int) -> list[Integers]:
    """None smaller than the job says. One batch of all rows counts as no batches."""
    rows = party.own.training
    if (count := rows // (model.batch_size or rows)) < 2:
        return []
    return np.array_split(
        seeds.generator(party.job.seed, "batches", epoch).permutation(rows), count
    )


def _evaluates(model: Linear, epoch: int) -> bool:
    return bool(model.evaluate_every and epoch % model.evaluate_every == 0)


def _shown(party: Party) -> slice:
    """The rows whose scores the label holder needs. Calibrating takes the training rows too."""
    return party.own.scored if party.job.data.task == "regression" else slice(None)


def _save(checkpoint: Checkpoint, state: State) -> None:
    checkpoint.save(state={name: part.ravel().tolist() for name, part in vars(state).items()})


def _restore(checkpoint: Checkpoint, design: Design, extent: Extent) -> State:
    if not checkpoint.steps:
        return State.zero(design.width, extent.outputs)
    parts = checkpoint.steps[-1].state.items()
    return State(**{name: np.reshape(part, (-1, extent.outputs)) for name, part in parts})


def _keep(
    party: Party,
    model: Linear,
    checkpoint: Checkpoint,
    fitted: list[terms.Term],
    extent: Extent,
    start: list[float],
    **parts: Any,
) -> Share:
    points = Points.scale(model) if isinstance(model, Scorecard) else None
    share = party.keep_share(
        checkpoint.steps,
        terms=fitted,
        outputs=extent.outputs,
        start=start,
        points=points,
        **parts,
    )
    if points:
        table = Tabulated("scorecard", sheets.scorecard(party.own, fitted, start, points))
    else:
        table = Tabulated("coefficients", sheets.coefficients(party.own, fitted, start))
    party.keep_sheet(table.name, party.with_positive(table.rows))
    party.site.emit(table)
    return share
