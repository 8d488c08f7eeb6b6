"""The commands that play a job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import hanse
from hanse.cli import arguments, starting
from hanse.cli.arguments import Assignments, Axes, Force, Job, Key, Local, OwnData, OwnTest, Resume
from hanse.cli.federation import standing


def demo(
    name: Annotated[
        str,
        Argument(
            metavar="[NAME]",
            help="clinics, digits, statistics, vertical, transfer, swarm, vote, contracts, "
            "cnn, next-word, cartpole, audit, or federation.",
        ),
    ] = "clinics",
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder. By default, hanse-demo/NAME.")
    ] = None,
) -> None:
    """Run an example on real data, with no download."""
    if name == "federation":
        standing.demo(out)
        return
    starting.quickly()
    result = hanse.demo(name, out=out)
    _show(result)
    print(f"The job and its data, as a start for your own: {_display_path(result.folder.parent)}")


def run(
    job: Job,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder. By default, runs/JOB.")
    ] = None,
    assignments: Assignments = None,
    axes: Axes = None,
    local: Local = None,
    compare: Annotated[
        bool, Option("--compare", help="Also train each party alone, and all data pooled.")
    ] = False,
    resume: Resume = False,
    force: Force = False,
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


def audit(
    job: Job,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The audit's folder. By default, audits/JOB.")
    ] = None,
    attack: Annotated[
        list[str] | None, Option(metavar="NAME", help="Try only this attack. May be repeated.")
    ] = None,
    assignments: Assignments = None,
    local: Local = None,
    fail_on_leak: Annotated[
        bool, Option("--fail-on-leak", help="Exit with 3 if any attack on the job succeeds.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace the audit in DIR.")] = False,
) -> None:
    """Attack a job with what each role really sees."""
    result = hanse.audit(
        job,
        out=out or Path("audits", job.stem),
        attacks=attack or (),
        overrides=arguments.overrides(assignments),
        local=local,
        force=force,
    )
    _show(result)
    if fail_on_leak and result.summary["leak"]:
        raise typer.Exit(3)


def keygen(
    name: Annotated[str, Argument(metavar="NAME", help="The party's name in the job.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path(),
    days: Annotated[int, Option(metavar="N", help="How long the certificate lasts.")] = 730,
) -> None:
    """Write a party's key and certificate."""
    fingerprint = hanse.keygen(name, out=out, days=days)
    print(f"Keep {out / name}.key to yourself, and send {out / name}.crt to the other parties.")
    print(f"Its fingerprint is {fingerprint}")


def join(
    job: Job,
    party: Annotated[str, Option("--as", metavar="NAME", help="The party to play.")],
    key: Key = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder. By default, runs/JOB-NAME.")
    ] = None,
    data: OwnData = None,
    test: OwnTest = None,
    assignments: Assignments = None,
    axes: Axes = None,
    local: Local = None,
    resume: Resume = False,
    force: Force = False,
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


def _stem(job: Path, axes: list[str] | None) -> str:
    """Return the name for a run's folder, so that a sweep is not put where the job's own run is."""
    return f"{job.stem}-sweep" if axes else job.stem


def _show(result: "hanse.Result") -> None:
    print(f"{result}\n\nReport: {_display_path(result.folder / 'report.html')}", flush=True)
    if result.summary.get("status") == "failed":
        raise hanse.RunError(f"{result.summary['reason']} With --resume, they are tried again.")


def _display_path(path: Path) -> str:
    """Return a path relative to the working folder if it is inside it, and otherwise in full."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
