"""The commands that submit a job through a site, decide on it, and follow it."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

import hanse
from hanse.cli import arguments, options
from hanse.cli.federation import following
from hanse.cli.federation.common import (
    as_json_text,
    json_option,
    own_site,
    pass_down,
    site_option,
    warn_of_certificates,
)

if TYPE_CHECKING:
    from hanse.site.views import JobView

_id_argument = click.argument("id", help="The job's id, or the start of it.")


@click.command()
@options.job
@site_option
@options.assignments
@options.axes
@click.option("--predict-with", metavar="ID", help="Predict jointly, with this job's model.")
@options.reasons
@click.option(
    "--monitor", is_flag=True, help="With --predict-with, report on metrics and drift instead."
)
@click.option("--wait", is_flag=True, help="Follow the job, and exit with 0 only if it finishes.")
def submit(
    job: Path,
    folder: Path | None,
    assignments: Sequence[str],
    axes: Sequence[str],
    predict_with: str | None,
    reasons: int,
    monitor: bool,
    wait: bool,
) -> None:
    """Submit a job through your own site, and print its id."""
    own = own_site(folder)
    id = own.submit(
        job,
        overrides=arguments.overrides(assignments),
        sweep=arguments.sweep(axes),
        predict_with=predict_with,
        reasons=reasons,
        monitor=monitor,
    )
    print(id, flush=True)
    if wait:
        following.follow(own, id)


@click.group("jobs", cls=options.InGivenOrder, invoke_without_command=True)
@site_option
@json_option
@click.pass_context
def group(context: click.Context, folder: Path | None, as_json: bool) -> None:
    """List a site's jobs, and approve, reject or cancel them."""
    from hanse.site import wording
    from hanse.site.control import NotRunning

    if context.invoked_subcommand:
        pass_down(context)
        return
    own = own_site(folder)
    found = own.jobs()
    print(as_json_text(found) if as_json else wording.jobs(found))
    if not as_json and (asking := [job.id for job in found if job.needs_approval]):
        print(f"\nWaiting for you: {len(asking)}. See {wording.how_to_see(asking[0], own.folder)}")
    try:
        warn_of_certificates(own)
    except NotRunning as error:
        print(f"Warning: {error}", file=sys.stderr)


@group.command()
@_id_argument
@site_option
@json_option
def show(id: str, folder: Path | None, as_json: bool) -> None:
    """Show who asks, who would learn what, your own data, and what has changed."""
    own = own_site(folder)
    _show(own, own.job(id), as_json)


@group.command()
@_id_argument
@site_option
@json_option
def check(id: str, folder: Path | None, as_json: bool) -> None:
    """Review a waiting job again, after you have changed your data or your local file."""
    own = own_site(folder)
    _show(own, own.check(id), as_json)


@group.command()
@_id_argument
@site_option
@click.option(
    "--range",
    "ranges",
    multiple=True,
    metavar="KEY=LOW..HIGH",
    help="Also cover later jobs within this range.",
)
def approve(id: str, folder: Path | None, ranges: Sequence[str]) -> None:
    """Let a job use this site's data."""
    own, id = _job(folder, id)
    own.approve(id, ranges=dict(map(_range, ranges)))
    print(f"Approved {id}.")


@group.command()
@_id_argument
@site_option
@click.option("--reason", default="", metavar="TEXT", help="The job's other sites see this.")
def reject(id: str, folder: Path | None, reason: str) -> None:
    """Refuse to take part in a job, which ends it at every site."""
    own, id = _job(folder, id)
    own.reject(id, reason)
    print(f"Rejected {id}.")


@group.command()
@_id_argument
@site_option
def cancel(id: str, folder: Path | None) -> None:
    """End a job at every site, whether it waits or runs."""
    own, id = _job(folder, id)
    own.cancel(id)
    print(f"Cancelled {id}.")


@group.command()
@_id_argument
@site_option
def end_ranges(id: str, folder: Path | None) -> None:
    """Let the ranges that a job was approved with cover no further jobs."""
    own, id = _job(folder, id)
    own.end_ranges(id)
    print(f"The approval of {id} covers no further jobs.")


@group.command()
@_id_argument
@site_option
def wait(id: str, folder: Path | None) -> None:
    """Follow a job, and exit with 0 only if it finishes."""
    following.follow(*_job(folder, id))


@group.command()
@site_option
@json_option
def log(folder: Path | None, as_json: bool) -> None:
    """Show all that this site has run, and who approved it."""
    from hanse.site import wording

    entries = own_site(folder).log()
    print(as_json_text(entries) if as_json else "\n".join(map(wording.entry, entries)))


@group.command()
@site_option
@json_option
def budgets(folder: Path | None, as_json: bool) -> None:
    """Show the epsilon that jobs have spent of each of this site's data sets."""
    from hanse.site import wording

    found = own_site(folder).budgets()
    print(as_json_text(found) if as_json else wording.budgets(found))


def _job(folder: Path | None, start: str) -> tuple["hanse.Site", str]:
    """Give the site, and the whole id of the job that a command is about."""
    own = own_site(folder)
    return own, own.full_id(start)


def _show(own: "hanse.Site", job: "JobView", as_json: bool) -> None:
    from hanse.site import wording

    print(as_json_text(job) if as_json else wording.job(job))
    if not as_json and (steps := wording.next_steps(job, own.folder)):
        print("", *steps, sep="\n")


def _range(text: str) -> tuple[str, tuple[float, float]]:
    key, _, ends = text.partition("=")
    low, _, high = ends.partition("..")
    try:
        return key.strip(), (float(low), float(high))
    except ValueError:
        raise hanse.InputError(
            f"--range takes KEY=LOW..HIGH, such as model.l2=0..1, but got {text!r}."
        ) from None
