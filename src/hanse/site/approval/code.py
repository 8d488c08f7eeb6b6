"""Finds the code that a submitted job would run, and hashes it without importing any of it."""

import hashlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from hanse.core.errors import InputError, as_toml, listing
from hanse.jobs.horizontal.algorithms.fedavg.scripts import permission
from hanse.kind import Inputs
from hanse.models.catalogue import OnBase, OwnTraining, Policy
from hanse.site.approval.review import Code, JobRefused


class NotAllowed(JobRefused):
    """A job names code that the site has not allowed."""

    def __init__(self, name: str, advice: str) -> None:
        told = f"The job names {listing([name])}, which this site has not allowed."
        super().__init__(told, advice)


def named_by(model: Any, inputs: Inputs, trains: bool) -> list[Code]:
    """Give the code that a job's `[model]` would run here, or refuse what is not allowed.

    A name must be written just as the local file has it, so that no job can ask after other paths.
    """
    if isinstance(model, OwnTraining):
        return [_script(model, inputs)] if trains else []
    name = model.environment if isinstance(model, Policy) else getattr(model, "foreign", None)
    if not name:
        return []
    if name not in inputs.permit.factories:
        raise NotAllowed(name, f"To allow it, add {as_toml(name)} to allow_models.")
    if isinstance(model, OnBase) or ":" not in name:
        return []  # None of a base's code runs, and such an environment is Gymnasium's own.
    return [Code(name, _module_digest(name, inputs.permit.folder), is_pinned=False)]


def _script(model: OwnTraining, inputs: Inputs) -> Code:
    entries = [entry.partition(permission.PIN) for entry in inputs.permit.scripts]
    pins = [pin.lower() for name, _, pin in entries if name == model.path]
    if not pins:
        advice = f"To allow it, read it, and add {as_toml(model.path)} to allow_scripts."
        raise NotAllowed(model.path, advice)
    try:
        digest = permission.digest(permission.allowed_path(model, inputs))
    except InputError as error:
        raise NotAllowed(model.path, str(error)) from None
    return Code(model.path, digest, is_pinned=digest in pins)


def _module_digest(name: str, folder: Path | None) -> str:
    """Hash the module that "module:function" names, or every source file of its package."""
    top = name.partition(":")[0].partition(".")[0]
    found = PathFinder.find_spec(top, [*sys.path, *([str(folder)] if folder else [])])
    if not found:
        raise NotAllowed(name, f"There is no module {top!r} here.")
    packages = [Path(place) for place in found.submodule_search_locations or ()]
    files = [(path, path.relative_to(one)) for one in packages for path in one.rglob("*.py")]
    if not packages:
        files = [(Path(str(found.origin)), Path(top))]
    lines = sorted(f"{permission.digest(path)}  {called.as_posix()}\n" for path, called in files)
    return hashlib.sha256("".join([f"{name}\n", *lines]).encode()).hexdigest()
