"""The commands of a standing federation."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import hanse
from hanse.cli import arguments, following
from hanse.cli.arguments import Assignments, Axes, Job, Key, Reasons

if TYPE_CHECKING:
    from hanse.site.views import JobView, LogEntry

SiteFolder = Annotated[
    Path | None, Option("--site", metavar="DIR", help="The folder of your own site.")
]
Id = Annotated[str, Argument(metavar="ID", help="The job's id, or the start of it.")]
Member = Annotated[str, Argument(metavar="NAME", help="The member's name.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

jobs = typer.Typer(help="List a site's jobs, and approve, reject or cancel them.")
members = typer.Typer(help="List a federation's members, and accept their certificates.")


def site(
    federation: Annotated[Path, Argument(metavar="FEDERATION", help="The federation's TOML file.")],
    party: Annotated[str, Option("--as", metavar="NAME", help="This organisation's name in it.")],
    local: Annotated[
        Path | None, Option(metavar="FILE", help="Its data sets, and its rules for approval.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The site's folder. By default, sites/NAME.")
    ] = None,
    key: Key = None,
    with_console: Annotated[
        bool, Option("--console", help="Also serve its console, as hanse console does.")
    ] = False,
) -> None:
    """Run an organisation's site in a standing federation, until stopped."""
    folder = out or Path("sites", party)
    with (
        suppress(KeyboardInterrupt),
        hanse.run_site(
            federation, party=party, out=folder, key=key, local=local, listener=show_entry
        ) as running,
        _console(running, 0) if with_console else nullcontext(),
    ):
        print(f"The site of {party} is running. See hanse jobs --site {folder}", flush=True)
        running.serve_forever()


def console(
    context: typer.Context,
    folder: SiteFolder = None,
    port: Annotated[int, Option(metavar="N", help="By default, any free port.")] = 0,
) -> None:
    """Serve your site's console to a browser on this machine, until stopped."""
    _serve_console(_site(context, folder), port)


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
    own = _site(context, folder)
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


def demo(out: Path | None) -> None:
    """Start a small federation, and run a job in it. At a terminal, keep it running for more."""
    from hanse.site import demo

    home = demo.write(out)
    with demo.running(home) as sites:
        print(f"A coordinator and four clinics each run a site, in {home / 'sites'}.", flush=True)
        run = demo.first_job(home, sites, lambda text: print(text, flush=True))
        print(f"Report: {run / 'report.html'}")
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            print(f"To start a site again, in {home}:")
            print("  hanse site federation.toml --as NAME --local NAME.toml")
            print("Once all five run:")
            print(f"  hanse submit {demo.JOB} --site sites/{demo.SUBMITTER} --wait")
            return
        print(f"\nThe sites run until Ctrl-C. In another terminal, in {home}, try:")
        print(f"  hanse submit {demo.JOB} --site sites/{demo.SUBMITTER} --set model.l2=10 --wait")
        print(f"That job will wait for you at {demo.CAREFUL}.")
        _serve_console(sites[demo.CAREFUL], 0)


@jobs.callback(invoke_without_command=True)
def list_jobs(context: typer.Context, folder: SiteFolder = None, as_json: AsJson = False) -> None:
    from hanse.site import wording
    from hanse.site.control import NotRunning

    context.obj = folder
    if context.invoked_subcommand:
        return
    own = _site(context, folder)
    found = own.jobs()
    print(_json(found) if as_json else wording.jobs(found))
    if not as_json and (asking := [job.id for job in found if job.needs_approval]):
        print(f"\nWaiting for you: {len(asking)}. See {wording.how_to_see(asking[0], own.folder)}")
    try:
        _warn_of_certificates(own)
    except NotRunning as error:
        print(f"Warning: {error}", file=sys.stderr)


@jobs.command()
def show(
    context: typer.Context, id: Id, folder: SiteFolder = None, as_json: AsJson = False
) -> None:
    """Show who asks, who would learn what, your own data, and what has changed."""
    own = _site(context, folder)
    _show(own, own.job(id), as_json)


@jobs.command()
def check(
    context: typer.Context, id: Id, folder: SiteFolder = None, as_json: AsJson = False
) -> None:
    """Review a waiting job again, after you have changed your data or your local file."""
    own = _site(context, folder)
    _show(own, own.check(id), as_json)


@jobs.command()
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


@jobs.command()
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


@jobs.command()
def cancel(context: typer.Context, id: Id, folder: SiteFolder = None) -> None:
    """End a job at every site, whether it waits or runs."""
    own, id = _job(context, folder, id)
    own.cancel(id)
    print(f"Cancelled {id}.")


@jobs.command()
def end_ranges(context: typer.Context, id: Id, folder: SiteFolder = None) -> None:
    """Let the ranges that a job was approved with cover no further jobs."""
    own, id = _job(context, folder, id)
    own.end_ranges(id)
    print(f"The approval of {id} covers no further jobs.")


@jobs.command()
def wait(context: typer.Context, id: Id, folder: SiteFolder = None) -> None:
    """Follow a job, and exit with 0 only if it finishes."""
    following.follow(*_job(context, folder, id))


@jobs.command()
def log(context: typer.Context, folder: SiteFolder = None, as_json: AsJson = False) -> None:
    """Show all that this site has run, and who approved it."""
    from hanse.site import wording

    entries = _site(context, folder).log()
    print(_json(entries) if as_json else "\n".join(map(wording.entry, entries)))


@jobs.command()
def budgets(context: typer.Context, folder: SiteFolder = None, as_json: AsJson = False) -> None:
    """Show the epsilon that jobs have spent of each of this site's data sets."""
    from hanse.site import wording

    found = _site(context, folder).budgets()
    print(_json(found) if as_json else wording.budgets(found))


@members.callback(invoke_without_command=True)
def list_members(
    context: typer.Context, folder: SiteFolder = None, as_json: AsJson = False
) -> None:
    from hanse.site import wording

    context.obj = folder
    if not context.invoked_subcommand:
        own = _site(context, folder)
        print(_json(own.members()) if as_json else wording.members(own.members()))
        _warn_of_certificates(own)


@members.command()
def accept(
    context: typer.Context,
    name: Member,
    fingerprint: Annotated[
        str, Argument(metavar="FINGERPRINT", help="As the member itself has told you.")
    ],
    folder: SiteFolder = None,
) -> None:
    """Accept a newcomer's certificate, or a renewed one."""
    _site(context, folder).accept(name, fingerprint)
    print(f"Accepted the certificate of {name}.")


@members.command()
def remove(context: typer.Context, name: Member, folder: SiteFolder = None) -> None:
    """Stop accepting a member's certificate."""
    _site(context, folder).remove(name)
    print(f"This site takes part in nothing more with {name}.")


def show_entry(entry: "LogEntry") -> None:
    from hanse.site import wording

    with suppress(OSError):  # A site outlives the terminal or the pipe that it was started from.
        print(wording.entry(entry), file=sys.stderr, flush=True)


def _site(context: typer.Context, folder: Path | None) -> "hanse.Site":
    """Give the site that `--site` names, before or after a subcommand."""
    given = folder or context.obj
    if not given:
        raise hanse.InputError("Give --site, with the folder of your own site.")
    return hanse.Site(given)


def _job(context: typer.Context, folder: Path | None, start: str) -> tuple["hanse.Site", str]:
    """Give the site, and the whole id of the job that a command is about."""
    own = _site(context, folder)
    return own, own.full_id(start)


def _serve_console(own: "hanse.Site", port: int) -> None:
    with suppress(KeyboardInterrupt), _console(own, port):
        while True:
            time.sleep(1)  # A signal may land on any thread, and is acted on when this one wakes.


@contextmanager
def _console(own: "hanse.Site", port: int) -> Iterator[None]:
    """Serve a console. Output that is not a terminal may be a log, and so never gets the token."""
    from hanse.site.console import saved, serving

    with serving(own, port) as address, saved(address, own.folder.console_address) as path:
        where = address if sys.stdout.isatty() else f"the address in {path}"
        print(f"To use the console, open {where}", flush=True)
        yield


def _show(own: "hanse.Site", job: "JobView", as_json: bool) -> None:
    from hanse.site import wording

    print(_json(job) if as_json else wording.job(job))
    if not as_json and (steps := wording.next_steps(job, own.folder)):
        print("", *steps, sep="\n")


def _warn_of_certificates(own: "hanse.Site") -> None:
    for member in own.members():
        if member.warning:
            print(f"Warning: {member.warning}", file=sys.stderr)


def _range(text: str) -> tuple[str, tuple[float, float]]:
    key, _, ends = text.partition("=")
    low, _, high = ends.partition("..")
    try:
        return key.strip(), (float(low), float(high))
    except ValueError:
        raise hanse.InputError(
            f"--range takes KEY=LOW..HIGH, such as model.l2=0..1, but got {text!r}."
        ) from None


def _json(value: object) -> str:
    """Encode a value in ASCII, so that no other site's text can give the terminal commands."""
    import json

    import msgspec

    return json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2)
