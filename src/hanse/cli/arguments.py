"""Turns the text of a command's options into what the API takes in their place."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hanse


def overrides(assignments: Sequence[str]) -> dict[str, Any]:
    from hanse.core.documents import parse_assignment

    return dict(map(parse_assignment, assignments))


def sweep(axes: Sequence[str]) -> dict[str, list[Any]]:
    """Return the values of each `--sweep` by its key."""
    from hanse.core.documents import parse_axis

    values = dict(map(parse_axis, axes))
    if len(values) < len(axes):
        raise hanse.InputError("--sweep takes all values of a key at once, as model.l2=0.1,1.")
    return values


def joint(
    job: Path | None, party: str | None, key: Path | None, assignments: Sequence[str]
) -> dict[str, Any]:
    """Return the API's arguments for playing one party of a prediction over the network."""
    own = key or (party and f"{party}.key")
    return {"job": job, "party": party, "key": own, "overrides": overrides(assignments)}


def files(data: Sequence[str]) -> dict[Any, str]:
    """Return the files of `--data` by party. A file that names no party has the key `None`."""
    files = dict(map(_party_and_file, data))
    if len(files) < len(data):
        raise hanse.InputError("--data takes one file for each party.")
    return files


def _party_and_file(text: str) -> tuple[str | None, str]:
    """Split `PARTY=FILE`, unless the whole text is the name of a file that exists."""
    from hanse.core.settings import PARTY_NAME

    party, _, file = text.partition("=")
    named = file and re.match(PARTY_NAME, party) and not Path(text).exists()
    return (party, file) if named else (None, text)
