"""A whole horizontal job, which chooses its algorithm and answers the runtime."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hanse.aggregation.protections.base import SecureAggregation
from hanse.core.compatibility import Part
from hanse.core.settings import COORDINATOR
from hanse.incentives import money
from hanse.jobs.horizontal import checks
from hanse.jobs.horizontal.algorithm import Algorithm
from hanse.jobs.horizontal.algorithms.fedavg.algorithm import FederatedAveraging
from hanse.jobs.horizontal.algorithms.newton.algorithm import Newton
from hanse.jobs.horizontal.algorithms.statistics.algorithm import ColumnStatistics
from hanse.jobs.horizontal.algorithms.survival_curves.algorithm import KaplanMeier
from hanse.jobs.horizontal.algorithms.table_one.algorithm import TableOne
from hanse.jobs.horizontal.algorithms.trees.algorithm import BoostedTrees
from hanse.jobs.horizontal.registry import AnyAlgorithm
from hanse.jobs.horizontal.settings import Horizontal
from hanse.ledger.entries import NOTHING, PaymentBudget
from hanse.models.catalogue import JointTrees
from hanse.net.settings import Contact
from hanse.simulation.settings import MAX_PARTIES


class HorizontalJob(Horizontal, frozen=True, tag="horizontal"):
    """A whole horizontal job, which is checked against its algorithm when it is made."""

    algorithm: AnyAlgorithm | None = None

    @property
    def chosen_algorithm(self) -> Algorithm:
        """By default a job trains its `[model]`, and describes its columns if it has none."""
        if self.solver == "newton" and not self.algorithm:
            return Newton()
        if isinstance(self.model, JointTrees):
            return BoostedTrees()
        return self.algorithm or (FederatedAveraging() if self.model else self._description)

    @property
    def _description(self) -> Algorithm:
        if self.draws_survival_curves:
            return KaplanMeier()
        return TableOne() if self.statistics else ColumnStatistics()

    def refusals(self) -> Iterator[str]:
        yield from super().refusals()
        if self.algorithm and self.algorithm != self.chosen_algorithm:
            yield f"algorithm.kind {self.algorithm.kind!r} cannot grow trees. Remove [algorithm]."
        yield from checks.refusals(self)
        if self.newton_needed_by and not isinstance(self.chosen_algorithm, Newton):
            yield f"{self.newton_needed_by} needs Newton's method. Remove [algorithm]."
        yield from self.chosen_algorithm.refusals(self)

    def parts(self) -> Iterator[Part]:
        own, *keys = self.chosen_algorithm.parts()
        if not (self.algorithm or self.model):
            own = replace(own, name="a job that has no [model]", undo="add a [model]")
        yield own
        yield from keys
        yield from super().parts()
        yield from checks.parts(self)

    def check_size(self, parties: int) -> None:
        checks.check_round_fits(self, parties)
        super().check_size(parties)
        checks.check_parts_fit(self, parties)

    # These methods answer the runtime.

    @classmethod
    def with_default_kinds(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Trees run on shares, even if `[protection]` is there for its other keys."""
        model, protection = table.get("model"), table.get("protection", {})
        if (
            isinstance(model, dict)
            and model.get("kind") == "trees"
            and isinstance(protection, dict)
        ):
            return table | {"protection": {"kind": "shares"} | protection}
        return table

    def contacts(self) -> dict[str, Contact]:
        return {COORDINATOR: self.coordinator, **self.parties}

    def relies_on_attestation(self) -> bool:
        return self.protection.needs_enclave or super().relies_on_attestation()

    def derived_defaults(self) -> dict[str, Any]:
        derived: dict[str, Any] = {}
        protection, parties = self.protection, self.party_count
        has_one_plan = parties and not self.weak and not self.has_unasked_pairs(parties)
        if parties and has_one_plan and isinstance(protection, SecureAggregation):
            plan = self.sums.plan(*self.sum_sizes(parties))
            for key, value in protection.derived_defaults(plan).items():
                derived[f"protection.{key}"] = value
        takes_steps = self.model and self.solver != "newton" and not self.has_script
        if takes_steps and not self.training.local_steps:
            derived["training.local_epochs"] = self.training.local_epochs or 1
        if self.privacy:
            derived["privacy.noise"] = self.noise
        if self.group:
            derived["defence.group"] = self.group
        if self.test_only:
            derived["validation.test_only"] = self.test_only
        return derived

    def payment_budget(self) -> PaymentBudget:
        given = self.incentives and self.incentives.budget
        budget = money.exact(given) if given else NOTHING
        return PaymentBudget(
            step_budget=budget if self.contracts else NOTHING,
            run_budget=NOTHING if self.contracts else budget,
            forfeits=self.detects_free_riders,
        )

    @property
    def not_inline(self) -> str:
        """This says why the inline backend cannot play the job, and is empty if it can."""
        protection = self.protection
        reasons = {
            "trees are grown on shares": isinstance(self.model, JointTrees),
            f'protection.kind is "{protection.kind}"': not protection.plays_inline,
            "each member runs a script": self.has_script,
            "members sign for their pay under [incentives]": self.incentives,
            "it has folds, or parties that only test": self.has_stages,
            "nobody would catch a simulate.coordinator": self.simulate.coordinator,
            "it relies on attestation": self.relies_on_attestation(),
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def not_a_crowd(self, parties: int) -> str:
        has_rounds = self.can_have_rounds and self.solver != "newton"
        reasons = {
            self.not_inline: self.not_inline,
            "its parties are named": self.parties,
            'simulate.backend is "threads"': self.simulate.backend == "threads",
            "it trains no model of a label in rounds": not (has_rounds and self.task.has_label),
            "each member has a budget under [privacy]": self.privacy,
            "each member has a model under [personal]": self.personal,
            "it has [weak] members": self.weak,
            "it has simulate.attack": self.simulate.attack,
            "a round has more than that": self.round_size(parties) > MAX_PARTIES,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")


def may_change(key: str, before: Any, after: Any) -> bool:
    """Say whether a resumed run may change that key from the one value to the other."""
    free = "protection.range", "protection.min_parties", "training.quorum", "training.spare_parties"
    return key in free or (key in ("training.rounds", "model.trees") and _is_raised(before, after))


def _is_raised(before: int | None, after: int | None) -> bool:
    return bool(before and after and after > before)
