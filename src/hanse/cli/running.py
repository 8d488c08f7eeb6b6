"""The commands that play a job."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

import hanse
from hanse.cli import arguments, options, starting
from hanse.cli.federation import standing
from hanse.cli.options import PATH


@click.command()
@click.argument(
    "name",
    default="clinics",
    metavar="[NAME]",
    help="clinics (the default), digits, statistics, vertical, films, transfer, swarm, "
    "vote, contracts, cnn, next-word, cartpole, audit, or federation.",
)
@click.option("--out", type=PATH, metavar="DIR", help="A new folder. By default, hanse-demo/NAME.")
def demo(name: str, out: Path | None) -> None:
    """Run an example on real data, with no download."""
    if name == "federation":
        standing.demo(out)
        return
    starting.quickly()
    result = hanse.demo(name, out=out)
    _show(result)
    print(f"The job and its data, as a start for your own: {_display_path(result.folder.parent)}")


@click.command()
@options.job
@click.option("--out", type=PATH, metavar="DIR", help="The run's folder. By default, runs/JOB.")
@options.assignments
@options.axes
@options.local
@click.option("--compare", is_flag=True, help="Also train each party alone, and all data pooled.")
@options.resume
@options.force
def run(
    job: Path,
    out: Path | None,
    assignments: Sequence[str],
    axes: Sequence[str],
    local: Path | None,
    compare: bool,
    resume: bool,
    force: bool,
) -> None:
    """Play every party of a job on this machine."""
    starting.quickly()
    with _resumable():
        result = hanse.run(
            job,
            out=out or Path("runs", _stem(job, axes)),
            overrides=arguments.overrides(assignments),
            sweep=arguments.sweep(axes),
            local=local,
            compare=compare,
            resume=resume,
            force=force,
        )
    _show(result)


@click.command()
@options.job
@click.option("--out", type=PATH, metavar="DIR", help="The audit's folder. By default, audits/JOB.")
@click.option(
    "--attack", multiple=True, metavar="NAME", help="Try only this attack. May be repeated."
)
@options.assignments
@options.local
@click.option("--fail-on-leak", is_flag=True, help="Exit with 3 if any attack on the job succeeds.")
@click.option("--force", is_flag=True, help="Replace the audit in DIR.")
def audit(
    job: Path,
    out: Path | None,
    attack: Sequence[str],
    assignments: Sequence[str],
    local: Path | None,
    fail_on_leak: bool,
    force: bool,
) -> None:
    """Attack a job with what each role really sees."""
    result = hanse.audit(
        job,
        out=out or Path("audits", job.stem),
        attacks=attack,
        overrides=arguments.overrides(assignments),
        local=local,
        force=force,
    )
    _show(result)
    if fail_on_leak and result.summary["leak"]:
        click.get_current_context().exit(3)


@click.command()
@click.argument("name", help="The party's name in the job.")
@click.option(
    "--out", type=PATH, default=Path(), show_default=True, metavar="DIR", help="Where to write."
)
@click.option(
    "--days", default=730, show_default=True, metavar="N", help="How long the certificate lasts."
)
def keygen(name: str, out: Path, days: int) -> None:
    """Write a party's key and certificate."""
    fingerprint = hanse.keygen(name, out=out, days=days)
    print(f"Keep {out / name}.key to yourself, and send {out / name}.crt to the other parties.")
    print(f"Its fingerprint is {fingerprint}")


@click.command()
@options.job
@click.option("--as", "party", required=True, metavar="NAME", help="The party to play.")
@options.key
@click.option(
    "--out", type=PATH, metavar="DIR", help="The run's folder. By default, runs/JOB-NAME."
)
@options.own_data
@options.own_test
@options.assignments
@options.axes
@options.local
@options.resume
@options.force
def join(
    job: Path,
    party: str,
    key: Path | None,
    out: Path | None,
    data: str | None,
    test: str | None,
    assignments: Sequence[str],
    axes: Sequence[str],
    local: Path | None,
    resume: bool,
    force: bool,
) -> None:
    """Play one party of a job over the network."""
    with _resumable():
        result = hanse.join(
            job,
            party=party,
            key=key or f"{party}.key",
            out=out or Path("runs", f"{_stem(job, axes)}-{party}"),
            data=data,
            test=test,
            overrides=arguments.overrides(assignments),
            sweep=arguments.sweep(axes),
            local=local,
            resume=resume,
            force=force,
        )
    _show(result)


@contextmanager
def _resumable() -> Iterator[None]:
    """Turn Ctrl-C into an error that says how to resume the run."""
    try:
        yield
    except KeyboardInterrupt:
        raise hanse.RunError("Interrupted. Run it again with --resume to go on.") from None


def _stem(job: Path, axes: Sequence[str]) -> str:
    """Return the name for a run's folder, so that a sweep is not put where the job's own run is."""
    return f"{job.stem}-sweep" if axes else job.stem


def _show(result: "hanse.Result") -> None:
    print(f"{result}\n\nReport: {_display_path(result.folder / 'report.html')}", flush=True)
    if result.summary.get("status") == "failed":
        raise hanse.RunError(f"{result.summary['reason']} With --resume, they are tried again.")


def _display_path(path: Path) -> str:
    """Return a path relative to the working folder if it is inside it, and otherwise in full."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
