"""The commands that submit a job through a site, decide on it, and follow it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import hanse
from hanse.cli import arguments
from hanse.cli.arguments import Assignments, Axes, Job, Reasons
from hanse.cli.federation import following
from hanse.cli.federation.common import (
    AsJson,
    SiteFolder,
    as_json_text,
    own_site,
    warn_of_certificates,
)

if TYPE_CHECKING:
    from hanse.site.views import JobView

Id = Annotated[str, Argument(metavar="ID", help="The job's id, or the start of it.")]

app = typer.Typer(help="List a site's jobs, and approve, reject or cancel them.")


def submit(
    context: typer.Context,
    job: Job,
    folder: SiteFolder = None,
    assignments: Assignments = None,
    axes: Axes = None,
    predict_with: Annotated[
        str | None, Option(metavar="ID", help="Predict jointly, with this job's model.")
    ] = None,
    reasons: Reasons = 0,
    monitor: Annotated[
        bool, Option("--monitor", help="With --predict-with, report on metrics and drift instead.")
    ] = False,
    wait: Annotated[
        bool, Option("--wait", help="Follow the job, and exit with 0 only if it finishes.")
    ] = False,
) -> None:
    """Submit a job through your own site, and print its id."""
    own = own_site(context, folder)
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


@app.callback(invoke_without_command=True)
def list_jobs(context: typer.Context, folder: SiteFolder = None, as_json: AsJson = False) -> None:
    from hanse.site import wording
    from hanse.site.control import NotRunning

    context.obj = folder
    if context.invoked_subcommand:
        return
    own = own_site(context, folder)
    found = own.jobs()
    print(as_json_text(found) if as_json else wording.jobs(found))
    if not as_json and (asking := [job.id for job in found if job.needs_approval]):
        print(f"\nWaiting for you: {len(asking)}. See {wording.how_to_see(asking[0], own.folder)}")
    try:
        warn_of_certificates(own)
    except NotRunning as error:
        print(f"Warning: {error}", file=sys.stderr)


@app.command()
def show(
    context: typer.Context, id: Id, folder: SiteFolder = None, as_json: AsJson = False
) -> None:
    """Show who asks, who would learn what, your own data, and what has changed."""
    own = own_site(context, folder)
    _show(own, own.job(id), as_json)


@app.command()
def check(
    context: typer.Context, id: Id, folder: SiteFolder = None, as_json: AsJson = False
) -> None:
    """Review a waiting job again, after you have changed your data or your local file."""
    own = own_site(context, folder)
    _show(own, own.check(id), as_json)


@app.command()
def approve(
    context: typer.Context,
    id: Id,
    folder: SiteFolder = None,
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="KEY=LOW..HIGH", help="Also cover later jobs within this range."),
    ] = None,
) -> None:
    """Let a job use this site's data."""
    own, id = _job(context, folder, id)
    own.approve(id, ranges=dict(map(_range, ranges or [])))
    print(f"Approved {id}.")


@app.command()
def reject(
    context: typer.Context,
    id: Id,
    folder: SiteFolder = None,
    reason: Annotated[str, Option(metavar="TEXT", help="The job's other sites see this.")] = "",
) -> None:
    """Refuse to take part in a job, which ends it at every site."""
    own, id = _job(context, folder, id)
    own.reject(id, reason)
    print(f"Rejected {id}.")


@app.command()
def cancel(context: typer.Context, id: Id, folder: SiteFolder = None) -> None:
    """End a job at every site, whether it waits or runs."""
    own, id = _job(context, folder, id)
    own.cancel(id)
    print(f"Cancelled {id}.")


@app.command()
def end_ranges(context: typer.Context, id: Id, folder: SiteFolder = None) -> None:
    """Let the ranges that a job was approved with cover no further jobs."""
    own, id = _job(context, folder, id)
    own.end_ranges(id)
    print(f"The approval of {id} covers no further jobs.")


@app.command()
def wait(context: typer.Context, id: Id, folder: SiteFolder = None) -> None:
    """Follow a job, and exit with 0 only if it finishes."""
    following.follow(*_job(context, folder, id))


@app.command()
def log(context: typer.Context, folder: SiteFolder = None, as_json: AsJson = False) -> None:
    """Show all that this site has run, and who approved it."""
    from hanse.site import wording

    entries = own_site(context, folder).log()
    print(as_json_text(entries) if as_json else "\n".join(map(wording.entry, entries)))


@app.command()
def budgets(context: typer.Context, folder: SiteFolder = None, as_json: AsJson = False) -> None:
    """Show the epsilon that jobs have spent of each of this site's data sets."""
    from hanse.site import wording

    found = own_site(context, folder).budgets()
    print(as_json_text(found) if as_json else wording.budgets(found))


def _job(context: typer.Context, folder: Path | None, start: str) -> tuple["hanse.Site", str]:
    """Give the site, and the whole id of the job that a command is about."""
    own = own_site(context, folder)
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
