"""The commands that use a run's model."""

import gc
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

import hanse
from hanse.cli import arguments, options
from hanse.cli.options import PATH


@click.command()
@options.run_folder
@click.option("--data", multiple=True, metavar="[PARTY=]FILE", help="The rows to predict for.")
@click.option("--without", multiple=True, metavar="PARTY", help="A feature holder to do without.")
@options.reasons
@options.local
@options.joint
def predict(
    folder: Path,
    data: Sequence[str],
    without: Sequence[str],
    reasons: int,
    local: Path | None,
    job: Path | None,
    party: str | None,
    key: Path | None,
    assignments: Sequence[str],
) -> None:
    """Apply a run's model to new rows, and print CSV."""
    from hanse.data import spreadsheet

    joint = arguments.joint(job, party, key, assignments)
    if table := hanse.predict(
        folder, arguments.files(data), without=without, reasons=reasons, local=local, **joint
    ):
        spreadsheet.write(table, sys.stdout)
    else:
        print("Answered. The predictions are with the party that asked.", file=sys.stderr)


@click.command()
@options.run_folder
@click.option("--out", required=True, type=PATH, metavar="FILE.onnx", help="The file to write.")
def export(folder: Path, out: Path) -> None:
    """Write a run's model as ONNX, which takes raw columns and needs no Hanse."""
    print(f"Model: {hanse.export(folder, out=out)}")


@click.command()
@options.run_folder
@click.option("--data", multiple=True, metavar="[PARTY=]FILE", help="A feature holder's table.")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Any but loopback takes a token and TLS.",
)
@click.option("--port", default=8000, show_default=True, metavar="N", help="For HTTP.")
@options.reasons
@options.local
@options.joint
def serve(
    folder: Path,
    data: Sequence[str],
    host: str,
    port: int,
    reasons: int,
    local: Path | None,
    job: Path | None,
    party: str | None,
    key: Path | None,
    assignments: Sequence[str],
) -> None:
    """Answer requests for a run's model over HTTP."""
    with suppress(KeyboardInterrupt):
        joint = arguments.joint(job, party, key, assignments)
        with hanse.serve(
            folder,
            arguments.files(data),
            host=host,
            port=port,
            reasons=reasons,
            local=local,
            **joint,
        ) as server:
            # Otherwise every full collection would hold up requests while it walks our imports.
            gc.freeze()
            print(f"Serving at {server.url}. Its routes are at /docs.", flush=True)
            server.wait()
