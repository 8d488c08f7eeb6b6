"""The commands that list a federation's members, and accept or remove them."""

from pathlib import Path

import click

from hanse.cli.federation.common import (
    as_json_text,
    json_option,
    own_site,
    pass_down,
    site_option,
    warn_of_certificates,
)

_member_argument = click.argument("name", help="The member's name.")


@click.group("members", invoke_without_command=True)
@site_option
@json_option
@click.pass_context
def group(context: click.Context, folder: Path | None, as_json: bool) -> None:
    """List a federation's members, and accept their certificates."""
    from hanse.site import wording

    if context.invoked_subcommand:
        pass_down(context)
        return
    own = own_site(folder)
    print(as_json_text(own.members()) if as_json else wording.members(own.members()))
    warn_of_certificates(own)


@group.command()
@_member_argument
@click.argument("fingerprint", help="As the member itself has told you.")
@site_option
def accept(name: str, fingerprint: str, folder: Path | None) -> None:
    """Accept a newcomer's certificate, or a renewed one."""
    own_site(folder).accept(name, fingerprint)
    print(f"Accepted the certificate of {name}.")


@group.command()
@_member_argument
@site_option
def remove(name: str, folder: Path | None) -> None:
    """Stop accepting a member's certificate."""
    own_site(folder).remove(name)
    print(f"This site takes part in nothing more with {name}.")
