"""These rules say when two spellings are the same value, and how values are sorted."""

import re
import unicodedata

from hanse.core.words import name_key

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")


def value_key(value: str) -> str:
    """Give a key as `name_key` does. A closing full stop is dropped too, and `1.0` is `1`."""
    key = name_key(value)
    if _NUMBER.fullmatch(key):
        return spell(float(key))
    return key.rstrip(".") or key


def spelling_key(value: str) -> str:
    """Give a key that tells `AA` from `Aa`. Only the spellings of a number have the same."""
    if _NUMBER.fullmatch(name_key(value)):
        return value_key(value)
    return unicodedata.normalize("NFC", value.strip())


def value_order(value: str) -> tuple[bool, float, str]:
    """Give a sort key that puts numbers first, by size, and then words."""
    key = value_key(value)
    return (False, float(key), key) if _NUMBER.fullmatch(key) else (True, 0.0, key)


def is_number(value: str) -> bool:
    """Say whether a value is sorted as a number, and not as a word."""
    return bool(_NUMBER.fullmatch(value_key(value)))


def spell(number: float) -> str:
    """Write a number as its shortest exact text, with no ".0" on a whole one."""
    return repr(float(number) + 0.0).removesuffix(".0")  # Adding zero turns -0.0 into 0.0.
