"""All parties run a whole boosting on shares here: where to resume from, and each step.

Who learns what, besides what `growing` opens. The label holder: the mean loss after each step, and
at the end each column's total gain.
"""

import time
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from hanse import tasks
from hanse.core.arrays import Doubles, Integers
from hanse.core.settings import Count
from hanse.data import limits
from hanse.events import Began
from hanse.jobs.boosting.candidates import ColumnShape, Shapes
from hanse.jobs.boosting.gains import LEAF_WIDTH
from hanse.jobs.vertical import sizes
from hanse.jobs.vertical.algorithms.on_shares.labels import Labels
from hanse.jobs.vertical.algorithms.on_shares.losses import Derivatives, as_margins
from hanse.jobs.vertical.algorithms.on_shares.scoring import Batch
from hanse.jobs.vertical.algorithms.on_shares.trees import class_weights, walking
from hanse.jobs.vertical.algorithms.on_shares.trees.growing import Grower
from hanse.jobs.vertical.algorithms.on_shares.trees.shapes import shapes_of
from hanse.jobs.vertical.algorithms.trees import report
from hanse.jobs.vertical.algorithms.trees.splits import BinnedColumns
from hanse.jobs.vertical.checkpoint import Step
from hanse.jobs.vertical.party import VerticalParty
from hanse.jobs.vertical.settings import FEW_ROWS
from hanse.jobs.vertical.shares import SharedTree
from hanse.models.boosting import Trees
from hanse.net.wire import Large, Message
from hanse.protocols.shares.arithmetic import Shares


class ColumnShapes(Large, frozen=True):
    """A party describes its columns to all."""

    shapes: Annotated[list[ColumnShape], msgspec.Meta(max_length=limits.COLUMNS)]


class Captions(Large, frozen=True):
    """A feature holder tells the label holder what to call its columns."""

    captions: list[str]


class Verdict(Message, frozen=True):
    """The label holder says how many steps the model keeps, or with `None` that one follows."""

    kept: Count | None


class Boosting:
    """This is one party's part in growing a job's trees."""

    def __init__(self, party: VerticalParty, model: Trees, labels: Labels) -> None:
        self._party = party
        self._model = model
        self._joint = labels.loss.joint
        table, self.labels = class_weights.applied(party, model, labels)
        self._weighted_table = table
        # A split that named a rare category would show its owner the labels of a few rows.
        self._binned = BinnedColumns.of(table, model.bins, FEW_ROWS)
        self._shapes = self._agree_on_shapes()
        self.start: Doubles = np.zeros(labels.outputs)
        """Only the label holder knows the margins before the first tree."""
        if party.is_label_holder:
            task = tasks.supervised(party.job.data.task)
            training = slice(table.training)
            self.start = task.best_constant(
                table.targets[training], labels.outputs, table.weights_of(training)
            )

    def run(self) -> list[Step]:
        """Grow trees until the label holder has enough, and give the steps that are kept."""
        party = self._party
        checkpoint = party.checkpoint()
        steps = checkpoint.steps  # This list grows with each step that is saved.
        if kept := self._verdict(steps):
            return steps[:kept]
        grower = Grower(self.labels, self._model, self._binned, self._shapes, self._weighted_table)
        margins = self._margins_after(steps)
        derivatives = self._derivatives(margins)
        may_stop = bool(self._model.early_stopping)
        party.context.emit(Began("Growing trees", self._model.trees, len(steps), may_stop))
        while not kept:
            number = len(steps) + 1
            started = time.perf_counter()
            grown = [
                grower.grow(
                    self._sample(derivatives, number, output), self._columns(number, output)
                )
                for output in range(self.labels.outputs)
            ]
            margins = margins + np.column_stack([one.outputs for one in grown])
            derivatives = self._derivatives(margins)
            loss = self.labels.mean_loss(derivatives.losses[party.table.joined_training])
            test_loss = None
            if party.table.has_test_rows:
                test_loss = self.labels.mean_loss(derivatives.losses[party.table.joined_scored])
            validation_loss = None
            if party.table.validation:
                validation_loss = self.labels.mean_loss(
                    derivatives.losses[party.table.joined_validation]
                )
            party.report_step(
                number, time.perf_counter() - started, loss, test_loss, validation_loss
            )
            checkpoint.save(
                forest=[one.tree for one in grown],
                shared=np.sum([one.gains for one in grown], axis=0).tolist(),
                test_loss=(test_loss or 0.0) if validation_loss is None else validation_loss,
            )
            kept = self._verdict(steps)
        return steps[:kept]

    def report_gains(self, steps: Sequence[Step]) -> None:
        """Open each column's total gain to the label holder, which ranks the columns by it."""
        party = self._party
        joint = self._joint
        gains = joint.open(np.array([step.shared for step in steps], np.int64).sum(0), joint.first)
        if not party.is_label_holder:
            party.label_holder.send(Captions(party.table.captions))
            return
        captions = {party.name: party.table.captions}
        for name, holder in party.feature_holders.items():
            captions[name] = holder.receive(Captions).captions
            holder.require(len(captions[name]) == len(self._shapes[name]), "it names other columns")
        columns = [(name, caption) for name, some in captions.items() for caption in some]
        by_column = {
            one: gain for one, gain in zip(columns, gains.tolist(), strict=True) if gain > 0
        }
        report.announce_gains(party, by_column)

    def _agree_on_shapes(self) -> Shapes:
        joint = self._joint
        own = ColumnShapes(shapes_of(self._binned, self._model))
        shapes = {name: joint.announce(name, ColumnShapes, own).shapes for name in joint.parties}
        bins = sum(shape.bins for some in shapes.values() for shape in some)
        sizes.check_trees_on_shares(self._model, self._party.table.join.rows, bins)
        return shapes

    def _verdict(self, steps: Sequence[Step]) -> int | None:
        losses = [step.test_loss for step in steps]
        own = Verdict(self._model.best_step(losses) if self._model.done(losses) else None)
        kept = self._joint.announce(self._joint.first, Verdict, own).kept
        is_possible = kept <= len(steps) if kept else len(steps) < self._model.trees
        if not is_possible:
            self._party.label_holder.require(False, "it wants other trees than the job has")
        return kept

    def _margins_after(self, steps: Sequence[Step]) -> Shares:
        joint = self._joint
        table = self._party.table
        labels = self.labels
        start = as_margins((self.start - labels.mean) / labels.unit)
        margins = joint.input(joint.first, start, (table.join.rows, labels.outputs))
        if steps:
            batch = Batch.whole(table.features, table.values, table.join)
            margins += walking.total(
                joint, forest_of(steps), joint.parties, [], batch, labels.outputs
            )
        return margins

    def _derivatives(self, margins: Shares) -> Derivatives:
        width = LEAF_WIDTH + self._model.trees.bit_length()
        return self.labels.loss.derivatives(margins, slice(None), width)

    def _sample(self, derivatives: Derivatives, step: int, output: int) -> Shares:
        """Give the training rows' gradients and hessians, with zeros where a row is not drawn."""
        party = self._party
        training = party.table.training_join.rows
        rows = self._model.drawn_rows(party.job.seed, training, step, output)
        values = np.zeros((training, 2), np.int64)
        values[rows, 0] = derivatives.gradients[rows, output]
        values[rows, 1] = derivatives.hessians[rows, output] * self.labels.loss.diagonal_factor
        return values

    def _columns(self, step: int, output: int) -> dict[str, Integers]:
        """Draw the columns that a tree may split on."""
        is_local = step <= self._model.local_trees
        parties = self._joint.parties[: 1 if is_local else None]
        every = [(party, at) for party in parties for at in range(len(self._shapes[party]))]
        drawn = [
            every[at]
            for at in self._model.drawn_columns(self._party.job.seed, len(every), step, output)
        ]
        return {
            party: np.array([at for owner, at in drawn if owner == party], np.int64)
            for party in parties
        }


def forest_of(steps: Sequence[Step]) -> list[SharedTree]:
    return [tree for step in steps for tree in step.forest]
