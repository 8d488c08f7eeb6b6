"""Federated averaging as an `Algorithm`: what it refuses, and what it shows to whom."""

from collections.abc import Iterator

from hanse.core.errors import InputError, suggestion
from hanse.core.settings import COORDINATOR
from hanse.disclosure import Disclosure
from hanse.incentives.settings import HorizontalContribution
from hanse.jobs.horizontal.algorithm import Algorithm, AlgorithmDisclosure, Participants, Roles
from hanse.jobs.horizontal.algorithms.fedavg import checks, disclosure, report
from hanse.jobs.horizontal.algorithms.fedavg.payments import disclosure as payments_disclosure
from hanse.jobs.horizontal.algorithms.fedavg.scripts import rules as script_rules
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import (
    model_checks,
)
from hanse.jobs.same_columns.loading import JobData
from hanse.kind import Inputs
from hanse.models.catalogue import Cnn, Mlp


class FederatedAveraging(Algorithm, frozen=True, tag="fedavg"):
    """Its settings are the job's `[model]` and `[training]`, and the tables of a round's parts."""

    events = report.EVENTS
    sections = report.SECTIONS
    rules_out = ()

    def refusals(self, job: Horizontal) -> Iterator[str]:
        model = job.model
        if not model:
            yield 'Federated averaging needs a model. Add [model] with kind = "linear".'
            return
        yield from checks.cheat_refusals(job, job.simulate.coordinator)
        if job.has_script:
            yield from script_rules.refusals(job)
            return
        if job.weak and not (isinstance(model, Cnn) or (isinstance(model, Mlp) and model.hidden)):
            yield "[weak] cuts hidden layers, so it needs model.kind 'mlp' or 'cnn'."
        if job.protection.encrypts_model:
            yield from checks.ckks_refusals(job)

    def check(self, job: Horizontal, inputs: Inputs, participants: Participants) -> None:
        assert job.model
        if job.has_script:
            return
        model_checks.check_before_reading(job, inputs)
        if job.model.layer_count:
            checks.check_personal_layers(job, job.model.layer_count)
        if job.weak and (strangers := sorted(set(job.weak.parties) - set(participants.members))):
            advice = suggestion(strangers[0], participants.members)
            raise InputError(f"weak.parties names {strangers[0]!r}. {advice}")
        if participants.has_shared_test:
            return
        # A party's local file may give it test rows, which only its own machine knows of.
        if isinstance(job.incentives, HorizontalContribution) and inputs.plays(COORDINATOR):
            raise InputError(
                "Contribution is measured on rows of the coordinator's. Set coordinator.test."
            )
        if job.contracts and not (participants.testers or inputs.party):
            raise InputError(checks.CONTRACTS_NEED_TEST_ROWS)

    def disclose(self, job: Horizontal, participants: Participants) -> AlgorithmDisclosure:
        return disclosure.disclose(job, participants)

    def amend(self, whole: Disclosure, job: Horizontal, participants: Participants) -> Disclosure:
        if job.has_script:
            return script_rules.amend(whole, job, len(participants.members))
        return (
            payments_disclosure.add(whole, job, participants.members) if job.incentives else whole
        )

    def roles(self, job: Horizontal, inputs: Inputs, data: JobData) -> Roles:
        from hanse.jobs.horizontal.algorithms.fedavg.roles import AveragingRoles

        return AveragingRoles(job, inputs, data)
