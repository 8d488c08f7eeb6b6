"""The keys of a vote."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from hanse.aggregation.protections import Clear
from hanse.core.errors import InputError, suggestion
from hanse.core.settings import COORDINATOR, Count, Settings
from hanse.core.words import name_key
from hanse.data.rows import Rows
from hanse.data.sheet import Reading
from hanse.jobs.horizontal.settings import Coordinator, Horizontal, Simulate
from hanse.kind import Job, Party
from hanse.models.catalogue import Classic, Linear
from hanse.net.settings import Contact
from hanse.preparation.settings import Data
from hanse.privacy.settings import PrivacyBudget
from hanse.training.standalone import StandaloneSettings


class Roles(Settings, frozen=True):
    asker: str = COORDINATOR
    talliers: tuple[str, str] | None = None
    weights: dict[str, Annotated[int, msgspec.Meta(ge=0, le=1000)]] = {}
    min_voters: Annotated[int, msgspec.Meta(ge=2)] | None = None


class Privacy(PrivacyBudget, frozen=True):
    answers: Count = 100


class Charter(msgspec.Struct, frozen=True):
    """Who does what in a vote. It is stored, for later queries."""

    asker: str
    others: list[str]
    talliers: tuple[str, str]
    weights: dict[str, int]
    """Of those who vote."""
    fewest: int
    privacy: Privacy | None
    reading: Reading
    unsent: list[str]
    texts: list[str]
    """Columns that the job calls categories, though they may look like numbers."""


class Vote(Job, frozen=True, tag="vote"):
    data: Data = msgspec.field(default_factory=Data)
    parties: dict[str, Party] = {}
    coordinator: Coordinator = Coordinator()
    simulate: Simulate = Simulate()
    model: Classic = Linear()
    training: StandaloneSettings = StandaloneSettings()
    vote: Roles = Roles()
    privacy: Privacy | None = None

    def __post_init__(self) -> None:
        if self.data.task not in ("binary", "multiclass"):
            raise InputError("A vote is among classes. Cut the label into some, for a start.")
        if self.data.test_fraction or self.simulate.slow or self.simulate.attack:
            raise InputError(
                "A vote takes no data.test_fraction, simulate.slow or simulate.attack."
            )
        if self.model != self.model.bare():
            raise InputError("In a vote each party trains afresh, or brings a model of its own.")
        if self.vote.asker != COORDINATOR and (
            self.coordinator != Coordinator() or not self.parties
        ):
            raise InputError("vote.asker is one of the [parties], in place of a [coordinator].")
        self.dealing()
        if self.parties:
            self.charter(sorted(self.parties))

    def contacts(self) -> dict[str, Contact]:
        everyone: dict[str, Contact] = {COORDINATOR: self.coordinator, **self.parties}
        return {self.vote.asker: everyone[self.vote.asker], **self.parties}

    def dealing(self) -> Horizontal:
        """A job whose parties have the same rows."""
        return Horizontal(
            seed=self.seed,
            data=self.data,
            parties=self.parties,
            simulate=self.simulate,
            model=self.model,
            protection=Clear(),
        )

    def charter(self, names: Sequence[str]) -> Charter:
        roles, asker = self.vote, self.vote.asker
        for name in {*roles.weights, *(roles.talliers or ()), *{asker} - {COORDINATOR}} - {*names}:
            raise InputError(f"[vote] names {name!r}, which is no party. {suggestion(name, names)}")
        others = [name for name in names if name != asker]
        talliers = roles.talliers or tuple(others[:2])
        if len(set(talliers).intersection(others)) != 2:
            raise InputError("vote.talliers must be two different parties, and not the asker.")
        weights = {name: weight for name in names if (weight := roles.weights.get(name, 1))}
        fewest = roles.min_voters or max(len(weights) // 2 + 1, 2)
        if fewest > len(weights):
            raise InputError(f"The vote needs {fewest} voters, and the job has {len(weights)}.")
        job = self.dealing()
        unsent = [*job.left_out, self.label]
        pair = talliers[0], talliers[1]
        data = job.reading(), unsent, [*self.data.categorical, *self.data.categories]
        return Charter(asker, others, pair, weights, fewest, self.privacy, *data)

    def is_scored(self, query: Rows) -> bool:
        """Say whether a query has labels to hold the answers against."""
        return name_key(self.label) in query.names and query.kind(self.label) != "empty"

    @property
    def label(self) -> str:
        return self.data.label or "label"
