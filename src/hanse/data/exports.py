"""An export is a party's data as it really is, with that party's own settings for reading it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import unquote

import msgspec

from hanse.core.errors import InputError
from hanse.core.settings import Settings
from hanse.core.words import name_key

Mark = str | int | float
Marks = tuple[Mark, ...] | dict[str, tuple[Mark, ...]]
"""These marks mean a missing value: in every column, or in each of the columns that are named."""
DateOrder = Literal["dmy", "mdy"]

_URL = re.compile(r"([A-Za-z][A-Za-z0-9]+)(\+\w+)?://(.*)", re.DOTALL)
_POSTGRES = "postgresql", "postgres"
_CREDENTIALS = re.compile(r"\A[^:/@]*:(.*)@", re.DOTALL)
_SLASH_IN_PASSWORD = re.compile(r"[^/:@]*:[^/@]*/[^?]*@")
_PASSWORD_PARAMETER = re.compile(r"password=([^&]*)", re.IGNORECASE)


class ReadOptions(Settings, frozen=True, omit_defaults=True):
    """The keys of `[parties.NAME]` that say how to read that party's data. None is agreed on."""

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

    def __repr__(self) -> str:
        place = _PASSWORD_PARAMETER.sub("", self.url.partition("://")[2])
        return f"postgresql://{place.rpartition('@')[2].partition('?')[0]}"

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
class Export:
    """Holds a source of rows, with the party that owns it and that party's settings."""

    source: Any
    party: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    folder: Path = Path()
    """A query's other files are looked for here, beside the local file."""

    @property
    def path(self) -> Path | None:
        """The file or folder that holds the rows, if they are on this machine's disk."""
        source = self.source.path if isinstance(self.source, Sqlite) else self.source
        return source if isinstance(source, Path) else None


def located(text: str, folder: Path) -> Path | Postgres | Sqlite:
    """Turn the text of a key `data` into a database, or into a path that starts from the folder."""
    url = _URL.fullmatch(text)
    if not url:
        return folder / text
    scheme, _driver, rest = url.groups()
    if scheme.lower() in _POSTGRES:
        # The driver would take the rest of such a password for a host, and ask DNS for it.
        if rest.partition("/")[0].count("@") > 1 or _SLASH_IN_PASSWORD.match(rest):
            raise InputError("In a database's URL, write a password's @ as %40, and its / as %2F.")
        return Postgres(f"postgresql://{rest}")
    if scheme.lower() == "sqlite":
        return Sqlite(folder / rest.removeprefix("/"))
    raise InputError(
        f"Data cannot be read from {scheme}://. Give a path, a postgresql:// URL or an sqlite:/// "
        "URL."
    )


def marks_of(column: str, *tables: Marks | None) -> list[Mark]:
    """Gather the marks that mean a missing value in a column."""
    found: list[Mark] = []
    for marks in filter(None, tables):
        if isinstance(marks, dict):
            own: Sequence[Mark] = next(
                (some for name, some in marks.items() if name_key(name) == name_key(column)), ()
            )
            found += own
        else:
            found += marks
    return found


def check_encoding(encoding: str | None, key: str) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, ValueError):
        raise InputError(
            f'{key} cannot be {encoding!r}. Try "utf-8", "cp1252", "gbk" or "utf-16".'
        ) from None
