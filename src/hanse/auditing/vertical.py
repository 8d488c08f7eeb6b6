"""The attacks on a vertical job: each is given one role's view, and scored against the other's."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

import numpy as np

from hanse import tasks
from hanse.auditing import advice, ranking, vertical_views
from hanse.auditing.attacks import row_guess
from hanse.auditing.attacks.bin_guess import Equations
from hanse.auditing.findings import FAILED, Attack, Finding, Moot
from hanse.core.arrays import Array, Doubles, Integers
from hanse.data.schema import Category
from hanse.jobs.vertical.algorithms.trees.splits import BinnedColumns, LocalColumns
from hanse.jobs.vertical.settings import Vertical
from hanse.kind import Inputs
from hanse.models.boosting import Trees

NAMES = "label_guess", "bin_guess", "row_guess"

_MOST_COLUMNS = 20  # of a party
_KNOWN_ROWS, _ASKED_ROWS = 30, 100
_MOST_NUMBERS = 12  # columns, beyond which even an exact score has too few bits
_NOTABLE = 0.1  # of accuracy, above the commonest bin's share


class Case:
    def __init__(self, job: Vertical, inputs: Inputs) -> None:
        self._job, self._leader = job, vertical_views.LabelHolder()
        self._holders = {name: vertical_views.FeatureHolder() for name in job.feature_holders}

    def see(self, party: str, source: str, thing: object) -> None:
        if party == self._job.label_holder:
            self._leader.see(source, thing)
        elif party in self._holders:
            self._holders[party].see(thing)

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        return dict(zip(NAMES, (self._label_guess, self._bin_guess, self._row_guess), strict=True))

    def _label_guess(self) -> Iterator[Finding]:
        own = self._leader.own
        labels, classes = own.targets[: own.training], np.arange(own.schema.outputs)
        if not tasks.named(self._job.data.task).has_classes:
            truths = [
                labels > np.median(labels)
                if labels.max() > np.median(labels)
                else labels == labels.max()
            ]
        else:
            truths = [labels == one for one in (classes if len(classes) > 1 else [1])]
        for name, view in self._holders.items():
            for seen, scores in view.guesses(self._job, len(truths)):
                pairs = zip(scores, truths, strict=True)
                each = [_either_way(*pair) for pair in pairs if 0 < pair[1].mean() < 1]
                auc, low, high = np.mean(each, axis=0).tolist()
                yield Finding(
                    role=f"Feature holder {name}",
                    seen=seen,
                    leak=(leak := low > ranking.CHANCE),
                    verdict="Ranks the rows by their labels." if leak else FAILED,
                    advice=advice.against_label_guess(self._job) if leak else "",
                    baseline=0.5,
                    rows=len(labels),
                    auc=auc,
                    auc_interval=(low, high),
                )

    def _bin_guess(self) -> Iterator[Finding]:
        if not isinstance(model := self._job.model, Trees):
            raise Moot("It is for trees. A regression shows the label holder no sums by bin.")
        for name, view in self._holders.items():
            own, columns = view.own, {}
            truth = BinnedColumns(
                LocalColumns(own.features, own.values), own.training, model.bins
            ).matrix
            for index, guess in self._solved(name, truth.widths[:_MOST_COLUMNS]):
                right, commonest = guess == truth.bins[index], np.bincount(truth.bins[index]).max()
                columns[own.features[index].name] = float(right.mean()), int(commonest) / len(right)
            if not columns:
                continue
            found = sum(right > usual + _NOTABLE for right, usual in columns.values())
            accuracy, baseline = np.mean(list(columns.values()), axis=0).tolist()
            verdict = f"Beats the commonest bin by ten points in {found} of {len(columns)} columns."
            yield Finding(
                role="The label holder",
                seen=f"the sums and sides from {name}",
                leak=found > 0,
                verdict=verdict if found else FAILED,
                advice=advice.against_bin_guess(self._job) if found else "",
                baseline=baseline,
                rows=own.training,
                accuracy=accuracy,
                columns=columns,
            )

    def _row_guess(self) -> Iterator[Finding]:
        if isinstance(self._job.model, Trees):
            raise Moot("It is for a regression. Trees show the label holder no part of a score.")
        for name, view in self._holders.items():
            own = view.own
            scores = self._leader.scores[name].reshape(-1, self._leader.own.schema.outputs)[:, 0]
            rows = own.values.T[-len(scores) :]
            complete = np.flatnonzero(~np.isnan(rows).any(axis=1))[: _KNOWN_ROWS + _ASKED_ROWS]
            known, asked = np.split(complete, [_KNOWN_ROWS])
            has_text = any(isinstance(feature, Category) for feature in own.features)
            if has_text or not (len(asked) and 0 < rows.shape[1] <= _MOST_NUMBERS):
                continue
            guesses = row_guess.guess(rows[known], scores[known], scores[asked])
            right = float(np.isclose(guesses, rows[asked], 1e-9, 0).all(axis=1).mean())
            commonest = int(np.unique(rows, axis=0, return_counts=True)[1].max()) / len(rows)
            leak = right > commonest + _NOTABLE
            yield Finding(
                role="The label holder",
                seen=f"the scores from {name}, and {_KNOWN_ROWS} of its rows",
                leak=leak,
                verdict="Reads its other rows exactly." if leak else FAILED,
                advice=advice.AGAINST_ROW_GUESS if leak else "",
                baseline=commonest,
                rows=len(asked),
                accuracy=right,
                of="rows",
            )

    def _solved(self, party: str, widths: Integers) -> Iterator[tuple[int, Integers]]:
        """Columns that were asked about in the same levels share their equations."""
        view, indices = self._leader, range(len(widths))
        for levels, some in groupby(indices, lambda index: view.levels(party, index)):
            vectors, noise = view.vectors(party, levels)
            equations = Equations(vectors, noise * int(widths.max()))
            for index in some:
                possible = view.possible(party, index, int(widths[index]))
                yield (
                    index,
                    equations.solve(view.sums(party, levels, index, possible.shape[1]), possible),
                )


def _either_way(scores: Doubles, truth: Array) -> tuple[float, float, float]:
    """An attacker may know which end of its ranking is which."""
    area, (low, high) = ranking.auc(scores, truth)
    return (area, low, high) if area >= 0.5 else (1 - area, 1 - high, 1 - low)
