"""Attacks horizontal trees: the histograms that the coordinator holds, and the final model."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from scipy import sparse

from hanse import tasks
from hanse.auditing import advice
from hanse.auditing.attacks.knowledge import PublicKnowledge
from hanse.auditing.attacks.sums import node_histograms
from hanse.auditing.attacks.sums.node_histograms import Observed
from hanse.auditing.findings import Attack, Finding
from hanse.auditing.horizontal import tables
from hanse.auditing.horizontal.played import require_both_sides
from hanse.core.arrays import Doubles
from hanse.core.settings import COORDINATOR
from hanse.data.schema import Examples
from hanse.jobs.horizontal.algorithms.trees import checkpoint, scoring
from hanse.jobs.horizontal.algorithms.trees.binning import Binning, indicators
from hanse.jobs.horizontal.algorithms.trees.boosting import bounds_of
from hanse.jobs.horizontal.algorithms.trees.growing import HeldHistograms
from hanse.jobs.horizontal.algorithms.trees.own_rows import OwnRows
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import MODEL_FILE, Inputs, unheard
from hanse.training import forest_file

NAMES = "histograms", "membership", "scores", "rare_values", "curves"

# These bound the attack's memory: the cells that are kept, and the known rows' places in them.
_MOST_CELLS = 2**21
_MOST_ENTRIES = 2**24
_LIST = "a list of rows that has all training rows"


class Case(tables.Case):
    """The rows' inputs are the model's outputs here, which is all that the shared attacks need."""

    def __init__(self, job: Horizontal, inputs: Inputs) -> None:
        super().__init__(job, inputs)
        self._held: list[HeldHistograms] = []
        self._cells = 0

    def see(self, party: str, source: str, thing: object) -> None:
        if not isinstance(thing, HeldHistograms):
            super().see(party, source, thing)
        elif party == COORDINATOR and self._cells < _MOST_CELLS:
            self._held.append(thing)
            self._cells += thing.shares[..., 0].size

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        begun = checkpoint.begun(run / COORDINATOR, unheard)
        assert begun
        stored = forest_file.read(run / COORDINATOR / MODEL_FILE)
        schema = stored.preprocessing
        members = self._data.members.values()
        tests = filter(None, [self._data.shared_test, *(member.test for member in members)])
        self._known = OwnRows.of(begun.statistics, [*(member.train for member in members), *tests])
        self._is_trained = np.arange(len(self._known)) < self._training_rows
        self._model = stored.model
        self._forest = stored.forest
        self._binning = Binning(schema, begun.outset.edges)
        self._gradient_unit = 2 ** bounds_of(stored.model, begun.statistics, 1).gradient_bits
        self._public = PublicKnowledge(schema, scoring.LEARNER, (0, 1))
        self._final = scoring.WEIGHTS
        self._parts = [Examples(self._forest.margins(self._known.columns), self._known.targets)]
        attacks = self._histograms, self._by_model, self._scores, self._rare_values
        return dict(zip(NAMES, (*attacks, self._curves.attack(run)), strict=True))

    def _by_model(self) -> Iterator[Finding]:
        yield from islice(self._membership(), 1)  # Its second attack trains shadow networks.
        trees = zip(self._forest.trees, self._derivatives(), strict=True)
        some = islice(trees, max(_MOST_ENTRIES // len(self._known), 1))
        scores = node_histograms.by_leaves(some, self._known.columns, self._model)
        yield self._membership_finding(f"its leaves, and {_LIST}", scores, self._is_trained)

    def _histograms(self) -> Iterator[Finding]:
        """Infer from the coordinator's histograms, or its shares of them, which rows are in them.

        The test rows stand for people who are not in the data.
        """
        trained = self._is_trained
        require_both_sides(self._training_rows, len(trained))
        observations = list(self._observations())
        for attack, knowledge in (
            (node_histograms.by_empty_cells, "one person's row"),
            (node_histograms.by_solving, _LIST),
        ):
            seen = f"what it holds of the histograms, and {knowledge}"
            finding = self._membership_finding(seen, attack(observations), trained)
            way_out = advice.USE_SHARES if finding.leak else ""
            yield replace(finding, role="The coordinator", advice=way_out)

    def _derivatives(self) -> Iterator[Doubles]:
        """Yield, for each tree, the gradient and the hessian that each known row would have."""
        known, forest = self._known, self._forest
        task = tasks.supervised(self._job.data.task)
        margins = np.tile(forest.start, (len(known), 1))
        for number, tree in enumerate(forest.trees):
            output = number % len(forest.start)
            if not output:
                derivatives = np.dstack(task.derivatives(margins, known.targets))
            yield derivatives[:, output] * known.weights[:, None]
            margins[:, output] += known.columns.outputs(tree)

    def _observations(self) -> Iterator[Observed]:
        """Work out what the known rows would add to each histogram, from the trees before it."""
        known = self._known
        forest = self._forest
        binning = self._binning
        bins = binning.bins(known.columns)
        derivatives = self._derivatives()
        entries = 0
        for held in self._held:
            if held.tree >= len(forest.trees) or entries > _MOST_ENTRIES:
                return
            if held.nodes == [0]:
                exact = next(derivatives)
            values = np.column_stack([np.rint(exact * self._gradient_unit), known.counts])

            reaching = [rows for _, rows in known.columns.walk(forest.trees[held.tree])]
            nodes = [reaching[index] for index in held.nodes]
            marks = indicators(binning.cells(bins, held.columns), held.shares.shape[1], nodes)
            rows_of_marks = sparse.eye_array(len(known), format="csr")[np.concatenate(nodes)]
            entries += marks.nnz
            yield Observed(marks @ rows_of_marks, values.astype(int), held.shares.reshape(-1, 3))
