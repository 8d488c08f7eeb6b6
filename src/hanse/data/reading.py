"""A reading is what is known of a table before it is read: by the job, and by the party."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from hanse.core.errors import Fix
from hanse.core.words import name_key, quoted
from hanse.data import exports
from hanse.data.exports import Export, Mark, Marks, ReadOptions

_KEYS_OF_THE_JOB = "encoding", "decimal", "missing"  # [data] has these too, for all parties.
_CLOSING_SEMICOLON = re.compile(r";\s*(--[^\n']*\s*)*\Z")

FILL_IN = "FILL_IN"
"""A suggested setting has this where only the party knows the value. It fails until replaced."""


class Recoding(str):
    """A suggested query, which replaces some columns in the result of the party's own query."""

    replacements: Sequence[str]
    own_query: str | None

    @classmethod
    def of(cls, replacements: Sequence[str], own_query: str | None) -> Self:
        table = "data"
        if own_query:
            inner = _CLOSING_SEMICOLON.sub("", own_query).strip()
            table = f"({inner}\n)" if "--" in inner else f"({inner})"
        recoding = cls(f"select * replace ({', '.join(replacements)}) from {table}")
        recoding.replacements = replacements
        recoding.own_query = own_query
        return recoding


IMAGE_SIZE = 32  # That is CIFAR's, at which the default `cnn` has two million parameters.


@dataclass(frozen=True)
class Reading:
    """Holds what the job knows about a table. It is the same at every party, and models keep it."""

    needs: Sequence[str] = ()
    """The table must have these columns. The header is the first row that names them."""
    columns: Sequence[str] = ()
    """These are the names of all columns, for a file with no header."""
    label: str | None = None
    id: str | tuple[str, ...] | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    text: str | None = None
    """This column holds running text, which is kept as it is written."""
    features: Sequence[str] | None = None
    """If this is set, no other column is read, but for those that another key names."""
    missing: Marks | None = None
    dates: Sequence[str] = ()
    """These columns hold dates, which are read as days since 1970."""
    weight: str | None = None
    image: str | None = None
    """This column holds the paths of image files."""
    finds_images: bool = False
    """The model takes no columns, so a table with no text is searched for such a column."""
    image_shape: tuple[int, int, int] = 3, IMAGE_SIZE, IMAGE_SIZE
    """Image files are scaled to so many channels, rows and columns."""

    @property
    def id_columns(self) -> tuple[str, ...]:
        return id_columns(self.id)

    @property
    def is_for_training(self) -> bool:
        """Say whether the table must have the label, as rows to predict for need not."""
        return self.label in self.needs

    def wants(self, column: str) -> bool:
        """Say whether a column is to be read at all."""
        if self.features is None:
            return True
        named = (*self.features, *self.needs, *self.id_columns, self.label, self.text, self.weight)
        return name_key(column) in map(name_key, filter(None, named))


@dataclass(frozen=True)
class ReadingInPieces(Reading):
    """The reading of a job that works on a column at a time, so that the rest can wait on disk.

    It adds no field, so a model stores it as a plain `Reading`.
    """

    @classmethod
    def of(cls, reading: Reading) -> Self:
        return cls(**_shared_fields(reading))


@dataclass(frozen=True)
class PartyReading(Reading):
    """Holds the job's reading, with one party's own settings laid over it."""

    party: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    keys: Mapping[str, str] = field(default_factory=dict)
    is_to_predict: bool = False
    is_before_query: bool = False
    """The table is one that the party's query reads, and not its result."""
    in_pieces: bool = False
    """The job reads in pieces, and the party has no query. A query needs whole tables."""

    @classmethod
    def of(cls, reading: Reading, export: Export) -> Self:
        options = export.options
        shared = _shared_fields(reading)
        shared["encoding"] = options.encoding or reading.encoding
        shared["decimal"] = options.decimal or reading.decimal
        in_pieces = (
            reading.in_pieces if isinstance(reading, cls) else isinstance(reading, ReadingInPieces)
        )
        return cls(
            **shared,
            party=export.party,
            options=options,
            keys=export.keys,
            is_to_predict=export.is_to_predict,
            in_pieces=in_pieces and not options.query,
        )

    def key(self, name: str) -> str:
        return self.keys.get(name) or own_key(self.party, name)

    def marks(self, column: str) -> list[Mark]:
        """Give the marks that mean a missing value in a column, under its old name or its new."""
        found = exports.marks_of(column, self.missing, self.options.missing)
        rename = {name_key(old): name_key(new) for old, new in (self.options.rename or {}).items()}
        for old, new in rename.items():
            if new == name_key(column) and old not in rename.values():
                found += exports.marks_of(old, self.options.missing)
        return found

    def marking(self, column: str, marks: Sequence[Mark]) -> Fix:
        """Give the setting that adds marks of a missing value to those that are set already."""
        present = exports.by_column(self.options.missing if self.party else self.missing)
        table = {name: list(some) for name, some in present.items()}
        return Fix(self.key("missing"), table | {column: [*present.get(column, ()), *marks]})

    def recoding(self, column: str, expression: str) -> Fix:
        """Give the query that puts an expression in a column's place, after the party's own."""
        replacement = f"{expression} as {quoted(column)}"
        return Fix(self.key("query"), Recoding.of([replacement], self.options.query))

    def of_header(self) -> Self:
        """Give the reading that finds a file's header, whose names a party may yet change."""
        if self.options.query:
            return replace(self, needs=())
        renamed = set(map(name_key, (self.options.rename or {}).values()))
        return replace(self, needs=[name for name in self.needs if name_key(name) not in renamed])


def _shared_fields(reading: Reading) -> dict[str, Any]:
    return {one.name: getattr(reading, one.name) for one in fields(Reading)}


def id_columns(id_setting: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """Give the columns that make up an id, of which there may be none."""
    return (id_setting,) if isinstance(id_setting, str) else tuple(id_setting or ())


def own_key(party: str | None, name: str) -> str:
    """Give the dotted key by which a party sets one of its `ReadOptions`."""
    if party:
        return f"parties.{party}.{name}"
    return f"data.{name}" if name in _KEYS_OF_THE_JOB else f"parties.NAME.{name}"
