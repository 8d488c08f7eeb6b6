"""Parses a job's tables into typed settings. A refusal names the key and says how to mend it."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from hanse.core.errors import InputError, listing, suggestion
from hanse.core.words import may_hold_password

Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]

COORDINATOR = "coordinator"
# `\w` lacks the marks that join letters: accents, and the vowels of Hebrew, Arabic, the scripts of
# South Asia, Thai, Lao, Burmese and Khmer.
_MARKS = (
    r"\u0300-\u036f\u05b0-\u05bc\u064b-\u065f\u0670\u0900-\u0963\u0981-\u0df3"
    r"\u0e31-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ecd\u102b-\u103e\u17b6-\u17d3"
)
PARTY_NAME = rf"\A\w[\w{_MARKS}-]{{0,63}}\Z"
PartyName = Annotated[str, msgspec.Meta(pattern=PARTY_NAME)]
"""A party's name, which is safe to use as the name of a folder."""


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of settings. Checks across keys go in `__post_init__`, and raise `InputError`."""


class Choice(Settings, frozen=True, tag_field="kind"):
    """One alternative for a table that has a `kind` key. The first in a union is the default."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


S = TypeVar("S", bound=Settings)

_PLAIN_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
    "null": "",
}
"""The words that users see in place of msgspec's names for types."""


def parse(table: dict[str, Any], schema: type[S]) -> S:
    """Build settings of type `schema` from a table, or raise `InputError`."""
    result: S = _build_table(table, _describe(schema), "")
    return result


@cache
def _describe(schema: type) -> inspect.Type:
    """Return msgspec's description of a type, which is slow to make for a whole job."""
    return inspect.type_info(schema)


def _build_table(value: object, expected: inspect.Type, key: str) -> Any:
    """Build a value that should be a table, key by key, so that a refusal can name the full key.

    Any other value is returned as it is.
    """
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    tables = [option for option in options if isinstance(option, inspect.StructType)]
    if not tables or value is None:
        return value
    if not isinstance(value, dict):
        example = f', such as {{ kind = "{tables[0].tag}" }}' if tables[0].tag else ""
        raise InputError(f"{key} must be a table{example}, but is {_shown(value)}.")

    prefix = f"{key}." if key else ""
    given = dict(value)
    table = tables[0]
    if table.tag:
        table = _choose(tables, given.pop("kind", table.tag), prefix)
    fields = {field.name: field for field in table.fields}
    if unknown := [str(name) for name in given if name not in fields]:
        under = f" under kind {table.tag!r}" if table.tag and key else ""
        advice = suggestion(unknown[0], fields) if fields else "That kind takes no other key."
        raise InputError(f"Unknown key {prefix + unknown[0]!r}{under}. {advice}")
    if missing := [name for name in fields if fields[name].required and name not in given]:
        raise InputError(f"{prefix}{missing[0]} must be set.")

    hints = {field.name: field.type for field in msgspec.structs.fields(table.cls)}
    return table.cls(
        **{
            name: _convert(item, fields[name].type, hints[name], prefix + name)
            for name, item in given.items()
        }
    )


def _choose(tables: list[inspect.StructType], kind: object, prefix: str) -> inspect.StructType:
    """Return the alternative that `kind` names."""
    for table in tables:
        if table.tag == kind:
            return table
    advice = suggestion(str(kind), (str(table.tag) for table in tables))
    raise InputError(f"{prefix}kind cannot be {listing([kind])}. {advice}")


def _convert(value: object, expected: inspect.Type, hint: Any, key: str) -> object:
    """Validate one key's value, and convert it to the type `hint`."""
    if isinstance(expected, inspect.DictType) and isinstance(value, dict):
        value = {
            name: _build_table(item, expected.value_type, f"{key}.{name}")
            for name, item in value.items()
        }
    try:
        return msgspec.convert(_build_table(value, expected, key), hint)
    except msgspec.ValidationError as error:
        raise InputError(f"{key} cannot be {_shown(value)}. {_advice(error, expected)}") from None


def _shown(value: object) -> str:
    """Quote a refused value, unless a password may be in it."""
    if not may_hold_password(str(value)):
        return listing([value])
    return "an address" if isinstance(value, str) else "a list or table with an address in it"


def _advice(error: msgspec.ValidationError, expected: inspect.Type) -> str:
    """Say in plain words what a refused value should have been."""
    for option in getattr(expected, "types", (expected,)):
        if isinstance(option, inspect.LiteralType):
            return f"Choose from {listing(option.values)}."

    def in_plain_words(types: re.Match[str]) -> str:
        words = (_PLAIN_WORDS.get(name, name) for name in types[1].split(" | "))
        return " or ".join(filter(None, words))

    wanted = re.split(r", got | - at ", str(error))[0]
    return re.sub(r"`([^`]*)`", in_plain_words, wanted) + "."


def check_party_names(names: Iterable[str]) -> None:
    """Refuse names that could not each be a folder, on a file system that ignores letter case."""
    taken = {COORDINATOR: "the coordinator, which is set up under [coordinator]"}
    for name in names:
        if not re.match(PARTY_NAME, name):
            raise InputError(
                f"A party cannot be called {listing([name])}. "
                "Use up to 64 letters, digits, underscores and hyphens."
            )
        key = unicodedata.normalize("NFC", name).casefold()
        if key in taken:
            raise InputError(f"A party cannot be called {name!r}: that names {taken[key]}.")
        taken[key] = f"the party {name!r}"
