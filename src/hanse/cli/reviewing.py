"""The commands that look at a job before it is run."""

from collections.abc import Sequence
from pathlib import Path

import click

import hanse
from hanse.cli import arguments, options
from hanse.cli.options import PATH


@click.command()
@options.job
@options.assignments
@options.axes
@options.local
def explain(job: Path, assignments: Sequence[str], axes: Sequence[str], local: Path | None) -> None:
    """Check a job, and say in plain words who learns what."""
    overrides = arguments.overrides(assignments)
    print(hanse.explain(job, overrides=overrides, sweep=arguments.sweep(axes), local=local))


@click.command()
@options.job
@click.option("--as", "party", metavar="NAME", help="By default, all whose data is here.")
@options.own_data
@options.own_test
@options.assignments
@options.axes
@options.local
def check(
    job: Path,
    party: str | None,
    data: str | None,
    test: str | None,
    assignments: Sequence[str],
    axes: Sequence[str],
    local: Path | None,
) -> None:
    """Show how a party's data is read, and all that is wrong with it."""
    overrides = arguments.overrides(assignments)
    found = hanse.check(
        job,
        party=party,
        data=data,
        test=test,
        overrides=overrides,
        sweep=arguments.sweep(axes),
        local=local,
    )
    print(found, flush=True)
    if count := len(found.problems):
        raise hanse.InputError(f"The job could not use this data. Problems: {count}.")


@click.command()
@options.job
@click.option("--out", type=PATH, metavar="FILE", help="For the plots. By default, JOB-menu.html.")
@options.assignments
def menu(job: Path, out: Path | None, assignments: Sequence[str]) -> None:
    """Show a job's privacy contracts, with no training."""
    from hanse.reporting import terminal

    out = out or Path(f"{job.stem}-menu.html")
    plan = hanse.menu(job, out=out, overrides=arguments.overrides(assignments))
    print(f"{terminal.as_text(terminal.menu(plan))}\n\nPlots: {out}")
