"""Training on privacy contracts, after Sun et al., "Pain-FL" (2021).

1. The coordinator designs a menu for a round's budget. It follows from the job alone.
2. It publishes that. Each member picks the contract that is worth most at its own price, or none.
3. In each round, some that have signed are sent the model.
4. Each takes the mean gradient of one secret batch, with every row's gradient clipped.
5. It adds the noise that its contract says, and sends the step that this makes.
6. The coordinator averages those.
7. It enters each one's pay in the ledger, which `accounts` does.

Who learns what. The coordinator learns each member's pick, and so between which prices its own is.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, isclose, sqrt
from typing import Annotated

import msgspec
import numpy as np

from hanse.core import storage
from hanse.core.arrays import Floats
from hanse.core.settings import COORDINATOR, Count
from hanse.events import Spent, Warned
from hanse.incentives import menu
from hanse.incentives.menu import Contract
from hanse.incentives.settings import Contracts
from hanse.jobs.horizontal.algorithms.fedavg.messages import round_name
from hanse.jobs.horizontal.algorithms.fedavg.payments.report import Offered
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.averaging import AveragingPipeline
from hanse.jobs.horizontal.algorithms.fedavg.pipelines.base import MemberRound
from hanse.jobs.horizontal.member import Handlers
from hanse.jobs.same_columns.local_training import Update
from hanse.models.learner import Weights
from hanse.net.wire import Message
from hanse.privacy import accountant, noise
from hanse.privacy.account import Account, Plan
from hanse.privacy.accountant import Release
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec
from hanse.training.global_model import Model

_FILE = "contract.json"
_HEAVIEST = 1000  # Weights travel as whole numbers, so they are thousandths of the largest rho.
_UNLIMITED = 10**9  # An account needs a number of releases, and each is paid for by itself.


class Menu(Message, frozen=True):
    contracts: list[Contract]


class Pick(Message, frozen=True):
    """A member's choice of a place on the menu, or of none."""

    place: Annotated[int, msgspec.Meta(ge=0)] | None
    batch: Count = 1
    """This is its rows in a step, if the coordinator is to tell its noise from a free rider's."""


class _Signed(storage.Stored, frozen=True, kw_only=True):
    contract: Contract


@dataclass
class ContractPipeline(AveragingPipeline):
    """The pipeline in which an update is one gradient step, with the noise of a contract."""

    terms: Contracts
    price: float | None = None
    """This is a member's own price, where it is not what the job supposes."""

    @cached_property
    def menu(self) -> list[Contract]:
        return self.terms.design(menu.groups(self._supposed_prices.values()), self.job.seed)

    def menu_for(self, name: str) -> list[Contract]:
        price = self._supposed_prices[name]
        return [one for one in self.menu if one.theta == price or not self.terms.assigns]

    def spec(self, model: Model, step: int) -> SumSpec:
        capacity = self.cohort * self._weight(self.menu[0])
        return SumSpec(round_name(step), self.cohort, capacity, self.learner.sizes()[0])

    @cached_property
    def _supposed_prices(self) -> dict[str, float]:
        return self.terms.supposed(self.sampler.members, self.job.seed)

    @property
    def _buffer_count(self) -> int:
        return 0

    def _weight(self, contract: Contract) -> int:
        if self.terms.weights == "rho":
            return ceil(_HEAVIEST * min(contract.rho / self.menu[0].rho, 1))
        return 1

    # These methods are a member's side.

    def handlers(self, rows: int) -> Handlers:
        return {Menu: partial(self.pick, rows=rows)}

    @cached_property
    def contract(self) -> Contract | None:
        """Once signed, it holds for the run: a release that a resume repeats is on its terms."""
        signed = storage.read_record(self.context.folder / _FILE, _Signed)
        return signed.contract if signed else None

    def pick(self, published: Menu, rows: int) -> Pick:
        context, contracts = self.context, published.contracts
        name = context.identity.name
        agreed = self.menu_for(name)
        is_agreed = len(contracts) == len(agreed) and all(map(_alike, contracts, agreed))
        context.channels[COORDINATOR].require(is_agreed, "its menu is not the job's")
        context.emit(Offered(contracts))
        batch = min(rows, self.job.training.batch_size) if self.job.detects_free_riders else 1
        if self.contract:
            place = contracts.index(self.contract) if self.contract in contracts else None
            return Pick(place, batch)
        place = menu.choose(contracts, self.price or self._supposed_prices[name])
        if place is not None:
            self.contract = contracts[place]
            storage.write_record(context.folder / _FILE, _Signed(contract=self.contract))
        elif self.price:
            context.emit(Warned(f"No contract pays the price of {name}, which stays out."))
        return Pick(place, batch)

    def spent(self, step: int = 0) -> Spent:
        """Give the privacy spent on all that the member has sent, whether it counted or not."""
        rho = self.contract.rho * self._account.made("round") if self.contract else 0
        return Spent(accountant.of_rho(rho, self.terms.delta), self.terms.delta, step)

    def _update(self, turn: MemberRound) -> Update:
        self.context.channels[COORDINATOR].require(self.contract, "it invited us with no contract")
        assert self.contract
        rho = self.contract.rho
        clip = self.terms.clip
        start = turn.model.weights
        config = self.training.optimizer_at(turn.model, turn.step, turn.memory)

        def noisy_step(release: Release) -> Floats:
            rows = noise.batch(len(turn.examples), self.job.training.batch_size)
            gradient = self.learner.clipped(start, turn.examples.batch(rows), clip) / len(rows)
            gradient += noise.gaussian(menu.deviation(rho, clip, len(rows)), len(gradient))
            gradient += config.weight_decay * start.parameters
            if config.offset is not None:
                gradient += config.offset
            return (-config.learning_rate * gradient).astype(np.float32)

        moved = self._account.once("round", turn.step, noisy_step)
        self.context.emit(self.spent(turn.step))
        return Update(Weights(moved, start.buffers[:0]), loss=None)

    def _encoded(self, update: Weights, turn: MemberRound) -> Summand:
        assert self.contract
        return Summand(self._weight(self.contract), update.parameters)

    @cached_property
    def _account(self) -> Account:
        assert self.contract
        each = Release(1 / sqrt(2 * self.contract.rho), _UNLIMITED)
        plan = Plan(delta=self.terms.delta, releases={"round": each})
        return Account(self.context.folder, lambda: plan)


def _alike(theirs: Contract, ours: Contract) -> bool:
    """Say whether two contracts are the same, but for another machine's rounding."""
    pays_alike = theirs.pay.is_finite() and abs(theirs.pay - ours.pay) <= ours.pay / 1000
    return pays_alike and isclose(theirs.rho, ours.rho, rel_tol=1e-3)
