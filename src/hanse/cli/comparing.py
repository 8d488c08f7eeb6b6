"""The command that sets runs side by side."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import click

import hanse
from hanse.cli.options import PATH


@click.command()
@click.argument(
    "folders",
    nargs=-1,
    required=True,
    type=PATH,
    metavar="DIR...",
    help="Runs' or sweeps' folders.",
)
@click.option("--out", type=PATH, metavar="FILE.html", help="Also write a page, with the curves.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a line for each run.")
def compare(folders: Sequence[Path], out: Path | None, as_json: bool, as_csv: bool) -> None:
    """Set runs, or the points of a sweep, side by side."""
    if as_json and as_csv:
        raise hanse.InputError("Choose one of --json and --csv.")
    found = hanse.compare(*folders, out=out)
    if as_json:
        print(json.dumps(found.summary, indent=2, ensure_ascii=False))
    elif as_csv:
        print(found.to_csv(), end="")
        for text in found.obstacles:
            print(f"Warning: {text}", file=sys.stderr)
    else:
        print(f"{found}\n\nPage: {out}" if out else found)
