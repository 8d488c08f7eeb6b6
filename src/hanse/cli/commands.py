"""Lists the commands. Each turns its arguments into one call of the API, and prints the result."""

import click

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
from hanse.cli.options import InGivenOrder

_COMMANDS = [
    running.demo,
    reviewing.explain,
    reviewing.check,
    running.run,
    comparing.compare,
    running.audit,
    running.keygen,
    attesting.attest,
    running.join,
    standing.site,
    jobs.submit,
    standing.console,
    jobs.group,
    members.group,
    predicting.predict,
    monitoring.monitor,
    predicting.export,
    predicting.serve,
    records.report,
    reviewing.menu,
    records.verify,
    records.statement,
    records.anchor,
]


@click.group(
    cls=InGivenOrder, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="hanse", message="hanse %(version)s", help="Show the version.")
def app() -> None:
    """Train and use models together without handing over your data."""
