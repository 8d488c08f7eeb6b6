"""The attacks on a horizontal job over tables or images, each scored against the rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from hanse import tasks
from hanse.auditing import advice, ranking
from hanse.auditing.attacks import first_layer, histogram_guess, inversion
from hanse.auditing.attacks.knowledge import Update
from hanse.auditing.findings import FAILED, Attack, Finding, Moot
from hanse.auditing.played import ANYONE, FEWEST_ASKED, OWN, TRIES, Played
from hanse.auditing.rebuilt import EXHIBITS, Rebuilt
from hanse.auditing.truth import Truth
from hanse.core.arrays import Array, Floats
from hanse.core.words import name_key
from hanse.data.schema import Category, Schema, brightness
from hanse.data.text import value_key
from hanse.models import catalogue
from hanse.preparation import categories
from hanse.preparation.settings import PIXELS
from hanse.protocols.secure_aggregation import hidden_auc
from hanse.tasks.binary import histogram_cells

NAMES = "first_layer", "gradient_matching", "membership", "inversion", "scores", "rare_values"

Guess = Callable[[Update], tuple[Floats, Array | None]]


class Case(Played):
    def attacks(self, run: Path) -> Mapping[str, Attack]:
        self._open(run, self._pixels())
        self._truth = Truth(self._public, self._parts)
        attacks = self._first_layer, self._gradient_matching, self._membership, self._inversion
        return dict(zip(NAMES, (*attacks, self._scores, self._rare_values), strict=True))

    def _first_layer(self) -> Iterator[Finding]:
        if isinstance(self._job.model, catalogue.Own):
            raise Moot("It cannot tell which of a learner's arrays are a first layer.")
        if not (layer := first_layer.find(self._public)):
            raise Moot("The model's first layer is not a trained dense one with a bias.")
        return self._rebuild(lambda one: (first_layer.guess(self._public, layer, one), None))

    def _gradient_matching(self) -> Iterator[Finding]:
        if isinstance(self._job.model, catalogue.Linear):
            raise Moot("A linear model has only its first layer, which is read directly.")
        if isinstance(self._job.model, catalogue.Own):
            raise Moot("It takes a PyTorch model.")
        from hanse.auditing.attacks import gradient_matching

        if not gradient_matching.applies(self._public):
            raise Moot("The model has no gradient by its inputs, as with an embedding.")
        return self._rebuild(lambda one: gradient_matching.guess(self._public, one), slow=True)

    def _rebuild(self, guess: Guess, slow: bool = False) -> Iterator[Finding]:
        for role, seen, updates in self._updates():
            outcome = Rebuilt(self._truth)
            for update in updates:
                outcome.add(*guess(update), self._places(update), len(update.parties))
                if slow and len(outcome.scores) == TRIES and not outcome.promising:
                    break
            if outcome.scores:
                yield outcome.finding(role, seen, seen == OWN, self._against_rebuilding(seen))

    def _inversion(self) -> Iterator[Finding]:
        if not tasks.named(self._job.data.task).has_classes:
            raise Moot("A numeric label has no classes.")
        truth, targets = self._truth, self._truth.targets[: self._training]
        classes, rows = np.unique(targets), truth.rows[: self._training]
        guesses = inversion.guess(self._public, self._final)[classes]
        means, scaled = (
            np.array([rows[targets == c].mean(axis=0) for c in classes]),
            truth.scaled(guesses),
        )
        found = len(truth.score(guesses, np.arange(self._training)).recovered)
        theirs, ours = ((one - one.mean(axis=0)).ravel() for one in (means, scaled))
        alike = float(theirs @ ours / (np.linalg.norm(theirs) * np.linalg.norm(ours) or 1))
        traits = "Shows what sets the classes apart, as a good model will, but no row."
        yield Finding(
            role=ANYONE,
            seen="the final model",
            leak=found > 0,
            verdict=f"Recovered {found:,} rows." if found else traits if alike > 0.3 else FAILED,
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
        """The test rows were scored, and the training rows stand for people who were not."""
        total, rows = self._views.scores, self._rows
        if total is None or not tasks.named(self._job.data.task).has_positive_class:
            raise Moot("No exact histogram of scores is summed in this job.")
        scored = np.arange(len(rows)) >= self._training
        if min(scored.sum(), self._training) < FEWEST_ASKED:
            raise Moot(f"It takes {FEWEST_ASKED} training rows, and as many test rows.")
        counts = np.array([int(one) % hidden_auc.PRIME for one in total.totals[:-1]], np.float64)
        logits = self._public.learner.predict(self._final, rows.inputs)
        seen = counts.reshape(2, -1), histogram_cells(logits, rows.targets)
        auc, interval = ranking.auc(histogram_guess.evidence([seen]), scored)
        leak = interval[0] > ranking.CHANCE
        yield Finding(
            role="The coordinator",
            seen="the summed histogram of the final model's scores",
            leak=leak,
            verdict="Tells the rows that were scored from others." if leak else FAILED,
            advice=advice.MASK if leak else "",
            baseline=0.5,
            rows=len(rows),
            auc=auc,
            auc_interval=interval,
        )

    def _rare_values(self) -> Iterator[Finding]:
        """The model file lists every value that the coordinator was told."""
        schema, holdings = self._public.schema, self._held.members.values()
        texts = [one.name for one in schema.columns if isinstance(one, Category)]
        first = next(iter(holdings)).train
        left_out = [*self._job.left_out, self._job.label or "", *(c.name for c in schema.columns)]
        texts += [name for name in first.without(left_out).names.values() if self._is_text(name)]
        draft = Schema(schema.task, [Category(name, []) for name in texts])
        having = Counter[tuple[int, str]]()
        rows = Counter[tuple[int, str]]()
        for holding in holdings:
            for column, spelling, count in categories.own_values(draft, holding):
                having[column, value_key(spelling)] += 1
                rows[column, value_key(spelling)] += count
        rare = {key for key in rows if having[key] < 2 or rows[key] < categories.MIN_VALUE_ROWS}
        rare = {key for key in rare if not self._job.data.declared(texts[key[0]])}
        if not rare:
            raise Moot("No text value is rare, or had by one party alone.")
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
        """Whether every member has the column, and some have text in it."""
        tables = [holding.train for holding in self._held.members.values()]
        everywhere = all(name_key(name) in rows.names for rows in tables)
        return everywhere and any(self._job.data.kind_of(name, rows) == "text" for rows in tables)

    def _pixels(self) -> tuple[float, float]:
        """The range of the images' format, which is taken to be common knowledge."""
        images = (holding.train.images for holding in self._held.members.values())
        ends = [brightness(np.array([one.min(), one.max()])) for one in images if one is not None]
        return self._job.data.ranges.get(PIXELS) or (
            float(np.min(ends, initial=0)),
            float(np.max(ends, initial=1)),
        )
