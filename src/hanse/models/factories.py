"""The only place where a name such as "my_models:make" leads to an import."""

import importlib
import inspect
import pkgutil
import sys
from pathlib import Path
from threading import RLock
from typing import Any

from hanse.core.errors import InputError

_IMPORTING = RLock()
_searched: set[Path] = set()
"""These are the folders of all runs so far in this process."""
_put_on_path: set[str] = set()
"""These are the ones that were not on Python's path already."""


def call(name: str, folder: Path | None, **offered: object) -> Any:
    """Import "module:function", and call it with those of the offered arguments that it names.

    The caller must have checked that this machine's owner allows the name. The module may be
    installed, or lie in `folder`.
    """
    module, _, function = name.partition(":")
    with _IMPORTING:
        if folder:
            _searched.add(folder)
            _refuse_namesakes(folder)
            _search(folder)
        factory = getattr(importlib.import_module(module), function)
    accepted = inspect.signature(factory).parameters if offered else {}
    return factory(**{key: value for key, value in offered.items() if key in accepted})


def _search(folder: Path) -> None:
    """Put a folder on Python's path, after all that is installed and before other runs' folders.

    Those stay, since a run in another thread may still import from its own.
    """
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _put_on_path.add(str(folder))
    others = [entry for entry in sys.path if entry in _put_on_path and entry != str(folder)]
    sys.path[:] = [entry for entry in sys.path if entry not in others] + others


def _refuse_namesakes(folder: Path) -> None:
    """Refuse a folder if an earlier run has imported other code under one of its modules' names.

    Python imports a name only once in a process, and so would silently use the earlier code.
    """
    own_names = {found.name for found in pkgutil.iter_modules([str(folder)])}
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] not in own_names:
            continue
        imported = Path(getattr(module, "__file__", None) or "")
        run_folders = [parent for parent in imported.parents if parent in _searched]
        if not run_folders or run_folders[0] == folder:
            continue
        own = folder / imported.relative_to(run_folders[0])
        if not _are_copies(own, imported):
            raise InputError(
                f"An earlier run has imported {imported}, which Python would take for {own}. "
                "Give one of them another name, or start Python again."
            )


def _are_copies(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.read_bytes() == other.read_bytes()
