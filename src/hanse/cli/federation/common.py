"""What the commands that talk to your own site share."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import hanse

SiteFolder = Annotated[
    Path | None, Option("--site", metavar="DIR", help="The folder of your own site.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def own_site(context: typer.Context, folder: Path | None) -> "hanse.Site":
    """Give the site that `--site` names, before or after a subcommand."""
    given = folder or context.obj
    if not given:
        raise hanse.InputError("Give --site, with the folder of your own site.")
    return hanse.Site(given)


def warn_of_certificates(own: "hanse.Site") -> None:
    for member in own.members():
        if member.warning:
            print(f"Warning: {member.warning}", file=sys.stderr)


def as_json_text(value: object) -> str:
    """Encode a value in ASCII, so that no other site's text can give the terminal commands."""
    import json

    import msgspec

    return json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2)
