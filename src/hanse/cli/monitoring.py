"""The command that judges a run's model on new rows."""

from collections.abc import Sequence
from pathlib import Path

import click

import hanse
from hanse.cli import arguments, options
from hanse.cli.options import PATH


@click.command()
@options.run_folder
@click.option(
    "--data", multiple=True, metavar="[PARTY=]FILE", help="The new rows, with any labels."
)
@click.option(
    "--against", type=PATH, metavar="DIR", help="Another run, whose model scores the same rows."
)
@click.option("--by", metavar="COLUMN", help="Give figures by this column too.")
@click.option("--out", type=PATH, metavar="DIR", help="A new folder for the report and CSV files.")
@options.local
@options.joint
def monitor(
    folder: Path,
    data: Sequence[str],
    against: Path | None,
    by: str | None,
    out: Path | None,
    local: Path | None,
    job: Path | None,
    party: str | None,
    key: Path | None,
    assignments: Sequence[str],
) -> None:
    """Score new rows with a vertical model, and show its metrics and each column's drift."""
    joint = arguments.joint(job, party, key, assignments)
    files = arguments.files(data)
    print(hanse.monitor(folder, files, against=against, by=by, out=out, local=local, **joint))
    if out:
        print(f"\nReport: {out / 'report.html'}")
