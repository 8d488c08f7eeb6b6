"""Hanse's errors: bad input, or a run that fails. Their messages are written for users."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from json import dumps
from typing import NamedTuple


class HanseError(Exception):
    """An error that Hanse reports as a message and not as a traceback."""

    def __reduce__(self) -> tuple[object, ...]:
        """Let the error cross to another process, whatever its class's `__init__` takes."""
        return _rebuilt, (type(self), self.args), vars(self)


def _rebuilt(kind: type[HanseError], arguments: tuple[object, ...]) -> HanseError:
    error = kind.__new__(kind)
    error.args = arguments
    return error


class InputError(HanseError):
    """The job, the data or an argument is wrong. The command line exits with 2."""


class Fix(NamedTuple):
    """A setting that would mend a problem, by its dotted key."""

    key: str
    value: object

    def __str__(self) -> str:
        return f"{self.key} = {as_toml(self.value)}"


class Fixable(InputError):
    """Bad input that a setting would mend. `hanse check` gathers those settings into a file."""

    def __init__(self, text: str, *fixes: Fix) -> None:
        super().__init__(text)
        self.fixes = fixes


class Problems(InputError):
    """Several things are wrong, and the message lists them all."""

    def __init__(self, each: Sequence[InputError]) -> None:
        super().__init__("\n- ".join([f"There are {len(each)} problems.", *map(str, each)]))
        self.each = each


class ProblemList(list[InputError]):
    """Gathers errors, so that one message can list all that is wrong."""

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Keep any `InputError` that ends the block, unless its message is here already."""
        try:
            yield
        except InputError as error:
            errors = error.each if isinstance(error, Problems) else [error]
            for one in errors:
                if str(one) not in map(str, self):
                    self.append(one)

    def raise_any(self) -> None:
        if self:
            raise self[0] if len(self) == 1 else Problems(self)


class RunError(HanseError):
    """The run started and could not finish. The command line exits with 1."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message. `repr` keeps control characters off terminals."""
    everything = list(items)
    shown = ", ".join(repr(item)[:80] for item in everything[:most])
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most} more"


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return advice for a refused name: the nearest known name, or a list of the known ones."""
    choices = list(known)
    if close := get_close_matches(wrong.lower(), choices, n=1, cutoff=0.7):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {listing(choices, most=16)}."


def as_key(name: str) -> str:
    """Write a name as one part of a dotted key, in quotes if TOML needs those."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else as_toml(name)


def as_toml(value: object) -> str:
    """Write a value as a job file would have it."""
    if isinstance(value, dict):
        pairs = (f"{as_toml(key)} = {as_toml(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    return dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())
