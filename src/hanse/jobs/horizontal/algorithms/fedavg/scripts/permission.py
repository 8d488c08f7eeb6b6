"""A script runs only if the local file allows it, perhaps only with a given hash."""

import hashlib
from pathlib import Path

from hanse.core.errors import InputError, as_toml
from hanse.kind import Inputs
from hanse.models.catalogue import Flower, OwnTraining

PIN = "@sha256:"
"""In an entry of `allow_scripts`, this comes between the path and its hash."""
_PROJECT = "pyproject.toml"
_IMPORTABLE = ".py", ".pyc", ".so"  # Python runs cached bytecode in place of the source.


def allowed_path(model: OwnTraining, inputs: Inputs) -> Path:
    """Give the path of the job's script or app, or refuse one that may not run here."""
    path = (inputs.folder / model.path).resolve()
    is_app = isinstance(model, Flower)
    if not (path / _PROJECT if is_app else path).is_file():
        wanted = f"a folder with a {_PROJECT}" if is_app else "a file"
        raise InputError(f"model.{model.path_key} must be {wanted}, and {path} is not.")
    home = inputs.local_folder.resolve()
    entries = (entry.partition(PIN) for entry in inputs.permit.scripts)
    pins = [
        pin.lower() if mark else None
        for name, mark, pin in entries
        if (home / name).resolve() == path
    ]
    if None in pins:
        return path
    found = digest(path)
    if found in pins:
        return path
    shown = str(path.relative_to(home) if path.is_relative_to(home) else path)
    if pins:
        raise InputError(
            f"{path} is not the code that allow_scripts pins. Read what has changed. If you trust "
            f"it, pin it anew as {as_toml(shown + PIN + found)}."
        )
    raise InputError(
        f"{path} is code, and this machine has not allowed it. If you trust it, put allow_scripts "
        f"= {as_toml([shown])} in a file, and give that as --local. To allow only what it holds "
        f"now, list it as {as_toml(shown + PIN + found)}."
    )


def digest(path: Path) -> str:
    """Hash a script, or an app's `pyproject.toml` and all that it can import, with their names."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    code = [_PROJECT]
    for found in path.rglob("*"):
        name = found.relative_to(path)
        # No import reaches into a hidden folder, where a virtual environment often lies.
        if any(part.startswith(".") for part in name.parts):
            continue
        if found.is_symlink() and found.is_dir():
            raise InputError(f"{found} is a link to a folder, whose code no hash would cover.")
        if found.suffix in _IMPORTABLE and found.is_file():
            code.append(name.as_posix())
    listing = "".join(f"{digest(path / name)}  {name}\n" for name in sorted(code))
    return hashlib.sha256(listing.encode()).hexdigest()
