"""The commands that read a run's report and ledger."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

import hanse
from hanse.cli import arguments, options
from hanse.cli.options import PATH


@click.command()
@options.run_folder
@click.option("--live", is_flag=True, help="Follow the run in a browser.")
@click.option(
    "--port", default=0, show_default=True, metavar="N", help="With --live. By default, any."
)
def report(folder: Path, live: bool, port: int) -> None:
    """Rebuild a run's report."""
    if port and not live:
        raise hanse.InputError("--port is for --live.")
    if not live:
        print(hanse.report(folder))
        return
    from hanse.reporting.live import shown
    from hanse.runtime.folder import RunFolder

    with suppress(KeyboardInterrupt), shown(RunFolder(folder), port) as url:
        print(f"Open {url}. Ctrl-C ends this view, and not the run.", flush=True)
        while True:
            time.sleep(1)


@click.command()
@click.argument(
    "folders",
    nargs=-1,
    required=True,
    type=PATH,
    metavar="DIR...",
    help="Runs' or parties' folders, or ledger files.",
)
@click.option("--job", type=PATH, metavar="JOB", help="Check against this job's certificates.")
@options.assignments
@click.option("--chain", metavar="URL", help="Check the anchor, by asking this node.")
@click.option("--sender", metavar="ACCOUNT", help="Who must have anchored it.")
def verify(
    folders: Sequence[Path],
    job: Path | None,
    assignments: Sequence[str],
    chain: str | None,
    sender: str | None,
) -> None:
    """Check a run's signed ledger, and compare copies of it."""
    keys = arguments.overrides(assignments)
    print(hanse.verify(*folders, job=job, overrides=keys, chain=chain, sender=sender))


@click.command()
@options.run_folder
@click.option("--as", "party", metavar="NAME", help="Only this party's lines.")
def statement(folder: Path, party: str | None) -> None:
    """Print the turns, pay and privacy in a ledger as CSV."""
    from hanse.data import spreadsheet

    spreadsheet.write(hanse.statement(folder, party=party), sys.stdout)


@click.command()
@options.run_folder
@click.option(
    "--chain", required=True, metavar="URL", help="A node of an Ethereum-compatible chain."
)
@click.option(
    "--key",
    required=True,
    type=PATH,
    metavar="FILE",
    help="The private key of the account that pays.",
)
@click.option("--to", metavar="ACCOUNT", help="Where to send it. By default, to itself.")
def anchor(folder: Path, chain: str, key: Path, to: str | None) -> None:
    """Put the head of a run's ledger on a chain."""
    print(hanse.anchor(folder, chain=chain, key=key, to=to))
