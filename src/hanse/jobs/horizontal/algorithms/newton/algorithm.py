"""Newton's method as an `Algorithm`: when it applies, what it shows, and how its roles begin."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from hanse import tasks
from hanse.core.errors import InputError
from hanse.data.schema import Category, Schema
from hanse.disclosure import Fact
from hanse.events import Disclosed
from hanse.jobs.horizontal import disclosure, final_score
from hanse.jobs.horizontal.algorithm import Algorithm, AlgorithmDisclosure, Participants, Roles
from hanse.jobs.horizontal.algorithms.fedavg import checkpoint
from hanse.jobs.horizontal.algorithms.fedavg.algorithm import FederatedAveraging
from hanse.jobs.horizontal.algorithms.fedavg.messages import Begin
from hanse.jobs.horizontal.algorithms.newton import coordinator as leading
from hanse.jobs.horizontal.algorithms.newton import protocol, report
from hanse.jobs.horizontal.algorithms.newton.member import Member
from hanse.jobs.horizontal.coordinator import CoordinatorContext
from hanse.jobs.horizontal.member import Greeting, MemberContext, MemberSide
from hanse.jobs.horizontal.settings import Horizontal
from hanse.jobs.same_columns import comparison, model_checks
from hanse.jobs.same_columns.loading import JobData
from hanse.kind import Emit, Inputs
from hanse.models.catalogue import Linear
from hanse.preparation import labels
from hanse.training.exact import design
from hanse.training.learner_pool import LearnerPool


class Newton(Algorithm, frozen=True, tag="newton"):
    """Its settings are those of `[model]`. Whatever only SGD honours is refused by name."""

    events = (*report.EVENTS, Disclosed)
    sections = report.SECTIONS
    rules_out = ()

    def refusals(self, job: Horizontal) -> Iterator[str]:
        if not isinstance(job.model, Linear):
            yield 'Newton\'s method needs a [model] with kind = "linear".'
            return
        needed_by = job.newton_needed_by or 'algorithm.kind = "newton"'
        if job.model.solver == "sgd":
            yield f'{needed_by} needs Newton\'s method. Remove model.solver = "sgd".'
        for setting in job.only_for_sgd():
            why = "opens exact sums" if setting == "[privacy]" else "takes all rows in each step"
            yield (
                f"{setting} is for SGD, and {needed_by} needs Newton's method, which {why}. "
                "Remove one of them."
            )

    def check(self, job: Horizontal, inputs: Inputs, participants: Participants) -> None:
        model_checks.check_before_reading(job, inputs)

    def disclose(self, job: Horizontal, participants: Participants) -> AlgorithmDisclosure:
        task = tasks.labelled(job.data.task)
        fewest = protocol.rows_per_coefficient(job)
        sums = [
            "the rows in each level and class",
            "each step's loss, gradient and Hessian, and one sum for robust errors",
        ]
        messages = ["CountOutline", "Terms", "Evaluate", "MultiplyScores", "Fitted", "Concluded"]
        coordinator_learns = []
        if not participants.has_shared_test:
            sums.append(f"the final model's {task.score_words}")
            messages.append("Score")
            if final_score.pads_scores(job):
                sums[-1] += " and AUC"
                messages += "Offers", "PadKey"
                coordinator_learns.append(Fact("Sealed keys.", ("Offer", "SealedKeys")))
        limits = [
            "A Hessian holds the sum of each product of two columns, so it says more of the rows "
            f"than the model does. Each coefficient needs {fewest:g} rows.",
            "Each step gives new equations in the same rows, which can be solved for the rows of a "
            f"rare level. So a term needs {protocol.fewest_in_a_term(job)} people. A few who stand "
            "out only by a mix of columns are not caught.",
            "A coordinator that has a list of people with their rows, in which are all who were "
            "trained on, can solve the sums for who those are, unless the rows far outnumber the "
            "sums' entries.",
        ]
        if job.data.time:
            limits.append("If only one party has events, the sums are that party's own.")
        if not job.newton_needed_by:
            limits.append(
                f"Images, or over {design.MOST_COEFFICIENTS:,} coefficients, are trained by SGD "
                "instead. Set model.solver to choose."
            )
        warnings = []
        if fewest < design.ROWS_PER_COEFFICIENT:
            warnings.append("With so few rows a coefficient, the sums can spell out whole rows.")
        if unused := job.training.step_keys():
            warnings.append(f"Newton's method has no use for {', '.join(unused)}.")
        return AlgorithmDisclosure(
            purpose=f"fit one exact {task.linear_model_words}, by Newton's method",
            sums=sums,
            member_learns=[Fact("Each step's coefficients, and the final table.", tuple(messages))],
            coordinator_learns=coordinator_learns,
            limits=limits,
            warnings=warnings,
            needs_all_members=True,
        )

    def roles(self, job: Horizontal, inputs: Inputs, data: JobData) -> Roles:
        return _Roles(job, inputs, data)


class _Roles(Roles):
    """A model's size shows only once the columns are agreed. A large one then goes to FedAvg."""

    greeting = Greeting

    def __init__(self, job: Horizontal, inputs: Inputs, data: JobData) -> None:
        self._job = job
        self._inputs = inputs
        self._data = data
        learners = LearnerPool(job.seed, inputs.permit)
        self.compare = partial(comparison.compare, job=job, data=data, learners=learners)

    @cached_property
    def _by_sgd(self) -> Roles:
        return FederatedAveraging().roles(self._job, self._inputs, self._data)

    @property
    def greetings(self) -> tuple[type[Greeting], ...]:
        return (Greeting,) if self._job.newton_needed_by else (Greeting, Begin)

    def lead(self, coordinator: CoordinatorContext) -> None:
        context = coordinator.context
        has_rounds = checkpoint.exists(context.folder)
        if has_rounds or not self._is_exact(schema := coordinator.agree()):
            self._disclose_sgd(context.emit)
            self._by_sgd.lead(coordinator)
            return
        if self._job.data.time and isinstance(schema.label, Category):
            labels.require_event(self._job.data, schema.label)
        coordinator.measure(schema)
        leading.lead(coordinator)

    def join(self, member: MemberContext, greeting: Any) -> MemberSide:
        if not isinstance(greeting, Begin):
            return Member(member)
        self._disclose_sgd(member.context.emit)
        return self._by_sgd.join(member, greeting)

    def _is_exact(self, schema: Schema) -> bool:
        if schema.image and self._job.newton_needed_by:
            raise InputError(f"{self._job.newton_needed_by} is for tables, and these are images.")
        return bool(self._job.newton_needed_by) or design.fits(schema)

    def _disclose_sgd(self, emit: Emit) -> None:
        job, data = self._job, self._data
        members = sorted(job.trainers or data.members)
        testers = len(members) if any(own.test for own in data.members.values()) else 0
        participants = Participants(members, testers, bool(data.shared_test))
        emit(Disclosed(disclosure.disclose(job, FederatedAveraging(), participants)))
