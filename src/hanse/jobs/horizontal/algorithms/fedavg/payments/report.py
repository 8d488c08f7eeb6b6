"""The events and report sections of a job that pays its members."""

from dataclasses import replace
from typing import Any, ClassVar

from hanse.events import Event
from hanse.incentives.menu import Contract
from hanse.results import figures, shared
from hanse.results.figures import Summary
from hanse.results.sections import Section, read_template


class Offered(Event, frozen=True, tag="offered"):
    """A menu of contracts has been offered. Only the coordinator knows how many have signed."""

    speaker_only: ClassVar[bool] = True

    contracts: list[Contract]
    signers: int | None = None

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary["contracts"] = [contract.plain() for contract in self.contracts]
        if self.signers is not None:
            summary["signers"] = self.signers


class Earned(Event, frozen=True, tag="earned"):
    """A member has earned this much so far."""

    speaker_only: ClassVar[bool] = True

    pay: float

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary.setdefault("payments", {})[party] = self.pay

    def progress(self) -> str:
        return f"pay {figures.amount(self.pay)}"


class Barred(Event, frozen=True, tag="barred"):
    """A member has been shut out as a free rider, for what it `sends`."""

    party: str
    step: int
    sends: str

    def add_to(self, summary: Summary, party: str | None) -> None:
        summary.setdefault("free_riders", {})[self.party] = {"step": self.step, "sends": self.sends}


def _owed(summary: Summary) -> list[str]:
    said = shared.owed(summary)
    riders = list(summary.get("free_riders", ()))
    if riders and len(summary["payments"]) > 1:
        said += f" Shut out as free riders, and unpaid: {figures.first_few(riders)}."
    return [said]


def _free_riders(summary: Summary) -> dict[str, Any]:
    reasons = {
        name: f"shut out in round {rider['step']}, for {rider['sends']}"
        for name, rider in summary.get("free_riders", {}).items()
    }
    return {"flagged": reasons}


EVENTS = (Offered, Earned, Barred)
SECTIONS = (
    Section(
        key="contracts",
        charts=lambda summary: shared.charts_by_price(summary["contracts"]),
        template=read_template(__file__, "contracts.html"),
    ),
    shared.CONTRIBUTION,
    shared.SHAPLEY_VALUES,
    replace(shared.PAY, sentences=_owed, context=_free_riders),
)
