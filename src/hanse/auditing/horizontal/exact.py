"""Attacks an exact linear model: the sums that the coordinator opens, and the final model."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from hanse import tasks
from hanse.auditing import advice
from hanse.auditing.attacks.sums import opened_sums
from hanse.auditing.findings import FAILED, Attack, Finding, NotApplicable
from hanse.auditing.horizontal import tables
from hanse.auditing.horizontal.played import require_both_sides
from hanse.core.arrays import Doubles
from hanse.data.rows import Rows
from hanse.data.schema import Examples
from hanse.jobs.horizontal.algorithms.newton import protocol
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import Inputs
from hanse.models.learner import Weights
from hanse.training.exact import pooled
from hanse.training.exact.design import OpenedStep
from hanse.training.exact.likelihoods import Glm, Sample

NAMES = "sums", "marked_rows", *tables.NAMES

_MOST_LISTED = 100_000  # A longer list is too large to solve for here.
_SAME = 1e-3  # A guess is a row if no standardised input differs by more.
_ROLE = "The coordinator"


class Case(tables.Case):
    """A job that proves too large for Newton's method is attacked as any that trains by SGD."""

    def __init__(self, job: Horizontal, inputs: Inputs) -> None:
        super().__init__(job, inputs)
        self._steps: list[OpenedStep] = []

    def see(self, party: str, source: str, thing: object) -> None:
        if isinstance(thing, OpenedStep):
            self._steps.append(thing)
        else:
            super().see(party, source, thing)

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        if self._job.data.task in tasks.OBSERVED:
            self._open(run)
            others = dict.fromkeys(tables.NAMES, _needs_a_plain_label)
            others["curves"] = self._curves.attack(run)
            others["rare_values"] = self._rare_values
        else:
            others = dict(super().attacks(run))
        return {"sums": self._sums, "marked_rows": self._marked_rows, **others}

    def _first_layer(self) -> Iterator[Finding]:
        if self._steps:
            raise NotApplicable("An exact fit has no updates. See the attack on marked rows.")
        return super()._first_layer()

    def _shadow(self, rows: Examples) -> Weights:
        if not self._steps:
            return super()._shadow(rows)
        return pooled.of_examples(self._public.schema, rows, protocol.penalty(self._job))

    def _sums(self) -> Iterator[Finding]:
        """Infer from the opened sums which rows are in them. Test rows stand for those not in."""
        known = self._known
        is_trained = np.arange(len(known.weights)) < self._trained_rows
        require_both_sides(self._trained_rows, len(is_trained))
        scores = {"one person's row": opened_sums.by_leverage(self._steps[0], self._inputs)}
        likelihood = self._steps[0].design.likelihood
        if isinstance(likelihood, Glm) and len(is_trained) <= _MOST_LISTED:
            solved = opened_sums.by_solving(self._steps, likelihood, known)
            scores["a list of rows that has all training rows"] = solved
        for knowledge, own in scores.items():
            seen = f"each step's sums, and {knowledge}"
            finding = self._membership_finding(seen, own, is_trained)
            yield replace(finding, role=_ROLE, advice=advice.AGAINST_SUMS if finding.leak else "")

    def _marked_rows(self) -> Iterator[Finding]:
        """Count the training rows that the Hessians spell out, of those that are unique."""
        trained = self._inputs.T[: self._trained_rows]
        if self._job.data.task != "binary" or self._job.data.weight:
            raise NotApplicable("It takes a logistic regression of rows with no weights.")
        found = set()
        for guess in opened_sums.marked_rows(self._steps, len(trained)):
            matches = np.flatnonzero(np.abs(trained - guess).max(axis=1) < _SAME)
            found.update(matches.tolist() if len(matches) == 1 else [])
        yield Finding(
            role=_ROLE,
            seen="each step's sums",
            leak=bool(found),
            verdict=f"Recovered {len(found):,} of {len(trained):,} rows." if found else FAILED,
            advice=advice.AGAINST_MARKED_ROWS if found else "",
            baseline=0.0,
            recovered=len(found),
            rows=len(trained),
            linked_to_party=False,
        )

    @cached_property
    def _known(self) -> Sample:
        """These are each member's training rows in turn, and then all test rows."""
        if not self._steps:
            raise NotApplicable("The model was trained by SGD, which opens no Hessian.")
        tests = [self._data.shared_test, *(one.test for one in self._data.members.values())]
        parts = [self._steps[0].design.sample(rows) for rows in filter(None, [*self._used, *tests])]
        inputs = np.hstack([part.inputs(slice(None)) for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        weights /= weights[: self._trained_rows].mean()
        targets = np.concatenate([part.targets for part in parts])

        def some_inputs(rows: slice, which: slice = slice(None)) -> Doubles:
            return inputs[which, rows]

        return Sample(some_inputs, len(inputs), targets, weights)

    @cached_property
    def _used(self) -> list[Rows]:
        parts = [member.train for member in self._data.members.values()]
        if not self._job.keeps_complete_cases:
            return parts
        return [rows.take(self._public.schema.is_complete(rows)) for rows in parts]

    @property
    def _trained_rows(self) -> int:
        return sum(map(len, self._used))

    @property
    def _inputs(self) -> Doubles:
        return self._known.inputs(slice(None))


def _needs_a_plain_label() -> Iterator[Finding]:
    raise NotApplicable("It takes a label of classes or numbers, with no time or exposure.")
