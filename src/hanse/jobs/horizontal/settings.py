"""The keys of a horizontal job."""

from collections.abc import Collection
from math import ceil
from typing import Annotated, Any, Literal

import msgspec

from hanse.aggregation import protections
from hanse.aggregation.protections import Ckks, Clear, Masked, Paillier, Threshold
from hanse.core.errors import InputError, listing
from hanse.core.settings import COORDINATOR, Count, Positive, Settings, Share, check_party_names
from hanse.data.sheet import Reading
from hanse.data.splits import ByColumn, Iid, Split
from hanse.incentives import money
from hanse.incentives.settings import Contracts, HorizontalContribution
from hanse.jobs.horizontal import mixes
from hanse.kind import Job, Party
from hanse.ledger.entries import NOTHING, PaymentBudget
from hanse.models.catalogue import Lora, Model
from hanse.models.optimizers import OptimizerName
from hanse.net.settings import Contact
from hanse.preparation.settings import Data, Unprotected
from hanse.privacy.noisy_sum import Where
from hanse.privacy.settings import PrivacyBudget
from hanse.protocols.secure_aggregation import mask_graph
from hanse.simulation.attacks import Attack
from hanse.tasks import LABELLED
from hanse.training.parts.compression import Quantise, TopK
from hanse.training.parts.defences import Defence
from hanse.training.parts.personal import Personal
from hanse.training.parts.slices import Weak
from hanse.training.parts.strategies import FedBuff, Scaffold, Strategy

MAX_PARTIES = 10_000
MAX_WORDS = 100_000


class Coordinator(Contact, frozen=True):
    test: str | None = None


class Slow(Settings, frozen=True):
    fraction: Share = 0.2
    factor: Positive = 10.0


class Simulate(Settings, frozen=True):
    data: str | None = None
    test: str | None = None
    parties: Annotated[int, msgspec.Meta(ge=1, le=MAX_PARTIES)] | None = None
    split: Split = Iid()
    dropout: Share = 0.0
    slow: Slow | None = None
    attack: Attack | None = None

    @property
    def deals(self) -> bool:
        return bool(self.data or self.parties or self.split != Iid())


class Training(Settings, frozen=True):
    rounds: Count = 50
    parties_per_round: Count | None = None
    spare_parties: Annotated[int, msgspec.Meta(ge=0)] = 0
    quorum: Count | None = None
    local_epochs: Count | None = None
    local_steps: Count | None = None
    batch_size: Count = 32
    optimizer: OptimizerName = "sgd"
    learning_rate: Positive | None = None
    learning_rate_decay: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    weight_decay: Share = 0.0
    tolerance: Share = 0.0
    patience: Count = 5
    evaluate_every: Count = 1

    def __post_init__(self) -> None:
        if self.local_epochs and self.local_steps:
            raise InputError("Set training.local_epochs or training.local_steps, not both.")


class Privacy(PrivacyBudget, frozen=True):
    unit: Literal["row", "party"] = "row"
    clip: Annotated[float, msgspec.Meta(ge=1e-9, le=1e9)] | Literal["adaptive"] | None = None
    noise: Where | None = None
    scales: Literal["noised", "exact"] = "noised"


class Text(Settings, frozen=True):
    column: str = "text"
    length: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 64
    vocabulary: str | None = None
    words: Annotated[int, msgspec.Meta(ge=1, le=MAX_WORDS)] = 4000
    min_parties: Annotated[int, msgspec.Meta(ge=2)] = 2


class Horizontal(Job, frozen=True, tag="horizontal"):
    data: Data = msgspec.field(default_factory=Data)
    text: Text | None = None
    parties: dict[str, Party] = {}
    coordinator: Coordinator = Coordinator()
    simulate: Simulate = Simulate()
    model: Model | None = None
    training: Training = Training()
    protection: Masked | Paillier | Threshold | Ckks | Clear = Masked()
    privacy: Privacy | None = None
    strategy: Strategy | None = None
    personal: Personal | None = None
    compression: Quantise | TopK | None = None
    defence: Defence | None = None
    weak: Weak | None = None
    incentives: Contracts | HorizontalContribution | None = None

    def __post_init__(self) -> None:
        check_party_names(self.parties)
        simulate = self.simulate
        if self.parties and simulate.deals:
            raise InputError(
                "A job names its [parties], or has [simulate] deal one data set out: not both."
            )
        if not (self.parties or simulate.parties or isinstance(simulate.split, ByColumn)):
            raise InputError(
                'The job has no parties. Add [parties.NAME] with data = "FILE" for each, '
                "or [simulate] with data and a number of parties."
            )
        if not self.model and self.training != Training():
            raise InputError('[training] needs a model. Add [model] with kind = "linear".')
        tests = {
            "coordinator.test": self.coordinator.test,
            "simulate.test": simulate.test,
            "a party's test": any(files.test for files in self.parties.values()),
            "data.test_fraction": self.data.test_fraction,
        }
        chosen = [key for key, value in tests.items() if value]
        if (self.coordinator.test or simulate.test) and len(chosen) > 1:
            raise InputError(f"Test rows come from {chosen[0]} or from {chosen[1]}: remove one.")
        if chosen and not self.model:
            raise InputError(f"Test rows need a model. Add [model], or remove {chosen[0]}.")
        if self.data.task == "next_word" and not self.text:
            msgspec.structs.force_setattr(self, "text", Text())
        if refusal := next(mixes.unsound(self), None):
            raise InputError(refusal)
        if self.contracts:
            one_step = msgspec.structs.replace(self.training, local_steps=1)
            msgspec.structs.force_setattr(self, "training", one_step)
        if count := len(self.parties) or simulate.parties:
            self.check_size(count)
        if self.parties:
            self.key_holder(self.parties)

    def contacts(self) -> dict[str, Contact]:
        return {COORDINATOR: self.coordinator, **self.parties}

    def derived_defaults(self) -> dict[str, Any]:
        derived: dict[str, Any] = {}
        parties = len(self.parties) or self.simulate.parties
        if self.protected and parties and not self.weak and not self._has_pairs(parties):
            plan = self.plan(*self.sum_sizes(parties))
            derived["protection.min_parties"] = plan.min_parties
            if isinstance(self.protection, Masked):
                derived["protection.colluders"] = plan.colluders
            if isinstance(self.protection, Threshold):
                derived["protection.threshold"] = plan.threshold
        if self.model and not self.training.local_steps:
            derived["training.local_epochs"] = self.training.local_epochs or 1
        if self.privacy:
            derived["privacy.noise"] = self.noise
        if self.group:
            derived["defence.group"] = self.group
        return derived

    def payment_budget(self) -> PaymentBudget:
        budget = (
            money.exact(given) if self.incentives and (given := self.incentives.budget) else NOTHING
        )
        step, run = (budget, NOTHING) if self.contracts else (NOTHING, budget)
        return PaymentBudget(step_budget=step, run_budget=run, forfeits=self.watches)

    def check_size(self, parties: int) -> None:
        if parties > MAX_PARTIES:
            raise InputError(f"The job has {parties:,} parties, and the limit is {MAX_PARTIES:,}.")
        if self.cohort(parties) > parties:
            raise InputError(
                f"training.parties_per_round is {self.cohort(parties)}, "
                f"but the job has {parties} parties."
            )
        if parties > (most := protections.MOST_PARTIES.get(kind := self.protection.kind, parties)):
            raise InputError(
                f"The job has {parties:,} parties, and under {kind} the limit is {most}."
            )
        if self.protected and self.cohort(parties) < 2:
            key = "training.parties_per_round" if parties > 1 else "the number of parties"
            raise InputError(
                f"A sum over one party cannot be hidden. Raise {key}, "
                'or set protection.kind = "none".'
            )
        if refusal := next(mixes.too_few(self, parties), None):
            raise InputError(refusal)
        try:
            for size in self.sum_sizes(parties) if self.protected else ():
                self.plan(size)
        except ValueError as error:
            raise InputError(f"protection.{error}") from None
        cohort, training = self.cohort(parties), self.training
        if cohort + training.spare_parties > parties:
            raise InputError(
                f"training.spare_parties come on top of the {cohort} in a round, but the job has "
                f"{parties} parties. Lower it, or training.parties_per_round."
            )
        if training.quorum and not self._fewest(cohort) <= training.quorum <= cohort:
            raise InputError(
                f"training.quorum must lie between {self._fewest(cohort)} (the fewest that "
                f"[protection] allows) and {cohort} (the parties in a round)."
            )

    def check_hidden(self, parties: int) -> None:
        """Refuse sums of two members, unless the job asks for them. A run's stored job may."""
        if self._has_pairs(parties):
            raise InputError(
                "A sum would be of two members, and each could work out the other's figures from "
                "it. Give every sum three or more, or accept that with protection.min_parties = 2."
            )

    def _has_pairs(self, parties: int) -> bool:
        """Whether a sum is planned for two members, where the job has not asked for that."""
        if isinstance(self.protection, Unprotected) or self.protection.min_parties:
            return False
        return not self.group and min(self.sum_sizes(parties)) < mask_graph.FEWEST

    def cohort(self, parties: int) -> int:
        """How many of so many parties a round is planned for."""
        return self.training.parties_per_round or parties

    def sum_sizes(self, parties: int) -> list[int]:
        """How many each of a round's sums is planned for: of the whole model, and of any slice."""
        if not self.weak:
            return [self.group or self.cohort(parties)]
        weak = len(set(self.weak.parties)) or round(self.weak.fraction * parties)
        narrow = round(self.cohort(parties) * weak / parties)
        return [self.cohort(parties) - narrow, narrow]

    def buffer(self, parties: int) -> int:
        """How many changes make a round of `fedbuff`. Under any other strategy, none."""
        if not isinstance(self.strategy, FedBuff):
            return 0
        return self.strategy.buffer or max(self.cohort(parties) // 2, 3 if self.defence else 1)

    @property
    def contracts(self) -> Contracts | None:
        return self.incentives if isinstance(self.incentives, Contracts) else None

    @property
    def watches(self) -> bool:
        """For free riders: by default, wherever members are paid and that can be done."""
        wanted = self.incentives and self.incentives.free_riders is not False
        return bool(wanted and not self.protected and not self.privacy)

    @property
    def apart(self) -> bool:
        """Whether the coordinator works with the single changes, where it gets them."""
        return bool(
            self.defence or self.watches or isinstance(self.incentives, HorizontalContribution)
        )

    @property
    def carries_over(self) -> bool:
        """Whether a member's next change depends on which of its last have counted."""
        return isinstance(self.strategy, Scaffold) or isinstance(self.compression, TopK)

    @property
    def group(self) -> int | None:
        """How many are summed for a defence to compare, if it cannot see each."""
        return (self.defence.group or 3) if self.defence and self.protected else None

    def quorum(self, cohort: int) -> int:
        """The fewest inputs that make a sum count. The key describes a round, as in `plan`."""
        chosen = self.training.quorum if cohort == self.cohort(cohort) else None
        return chosen or (self._fewest(cohort) if self.protected else cohort // 2 + 1)

    def _fewest(self, cohort: int) -> int:
        return cohort - self.plan(cohort).dropouts if self.protected else 1

    def plan(self, cohort: int) -> mask_graph.SumPlan:
        protection = self.protection
        assert not isinstance(protection, Unprotected)
        is_of_a_round = cohort <= (self.group or self.cohort(cohort))
        return protection.plan(cohort) if is_of_a_round else protection.wider_plan(cohort)

    def key_holder(self, members: Collection[str]) -> str:
        """Who makes the keys, where the protection has any."""
        chosen = self.protection.key_holder if isinstance(self.protection, Ckks) else None
        if chosen and chosen not in members:
            raise InputError(f"protection.key_holder must be one of {listing(members)}.")
        return chosen or min(members)

    def honest(self, cohort: int) -> int:
        """The fewest in a sum whose noise is secret. Even with no colluder, each knows its own."""
        return (plan := self.plan(cohort)).min_parties - max(plan.colluders, 1)

    def turns(self, parties: int) -> int:
        """The most rounds that one member is invited to, under `[privacy]`."""
        return ceil(self.training.rounds * self.cohort(parties) / parties)

    @property
    def protected(self) -> bool:
        return not isinstance(self.protection, Unprotected)

    @property
    def protected_by(self) -> str:
        return self.protection.kind

    @property
    def has_keys(self) -> bool:
        return isinstance(self.protection, Paillier | Ckks)

    @property
    def hides_model(self) -> bool:
        """From the coordinator, for good."""
        return isinstance(self.protection, Paillier)

    @property
    def shows_rounds(self) -> bool:
        """Whether the members tell their loss and scores as they go."""
        return not (self.privacy or self.contracts or isinstance(self.protection, Ckks))

    @property
    def noise(self) -> Where:
        """By default, the least that needs no trust beyond the job's protection."""
        assert self.privacy
        each_step = self.model and self.privacy.unit == "row"
        return self.privacy.noise or ("shared" if self.protected and not each_step else "local")

    @property
    def clip(self) -> float | None:
        """If it is fixed by the job."""
        return clip if isinstance(clip := self.privacy and self.privacy.clip, float) else None

    @property
    def noised_scales(self) -> bool:
        return bool(self.privacy and self.privacy.scales == "noised")

    @property
    def splits_each(self) -> bool:
        """Whether each row's side of a split must depend on no other row."""
        return bool(self.privacy and self.privacy.unit == "row" and self.data.split_by == "id")

    @property
    def label(self) -> str | None:
        """The column to learn. A job with no model has none: its label is a column like any."""
        return (self.data.label or "label") if self.model and self.data.task in LABELLED else None

    @property
    def agrees_words(self) -> bool:
        """Whether the members must find a vocabulary among themselves."""
        given = isinstance(self.model, Lora) or (self.model and self.model.start)
        return bool(self.text and not self.text.vocabulary and not given)

    @property
    def left_out(self) -> tuple[str, ...]:
        split = self.simulate.split
        return (
            (*self.data.ignore, split.column) if isinstance(split, ByColumn) else self.data.ignore
        )

    def reading(self) -> Reading:
        data, label = self.data, self.label or self.data.label
        text = self.text.column if self.text else None
        needs = tuple(name for name in (label, data.id, text) if name)
        return Reading(needs, data.columns, label, data.id, data.encoding, data.decimal, text)


def may_change(key: str, before: Any, after: Any) -> bool:
    free = "protection.range", "protection.min_parties", "training.quorum", "training.spare_parties"
    return key in free or (key == "training.rounds" and after > before)
