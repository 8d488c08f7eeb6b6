"""The keys of a horizontal job, and what follows from them for its algorithm."""

import dataclasses
from typing import Self

import msgspec

from hanse import tasks
from hanse.aggregation.policy import SumPolicy
from hanse.aggregation.protections import AnyProtection, Masked
from hanse.aggregation.protections.base import SecureAggregation
from hanse.core.settings import Settings
from hanse.core.words import name_key
from hanse.data.reading import Reading, ReadingInPieces
from hanse.incentives.settings import Contracts, HorizontalContribution
from hanse.jobs.horizontal.validation.settings import JointValidation
from hanse.jobs.same_columns.settings import Coordinator, JointTraining, Text
from hanse.jobs.validation import forecasts
from hanse.models.catalogue import JointTrees, Linear, OnBase
from hanse.privacy.noisy_sum import Where
from hanse.protocols.secure_aggregation import mask_graph
from hanse.training.parts.compression import Quantise, TopK
from hanse.training.parts.defences import FEWEST_COMPARED
from hanse.training.parts.personal import AnyPersonalisation
from hanse.training.parts.slices import Weak
from hanse.training.parts.strategies import FedBuff

_DEFAULT_GROUP = mask_graph.FEWEST  # A group is as small as a secure sum may be by default.


class Grouping(Settings, frozen=True):
    """`[statistics]` divides the rows of a job with no model into groups, which it compares."""

    by: str


class Horizontal(JointTraining, frozen=True):
    """The keys that every algorithm reads. `job.HorizontalJob` adds the choice of one."""

    text: Text | None = None
    coordinator: Coordinator = Coordinator()
    protection: AnyProtection = Masked()
    personal: AnyPersonalisation | None = None
    compression: Quantise | TopK | None = None
    weak: Weak | None = None
    incentives: Contracts | HorizontalContribution | None = None
    statistics: Grouping | None = None
    validation: JointValidation | None = None

    def __post_init__(self) -> None:
        if self.has_script:
            data = msgspec.structs.replace(self.data, task="script")
            msgspec.structs.force_setattr(self, "data", data)
        if self.task.reads_text and not self.text:
            msgspec.structs.force_setattr(self, "text", Text())
        super().__post_init__()
        if self.contracts:
            one_step = msgspec.structs.replace(self.training, local_steps=1)
            msgspec.structs.force_setattr(self, "training", one_step)
        if self.parties:
            self.protection.dealer(self.trainers)
        if self.statistics:
            self._read_as_groups(self.statistics.by)

    def _read_as_groups(self, by: str) -> None:
        """Have a column read, and as categories even if its groups are written as numbers."""

        def including(names: tuple[str, ...]) -> tuple[str, ...]:
            return names if name_key(by) in map(name_key, names) else (*names, by)

        data = self.data
        is_label = name_key(by) == name_key(data.label or "")
        features = including(data.features) if data.features and not is_label else data.features
        changed = msgspec.structs.replace(
            data, categorical=including(data.categorical), features=features
        )
        msgspec.structs.force_setattr(self, "data", changed)

    def has_unasked_pairs(self, parties: int) -> bool:
        """Say whether a sum is planned for two members, though the job has not asked for that."""
        if not isinstance(self.protection, SecureAggregation) or self.protection.min_parties:
            return False
        return not self.group and min(self.sum_sizes(parties)) < mask_graph.FEWEST

    # These describe the job's sums.

    @property
    def sums(self) -> SumPolicy:
        measures_each = isinstance(self.incentives, HorizontalContribution)
        return SumPolicy(
            self.protection,
            self.training.parties_per_round,
            self.group,
            self.training.quorum,
            keeps_parts=bool(self.defence or self.detects_free_riders or measures_each),
        )

    def sum_sizes(self, parties: int) -> list[int]:
        """Give the cohort of a round's sum for the whole model, and then of any narrow one's."""
        members = self.round_size(parties)
        if not self.weak:
            return [self.group or members]
        narrow = round(members * self.weak.count(parties) / parties)
        return [members - narrow, narrow]

    def buffer_size(self, parties: int) -> int:
        """Give how many updates make a round of FedBuff, or zero under any other strategy."""
        if not isinstance(self.strategy, FedBuff):
            return 0
        least = max(FEWEST_COMPARED if self.defence else 1, self.protection.fewest_summands)
        return self.strategy.buffer or max(self.round_size(parties) // 2, least)

    def honest_members(self, cohort: int) -> int:
        return self.sums.honest_members(cohort)

    @property
    def group(self) -> int | None:
        return (self.defence.group or _DEFAULT_GROUP) if self.defence and self.protected else None

    @property
    def protected(self) -> bool:
        return self.protection.hides_inputs

    @property
    def protected_by(self) -> str:
        return self.protection.kind

    @property
    def hides_model(self) -> bool:
        return self.protection.hides_model

    @property
    def min_rows(self) -> int:
        return self.protection.min_rows

    @property
    def noise(self) -> Where:
        """By default, this is the least noise that needs no trust beyond the job's protection."""
        assert self.privacy
        at_each_step = self.model and self.privacy.unit == "row"
        return self.privacy.noise or ("shared" if self.protected and not at_each_step else "local")

    # These say what members can verify.

    @property
    def can_have_rounds(self) -> bool:
        """Whether the model is one that federated averaging can train."""
        has_trees = isinstance(self.model, JointTrees)
        return bool(self.model and not has_trees and not self.newton_needed_by)

    def unverifiable(self) -> list[str]:
        """Give the reasons why members cannot be shown the sums that would prove a model."""
        reasons = {
            "protection.verify is false": not self.protection.verifies,
            "under ckks nobody reads a round's sum": self.protection.encrypts_model,
            "the coordinator adds the noise": self.privacy and self.noise == "coordinator",
            "a [defence] compares sums of small groups, which members may not see": self.defence,
            "[weak] members are not sent the whole model": self.weak,
            "a sum's weight would show members each other's contracts": self.contracts,
        }
        return [reason for reason, holds in reasons.items() if holds]

    @property
    def verifies_rounds(self) -> bool:
        """Whether each model comes with the sum that it follows from."""
        return self.protection.verifies and not (self.hides_model or self.unverifiable())

    @property
    def verifies_first_model(self) -> bool:
        """Whether members hold the first model to the one that they build from the seed."""
        is_seeded = self.model and not (self.model.start or self.model.foreign or self.has_script)
        return bool(is_seeded and not self.unverifiable())

    @property
    def verifies_statistics(self) -> bool:
        """Noisy scales take several sums, and an earlier model brings scales of its own."""
        is_one_sum = not (self.has_script or (self.privacy and self.noised_scales))
        return self.protection.verifies and is_one_sum and not (self.model and self.model.start)

    # These choose how a linear model is fitted.

    @property
    def solver(self) -> str | None:
        """A linear model is exact, unless the job has a setting that only SGD honours."""
        if not isinstance(self.model, Linear):
            return None
        if self.newton_needed_by:
            return "newton"
        return self.model.solver or (
            "sgd" if self.only_for_sgd() or self.training.step_keys() else "newton"
        )

    @property
    def newton_needed_by(self) -> str | None:
        """This setting rules SGD out, if there is one."""
        if not isinstance(self.model, Linear):
            return None
        settings = {
            f'data.task = "{self.data.task}"': self.data.task in tasks.OBSERVED,
            'model.solver = "newton"': self.model.solver == "newton",
            'model.missing = "drop"': self.model.missing == "drop",
        }
        return next((setting for setting, is_set in settings.items() if is_set), None)

    def only_for_sgd(self) -> list[str]:
        """Name the settings that Newton's method could not honour."""
        protection, simulate = self.protection, self.simulate
        tables = "privacy", "strategy", "defence", "personal", "compression", "weak", "incentives"
        settings = {f"[{table}]": getattr(self, table) for table in tables}
        faults = "dropout", "slow", "attack", "coordinator"
        settings |= {f"simulate.{key}": getattr(simulate, key) for key in faults}
        settings["model.start"] = self.model and self.model.start
        is_encrypted = protection.hides_model or protection.encrypts_model
        settings[f'protection.kind = "{protection.kind}"'] = is_encrypted
        return [
            *(setting for setting, value in settings.items() if value),
            *self.training.round_keys(),
        ]

    @property
    def keeps_complete_cases(self) -> bool:
        return isinstance(self.model, Linear) and self.model.missing == "drop"

    # These say which columns the job reads.

    @property
    def draws_survival_curves(self) -> bool:
        return bool(self.data.time and not self.model)

    @property
    def label(self) -> str | None:
        return self.data.label if self.draws_survival_curves else super().label

    @property
    def left_out(self) -> tuple[str, ...]:
        """For survival curves the time is measured like any column, to lay out their grid."""
        measured = self.data.time if self.draws_survival_curves else None
        return tuple(name for name in super().left_out if name != measured)

    @property
    def only_columns(self) -> tuple[str, ...] | None:
        if not (self.data.time and self.draws_survival_curves):
            return None
        return (self.data.time, self.statistics.by) if self.statistics else (self.data.time,)

    def reading(self) -> Reading:
        reading = super().reading()
        by = [self.statistics.by] if self.statistics else []
        reading = dataclasses.replace(reading, needs=(*reading.needs, *by))
        # A data set that is dealt out is held whole, or each party would fetch all of each column.
        in_pieces = self.parties and (not self.model or self.solver == "newton")
        return ReadingInPieces.of(reading) if in_pieces else reading

    # These describe how the model is validated.

    @property
    def validation_settings(self) -> JointValidation:
        return self.validation or JointValidation()

    @property
    def test_only(self) -> list[str]:
        """By default they have `test` and no `data`, in a job that gives other parties `data`."""
        named = self.validation_settings.test_only
        if named is not None:
            return sorted(set(named))
        parties = self.parties.items()
        lacking = sorted(name for name, files in parties if files.test and not files.data)
        return lacking if lacking and any(files.data for _, files in parties) else []

    @property
    def has_stages(self) -> bool:
        """Whether anything is played before the algorithm, or after it."""
        return bool(self.validation_settings.folds or self.test_only)

    @property
    def leaves_parties_out(self) -> bool:
        return self.validation_settings.folds == "parties"

    @property
    def pools_folds(self) -> bool:
        """Whether there are curves of each row under the fold's model that did not see it."""
        settings = self.validation_settings
        return bool(settings.folds and settings.curves and forecasts.has_groups(self.task))

    def fold_count(self, members: int) -> int:
        folds = self.validation_settings.folds
        return members if folds == "parties" else folds or 0

    def of_a_fold(self) -> Self:
        """Give the job that one fold plays, which opens no curves."""
        validation = JointValidation(curves=False, test_only=tuple(self.test_only))
        return msgspec.structs.replace(self, validation=validation)

    def draws_curves(self, has_shared_test: bool) -> bool:
        """Say whether the final model gets curves. No noise would cover those of members' rows."""
        is_wanted = self.model and self.task.has_label and self.validation_settings.curves
        return bool(is_wanted and (has_shared_test or not self.privacy))

    # These describe the rest.

    @property
    def contracts(self) -> Contracts | None:
        return self.incentives if isinstance(self.incentives, Contracts) else None

    @property
    def detects_free_riders(self) -> bool:
        """By default the coordinator does, wherever members are paid and it can be done."""
        wanted = self.incentives and self.incentives.free_riders is not False
        return bool(wanted and not self.protected and not self.privacy)

    @property
    def shows_rounds(self) -> bool:
        """Whether the members tell their loss and scores as they go."""
        return not (self.privacy or self.contracts or self.protection.encrypts_model)

    @property
    def agrees_words(self) -> bool:
        """Whether the members must find a vocabulary among themselves."""
        model_has_one = isinstance(self.model, OnBase) or (self.model and self.model.start)
        return bool(self.text and not self.text.vocabulary and not model_has_one)

    @property
    def text_settings(self) -> Text | None:
        return self.text

    @property
    def shared_test_files(self) -> dict[str, str | None]:
        return {"coordinator.test": self.coordinator.test, **super().shared_test_files}
