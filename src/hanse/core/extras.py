"""Packages that only some features need."""

from importlib.util import find_spec

from hanse.core.errors import InputError


def has(module: str) -> bool:
    return find_spec(module) is not None


def require(module: str, extra: str, feature: str) -> None:
    if not has(module):
        raise InputError(f"{feature} needs {module}. Install Hanse with its extra, '.[{extra}]'.")
