"""The commands that list a federation's members, and accept or remove them."""

from typing import Annotated

import typer
from typer import Argument

from hanse.cli.federation.common import (
    AsJson,
    SiteFolder,
    as_json_text,
    own_site,
    warn_of_certificates,
)

Member = Annotated[str, Argument(metavar="NAME", help="The member's name.")]

app = typer.Typer(help="List a federation's members, and accept their certificates.")


@app.callback(invoke_without_command=True)
def list_members(
    context: typer.Context, folder: SiteFolder = None, as_json: AsJson = False
) -> None:
    from hanse.site import wording

    context.obj = folder
    if not context.invoked_subcommand:
        own = own_site(context, folder)
        print(as_json_text(own.members()) if as_json else wording.members(own.members()))
        warn_of_certificates(own)


@app.command()
def accept(
    context: typer.Context,
    name: Member,
    fingerprint: Annotated[
        str, Argument(metavar="FINGERPRINT", help="As the member itself has told you.")
    ],
    folder: SiteFolder = None,
) -> None:
    """Accept a newcomer's certificate, or a renewed one."""
    own_site(context, folder).accept(name, fingerprint)
    print(f"Accepted the certificate of {name}.")


@app.command()
def remove(context: typer.Context, name: Member, folder: SiteFolder = None) -> None:
    """Stop accepting a member's certificate."""
    own_site(context, folder).remove(name)
    print(f"This site takes part in nothing more with {name}.")
