"""Training on privacy contracts, after Sun et al., "Pain-FL" (2021).

1. The coordinator designs a menu for a round's budget. It follows from the job alone.
2. It publishes that. Each member picks the contract that is worth most at its own price, or none.
3. In each round, some who have signed are sent the model.
4. Each takes the mean gradient of one secret batch, with every row's clipped.
5. It adds the noise that its contract says, and sends the step that this makes.
6. The coordinator averages those.
7. It enters each one's pay in the ledger, which `treasury` does.

Who learns what. The coordinator: each member's pick, and so between which prices its own lies.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, isclose, sqrt
from typing import Annotated

import msgspec
import numpy as np

from hanse.core import storage
from hanse.core.arrays import Floats
from hanse.core.settings import COORDINATOR, Count
from hanse.data.schema import Examples
from hanse.events import Spent, Warned
from hanse.incentives import menu
from hanse.incentives.menu import Contract
from hanse.incentives.settings import Contracts
from hanse.jobs.horizontal.algorithms.fedavg.payments.report import Offered
from hanse.jobs.horizontal.algorithms.fedavg.pipeline import RoundPipeline
from hanse.models.learner import Weights
from hanse.net.wire import Message
from hanse.privacy import accountant, noise
from hanse.privacy.account import Account, Plan
from hanse.privacy.accountant import Release
from hanse.protocols.secure_aggregation.sums import Summand, SumSpec
from hanse.training.global_model import Model
from hanse.training.parts import State

_FILE = "contract.json"
_HEAVIEST = 1000  # weights travel as whole numbers


class Menu(Message, frozen=True):
    contracts: list[Contract]


class Pick(Message, frozen=True):
    place: Annotated[int, msgspec.Meta(ge=0)] | None
    batch: Count = 1
    """Its rows in a step, if the coordinator is to tell its noise from a free rider's."""


class _Signed(storage.Stored, frozen=True, kw_only=True):
    contract: Contract


@dataclass
class Contracted(RoundPipeline):
    terms: Contracts
    price: float | None = None
    """A member's own, where it is not what the job supposes."""

    @cached_property
    def menu(self) -> list[Contract]:
        return self.terms.design(menu.groups(self._supposed.values()), self.job.seed)

    def menu_for(self, name: str) -> list[Contract]:
        price = self._supposed[name]
        return [one for one in self.menu if one.theta == price or not self.terms.assigns]

    def order(self, model: Model, step: int) -> SumSpec:
        cohort, size = self.lineup.cohort(), self.learner.sizes()[0]
        return SumSpec(f"round {step}", cohort, cohort * self._weight(self.menu[0]), size)

    @cached_property
    def _supposed(self) -> dict[str, float]:
        return self.terms.supposed(self.lineup.members, self.job.seed)

    @property
    def _buffers(self) -> int:
        return 0

    def _weight(self, contract: Contract) -> int:
        by_rho = self.terms.weights == "rho"
        return ceil(_HEAVIEST * min(contract.rho / self.menu[0].rho, 1)) if by_rho else 1

    # A member's side.

    @cached_property
    def contract(self) -> Contract | None:
        """Once signed, it holds for the run: a release that a resume repeats is on its terms."""
        signed = storage.read_record(self.site.folder / _FILE, _Signed)
        return signed.contract if signed else None

    def pick(self, published: Menu, rows: int) -> Pick:
        batch = min(rows, self.job.training.batch_size) if self.job.watches else 1
        name, contracts = self.site.identity.name, published.contracts
        agreed = self.menu_for(name)
        fair = len(contracts) == len(agreed) and all(map(_alike, contracts, agreed))
        self.site.channels[COORDINATOR].require(fair, "its menu is not the job's")
        self.site.emit(Offered(contracts))
        if self.contract:
            return Pick(
                contracts.index(self.contract) if self.contract in contracts else None, batch
            )
        if (place := menu.choose(contracts, self.price or self._supposed[name])) is not None:
            self.contract = contracts[place]
            storage.write_record(self.site.folder / _FILE, _Signed(contract=self.contract))
        elif self.price:
            self.site.emit(Warned(f"No contract pays the price of {name}, which stays out."))
        return Pick(place, batch)

    def change(
        self, model: Model, step: int, examples: Examples, memory: State
    ) -> tuple[Weights, float | None]:
        self.site.channels[COORDINATOR].require(self.contract, "it invited us with no contract")
        assert self.contract
        rho, clip = self.contract.rho, self.terms.clip
        descent = self._steered(self._descent(step), model, step, memory)

        def draw(_: Release) -> Floats:
            batch = noise.batch(len(examples), self.job.training.batch_size)
            rows, start = (examples.inputs[batch], examples.targets[batch]), model.weights
            gradient = self.learner.clipped(start, rows, clip) / len(batch)
            gradient += noise.gaussian(menu.deviation(rho, clip, len(batch)), len(gradient))
            gradient += descent.weight_decay * start.parameters
            gradient += 0 if descent.offset is None else descent.offset
            return (-descent.learning_rate * gradient).astype(np.float32)

        change = self._account.once("round", step, draw)
        self.site.emit(self.spent(step))
        return Weights(change, model.weights.buffers[:0]), None

    def summand(
        self, model: Model, step: int, change: Weights, rows: int, memory: State
    ) -> Summand:
        assert self.contract
        return Summand(self._weight(self.contract), change.parameters)

    def spent(self, step: int = 0) -> Spent:
        """On all that it has sent, whether that counted or not."""
        rho = self.contract.rho * self._account.made("round") if self.contract else 0
        return Spent(accountant.of_rho(rho, self.terms.delta), self.terms.delta, step)

    @cached_property
    def _account(self) -> Account:
        """With no end of its own: each release is paid for."""
        assert self.contract
        each = Release(1 / sqrt(2 * self.contract.rho), 10**9)
        return Account(
            self.site.folder, lambda: Plan(delta=self.terms.delta, releases={"round": each})
        )


def _alike(theirs: Contract, ours: Contract) -> bool:
    """Another machine may round otherwise."""
    pay = theirs.pay.is_finite() and abs(theirs.pay - ours.pay) <= ours.pay / 1000
    return pay and isclose(theirs.rho, ours.rho, rel_tol=1e-3)
