"""The settings that a job of any kind has, and those with which it names a party."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR, Choice
from hanse.data.exports import DateOrder, Marks, ReadOptions
from hanse.ledger.entries import PaymentBudget
from hanse.net.settings import Contact, Timing


class Job(Choice, frozen=True, kw_only=True):
    """The settings that all parties agree on. Each kind of job adds its own."""

    format: Literal[1] = 1
    seed: int = 0
    network: Timing = Timing()

    @classmethod
    def with_default_kinds(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Give a job's table with each `kind` whose default depends on another table."""
        return table

    def contacts(self) -> Mapping[str, Contact]:
        """Give every party of the job. Without a `mesh`, the others talk only to the first."""
        raise NotImplementedError

    def mesh(self, parties: Sequence[str]) -> list[tuple[str, str]] | None:
        """Give the pairs of parties that are linked, if the job has no leader."""
        return None

    def datasets(self) -> dict[str, str]:
        """Give the name of each party's registered data set, for those that name one."""
        holders = self.contacts().items()
        return {
            party: one.dataset for party, one in holders if isinstance(one, Holder) and one.dataset
        }

    def trains_at(self, party: str) -> bool:
        """Say whether a party brings rows other than test rows."""
        return party != COORDINATOR

    def tests_at(self, party: str) -> bool:
        """Say whether the job has a use for a file of test rows at a party that trains."""
        raise NotImplementedError

    def relies_on_attestation(self) -> bool:
        """Say whether any party's hardware is to prove something, as none can in a simulation."""
        return any(contact.attestation for contact in self.contacts().values())

    def backend(self) -> str | None:
        """Give the backend that the job asks a simulation to use, if it asks for one."""
        return None

    def deals(self) -> bool:
        """Say whether the job's parties are dealt their rows out of one data set."""
        return False

    def derived_defaults(self) -> dict[str, Any]:
        """Give the values, by dotted key, of unset keys whose default follows from other keys."""
        return {}

    def payment_budget(self) -> PaymentBudget:
        """Give the most that the ledger may pay."""
        return PaymentBudget()

    def brings_rows_to_predict(self, party: str) -> bool:
        """Say whether a party gives rows in a joint prediction with this job's model."""
        return False

    def predicting(self) -> Self:
        """Give the job without any party that only training needs."""
        return self


class Holder(Contact, frozen=True):
    """Whoever may hold rows, with the path of its test rows and the keys of `ReadOptions`.

    Those are repeated, since a struct can inherit fields from only one class. A test compares them.
    """

    dataset: str | None = None
    """This names a table `[datasets.NAME]` of the holder's local file, in place of paths."""
    test: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: DateOrder | None = None
    sheet: str | int | None = None
    table: str | None = None
    missing: Marks | None = None
    rename: dict[str, str] | None = None
    query: str | None = None
    """This is read so that it can be refused with the reason."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.query is not None:
            raise InputError(
                "A job cannot give a party's query, since others write the job and a query is "
                "code. Put it under [parties.NAME] in a file, and give that as --local."
            )
        if self.dataset is not None and (self.test or getattr(self, "data", None)):
            raise InputError("A party's dataset takes the place of its data and test. Remove one.")
        ReadOptions.merged(self)  # This checks the keys.


class Party(Holder, frozen=True):
    """A party as the job names it, with the path of its data."""

    data: str | None = None
