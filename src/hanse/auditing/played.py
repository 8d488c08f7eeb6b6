"""A horizontal job as an audit has played it, and the attack that suits any kind of row."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from math import ceil, exp
from pathlib import Path

import msgspec
import numpy as np

from hanse.auditing import advice, horizontal_views, ranking
from hanse.auditing.attacks import membership
from hanse.auditing.attacks.knowledge import Public, Update
from hanse.auditing.findings import FAILED, Finding, Moot
from hanse.core import seeds, storage
from hanse.core.arrays import Array, Doubles, Integers
from hanse.data.schema import Examples
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import loading
from hanse.kind import MODEL_FILE, Inputs
from hanse.models import building
from hanse.models.learner import Weights
from hanse.training import global_model, model_file, sgd
from hanse.training.parts.strategies import FedBuff

HELD_OUT = 0.25

OWN, _SUM = "one member's own message", "a round's sum"
ANYONE = "Anyone with the model"
_UNLIKE = "More than epsilon allows: most likely, the test rows are unlike the training rows."
TRIES = 2  # updates, after which a slow attack that finds nothing gives up
FEWEST_ASKED, _MOST_ASKED = 20, 2000  # rows on each side of a membership test
_MOST_SHADOW_STEPS = 1500


def with_test_rows(job: Horizontal, inputs: Inputs) -> tuple[Horizontal, list[str]]:
    """Membership is told against rows that the model has not seen, so there must be some."""
    held = loading.load(job, inputs)
    rows = sum(len(holding.train) for holding in held.members.values())
    tested = held.shared_test or any(holding.test for holding in held.members.values())
    if tested and not job.data.test_fraction:
        return job, [
            "If the test rows differ from the training rows, membership measures that too."
        ]
    if tested or rows * HELD_OUT < FEWEST_ASKED:
        return job, []
    data = msgspec.structs.replace(job.data, test_fraction=HELD_OUT)
    note = "The job has no test rows, so the audit held a quarter of each party's rows back."
    return msgspec.structs.replace(job, data=data), [note]


class Played:
    def __init__(self, job: Horizontal, inputs: Inputs) -> None:
        self._job, self._permit, self._held = job, inputs.permit, loading.load(job, inputs)
        sizes = {name: len(holding.train) for name, holding in self._held.members.items()}
        self._views = horizontal_views.Views(job, sizes)
        self._first = dict(zip(sizes, accumulate([0, *sizes.values()]), strict=False))
        self._training = sum(sizes.values())

    def see(self, party: str, source: str, thing: object) -> None:
        self._views.see(party, source, thing)

    def _open(self, run: Path, brightness: tuple[float, float] = (0, 1)) -> None:
        header, tensors = storage.read_tensors(
            run / min(self._first) / MODEL_FILE, model_file.Header
        )
        schema, members = header.preprocessing, self._held.members.values()
        seed = seeds.derive(self._job.seed, "model")
        learner = building.build(
            header.model, model_file.problem(schema), seed, replace(self._permit, device="cpu")
        )
        self._public, self._rounds = Public(schema, learner, brightness), header.rounds
        self._final = learner.restore(tensors)
        tests = filter(None, [self._held.shared_test, *(holding.test for holding in members)])
        self._parts = list(map(schema.examples, [*(one.train for one in members), *tests]))

    @cached_property
    def _rows(self) -> Examples:
        """Each member's training rows in turn, and then all test rows."""
        return Examples.joined(self._parts)

    def _updates(self) -> Iterator[tuple[str, str, Iterator[Update]]]:
        """Each role, what it sees, and the weakest few of those."""
        if self._job.weak:
            raise Moot("It takes updates of the whole model. Audit the job without [weak].")
        usual, views = ceil(self._training / len(self._first)), self._views
        for role, seen, kept in (
            ("The coordinator", OWN, views.messages),
            ("The coordinator", _SUM, views.sums),
            ("A member", "the model's change over a round, less its own part", views.changes),
        ):
            yield (
                role,
                seen,
                (horizontal_views.update(self._job, self._public, one, usual) for one in kept),
            )

    def _against_rebuilding(self, seen: str) -> str:
        return advice.against_rebuilding(self._job, seen == OWN and len(self._first) > 1)

    def _places(self, update: Update) -> Integers:
        """Of the rows that went into it. Where privacy or a strategy draws them, all count."""
        job, places = self._job, []
        secret = job.privacy and job.privacy.unit == "row"
        drawn = job.strategy and (job.strategy.balance or isinstance(job.strategy, FedBuff))
        for party in update.parties:
            own = self._first[party] + np.arange(len(self._held.members[party].train))
            if not (secret or drawn):
                steps = global_model.local_steps(job.training, len(own))
                seed = global_model.descent(job, self._public.schema, update.step, party).seed
                batches = sgd.batch_indices(len(own), job.training.batch_size, steps, seed)
                own = own[np.unique(np.concatenate(list(batches)))]
            places.append(own)
        return np.concatenate(places)

    def _membership(self) -> Iterator[Finding]:
        if min(self._training, len(self._rows) - self._training) < FEWEST_ASKED:
            raise Moot(f"It takes {FEWEST_ASKED} training rows, and as many test rows.")
        random = np.random.default_rng(0)
        sides = np.split(np.arange(len(self._rows)), [self._training])
        asked = random.permutation(
            np.concatenate([random.permutation(s)[:_MOST_ASKED] for s in sides])
        )
        rows = Examples(self._rows.inputs[asked], self._rows.targets[asked])
        trained = asked < self._training
        confidence = membership.by_loss(self._public, self._final, rows)
        yield self._told_apart("the final model's loss", confidence, trained)
        left_out = membership.when_left_out(self._public, rows, self._shadow)
        seen = f"that loss and {membership.SHADOWS} shadow models"
        yield self._told_apart(seen, membership.by_shadows(confidence, left_out), trained)

    def _shadow(self, rows: Examples) -> Weights:
        """It passes over each row as often as the job did, with no noise."""
        job, everyone, learner = self._job, len(self._held.members), self._public.learner
        each = global_model.local_steps(job.training, ceil(self._training / everyone))
        steps = self._rounds * job.cohort(everyone) * each * len(rows) / self._training
        descent = global_model.descent(job, self._public.schema, 1, "")
        batches = sgd.batches(
            rows, job.training.batch_size, min(ceil(steps), _MOST_SHADOW_STEPS), 0
        )
        return learner.train(learner.initial(), batches, descent)[0]

    def _told_apart(self, seen: str, scores: Doubles, trained: Array) -> Finding:
        (auc, auc_interval), (tpr, tpr_interval) = (
            measure(scores, trained) for measure in (ranking.auc, ranking.tpr)
        )
        leak = auc_interval[0] > ranking.CHANCE or tpr_interval[0] > 2 * ranking.FALSE_POSITIVES
        finding = Finding(
            role=ANYONE,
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
        if auc_interval[0] > auc or tpr_interval[0] > tpr:
            finding = msgspec.structs.replace(finding, verdict=_UNLIKE, advice=advice.LIKE_ROWS)
        return msgspec.structs.replace(finding, auc_allowed=auc, tpr_allowed=tpr)
