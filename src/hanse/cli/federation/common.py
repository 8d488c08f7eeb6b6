"""What the commands that talk to your own site share."""

import sys
from pathlib import Path

import click

import hanse
from hanse.cli.options import PATH

site_option = click.option(
    "--site", "folder", type=PATH, metavar="DIR", help="The folder of your own site."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def own_site(folder: Path | None) -> "hanse.Site":
    if not folder:
        raise hanse.InputError("Give --site, with the folder of your own site.")
    return hanse.Site(folder)


def pass_down(context: click.Context) -> None:
    """Let a group's options count for its subcommand, so that they may come before or after it."""
    context.default_map = {context.invoked_subcommand or "": context.params}


def warn_of_certificates(own: "hanse.Site") -> None:
    for member in own.members():
        if member.warning:
            print(f"Warning: {member.warning}", file=sys.stderr)


def as_json_text(value: object) -> str:
    """Encode a value in ASCII, so that no other site's text can give the terminal commands."""
    import json

    import msgspec

    return json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2)
