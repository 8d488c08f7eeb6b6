"""The command that shows what this machine's hardware would prove."""

from collections.abc import Sequence
from pathlib import Path

import click

import hanse
from hanse.cli import options
from hanse.core.errors import as_toml


@click.command()
@click.argument("kind", help="snp or tpm.")
@click.option(
    "--pcr",
    multiple=True,
    type=int,
    metavar="N",
    help="A TPM's register to quote. May be repeated.",
)
@options.local
def attest(kind: str, pcr: Sequence[int], local: Path | None) -> None:
    """Print the attestation with which a job would pin this machine."""
    found = hanse.attest(kind, pcrs=pcr, local=local)
    print("# This is what runs here now. Check it against the image before you trust it.")
    print("# Put these lines under [coordinator], or under this party's [parties.NAME].")
    for key, value in found.items():
        print(f"attestation.{key} = {as_toml(value)}")
