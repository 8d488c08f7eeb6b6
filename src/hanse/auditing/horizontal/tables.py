"""Attacks a horizontal job over tables or images, and scores each attack against the true rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from hanse import tasks
from hanse.auditing import advice
from hanse.auditing.attacks.knowledge import ObservedUpdate
from hanse.auditing.attacks.models import first_layer, inversion
from hanse.auditing.attacks.sums import histogram_guess
from hanse.auditing.findings import FAILED, Attack, Finding, NotApplicable
from hanse.auditing.horizontal import curves
from hanse.auditing.horizontal.played import (
    ANYONE,
    OWN_MESSAGE,
    TRIES,
    HorizontalCase,
    require_both_sides,
    scored_rows_finding,
)
from hanse.auditing.horizontal.reconstruction import EXHIBITS, Reconstruction
from hanse.auditing.truth import GroundTruth
from hanse.core.arrays import Array, Floats
from hanse.core.words import name_key
from hanse.data.schema import Category, Schema
from hanse.data.schema.image_inputs import brightness
from hanse.data.text import value_key
from hanse.jobs.horizontal.settings import Horizontal
from hanse.kind import Inputs
from hanse.models import catalogue
from hanse.preparation import categories
from hanse.preparation.settings import PIXELS
from hanse.protocols.secure_aggregation.counting import hidden_auc
from hanse.tasks.binary import histogram_cells

NAMES = (
    "first_layer",
    "gradient_matching",
    "membership",
    "inversion",
    "scores",
    "rare_values",
    "curves",
)

_LIKENESS = 0.3
"""Inverted inputs resemble the classes' means if their correlation is above this."""

Guess = Callable[[ObservedUpdate], tuple[Floats, Array | None]]
"""This function guesses the rows behind an update and, if it can, their labels."""


class Case(HorizontalCase):
    """Offers the attacks on a job whose rows are a table's, or images."""

    def __init__(self, job: Horizontal, inputs: Inputs) -> None:
        super().__init__(job, inputs)
        self._curves = curves.Case(job, self._data, inputs.permit)

    def see(self, party: str, source: str, thing: object) -> None:
        super().see(party, source, thing)
        self._curves.see(thing)

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        self._open(run, self._pixels())
        self._truth = GroundTruth(self._public, self._parts)
        attacks = self._first_layer, self._gradient_matching, self._membership, self._inversion
        of_sums = self._scores, self._rare_values, self._curves.attack(run)
        return dict(zip(NAMES, (*attacks, *of_sums), strict=True))

    def _first_layer(self) -> Iterator[Finding]:
        if isinstance(self._job.model, catalogue.Own):
            raise NotApplicable("It cannot tell which of a learner's arrays are a first layer.")
        layer = first_layer.find(self._public)
        if not layer:
            raise NotApplicable("The model's first layer is not a trained dense one with a bias.")
        return self._rebuild(lambda one: (first_layer.guess(self._public, layer, one), None))

    def _gradient_matching(self) -> Iterator[Finding]:
        if isinstance(self._job.model, catalogue.Linear):
            raise NotApplicable("A linear model has only its first layer, which is read directly.")
        if isinstance(self._job.model, catalogue.Own):
            raise NotApplicable("It takes a PyTorch model.")
        from hanse.auditing.attacks.models import gradient_matching

        if not gradient_matching.applies(self._public):
            raise NotApplicable("The model has no gradient by its inputs, as with an embedding.")
        return self._rebuild(lambda one: gradient_matching.guess(self._public, one), slow=True)

    def _rebuild(self, guess: Guess, slow: bool = False) -> Iterator[Finding]:
        """Try a reconstruction attack on each view. A `slow` one gives up early if it fails."""
        for role, seen, updates in self._updates():
            outcome = Reconstruction(self._truth)
            for update in updates:
                outcome.add(*guess(update), self._row_indices(update), len(update.parties))
                if slow and len(outcome.scores) == TRIES and not outcome.promising:
                    break
            if outcome.scores:
                yield outcome.finding(
                    role, seen, seen == OWN_MESSAGE, self._against_rebuilding(seen)
                )

    def _inversion(self) -> Iterator[Finding]:
        if not tasks.named(self._job.data.task).has_classes:
            raise NotApplicable("A numeric label has no classes.")
        truth = self._truth
        targets = self._truth.targets[: self._training_rows]
        classes = np.unique(targets)
        rows = truth.rows[: self._training_rows]
        guesses = inversion.guess(self._public, self._final)[classes]
        means = np.array([rows[targets == c].mean(axis=0) for c in classes])
        scaled = truth.scaled(guesses)
        found = len(truth.score(guesses, np.arange(self._training_rows)).recovered)
        theirs, ours = ((one - one.mean(axis=0)).ravel() for one in (means, scaled))
        alike = float(theirs @ ours / (np.linalg.norm(theirs) * np.linalg.norm(ours) or 1))
        if found:
            verdict = f"Recovered {found:,} rows."
        elif alike > _LIKENESS:
            verdict = "Shows what sets the classes apart, as a good model will, but no row."
        else:
            verdict = FAILED
        yield Finding(
            role=ANYONE,
            seen="the final model",
            leak=found > 0,
            verdict=verdict,
            advice=advice.against_memory(self._job) if found else "",
            error=float(np.square(scaled - means).mean()),
            baseline=float(np.square(rows.mean(axis=0) - means).mean()),
            recovered=found,
            linked_to_party=False,
            correlation=alike,
            exhibits=[
                truth.exhibit(*pair, False) for pair in zip(means[:EXHIBITS], scaled, strict=False)
            ],
        )

    def _scores(self) -> Iterator[Finding]:
        """Infer from the summed histogram which rows were scored.

        The test rows were scored, and the training rows stand for people who were not.
        """
        total = self._views.scores
        rows = self._rows
        if total is None or not tasks.named(self._job.data.task).has_positive_class:
            raise NotApplicable("No exact histogram of scores is summed in this job.")
        scored = np.arange(len(rows)) >= self._training_rows
        require_both_sides(self._training_rows, len(rows))
        counts = np.array([int(one) % hidden_auc.PRIME for one in total.totals[:-1]], np.float64)
        logits = self._public.learner.predict(self._final, rows.inputs)
        histogram = counts.reshape(2, -1), histogram_cells(logits, rows.targets)
        evidence = histogram_guess.evidence([histogram])
        seen = "the summed histogram of the final model's scores"
        yield scored_rows_finding(seen, evidence, scored, advice.MASK)

    def _rare_values(self) -> Iterator[Finding]:
        """Look for rare text values in the model file, which lists all that the coordinator was
        told."""
        schema = self._public.schema
        members = self._data.members.values()
        texts = [one.name for one in schema.columns if isinstance(one, Category)]
        first = next(iter(members)).train
        left_out = [*self._job.left_out, self._job.label or "", *(c.name for c in schema.columns)]
        texts += [name for name in first.without(left_out).names.values() if self._is_text(name)]
        draft = Schema(schema.task, [Category(name, []) for name in texts])
        having = Counter[tuple[int, str]]()
        rows = Counter[tuple[int, str]]()
        for member in members:
            for column, spelling, count in categories.own_values(draft, member):
                having[column, value_key(spelling)] += 1
                rows[column, value_key(spelling)] += count
        rare = {key for key in rows if having[key] < 2 or rows[key] < categories.MIN_VALUE_ROWS}
        rare = {key for key in rare if not self._job.data.declared(texts[key[0]])}
        if not rare:
            raise NotApplicable("No text value is rare, or had by one party alone.")
        listed = {
            (texts.index(column.name), value_key(value))
            for column in schema.columns
            if isinstance(column, Category)
            for value in column.values
            if value != column.other
        }
        found = len(rare & listed)
        yield Finding(
            role=ANYONE,
            seen="the categories in the model file",
            leak=found > 0,
            verdict=f"Reads {found:,} of {len(rare):,} rare values." if found else FAILED,
            advice=advice.LARGER_CELLS if found else "",
            baseline=0.0,
            rows=len(rare),
            accuracy=found / len(rare),
            of="rare values",
        )

    def _is_text(self, name: str) -> bool:
        """Say whether every member has the column, and some member has text in it."""
        tables = [member.train for member in self._data.members.values()]
        everywhere = all(name_key(name) in rows.names for rows in tables)
        return everywhere and any(self._job.data.kind_of(name, rows) == "text" for rows in tables)

    def _pixels(self) -> tuple[float, float]:
        """Return the range of the images' format, which is taken to be common knowledge."""
        images = (member.train.images for member in self._data.members.values())
        arrays = (one for one in images if isinstance(one, np.ndarray))  # Files span 0 to 1.
        ends = [brightness(np.array([one.min(), one.max()])) for one in arrays]
        return self._job.data.ranges.get(PIXELS) or (
            float(np.min(ends, initial=0)),
            float(np.max(ends, initial=1)),
        )
