"""A whole vertical job, which answers the runtime and says how its parties' files are read."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Self

import msgspec

from hanse.core.errors import InputError, suggestion
from hanse.core.settings import (
    COORDINATOR,
)
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.reading import Reading, ReadingInPieces
from hanse.data.schema import Category, Number
from hanse.incentives import money
from hanse.jobs.vertical.settings import checks
from hanse.jobs.vertical.settings.keys import VerticalKeys
from hanse.jobs.vertical.settings.tables import (
    Twin,
)
from hanse.ledger.entries import PaymentBudget
from hanse.net.settings import Contact
from hanse.preparation import labels, target_encoding


class Vertical(VerticalKeys, frozen=True, tag="vertical"):
    """This is a whole vertical job, which is checked when it is made."""

    def __post_init__(self) -> None:
        checks.check(self)

    def refuse_on_shares(self) -> None:
        """Refuse a setting that has no meaning on shares.

        Parsing cannot do this, since a resumed run may yet take the protection that it began with.
        """
        refused = self.only_with_encryption()
        if self.on_shares and refused:
            setting, reason = next(iter(refused.items()))
            kind = "paillier" if setting == "protection.key_bits" else "lattice"
            raise InputError(
                f'{setting} does not apply under protection.kind = "shares", the default: '
                f'{reason}. Remove it, or set protection.kind = "{kind}", which shows each party '
                "more of the others' data."
            )

    def derived_defaults(self) -> dict[str, Any]:
        derived: dict[str, Any] = {"protection.keeper": self.keeper} if self.on_shares else {}
        if isinstance(self.protection, Twin):
            derived["protection.twin_of"] = self.protocol
        if self.validation_fraction:
            derived["data.validation_fraction"] = self.validation_fraction
        return derived

    def brings_rows_to_predict(self, party: str) -> bool:
        return party in self.parties

    def contacts(self) -> dict[str, Contact]:
        holders: dict[str, Contact] = {name: self.parties[name] for name in self.holders}
        return holders | ({COORDINATOR: self.coordinator} if self.coordinator else {})

    def tests_at(self, party: str) -> bool:
        return bool(self.model) and not self.data.holds_out

    def payment_budget(self) -> PaymentBudget:
        budget = self.incentives.budget if self.incentives else None
        return PaymentBudget(run_budget=money.exact(budget)) if budget else PaymentBudget()

    def predicting(self) -> Self:
        return msgspec.structs.replace(self, coordinator=None)

    def named_numbers(self) -> list[tuple[str, str]]:
        """List each column that a setting takes to hold numbers, with the setting."""
        tables = {
            "features.edges": self.features and self.features.edges,
            "features.special": self.features and self.features.special,
            "model.monotone": getattr(self.model, "monotone", None),
        }
        given = {setting: table for setting, table in tables.items() if isinstance(table, dict)}
        return [(setting, name) for setting, table in given.items() for name in table]

    def named_columns(self) -> list[tuple[str, str]]:
        return [*self.data.named_columns(), *self.named_numbers()]

    def check_named_columns(self, present: Collection[str]) -> None:
        """Refuse a setting that names a column which no party has."""
        self.data.check_named_columns(present)
        for setting, name in self.named_numbers():
            if name_key(name) not in map(name_key, present):
                advice = suggestion(name, present)
                raise InputError(f"{setting} names {name!r}, which no party has. {advice}")

    def declared_label(self) -> Number | Category | None:
        """Give the label if `data.categories` lists its classes, and refuse an impossible list."""
        if not (self.label and self.data.declared(self.label)):
            return None
        return labels.label(self.data, self.label, [])

    def most_categories(self, party: str) -> int:
        """Give the limit on a column's categories, which is higher where labels can encode them."""
        has_labels = self.label and party == self.label_holder
        return target_encoding.MOST_VALUES if has_labels else limits.CATEGORIES

    def reading(self, party: str) -> Reading:
        """Say how a party's files are read. Only matched rows are held whole."""
        return ReadingInPieces.of(self._reading(party))

    def _reading(self, party: str) -> Reading:
        """Only the label holder's files need the label."""
        data = self.data
        label = self.label if party == self.label_holder else None
        if label:
            beside = *data.beside_the_label, self.validation_settings.by
            return data.reading([*data.id_columns, label, *beside], label)
        return replace(data.reading(data.id_columns, None), weight=None, dates=data.dates or ())


def may_change(key: str, before: Any, after: Any) -> bool:
    """Let a resumed run train for longer, or to another tolerance."""
    if key in ("model.trees", "model.epochs"):
        return None not in (before, after) and bool(after > before)
    return key == "model.tolerance"
