"""Checks for optional dependencies, which only some features need."""

from importlib.util import find_spec

from hanse.core.errors import InputError


def has(module: str) -> bool:
    """Say whether a module is installed, without importing it."""
    return find_spec(module) is not None


def require(module: str, extra: str, feature: str) -> None:
    """Raise `InputError`, naming the extra to install, unless the module is installed."""
    if not has(module):
        raise InputError(f"{feature} needs {module}. Install Hanse with its extra, '.[{extra}]'.")
