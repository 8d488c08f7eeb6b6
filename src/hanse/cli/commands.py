"""Lists the commands. Each turns its arguments into one call of the API, and prints the result."""

from typing import Annotated

import typer
from typer import Option

from hanse.cli import (
    attesting,
    comparing,
    monitoring,
    predicting,
    records,
    reviewing,
    running,
)
from hanse.cli.federation import jobs, members, standing

app = typer.Typer(
    help="Train and use models together without handing over your data.",
    no_args_is_help=True,
    add_completion=False,
    # Pretty exceptions would print local variables, which hold data and keys.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command()(running.demo)
app.command()(reviewing.explain)
app.command()(reviewing.check)
app.command()(running.run)
app.command()(comparing.compare)
app.command()(running.audit)
app.command()(running.keygen)
app.command()(attesting.attest)
app.command()(running.join)
app.command()(standing.site)
app.command()(jobs.submit)
app.command()(standing.console)
app.add_typer(jobs.app, name="jobs")
app.add_typer(members.app, name="members")
app.command()(predicting.predict)
app.command()(monitoring.monitor)
app.command()(predicting.export)
app.command()(predicting.serve)
app.command()(records.report)
app.command()(reviewing.menu)
app.command()(records.verify)
app.command()(records.statement)
app.command()(records.anchor)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # It is slow to import.

        print(f"hanse {version('hanse')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass
