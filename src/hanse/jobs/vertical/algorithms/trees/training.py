"""A whole run of boosting, from both sides: where to start from, each step, and the shares."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from hanse import tasks
from hanse.core.arrays import Doubles
from hanse.core.errors import InputError, RunError
from hanse.core.settings import Count
from hanse.data import limits
from hanse.events import Began, Compared, Credited, Stepped, Trained, Warned
from hanse.jobs.engines import engine
from hanse.jobs.vertical import sizes
from hanse.jobs.vertical.algorithms import fallback
from hanse.jobs.vertical.algorithms.trees import disclosure, growing, noise, routing
from hanse.jobs.vertical.algorithms.trees.report import Importance, Ranked
from hanse.jobs.vertical.algorithms.trees.splits import BinnedColumns, LocalColumns
from hanse.jobs.vertical.checkpoint import Checkpoint, Gain, ShareSaved, Step
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.settings import Vertical
from hanse.jobs.vertical.shares import ENCODED_FORMAT, FIRST_FORMAT, LocalModel, Rule
from hanse.jobs.vertical.tables import AlignedTable
from hanse.models.boosting import Booster, Trees
from hanse.models.trees import Tree
from hanse.net.wire import Message
from hanse.protocols.product.histogram import no_noise


class BinLayout(Message, frozen=True):
    bins: Annotated[
        list[Annotated[int, msgspec.Meta(ge=1, le=256)]], msgspec.Meta(max_length=limits.COLUMNS)
    ]
    ordered: list[bool]
    captions: list[str]


class Boost(Message, frozen=True):
    trees: Annotated[int, msgspec.Meta(ge=0, le=limits.CATEGORIES)]  # that need this party


class KeepSteps(Message, frozen=True):
    steps: Count


def lead(party: VerticalParty, model: Trees) -> None:
    """The label holder's side."""
    job, context, holders = party.job, party.context, party.feature_holders
    binned, booster = _binned(model, party.table), _booster(job, model, party.table)
    own, layouts = binned.columns, _layouts(party)
    check_early_stopping(model, not party.table.has_test_rows)
    if model.local_trees and not own.features:
        raise InputError(f"model.local_trees needs columns at {party.name}, and none was kept.")
    for warning in disclosure.warnings(job, model, party.table.schema.outputs, booster.training):
        context.emit(Warned(warning))
    checkpoint = Checkpoint(context)
    checkpoint.lead(holders)
    own.rules[:] = _rules_in(steps := checkpoint.steps)

    def margins_after(steps: Sequence[Step], first: int = 0, without: str = "") -> Doubles:
        every = np.arange(len(booster.targets))
        margins = np.tile(booster.start(), (len(every) - first, 1))
        places = {name: np.where(name == without, -1, every[first:]) for name in holders}
        forest = [tree for step in steps for tree in step.trees]
        columns = LocalColumns(own.features, own.values[:, first:], own.rules)
        routing.add_outputs(forest, margins, columns, holders, places)
        return margins

    margins, levels = margins_after(steps), party.table.schema.outputs * model.depth
    demand = joint_levels(model, party.table.schema.outputs)
    budgets = noise.BudgetTracker(party, job.privacy, demand) if job.privacy else None
    remote = _partners(party, layouts, steps, budgets)
    context.emit(Began("Growing trees", model.trees, len(steps)))
    while not model.done([step.test_loss for step in steps]):
        number, started, known = len(steps) + 1, time.perf_counter(), len(own.rules)
        joint = number > model.local_trees
        if joint and budgets and not budgets.cover(remote.levels + levels):
            if not steps:
                raise RunError("A feature holder's privacy budget went on trees that were lost.")
            context.emit(
                Warned(f"A feature holder's privacy budget was spent by tree {len(steps)}.")
            )
            model = replace(model, trees=max(len(steps), model.local_trees + 1))  # for the baseline
            break
        party.broadcast(Boost(margins.shape[1] * joint))
        forest, cuts = growing.boost(
            model, booster, margins, number, {party.name: binned}, remote if joint else None
        )
        seconds = time.perf_counter() - started
        party.score(number, margins)
        if budgets:
            budgets.report(number, remote.levels)
        loss = booster.loss(margins, slice(booster.training))
        context.emit(Stepped(number, seconds, 1 + len(holders) * joint, loss))
        checkpoint.save(
            rules=own.rules[known:],
            trees=forest,
            gains=[Gain(cut.column.party, cut.column.index, cut.gain) for cut in cuts],
            test_loss=booster.loss(margins, party.table.scored),
        )

    kept = steps[: model.best_step([step.test_loss for step in steps])]
    party.broadcast(KeepSteps(len(kept)))
    party.assess(len(kept), margins_after(kept) if len(kept) < len(steps) else margins)
    context.emit(ranked := _ranking(party, layouts, kept))
    gains = {n: (sum(f.gain for f in ranked.features if f.party == n), 0.0) for n in job.holders}
    context.emit(Credited.of("split gain", gains))
    forest = [tree for step in kept for tree in step.trees]
    without = {name: margins_after(kept, party.table.scored.start, name) for name in _missed(party)}
    alone, metrics = baseline(job, model, {party.name: party.table})
    parts = {"rules": _rules_in(kept), "start": alone.start, "trees": forest, "alone": alone}
    share = party.save_share(kept, _share_format(party), **parts)
    fallback.assess(party, routing.local_margins, share, without)
    for holder in holders.values():
        holder.receive(ShareSaved)
    context.emit(Compared(party.name, metrics))


def follow(party: VerticalParty, model: Trees) -> None:
    """A feature holder's side."""
    job, context, label_holder = party.job, party.context, party.label_holder
    binned = _binned(model, party.table)
    fewest_outputs = 3 if tasks.named(job.data.task).has_output_per_class else 1
    for warning in disclosure.warnings(job, model, fewest_outputs, party.table.training):
        context.emit(Warned(warning))
    own, checkpoint = binned.columns, Checkpoint(context)
    label_holder.send(
        BinLayout(binned.matrix.widths.tolist(), binned.ordered, party.table.captions)
    )
    checkpoint.follow(label_holder)
    own.rules[:] = _rules_in(steps := checkpoint.steps)
    routing.answer(label_holder, own)

    source = noise.HistogramNoise(party, job.privacy, len(own.features)) if job.privacy else None
    sums = engine(job.protection).answerer(label_holder, binned.matrix)
    context.emit(Began("Growing trees", model.trees, len(steps)))
    while isinstance(request := label_holder.receive_any(Boost, KeepSteps), Boost):
        label_holder.require(len(steps) < model.trees, "it grows more trees than the job has")
        known, started = len(own.rules), time.perf_counter()
        for _ in range(request.trees):
            growing.assist(label_holder, model, binned, sums, source or no_noise)
        if source:
            source.report(len(steps) + 1)
        context.emit(Trained(len(steps) + 1, seconds=time.perf_counter() - started))
        checkpoint.save(rules=own.rules[known:])

    label_holder.require(request.steps <= len(steps), "it keeps trees that were never grown")
    for _ in range((request.steps < len(steps)) + len(_missed(party))):
        routing.answer(label_holder, own)
    kept = steps[: request.steps]
    party.save_share(kept, _share_format(party), rules=_rules_in(kept))
    label_holder.send(ShareSaved())


def baseline(
    job: Vertical, model: Trees, tables: Mapping[str, AlignedTable]
) -> tuple[LocalModel, dict[str, float]]:
    """The same boosting on columns that are all in one place, and its metrics."""
    local = {name: _binned(model, table) for name, table in tables.items()}
    booster, scored = (
        _booster(job, model, tables[job.label_holder]),
        tables[job.label_holder].scored,
    )
    margins = np.tile(booster.start(), (len(booster.targets), 1))
    losses: list[float] = []
    history, forest = [], list[Tree]()
    while not model.done(losses):
        first = len(losses) < model.local_trees
        usable = {job.label_holder: local[job.label_holder]} if first else local
        forest += growing.boost(model, booster, margins, len(losses) + 1, usable, None)[0]
        losses.append(booster.loss(margins, scored))
        task = tasks.supervised(job.data.task)
        history.append(task.metrics(margins[scored], booster.targets[scored]))
    best, rules = model.best_step(losses), local[job.label_holder].columns.rules
    alone = LocalModel(booster.start().tolist(), rules, forest[: best * margins.shape[1]])
    return alone, history[best - 1]


def check_early_stopping(model: Trees, lacks_test_rows: bool) -> None:
    if model.early_stopping and lacks_test_rows:
        raise InputError(
            "model.early_stopping needs test rows. Set data.test_fraction, or give test files."
        )


def joint_levels(model: Trees, outputs: int) -> int:
    """Count the levels of trees for which feature holders can be asked for histograms."""
    return outputs * model.depth * (model.trees - model.local_trees)


def _share_format(party: VerticalParty) -> int:
    return ENCODED_FORMAT if party.table.encodings else FIRST_FORMAT


def _missed(party: VerticalParty) -> list[str]:
    """Those whose loss is measured. With others left that asks them more, so only of test rows."""
    holders = party.job.feature_holders
    return holders if len(holders) == 1 or party.table.scored.start else []


def _binned(model: Trees, own: AlignedTable) -> BinnedColumns:
    return BinnedColumns(LocalColumns(own.features, own.values), own.training, model.bins)


def _booster(job: Vertical, model: Trees, own: AlignedTable) -> Booster:
    return Booster(model, job.data.task, own.schema.outputs, own.targets, own.training, job.seed)


def _rules_in(steps: Iterable[Step]) -> list[Rule]:
    return [rule for step in steps for rule in step.rules]


def _layouts(party: VerticalParty) -> dict[str, BinLayout]:
    layouts = {}
    for name, holder in party.feature_holders.items():
        layouts[name] = layout = holder.receive(BinLayout)
        lengths = len(layout.bins), len(layout.ordered), len(layout.captions)
        holder.require(len(set(lengths)) == 1, "its layout is ragged")
    sizes.check_bins(party.job, sum(sum(layout.bins) for layout in layouts.values()), "model.bins")
    return layouts


def _partners(
    party: VerticalParty,
    layouts: Mapping[str, BinLayout],
    steps: Sequence[Step],
    budgets: noise.BudgetTracker | None,
) -> growing.RemoteFeatures:
    widths = {name: np.array(layout.bins, np.int64) for name, layout in layouts.items()}
    asker = engine(party.job.protection).asker(party.feature_holders, widths, party.table.training)
    columns = []
    for name, layout in layouts.items():
        deviation = noise.deviation(budgets.of[name].multiplier if budgets else 0, len(layout.bins))
        columns += growing.columns_of(name, layout.bins, layout.ordered, deviation)
    records = Counter(gain.party for step in steps for gain in step.gains)
    return growing.RemoteFeatures(
        party.feature_holders, columns, asker, records, noisy=bool(budgets)
    )


def _ranking(
    party: VerticalParty, layouts: Mapping[str, BinLayout], steps: Sequence[Step]
) -> Ranked:
    names = {party.name: party.table.captions} | {
        n: layout.captions for n, layout in layouts.items()
    }
    totals: dict[tuple[str, int], float] = {}
    for gain in (gain for step in steps for gain in step.gains):
        totals[gain.party, gain.column] = totals.get((gain.party, gain.column), 0) + gain.gain
    whole, ranked = sum(totals.values()), sorted(totals.items(), key=lambda item: -item[1])
    return Ranked([Importance(p, names[p][column], gain / whole) for (p, column), gain in ranked])
