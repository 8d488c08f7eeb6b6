"""When two spellings are the same name or the same value."""

import re

from hanse.core.words import name_key

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")


def value_key(value: str) -> str:
    """As for names. A closing full stop does not matter either, and `1.0` is `1`."""
    key = name_key(value)
    if _NUMBER.fullmatch(key):
        return spell(float(key))
    return key.rstrip(".") or key


def value_order(value: str) -> tuple[bool, float, str]:
    """Numbers first and by size, then words."""
    key = value_key(value)
    return (False, float(key), key) if _NUMBER.fullmatch(key) else (True, 0.0, key)


def spell(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")  # adding zero turns -0.0 into 0.0
