"""Both roles run a whole boosting here: where to resume from, each step, and the shares."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse import tasks
from hanse.core.arrays import Doubles
from hanse.core.errors import RunError
from hanse.core.settings import Count
from hanse.data import limits
from hanse.events import Began, Compared, Stepped, Tested, Trained, Warned
from hanse.jobs.engines import engine
from hanse.jobs.vertical import sizes
from hanse.jobs.vertical.algorithms import fallback
from hanse.jobs.vertical.algorithms.trees import (
    baseline,
    disclosure,
    growing,
    noise,
    report,
    routing,
)
from hanse.jobs.vertical.algorithms.trees.splits import BinnedColumns, LocalColumns
from hanse.jobs.vertical.checkpoint import Gain, ShareSaved, Step
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.shares import ENCODED_FORMAT, FIRST_FORMAT
from hanse.jobs.vertical.validation.assessing import by_part
from hanse.models.boosting import Booster, Trees
from hanse.models.forest import Rule
from hanse.models.trees import Direction, Tree
from hanse.net.wire import Message
from hanse.protocols.product.histogram import no_noise


class BinLayout(Message, frozen=True):
    """A feature holder gives each column's bins, caption and direction, and if it is ordered."""

    bins: Annotated[
        list[Annotated[int, msgspec.Meta(ge=1, le=256)]], msgspec.Meta(max_length=limits.COLUMNS)
    ]
    ordered: list[bool]
    captions: list[str]
    directions: list[Direction]


class Boost(Message, frozen=True):
    """The label holder starts a step, in which so many trees need the feature holders."""

    trees: Annotated[int, msgspec.Meta(ge=0, le=limits.CATEGORIES)]


class KeepSteps(Message, frozen=True):
    """The label holder ends training, and says how many steps the model keeps."""

    steps: Count


def lead(party: VerticalParty, model: Trees) -> None:
    """Grow the trees as the label holder, and save its share."""
    job = party.job
    context = party.context
    outputs = party.table.schema.outputs
    binned = BinnedColumns.of(party.table, model.bins)
    columns = binned.columns
    booster = baseline.new_booster(job, model, party.table)
    layouts = _layouts(party)
    baseline.check_early_stopping(model, not party.table.has_test_rows)
    baseline.check_local_trees(job, model, columns.features)
    for warning in disclosure.warnings(job, model, outputs, booster.training):
        context.emit(Warned(warning))

    checkpoint = party.checkpoint()
    steps = checkpoint.steps
    columns.rules[:] = _rules_in(steps)
    margins = _margins_after(party, booster, columns, steps)
    budgets = None
    if job.privacy:
        budgets = noise.BudgetTracker(party, job.privacy, joint_levels(model, outputs))
    remote = _remote_features(party, layouts, steps, budgets)

    may_stop = bool(model.early_stopping)
    context.emit(Began("Growing trees", model.trees, len(steps), may_stop))
    while not model.done([step.test_loss for step in steps]):
        number = len(steps) + 1
        started = time.perf_counter()
        earlier_rules = len(columns.rules)
        joint = number > model.local_trees
        if joint and budgets and not budgets.cover(remote.levels + outputs * model.depth):
            if not steps:
                raise RunError("A feature holder's privacy budget went on trees that were lost.")
            spent = f"A feature holder's privacy budget was spent by tree {len(steps)}."
            context.emit(Warned(spent))
            # The baseline then stops at the same tree.
            model = replace(model, trees=max(len(steps), model.local_trees + 1))
            break
        party.broadcast(Boost(outputs if joint else 0))
        forest, splits = growing.boost(
            model, booster, margins, number, {party.name: binned}, remote if joint else None
        )
        seconds = time.perf_counter() - started
        party.score(number, margins[party.table.scored])
        if budgets:
            budgets.report(number, remote.levels)
        loss = booster.loss(margins, slice(booster.training))
        stopping_loss = booster.loss(margins, party.table.stopping)
        if job.validation_fraction:
            context.emit(Tested(number, stopping_loss, "validation"))
        context.emit(Stepped(number, seconds, len(job.parties) if joint else 1, loss))
        checkpoint.save(
            rules=columns.rules[earlier_rules:],
            trees=forest,
            gains=[Gain(split.column.party, split.column.index, split.gain) for split in splits],
            test_loss=stopping_loss,
        )

    kept = steps[: model.best_step([step.test_loss for step in steps])]
    party.broadcast(KeepSteps(len(kept)))
    if len(kept) < len(steps):
        margins = _margins_after(party, booster, columns, kept)
    party.assess(len(kept), by_part(party.table, margins))
    _report_gains(party, layouts, kept)
    without = {
        name: _margins_after(party, booster, columns, kept, party.table.scored.start, name)
        for name in _assessed_absences(party)
    }
    alone, metrics = baseline.grow(job, model, {party.name: party.table})
    is_constrained = any(model.direction(feature.name) for feature in party.table.features)
    blends = fallback.local_only(len(job.feature_holders), len(alone.start))
    share = party.new_share(
        kept,
        _share_format(party),
        rules=_rules_in(kept),
        start=alone.start,
        trees=_trees_in(kept),
        alone=alone,
        blends=blends if is_constrained else [],
    )
    party.save(share)
    fallback.assess(party, routing.local_margins, share, without)
    for holder in party.feature_holders.values():
        holder.receive(ShareSaved)
    context.emit(Compared(party.name, metrics))


def follow(party: VerticalParty, model: Trees) -> None:
    """Help to grow the trees as a feature holder, and save its share."""
    job = party.job
    context = party.context
    label_holder = party.label_holder
    binned = BinnedColumns.of(party.table, model.bins)
    columns = binned.columns
    # A feature holder does not know the classes yet, so it warns for as few as are usual.
    fewest_outputs = 3 if tasks.named(job.data.task).has_output_per_class else 1
    for warning in disclosure.warnings(job, model, fewest_outputs, party.table.training):
        context.emit(Warned(warning))

    widths = binned.matrix.widths.tolist()
    label_holder.send(
        BinLayout(widths, binned.ordered, party.table.captions, binned.directions(model))
    )
    checkpoint = party.checkpoint()
    steps = checkpoint.steps
    columns.rules[:] = _rules_in(steps)
    routing.answer(label_holder, columns)

    add_noise = None
    if job.privacy:
        add_noise = noise.HistogramNoise(party, job.privacy, len(columns.features))
    sums = engine(job.encryption).answerer(label_holder, binned.matrix)
    may_stop = bool(model.early_stopping)
    context.emit(Began("Growing trees", model.trees, len(steps), may_stop))
    while True:
        request = label_holder.receive_any(Boost, KeepSteps)
        if not isinstance(request, Boost):
            break
        label_holder.require(len(steps) < model.trees, "it grows more trees than the job has")
        earlier_rules = len(columns.rules)
        started = time.perf_counter()
        for _ in range(request.trees):
            growing.assist(label_holder, model, binned, sums, add_noise or no_noise)
        if add_noise:
            add_noise.report(len(steps) + 1)
        context.emit(Trained(len(steps) + 1, seconds=time.perf_counter() - started))
        checkpoint.save(rules=columns.rules[earlier_rules:])

    label_holder.require(request.steps <= len(steps), "it keeps trees that were never grown")
    if request.steps < len(steps):
        routing.answer(label_holder, columns)
    for _ in _assessed_absences(party):
        routing.answer(label_holder, columns)
    kept = steps[: request.steps]
    party.save(party.new_share(kept, _share_format(party), rules=_rules_in(kept)))
    label_holder.send(ShareSaved())


def joint_levels(model: Trees, outputs: int) -> int:
    """Count the levels of trees for which feature holders can be asked for histograms."""
    return outputs * model.depth * (model.trees - model.local_trees)


def _share_format(party: VerticalParty) -> int:
    return ENCODED_FORMAT if party.table.encodings else FIRST_FORMAT


def _assessed_absences(party: VerticalParty) -> list[str]:
    """Name the feature holders whose absence is measured.

    That asks more of any others that remain, so with several it is done only on test rows.
    """
    holders = party.job.feature_holders
    is_measured = len(holders) == 1 or party.table.has_test_rows
    return holders if is_measured and not party.is_fold else []


def _rules_in(steps: Iterable[Step]) -> list[Rule]:
    return [rule for step in steps for rule in step.rules]


def _trees_in(steps: Iterable[Step]) -> list[Tree]:
    return [tree for step in steps for tree in step.trees]


def _margins_after(
    party: VerticalParty,
    booster: Booster,
    columns: LocalColumns,
    steps: Sequence[Step],
    first_row: int = 0,
    absent: str | None = None,
) -> Doubles:
    """Walk these steps' trees jointly, for the rows from `first_row` on."""
    rows = np.arange(first_row, len(booster.targets))
    holders = party.feature_holders
    positions = {name: np.full_like(rows, -1) if name == absent else rows for name in holders}
    columns = LocalColumns(columns.features, columns.values[:, first_row:], columns.rules)
    margins = np.tile(booster.start(), (len(rows), 1))
    routing.add_outputs(_trees_in(steps), margins, columns, holders, positions)
    return margins


def _layouts(party: VerticalParty) -> dict[str, BinLayout]:
    layouts = {}
    for name, holder in party.feature_holders.items():
        layout = holder.receive(BinLayout)
        layouts[name] = layout
        lengths = (
            len(layout.bins),
            len(layout.ordered),
            len(layout.captions),
            len(layout.directions),
        )
        holder.require(len(set(lengths)) == 1, "its layout is ragged")
    sizes.check_bins(party.job, sum(sum(layout.bins) for layout in layouts.values()), "model.bins")
    return layouts


def _remote_features(
    party: VerticalParty,
    layouts: Mapping[str, BinLayout],
    steps: Sequence[Step],
    budgets: noise.BudgetTracker | None,
) -> growing.RemoteFeatures:
    widths = {name: np.array(layout.bins, np.int64) for name, layout in layouts.items()}
    asker = engine(party.job.encryption).asker(party.feature_holders, widths, party.table.training)
    columns = []
    for name, layout in layouts.items():
        deviation = noise.deviation(
            budgets.by_holder[name].multiplier if budgets else 0, len(layout.bins)
        )
        columns += growing.columns_of(
            name, layout.bins, layout.ordered, layout.directions, deviation
        )
    records = Counter(gain.party for step in steps for gain in step.gains)
    return growing.RemoteFeatures(
        party.feature_holders, columns, asker, records, noisy=bool(budgets)
    )


def _report_gains(
    party: VerticalParty, layouts: Mapping[str, BinLayout], steps: Sequence[Step]
) -> None:
    captions = {name: layout.captions for name, layout in layouts.items()}
    captions[party.name] = party.table.captions
    by_column: dict[tuple[str, str], float] = defaultdict(float)
    for step in steps:
        for gain in step.gains:
            by_column[gain.party, captions[gain.party][gain.column]] += gain.gain
    report.announce_gains(party, by_column)
