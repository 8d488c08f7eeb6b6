"""Attacks the sums behind a horizontal model's curves and intervals."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from hanse.auditing.attacks.sums import tracing
from hanse.auditing.findings import Attack, Finding, NotApplicable
from hanse.auditing.horizontal.played import require_both_sides, scored_rows_finding
from hanse.core.arrays import Doubles
from hanse.data.schema import Schema
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.horizontal.validation.coordinator import OpenedValidationSum
from hanse.jobs.horizontal.validation.requests import Spread, SumGroups
from hanse.jobs.same_columns.loading import JobData
from hanse.jobs.validation import forecasts
from hanse.jobs.validation.figures import GroupTotals, Overall
from hanse.jobs.validation.forecasts import Forecasts, Outputs
from hanse.kind import MODEL_FILE
from hanse.models.catalogue import Permit
from hanse.training import model_file

_ADVICE = "Raise validation.group_rows, or set validation.curves = false."


class Case:
    """Collects the sums of validation as the coordinator opens them, for any kind of model."""

    def __init__(self, job: Horizontal, data: JobData, permit: Permit) -> None:
        self._job = job
        self._data = data
        self._permit = permit
        self._opened: list[OpenedValidationSum] = []

    def see(self, thing: object) -> None:
        if isinstance(thing, OpenedValidationSum):
            self._opened.append(thing)

    def attack(self, run: Path) -> Attack:
        """Read the final model from the finished run, and give the attack."""
        path = run / min(self._data.members) / MODEL_FILE
        header, outputs = model_file.open_outputs(path, self._permit)
        return partial(self._trace, header.preprocessing, outputs)

    def _trace(self, schema: Schema, outputs: Outputs) -> Iterator[Finding]:
        """Tell the test rows, which were scored, from the training rows, which stand for others."""
        members = self._data.members
        if not self._opened:
            raise NotApplicable("No curves are summed over members in this job.")
        others = [one.train for one in members.values()]
        scored = [one.test for one in members.values() if one.test]
        counts = [sum(map(len, side)) for side in (others, scored)]
        require_both_sides(counts[0], sum(counts))
        weights = [rows.weights for rows in others if rows.weights is not None]
        mean_weight = float(np.concatenate(weights).mean()) if weights else 1.0
        known = [
            forecasts.forecast(self._job.data, schema, rows, outputs(rows), mean_weight)
            for rows in (*others, *scored)
        ]
        guesses = tracing.evidence(*sums_of_rows(Forecasts.joined(known), self._opened))
        is_scored = np.repeat([False, True], counts)
        yield scored_rows_finding("the sums behind the curves", guesses, is_scored, _ADVICE)


def sums_of_rows(known: Forecasts, opened: list[OpenedValidationSum]) -> tuple[Doubles, Doubles]:
    """Give what each known row would add to each sum over rows, and those sums as opened."""
    would_add: list[Doubles] = []
    sums: list[float] = []
    for one in opened:
        totals = list(map(float, one.totals))
        if isinstance(one.request, Spread):
            overall = Overall(*totals[: len(Overall._fields)])
            would_add.append(np.ones(len(known)))
            sums.append(overall.rows)
            if one.request.with_scores:
                scores = known.scores.clip(-forecasts.FARTHEST, forecasts.FARTHEST)
                would_add += [scores, scores**2]
                sums += [overall.scores, overall.squared_scores]
            if overall.positives:
                would_add.append(known.weights * known.observed)
                sums.append(overall.positives)
        elif isinstance(one.request, SumGroups):
            places = np.searchsorted(one.request.edges, known.scores)
            for place, row in enumerate(np.reshape(totals, (-1, len(GroupTotals._fields)))):
                group, weights = GroupTotals(*row), known.weights * (places == place)
                would_add += [weights, weights * known.predicted, weights * known.observed]
                sums += [group.weight, group.predicted, group.observed]
    return np.column_stack(would_add), np.array(sums)
