"""An export is a party's data as it really is, with that party's own settings for reading it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import unquote

import msgspec

from hanse.core.errors import InputError
from hanse.core.settings import Settings
from hanse.core.words import may_hold_password, name_key

Mark = str | int | float
Marks = tuple[Mark, ...] | dict[str, tuple[Mark, ...]]
"""These marks mean a missing value: in every column, or in each of the columns that are named."""
EVERY_COLUMN = "*"
"""In a table of marks, this name stands for every column."""
DateOrder = Literal["dmy", "mdy"]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9]+)(\+\w+)?://(.*)", re.DOTALL)
_POSTGRES = "postgresql", "postgres"
_FORM = "postgresql://user:password@host:5432/database"
_CREDENTIALS = re.compile(r"\A[^:/@]*:(.*)@", re.DOTALL)
# As the driver reads a URL, the user and password end at the first @ that is before any /.
_PARTS = re.compile(r"(?P<user>[^@/]*@)?(?P<place>[^?]*)(\?(?P<parameters>.*))?", re.DOTALL)
_HOST = r"(\[[^\]@]*\]|[^:/,@=&]*)(:\d*)?"
_PLACE = re.compile(rf"{_HOST}(,{_HOST})*(/[^@=&]*)?")
_PARAMETERS = re.compile(r"(\w+=[^&]*(&|\Z))*")
_PASSWORD_PARAMETER = re.compile(r"password=([^&]*)", re.IGNORECASE)


class ReadOptions(Settings, frozen=True, omit_defaults=True):
    """The keys of `[parties.NAME]` that say how to read its data. No other party need agree."""

    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: DateOrder | None = None
    sheet: str | int | None = None
    table: str | None = None
    missing: Marks | None = None
    rename: dict[str, str] | None = None
    query: str | None = None

    def __post_init__(self) -> None:
        check_encoding(self.encoding, "A party's encoding")
        if self.rename and not all(name.strip() for name in self.rename.values()):
            raise InputError("A party's rename gives a column a blank name. See data.ignore.")

    @classmethod
    def merged(cls, *tables: Settings | None) -> Self:
        """Take each key from the last of the tables that sets it."""
        names = ReadOptions.__struct_fields__
        keys = ((key, getattr(table, key, None)) for table in tables for key in names)
        return cls(**{key: value for key, value in keys if value is not None})

    def lasting(self) -> "ReadOptions":
        """Give the keys that hold for a party's later files too. A query is never stored."""
        return msgspec.structs.replace(self, sheet=None, query=None)


@dataclass(frozen=True, repr=False)
class Postgres:
    """A PostgreSQL database. It is printed without its user, password and parameters."""

    url: str

    def __post_init__(self) -> None:
        """Refuse a URL in which the driver would take a piece of the password for a host."""
        parts = self._parts
        is_split_right = (
            _PLACE.fullmatch(parts["place"])
            and _PARAMETERS.fullmatch(parts["parameters"] or "")
            and not re.search(r"(?i)[?&]password=", parts["user"] or "")
        )
        if not is_split_right:
            raise InputError(
                "In a database's URL, write a password's @ as %40, its / as %2F and its & as %26. "
                f"The form is {_FORM}."
            )

    def __repr__(self) -> str:
        return f"postgresql://{self._parts['place']}"

    @property
    def _parts(self) -> re.Match[str]:
        parts = _PARTS.fullmatch(self.url.partition("://")[2])
        assert parts  # Each part may be empty.
        return parts

    def with_default(self, name: str, value: object) -> str:
        """Give the URL with a parameter, unless it has that one already."""
        parameters = self._parts["parameters"]
        if parameters is None:
            return f"{self.url}?{name}={value}"
        if f"&{name}=" in f"&{parameters}":
            return self.url
        return f"{self.url.removesuffix('&')}{'&' if parameters else ''}{name}={value}"

    def hiding_password(self, message: str) -> str:
        """Blank the password out of a driver's message, which may quote any piece of it."""
        rest = self.url.partition("://")[2]
        written = [*_CREDENTIALS.findall(rest), *_PASSWORD_PARAMETER.findall(rest)]
        passwords = {spelling for one in written for spelling in (one, unquote(one))}
        pieces = {piece for one in passwords for piece in re.split(r"[@/:?&=,]", one)}
        for secret in sorted(filter(None, passwords | pieces), key=len, reverse=True):
            message = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", message)
        return message


@dataclass(frozen=True)
class Sqlite:
    """An SQLite database that was given as a URL, so that its file may have any name."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Absent:
    """Rows that a job names and this machine does not have. Reading them gives the reason."""

    reason: str


@dataclass(frozen=True)
class Export:
    """Holds a source of rows, with the party that owns it and that party's settings."""

    source: Any
    party: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    folder: Path = Path()
    """A query's other files are looked for here, beside the local file."""
    is_to_predict: bool = False
    """The rows are for a trained model, and so may lack any column that it does not take."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """These are the dotted keys of any settings whose place is not under `[parties.NAME]`."""

    @property
    def path(self) -> Path | None:
        """The file or folder that holds the rows, if they are on this machine's disk."""
        source = self.source.path if isinstance(self.source, Sqlite) else self.source
        return source if isinstance(source, Path) else None


def located(text: str, folder: Path) -> Path | Postgres | Sqlite:
    """Turn the text of a key `data` into a database, or into a path that starts from the folder."""
    url = _URL.fullmatch(text.strip())
    if not url:
        if may_hold_password(text) and not os.path.lexists(folder / text):
            raise InputError(
                "A party's data names no file, and is written like a database's address. Give that "
                f"as {_FORM}."
            )
        return folder / text
    scheme, _driver, rest = url.groups()
    if scheme.lower() in _POSTGRES:
        return Postgres(f"postgresql://{rest}")
    if scheme.lower() == "sqlite":
        return Sqlite(folder / rest.removeprefix("/"))
    raise InputError(
        f"Data cannot be read from {scheme}://. Give a path, a postgresql:// URL or an sqlite:/// "
        "URL."
    )


def by_column(marks: Marks | None) -> dict[str, tuple[Mark, ...]]:
    """Give marks in the form of a table, whichever form they were written in."""
    if isinstance(marks, dict):
        return marks
    return {EVERY_COLUMN: marks} if marks else {}


def marks_of(column: str, *tables: Marks | None) -> list[Mark]:
    """Gather the marks that mean a missing value in a column."""
    names = EVERY_COLUMN, name_key(column)
    entries = (entry for marks in tables for entry in by_column(marks).items())
    return [mark for name, marks in entries if name_key(name) in names for mark in marks]


def check_encoding(encoding: str | None, key: str) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, ValueError):
        raise InputError(
            f'{key} cannot be {encoding!r}. Try "utf-8", "cp1252", "gbk" or "utf-16".'
        ) from None
