"""Hanse's errors: bad input, or a run that fails. Their messages are written for users."""

from collections.abc import Iterable
from difflib import get_close_matches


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
