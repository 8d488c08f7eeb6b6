"""The attacks on a horizontal job: each is given one role's view, and scored against the rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain, zip_longest
from math import ceil, exp
from pathlib import Path

import msgspec
import numpy as np

from hanse import seeds, storage
from hanse.arrays import Array, Doubles, Floats, Integers
from hanse.auditing import advice, horizontal_views, ranking
from hanse.auditing.attacks import first_layer, inversion, membership
from hanse.auditing.attacks.knowledge import Public, Update
from hanse.auditing.findings import FAILED, Attack, Finding, Moot
from hanse.auditing.truth import Score, Truth
from hanse.common.settings import PIXELS
from hanse.data.schema import Examples, brightness
from hanse.horizontal import fedavg, holdings, model_file
from hanse.horizontal.settings import Horizontal
from hanse.kind import MODEL_FILE, Inputs
from hanse.models import catalogue
from hanse.models.learner import Weights
from hanse.settings import COORDINATOR

NAMES = "first_layer", "gradient_matching", "membership", "inversion"
HELD_OUT = 0.25

_OWN, _SUM = "one member's own message", "a round's sum"
_ANYONE = "Anyone with the model"
_EXHIBITS, _TRIES = 10, 2  # updates, after which a slow attack that finds nothing gives up
_FEWEST_ASKED, _MOST_ASKED = 20, 2000  # rows on each side of a membership test
_MOST_SHADOW_STEPS = 1500

Guess = Callable[[Update], tuple[Floats, Array | None]]


def prepared(job: Horizontal, inputs: Inputs) -> tuple[Horizontal, list[str]]:
    """Membership is told against rows that the model has not seen, so there must be some."""
    held = holdings.load(job, inputs)
    rows = sum(len(holding.train) for holding in held.members.values())
    tested = held.shared_test or any(holding.test for holding in held.members.values())
    if tested or rows * HELD_OUT < _FEWEST_ASKED:
        return job, []
    data = msgspec.structs.replace(job.data, test_fraction=HELD_OUT)
    note = "The job has no test rows, so the audit held a quarter of each party's rows back."
    return msgspec.structs.replace(job, data=data), [note]


class Case:
    def __init__(self, job: Horizontal, inputs: Inputs) -> None:
        self._job, self._permit, self._held = job, inputs.permit, holdings.load(job, inputs)
        self._coordinator, self._member = horizontal_views.Coordinator(), horizontal_views.Member()
        self._spy = horizontal_views.best_placed(job, list(self._held.members))
        sizes = [len(holding.train) for holding in self._held.members.values()]
        self._first = dict(zip(self._held.members, accumulate([0, *sizes]), strict=False))
        self._training = sum(sizes)

    def see(self, party: str, source: str, thing: object) -> None:
        if party == COORDINATOR:
            self._coordinator.see(source, thing)
        elif party == self._spy:
            self._member.see(source, thing)

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        header, tensors = storage.read_tensors(run / self._spy / MODEL_FILE, model_file.Header)
        schema, members = header.preprocessing, self._held.members.values()
        seed = seeds.derive(self._job.seed, "model")
        learner = catalogue.build(header.model, model_file.problem(schema), seed, self._permit)
        self._public, self._final = (
            Public(schema, learner, self._pixels()),
            learner.restore(tensors),
        )
        tests = filter(None, [self._held.shared_test, *(holding.test for holding in members)])
        self._parts = list(map(schema.examples, [*(one.train for one in members), *tests]))
        self._truth, self._rounds = Truth(self._public, self._parts), header.rounds
        attacks = self._first_layer, self._gradient_matching, self._membership, self._inversion
        return dict(zip(NAMES, attacks, strict=True))

    def _first_layer(self) -> Iterator[Finding]:
        if not (layer := first_layer.find(self._public)):
            raise Moot("The model's first layer is not a trained dense one with a bias.")
        return self._rebuild(lambda one: (first_layer.guess(self._public, layer, one), None))

    def _gradient_matching(self) -> Iterator[Finding]:
        if isinstance(self._job.model, catalogue.Linear):
            raise Moot("A linear model has only its first layer, which is read directly.")
        from hanse.auditing.attacks import gradient_matching

        return self._rebuild(lambda one: gradient_matching.guess(self._public, one), slow=True)

    def _rebuild(self, guess: Guess, slow: bool = False) -> Iterator[Finding]:
        for role, seen, updates in self._updates:
            scores, right, rows = list[Score](), [], set[int]()
            for update in updates:
                guesses, labels = guess(update)
                rows.update(places := self._places(update))
                scores.append(self._truth.score(guesses, places))
                if labels is not None and self._job.data.task != "regression":
                    right.append(_labels_right(labels, self._truth.targets[places]))
                if slow and len(scores) == _TRIES and not any(len(s.recovered) for s in scores):
                    break
            found = len({row for score in scores for row in score.recovered})
            in_turn = filter(None, chain(*zip_longest(*(score.exhibits for score in scores))))
            whose = _whose(seen, min(len(update.parties) for update in updates))
            yield Finding(
                role=role,
                seen=seen,
                leak=found > 0,
                verdict=f"Recovered {found:,} of {len(rows):,} rows, {whose}." if found else FAILED,
                advice=advice.against_rebuilding(self._job, seen == _OWN) if found else "",
                error=float(np.mean([score.error for score in scores])),
                baseline=float(np.mean([score.baseline for score in scores])),
                errors=[score.error for score in scores],
                recovered=found,
                rows=len(rows),
                linked_to_party=found > 0 and seen == _OWN,
                labels_right=float(np.mean(right)) if right else None,
                exhibits=list(in_turn)[:_EXHIBITS],
            )

    @cached_property
    def _updates(self) -> list[tuple[str, str, list[Update]]]:
        coordinator, everyone = self._coordinator, len(self._held.members)
        usual, others = ceil(self._training / everyone), []
        for seen, own in self._member.changes:
            summed = coordinator.summed.get(seen.step, [])
            rest, values = [name for name in summed if name != self._spy], seen.values
            if rest and self._spy in summed and len(own.vector):
                share = min(own.weight * everyone / (self._training * len(summed)), 0.999)
                values = (values - share * own.vector) / (1 - share)
            others += [replace(seen, parties=rest, values=values)] * bool(rest)
        views = [
            ("The coordinator", _OWN, coordinator.messages),
            ("The coordinator", _SUM, coordinator.sums * (everyone > 1)),
            ("A member", "the model's change over a round, less its own part", others),
        ]
        return [
            (role, seen, [horizontal_views.update(self._job, self._public, s, usual) for s in some])
            for role, seen, some in views
            if some
        ]

    def _places(self, update: Update) -> Integers:
        """Of the rows that went into it. Under row privacy that is a secret, so all count."""
        job, places = self._job, []
        for party in update.parties:
            own = self._first[party] + np.arange(len(self._held.members[party].train))
            if not (job.privacy and job.privacy.unit == "row"):
                steps = fedavg.local_steps(job.training, len(own))
                seed = fedavg.descent(job, self._public.schema, update.step, party).seed
                batches = fedavg.drawn(len(own), job.training.batch_size, steps, seed)
                own = own[np.unique(np.concatenate(list(batches)))]
            places.append(own)
        return np.concatenate(places)

    def _membership(self) -> Iterator[Finding]:
        if min(self._training, len(self._truth.rows) - self._training) < _FEWEST_ASKED:
            raise Moot(f"It takes {_FEWEST_ASKED} training rows, and as many test rows.")
        random = np.random.default_rng(0)
        sides = np.split(np.arange(len(self._truth.rows)), [self._training])
        asked = random.permutation(
            np.concatenate([random.permutation(s)[:_MOST_ASKED] for s in sides])
        )
        inputs = np.concatenate([part.inputs for part in self._parts])[asked]
        rows, trained = Examples(inputs, self._truth.targets[asked]), asked < self._training
        confidence = membership.by_loss(self._public, self._final, rows)
        yield self._told_apart("the final model's loss", confidence, trained)
        left_out = membership.when_left_out(self._public, rows, self._shadow)
        seen = f"that loss and {membership.SHADOWS} shadow models"
        yield self._told_apart(seen, membership.by_shadows(confidence, left_out), trained)

    def _shadow(self, rows: Examples) -> Weights:
        """It passes over each row as often as the job did, with no noise."""
        job, everyone, learner = self._job, len(self._held.members), self._public.learner
        each = fedavg.local_steps(job.training, ceil(self._training / everyone))
        steps = self._rounds * job.cohort(everyone) * each * len(rows) / self._training
        descent = fedavg.descent(job, self._public.schema, 1, "")
        batches = fedavg.batches(
            rows, job.training.batch_size, min(ceil(steps), _MOST_SHADOW_STEPS), 0
        )
        return learner.train(learner.initial(), batches, descent)[0]

    def _told_apart(self, seen: str, scores: Doubles, trained: Array) -> Finding:
        (auc, auc_interval), (tpr, tpr_interval) = (
            measure(scores, trained) for measure in (ranking.auc, ranking.tpr)
        )
        leak = auc_interval[0] > ranking.CHANCE or tpr_interval[0] > 2 * ranking.FALSE_POSITIVES
        finding = Finding(
            role=_ANYONE,
            seen=seen,
            leak=leak,
            verdict="Tells training rows from others." if leak else FAILED,
            advice=advice.against_memory(self._job) if leak else "",
            baseline=0.5,
            rows=len(scores),
            auc=auc,
            auc_interval=auc_interval,
            tpr=tpr,
            tpr_interval=tpr_interval,
        )
        if not (budget := self._job.privacy):
            return finding
        odds = exp(min(budget.epsilon, 100))
        most = odds / (1 + odds), odds * ranking.FALSE_POSITIVES
        auc, tpr = (min(one + budget.delta, 1) for one in most)
        return msgspec.structs.replace(finding, auc_allowed=auc, tpr_allowed=tpr)

    def _inversion(self) -> Iterator[Finding]:
        if self._job.data.task == "regression":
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
            role=_ANYONE,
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
                truth.exhibit(*pair, False) for pair in zip(means[:_EXHIBITS], scaled, strict=False)
            ],
        )

    def _pixels(self) -> tuple[float, float]:
        """The range of the images' format, which is taken to be common knowledge."""
        images = (holding.train.images for holding in self._held.members.values())
        ends = [brightness(np.array([one.min(), one.max()])) for one in images if one is not None]
        return self._job.data.ranges.get(PIXELS) or (
            float(np.min(ends, initial=0)),
            float(np.max(ends, initial=1)),
        )


def _whose(seen: str, parties: int) -> str:
    if seen == _OWN:
        return "and whose they are"
    return "though not whose they are" if parties > 1 else "which can be only one party's"


def _labels_right(guesses: Array, labels: Array) -> float:
    """The share of the guessed labels that the rows have, each row counting once."""
    classes = max(guesses.max(), labels.max()) + 1
    both = np.minimum(*(np.bincount(one, minlength=classes) for one in (guesses, labels)))
    return float(both.sum() / len(guesses))
