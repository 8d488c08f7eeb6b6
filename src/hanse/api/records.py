"""Reading what a run has recorded: its report and its ledger."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hanse.api import arguments
from hanse.api.arguments import Folder
from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.reporting import page
from hanse.runtime import (
    job_file,
    succession,
    summary,
)
from hanse.runtime.folder import REPORT, RunFolder
from hanse.runtime.job_file import Document
from hanse.runtime.sweeps import comparison
from hanse.runtime.sweeps.folder import SweepFolder
from hanse.runtime.sweeps.grid import Grid, Point
from hanse.runtime.verification import accusations, ledgers


def report(run: Folder) -> Path:
    """Rebuild the summary and report of a run or a sweep, or an audit's report. Give its path."""
    succession.recover(Path(run))
    folder = RunFolder(Path(run))
    path = folder.path / REPORT
    if (sweep := SweepFolder(folder.path)).record():
        comparison.write(sweep, page.write_comparison)
    elif audited := folder.audit():
        page.write_audit(audited, path)
    else:
        page.write(summary.write(folder), path)
    return path


def verify(
    run: Folder,
    *others: Folder,
    job: Document | None = None,
    overrides: Mapping[str, Any] | None = None,
    chain: str | None = None,
    sender: str | None = None,
) -> str:
    """Check the copies of a ledger in some folders or files, and say what holds.

    Args:
        job: The ledger must be of this job, and signed with the keys of its certificates.
        chain: The address of a node. The ledger's head must be anchored on its chain.
        sender: The account that must have anchored it.

    Raises:
        RunError: It does not verify. The message names the first bad entry of each copy, or
            shows the evidence that a member has kept of a cheat.
    """
    if job is None and overrides:
        raise InputError("--set changes a job. Give --job too.")
    verification = ledgers.Verification()
    places = [Path(place) for place in (run, *others)]
    for place in places:
        succession.recover(place)
    if job is not None:
        table, folder = job_file.read(job)
        if grid := arguments.sweep_of(table, overrides):
            table = _point_at(grid, places[0]).table
        settings, defaults = arguments.parse(table)
        verification = ledgers.Verification.of(settings, defaults, folder, places)
    accusations.raise_any(places, verification.agreed)
    return verification.verify(places, chain, sender)


def _point_at(grid: Grid, place: Path) -> Point:
    """Give the point of a sweep that a run's folder, or a party's folder or file in it, is of."""
    names = {part.name for part in (place.resolve(), *place.resolve().parents[:2])}
    for point in grid.points:
        if SweepFolder(place).point(point.number).path.name in names:
            return point
    raise InputError(
        "The job is a sweep. Give the folder of one of its points, or each swept key with --set."
    )


def statement(run: Folder, *, party: str | None = None) -> dict[str, Array]:
    """Give a ledger's lines as the columns that `hanse statement` prints. Amounts are decimals."""
    return ledgers.draw_statement(Path(run), party)


def anchor(run: Folder, *, chain: str, key: Folder, to: str | None = None) -> str:
    """Put a finished ledger's head on the chain of the node at `chain`, and say where it is.

    `key` is a file with the private key of the account that pays, and `to` is by default that one.
    """
    return ledgers.put_anchor(Path(run), chain, Path(key), to)
