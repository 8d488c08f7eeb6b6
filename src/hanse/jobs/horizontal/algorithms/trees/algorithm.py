"""Boosted trees as an `Algorithm`: what they refuse, and why."""

from collections.abc import Iterator
from operator import attrgetter

from hanse.aggregation.protections import Clear, Masked
from hanse.core.compatibility import Property
from hanse.core.errors import InputError
from hanse.jobs.horizontal.algorithm import Algorithm, AlgorithmDisclosure, Participants, Roles
from hanse.jobs.horizontal.algorithms.trees import NEEDS_TEST_ROWS, disclosure, report
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import model_checks
from hanse.jobs.same_columns.loading import JobData
from hanse.kind import Inputs
from hanse.models.catalogue import JointTrees
from hanse.training.settings import Training

_NO_UPDATES = "trees have no weights and no updates"
_ALL_MEMBERS = "every sum needs every member, or two sums would show one by difference"
REFUSED = {
    "[privacy]": "their splits and leaves have no noise, so no budget would hold",
    "[training]": "they have no rounds of local training, and take their keys under [model]",
    "[strategy]": _NO_UPDATES,
    "[personal]": _NO_UPDATES,
    "[compression]": _NO_UPDATES,
    "[weak]": _NO_UPDATES,
    "[defence]": _NO_UPDATES,
    "[incentives]": _NO_UPDATES,
    "simulate.attack": _NO_UPDATES,
    "simulate.dropout": _ALL_MEMBERS,
    "simulate.slow": _ALL_MEMBERS,
    "model.local_trees": "no party has columns of its own",
}
"""Trees go with none of these settings, each for its reason."""

_KEPT = Property.LOCAL_TRAINING, Property.LABELS, Property.CLASSES, Property.READABLE_MODEL


class BoostedTrees(Algorithm, frozen=True, tag="trees"):
    """Its settings are the job's `[model]`."""

    events = report.EVENTS
    sections = report.SECTIONS
    rules_out = tuple(one for one in Property if one not in _KEPT)

    def refusals(self, job: Horizontal) -> Iterator[str]:
        if not isinstance(job.model, JointTrees):
            yield 'Boosted trees need [model] with kind = "trees".'
            return
        yield from job.model.refusals(job.data.task)
        if not isinstance(job.protection, Masked | Clear):
            yield (
                f"Trees cannot run under {job.protection.kind}. Remove protection.kind, or set it "
                'to "shares", "masked" or "none".'
            )
        for name, reason in REFUSED.items():
            if _is_set(job, name):
                yield (
                    f"{name} does not go with trees: {reason}. Remove it, or choose another "
                    "model.kind."
                )

    def check(self, job: Horizontal, inputs: Inputs, participants: Participants) -> None:
        assert isinstance(job.model, JointTrees)
        model_checks.check_before_reading(job, inputs)
        # A party's local file may give it test rows, which only its own machine knows of.
        may_have_test_rows = participants.has_shared_test or participants.testers or job.parties
        if job.model.early_stopping and not may_have_test_rows:
            raise InputError(NEEDS_TEST_ROWS)

    def disclose(self, job: Horizontal, participants: Participants) -> AlgorithmDisclosure:
        assert isinstance(job.model, JointTrees)
        return disclosure.disclose(job, job.model, participants)

    def roles(self, job: Horizontal, inputs: Inputs, data: JobData) -> Roles:
        from hanse.jobs.horizontal.algorithms.trees.roles import TreeRoles

        return TreeRoles(job, data)


def _is_set(job: Horizontal, name: str) -> bool:
    value = attrgetter(name.strip("[]"))(job)
    return bool(value) and value != Training()
