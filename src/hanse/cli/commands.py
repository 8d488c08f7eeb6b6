"""Each command turns its arguments into one call of the Python API, and prints the result."""

import gc
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import hanse

app = typer.Typer(
    help="Train and use models together without handing over your data.",
    no_args_is_help=True,
    add_completion=False,
    # Pretty exceptions would print local variables, which hold data and keys.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Job = Annotated[Path, Argument(metavar="JOB", help="The job's TOML file.")]
Run = Annotated[Path, Argument(metavar="DIR", help="A run's folder.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Replace a key or a whole table of the job."),
]
Local = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="This machine's own settings: paths, allowed models, bind address."
    ),
]
Resume = Annotated[bool, Option("--resume", help="Go on with the run in DIR.")]
Force = Annotated[bool, Option("--force", help="Replace the run in DIR.")]
Key = Annotated[Path | None, Option(metavar="FILE", help="The party's key. By default, NAME.key.")]
OwnData = Annotated[
    str | None, Option(metavar="FILE", help="The party's rows, in place of the job's path.")
]
OwnTest = Annotated[str | None, Option(metavar="FILE", help="Its test rows, likewise.")]
JointJob = Annotated[
    Path | None, Option("--job", metavar="JOB", help="Predict jointly, over this job's network.")
]
JointParty = Annotated[
    str | None, Option("--as", metavar="NAME", help="With --job, the party to play.")
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hanse {version('hanse')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    name: Annotated[
        str,
        Argument(
            metavar="[NAME]",
            help="clinics, digits, statistics, vertical, transfer, swarm, vote, contracts, "
            "cnn, next-word, cartpole, or audit.",
        ),
    ] = "clinics",
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder. By default, hanse-demo/NAME.")
    ] = None,
) -> None:
    """Run an example on real data, with no download."""
    result = hanse.demo(name, out=out)
    _show(result)
    print(f"The job and its data, as a start for your own: {_display_path(result.folder.parent)}")


@app.command()
def explain(job: Job, assignments: Assignments = None, local: Local = None) -> None:
    """Check a job, and say in plain words who learns what."""
    print(hanse.explain(job, overrides=_overrides(assignments), local=local))


@app.command()
def check(
    job: Job,
    party: Annotated[
        str | None, Option("--as", metavar="NAME", help="By default, all whose data is here.")
    ] = None,
    data: OwnData = None,
    test: OwnTest = None,
    assignments: Assignments = None,
    local: Local = None,
) -> None:
    """Show how a party's data is read, and all that is wrong with it."""
    overrides = _overrides(assignments)
    found = hanse.check(job, party=party, data=data, test=test, overrides=overrides, local=local)
    print(found, flush=True)
    if count := len(found.problems):
        raise hanse.InputError(f"The job could not use this data. Problems: {count}.")


@app.command()
def run(
    job: Job,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run's folder. By default, runs/JOB.")
    ] = None,
    assignments: Assignments = None,
    local: Local = None,
    compare: Annotated[
        bool, Option("--compare", help="Also train each party alone, and all data pooled.")
    ] = False,
    resume: Resume = False,
    force: Force = False,
) -> None:
    """Play every party of a job on this machine."""
    with _resumable():
        result = hanse.run(
            job,
            out=out or Path("runs", job.stem),
            overrides=_overrides(assignments),
            local=local,
            compare=compare,
            resume=resume,
            force=force,
        )
    _show(result)


@app.command()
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
        overrides=_overrides(assignments),
        local=local,
        force=force,
    )
    _show(result)
    if fail_on_leak and result.summary["leak"]:
        raise typer.Exit(3)


@app.command()
def keygen(
    name: Annotated[str, Argument(metavar="NAME", help="The party's name in the job.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path(),
    days: Annotated[int, Option(metavar="N", help="How long the certificate lasts.")] = 730,
) -> None:
    """Write a party's key and certificate."""
    fingerprint = hanse.keygen(name, out=out, days=days)
    print(f"Keep {out / name}.key to yourself, and send {out / name}.crt to the other parties.")
    print(f"Its fingerprint is {fingerprint}")


@app.command()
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
            out=out or Path("runs", f"{job.stem}-{party}"),
            data=data,
            test=test,
            overrides=_overrides(assignments),
            local=local,
            resume=resume,
            force=force,
        )
    _show(result)


@app.command()
def predict(
    folder: Run,
    data: Annotated[
        list[str] | None, Option(metavar="[PARTY=]FILE", help="The rows to predict for.")
    ] = None,
    without: Annotated[
        list[str] | None, Option(metavar="PARTY", help="A feature holder to do without.")
    ] = None,
    local: Local = None,
    job: JointJob = None,
    party: JointParty = None,
    key: Key = None,
    assignments: Assignments = None,
) -> None:
    """Apply a run's model to new rows, and print CSV."""
    from hanse.data import spreadsheet

    joint = _joint_arguments(job, party, key, assignments)
    if table := hanse.predict(folder, _files(data), without=without or (), local=local, **joint):
        spreadsheet.write(table, sys.stdout)
    else:
        print("Answered. The predictions are with the party that asked.", file=sys.stderr)


@app.command()
def export(
    folder: Run,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
) -> None:
    """Write a run's model as ONNX, which takes raw columns and needs no Hanse."""
    print(f"Model: {hanse.export(folder, out=out)}")


@app.command()
def serve(
    folder: Run,
    data: Annotated[
        list[str] | None, Option(metavar="[PARTY=]FILE", help="A feature holder's table.")
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback takes a token and TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="For HTTP.")] = 8000,
    local: Local = None,
    job: JointJob = None,
    party: JointParty = None,
    key: Key = None,
    assignments: Assignments = None,
) -> None:
    """Answer requests for a run's model over HTTP."""
    with suppress(KeyboardInterrupt):
        joint = _joint_arguments(job, party, key, assignments)
        with hanse.serve(
            folder, _files(data), host=host, port=port, local=local, **joint
        ) as server:
            # Otherwise every full collection would hold up requests while it walks our imports.
            gc.freeze()
            print(f"Serving at {server.url}. Its routes are at /docs.", flush=True)
            server.wait()


@app.command()
def report(
    folder: Run,
    live: Annotated[bool, Option("--live", help="Follow the run in a browser.")] = False,
    port: Annotated[int, Option(metavar="N", help="With --live. By default, any.")] = 0,
) -> None:
    """Rebuild a run's report."""
    if not live:
        print(hanse.report(folder))
        return
    from hanse.reporting.live import shown
    from hanse.runtime.folder import RunFolder

    with suppress(KeyboardInterrupt), shown(RunFolder(folder), port) as url:
        print(f"Open {url}. Ctrl-C ends this view, and not the run.", flush=True)
        while True:
            time.sleep(1)


@app.command()
def menu(
    job: Job,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="For the plots. By default, JOB-menu.html.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Show a job's privacy contracts, with no training."""
    from hanse.reporting import terminal

    out = out or Path(f"{job.stem}-menu.html")
    plan = hanse.menu(job, out=out, overrides=_overrides(assignments))
    print(f"{terminal.as_text(terminal.menu(plan))}\n\nPlots: {out}")


@app.command()
def verify(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Runs' or parties' folders, or ledger files.")
    ],
    job: Annotated[
        Path | None, Option("--job", metavar="JOB", help="Check against this job's certificates.")
    ] = None,
    assignments: Assignments = None,
    chain: Annotated[
        str | None, Option(metavar="URL", help="Check the anchor, by asking this node.")
    ] = None,
    sender: Annotated[
        str | None, Option(metavar="ACCOUNT", help="Who must have anchored it.")
    ] = None,
) -> None:
    """Check a run's signed ledger, and compare copies of it."""
    keys = _overrides(assignments)
    print(hanse.verify(*folders, job=job, overrides=keys, chain=chain, sender=sender))


@app.command()
def statement(
    folder: Run,
    party: Annotated[
        str | None, Option("--as", metavar="NAME", help="Only this party's lines.")
    ] = None,
) -> None:
    """Print the turns, pay and privacy in a ledger as CSV."""
    from hanse.data import spreadsheet

    spreadsheet.write(hanse.statement(folder, party=party), sys.stdout)


@app.command()
def anchor(
    folder: Run,
    chain: Annotated[str, Option(metavar="URL", help="A node of an Ethereum-compatible chain.")],
    key: Annotated[Path, Option(metavar="FILE", help="The private key of the account that pays.")],
    to: Annotated[
        str | None, Option(metavar="ACCOUNT", help="Where to send it. By default, to itself.")
    ] = None,
) -> None:
    """Put the head of a run's ledger on a chain."""
    print(hanse.anchor(folder, chain=chain, key=key, to=to))


@contextmanager
def _resumable() -> Iterator[None]:
    """Turn Ctrl-C into an error that says how to resume the run."""
    try:
        yield
    except KeyboardInterrupt:
        raise hanse.RunError("Interrupted. Run it again with --resume to go on.") from None


def _joint_arguments(
    job: Path | None, party: str | None, key: Path | None, assignments: list[str] | None
) -> dict[str, Any]:
    """Return the API's arguments for playing one party of a prediction over the network."""
    own = key or (party and f"{party}.key")
    return {"job": job, "party": party, "key": own, "overrides": _overrides(assignments)}


def _files(data: list[str] | None) -> dict[Any, str]:
    """Return the files of `--data` by party. A file that names no party has the key `None`."""
    given = data or []
    files = dict(map(_party_and_file, given))
    if len(files) < len(given):
        raise hanse.InputError("--data takes one file for each party.")
    return files


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from hanse.runtime.job_file import parse_assignment

    return dict(map(parse_assignment, assignments or []))


def _party_and_file(text: str) -> tuple[str | None, str]:
    """Split `PARTY=FILE`, unless the whole text is the name of a file that exists."""
    from hanse.core.settings import PARTY_NAME

    party, _, file = text.partition("=")
    named = file and re.match(PARTY_NAME, party) and not Path(text).exists()
    return (party, file) if named else (None, text)


def _show(result: "hanse.Result") -> None:
    print(f"{result}\n\nReport: {_display_path(result.folder / 'report.html')}")


def _display_path(path: Path) -> str:
    """Return a path relative to the working folder if it is inside it, and otherwise in full."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
