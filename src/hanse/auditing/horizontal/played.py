"""What the audits of horizontal jobs share, including membership inference, which suits any row."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from math import ceil, exp
from pathlib import Path

import msgspec
import numpy as np

from hanse.auditing import advice, ranking
from hanse.auditing.attacks.knowledge import ObservedUpdate, PublicKnowledge
from hanse.auditing.attacks.models import membership
from hanse.auditing.findings import FAILED, Finding, NotApplicable
from hanse.auditing.horizontal import views
from hanse.core import seeds, storage
from hanse.core.arrays import Array, Doubles, Integers
from hanse.data.schema import Examples
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import loading
from hanse.jobs.same_columns.local_training import optimizer_config
from hanse.kind import MODEL_FILE, Inputs
from hanse.models import building
from hanse.models.learner import Weights
from hanse.training import model_file, sgd
from hanse.training.parts.strategies import FedBuff

HELD_OUT = 0.25
"""If a job has no test rows, the audit holds back this share of each party's rows."""

OWN_MESSAGE = "one member's own message"
_SUM = "a round's sum"
ANYONE = "Anyone with the model"
_UNLIKE = "More than epsilon allows: most likely, the test rows are unlike the training rows."
TRIES = 2
"""A slow attack gives up after this many updates in which it has found nothing."""
# A membership test takes between these numbers of training rows, and of test rows.
_MIN_ASKED = 20
_MAX_ASKED = 2000
_MAX_SHADOW_STEPS = 1500  # This bounds the time that each shadow model takes.


def with_test_rows(job: Horizontal, inputs: Inputs) -> tuple[Horizontal, list[str]]:
    """Return the job with test rows held out if it has none, and notes for the report.

    Membership inference is scored against rows that the model has not seen, so there must be some.
    """
    held = loading.load(job, inputs)
    rows = sum(len(member.train) for member in held.members.values())
    tested = held.shared_test or any(member.test for member in held.members.values())
    if tested and not job.data.test_fraction:
        return job, [
            "If the test rows differ from the training rows, membership measures that too."
        ]
    if tested or rows * HELD_OUT < _MIN_ASKED:
        return job, []
    data = msgspec.structs.replace(job.data, test_fraction=HELD_OUT)
    note = "The job has no test rows, so the audit held a quarter of each party's rows back."
    return msgspec.structs.replace(job, data=data), [note]


def require_both_sides(training_rows: int, all_rows: int) -> None:
    """Refuse to tell training rows from test rows, if there are too few of either."""
    if min(training_rows, all_rows - training_rows) < _MIN_ASKED:
        raise NotApplicable(f"It takes {_MIN_ASKED} training rows, and as many test rows.")


def scored_rows_finding(seen: str, evidence: Doubles, is_scored: Array, way_out: str) -> Finding:
    """Report how well the coordinator's evidence picks out the rows that were scored."""
    auc, interval = ranking.auc(evidence, is_scored)
    leak = interval[0] > ranking.CHANCE
    return Finding(
        role="The coordinator",
        seen=seen,
        leak=leak,
        verdict="Tells the rows that were scored from others." if leak else FAILED,
        advice=way_out if leak else "",
        baseline=0.5,
        rows=len(is_scored),
        auc=auc,
        auc_interval=interval,
    )


class HorizontalCase:
    """Collects the views of a horizontal job, and holds the rows that attacks are scored by."""

    def __init__(self, job: Horizontal, inputs: Inputs) -> None:
        self._job = job
        self._permit = inputs.permit
        self._data = loading.load(job, inputs)
        sizes = {name: len(member.train) for name, member in self._data.members.items()}
        self._views = views.Views(job, sizes)
        self._offsets = dict(zip(sizes, accumulate([0, *sizes.values()]), strict=False))
        self._training_rows = sum(sizes.values())

    def see(self, party: str, source: str, thing: object) -> None:
        self._views.see(party, source, thing)

    def _open(self, run: Path, brightness: tuple[float, float] = (0, 1)) -> None:
        """Read the final model from the finished run, and prepare all rows as its inputs."""
        header, tensors = storage.read_tensors(
            run / min(self._offsets) / MODEL_FILE, model_file.Header
        )
        schema = header.preprocessing
        members = self._data.members.values()
        seed = seeds.derive(self._job.seed, "model")
        learner = building.build(
            header.model, model_file.problem(schema), seed, replace(self._permit, device="cpu")
        )
        self._public = PublicKnowledge(schema, learner, brightness)
        self._rounds = header.rounds
        self._final = learner.restore(tensors)
        tests = filter(None, [self._data.shared_test, *(member.test for member in members)])
        self._parts = list(map(schema.examples, [*(one.train for one in members), *tests]))

    @cached_property
    def _rows(self) -> Examples:
        """Return each member's training rows in turn, and then all test rows."""
        return Examples.joined(self._parts)

    def _updates(self) -> Iterator[tuple[str, str, Iterator[ObservedUpdate]]]:
        """Yield each role, what it sees, and the most exposed updates among those."""
        if self._job.weak:
            raise NotApplicable(
                "It takes updates of the whole model. Audit the job without [weak]."
            )
        usual = ceil(self._training_rows / len(self._offsets))
        collected = self._views
        for role, seen, kept in (
            ("The coordinator", OWN_MESSAGE, collected.messages),
            ("The coordinator", _SUM, collected.sums),
            ("A member", "the model's change over a round, less its own part", collected.changes),
        ):
            updates = (views.update(self._job, self._public, one, usual) for one in kept)
            yield role, seen, updates

    def _against_rebuilding(self, seen: str) -> str:
        return advice.against_rebuilding(self._job, seen == OWN_MESSAGE and len(self._offsets) > 1)

    def _row_indices(self, update: ObservedUpdate) -> Integers:
        """Return the indices in `_rows` of the rows that went into an update.

        Where privacy or a strategy draws the batches, all of a party's rows count.
        """
        job = self._job
        places = []
        secret = job.privacy and job.privacy.unit == "row"
        drawn = job.strategy and (job.strategy.balance or isinstance(job.strategy, FedBuff))
        for party in update.parties:
            own = self._offsets[party] + np.arange(len(self._data.members[party].train))
            if not (secret or drawn):
                steps = job.training.steps_for(len(own))
                seed = optimizer_config(job, self._public.schema, update.step, party).seed
                batches = sgd.batch_indices(len(own), job.training.batch_size, steps, seed)
                own = own[np.unique(np.concatenate(list(batches)))]
            places.append(own)
        return np.concatenate(places)

    def _membership(self) -> Iterator[Finding]:
        require_both_sides(self._training_rows, len(self._rows))
        random = np.random.default_rng(0)
        sides = np.split(np.arange(len(self._rows)), [self._training_rows])
        asked = random.permutation(
            np.concatenate([random.permutation(s)[:_MAX_ASKED] for s in sides])
        )
        rows = Examples(self._rows.inputs[asked], self._rows.targets[asked])
        trained = asked < self._training_rows
        confidence = membership.by_loss(self._public, self._final, rows)
        yield self._membership_finding("the final model's loss", confidence, trained)
        left_out = membership.when_left_out(self._public, rows, self._shadow)
        seen = f"that loss and {membership.SHADOWS} shadow models"
        yield self._membership_finding(seen, membership.by_shadows(confidence, left_out), trained)

    def _shadow(self, rows: Examples) -> Weights:
        """Train a shadow model, with no noise, and as many passes over each row as the job made."""
        job = self._job
        everyone = len(self._data.members)
        learner = self._public.learner
        each = job.training.steps_for(ceil(self._training_rows / everyone))
        steps = self._rounds * job.round_size(everyone) * each * len(rows) / self._training_rows
        descent = optimizer_config(job, self._public.schema, 1, "")
        batches = sgd.batches(rows, job.training.batch_size, min(ceil(steps), _MAX_SHADOW_STEPS), 0)
        return learner.train(learner.initial(), batches, descent)[0]

    def _membership_finding(self, seen: str, scores: Doubles, trained: Array) -> Finding:
        """Report how well the scores pick out the training rows, and what the privacy budget
        allows."""
        auc, auc_interval = ranking.auc(scores, trained)
        tpr, tpr_interval = ranking.tpr(scores, trained)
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
        budget = self._job.privacy
        if not budget:
            return finding
        odds = exp(min(budget.epsilon, 100))  # The cap only prevents an overflow.
        auc_allowed = min(odds / (1 + odds) + budget.delta, 1)
        tpr_allowed = min(odds * ranking.FALSE_POSITIVES + budget.delta, 1)
        if auc_interval[0] > auc_allowed or tpr_interval[0] > tpr_allowed:
            finding = msgspec.structs.replace(finding, verdict=_UNLIKE, advice=advice.LIKE_ROWS)
        return msgspec.structs.replace(finding, auc_allowed=auc_allowed, tpr_allowed=tpr_allowed)
