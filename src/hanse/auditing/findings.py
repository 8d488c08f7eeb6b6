"""The results of attacks, as `summary.json` holds them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

FAILED = "Not recovered by this attack."

Interval = tuple[float, float]
Shown = str | dict[str, str]
"""An input is shown as a PNG in base 64, or as a row's cells by column."""


class Exhibit(msgspec.Struct, frozen=True):
    """Shows an input beside an attacker's guess at it."""

    original: Shown
    guess: Shown
    error: float
    recovered: bool


class Finding(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Reports one attack on one part of a role's view. Each attack sets only its own figures."""

    role: str
    seen: str
    """This is the part of the role's view that was attacked."""
    leak: bool
    verdict: str
    baseline: float
    """This is the error, AUC, accuracy or rank that an attacker would get without that view."""
    advice: str

    error: float | None = None
    errors: list[float] = []
    recovered: int | None = None
    rows: int | None = None
    linked_to_party: bool | None = None
    labels_right: float | None = None
    correlation: float | None = None
    exhibits: list[Exhibit] = []

    auc: float | None = None
    auc_interval: Interval | None = None
    auc_allowed: float | None = None
    tpr: float | None = None
    tpr_interval: Interval | None = None
    tpr_allowed: float | None = None

    accuracy: float | None = None
    of: str | None = None
    """This says what the accuracy counts, if not labels or bins."""
    columns: dict[str, tuple[float, float]] = {}
    """This gives each column's accuracy and its baseline."""

    rank: int | None = None

    @property
    def severity(self) -> tuple[bool, bool, float]:
        """Return a key that sorts findings from the mildest to the worst."""
        success = self.auc or self.accuracy or -(self.error or self.rank or 0)
        return self.leak, bool(self.linked_to_party), success


@dataclass
class NotApplicable(Exception):
    """The attack has nothing to work on in this job."""

    reason: str


Attack = Callable[[], Iterator[Finding]]


class Case(Protocol):
    """Collects the views of one job's roles, and holds the truth that attacks are scored by."""

    def see(self, party: str, source: str, thing: object) -> None:
        """Pass what a party has seen to that party's view alone. This is the run's `Witness`."""

    def attacks(self, run: Path) -> Mapping[str, Attack]:
        """Return the attacks by name, once the job has been played in the folder `run`."""
