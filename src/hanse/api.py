"""What the commands do, for use from Python."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hanse import demos
from hanse.core import extras, workers
from hanse.core.arrays import Array
from hanse.core.errors import InputError
from hanse.data.sources import Source
from hanse.jobs.horizontal.algorithms.fedavg.payments import planning
from hanse.kind import Inputs, Job
from hanse.net import certificates
from hanse.reporting import check as check_text
from hanse.reporting import page, progress, terminal, tracking
from hanse.results.figures import Summary
from hanse.runtime import (
    checking,
    endpoint,
    job_file,
    kinds,
    ledgers,
    prediction,
    stored_job,
    succession,
    summary,
)
from hanse.runtime.backends import Backend, Networked, Simulated
from hanse.runtime.folder import REPORT, RunFolder
from hanse.runtime.job_file import Document
from hanse.runtime.play import Options, play

if TYPE_CHECKING:
    from hanse.serving.server import Server

Folder = str | os.PathLike[str]


class Result:
    """A finished run, as `run`, `join` and `audit` return it."""

    def __init__(self, folder: Path, summary: dict[str, Any], local: Document | None) -> None:
        self.folder = folder
        self.summary = summary
        """What `summary.json` holds."""
        self._local = local

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self.summary["metrics"])

    @property
    def history(self) -> list[dict[str, float]]:
        return list(self.summary["history"])

    def predict(self, data: Source) -> dict[str, Array]:
        """Apply the run's model to new rows, as `hanse.predict` does."""
        return predict(self.folder, data, local=self._local)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Result protection={self.summary['protection']} metrics={self.metrics}>"

    def __str__(self) -> str:
        shown = terminal.findings if "attacks" in self.summary else terminal.outcome
        return terminal.as_text(shown(self.summary))


class Check:
    """What `check` has found. Printed, it is what `hanse check` prints."""

    def __init__(self, reports: Sequence[checking.PartyReport]) -> None:
        self._reports = reports
        self.problems = [str(problem) for report in reports for problem in report.problems]
        """The job could not use the data unless this is empty."""

    def __str__(self) -> str:
        return check_text.text(self._reports)


def run(
    job: Document,
    *,
    out: Folder | None = None,
    data: Source | Mapping[str, Source] = None,
    test: Source | Mapping[str, Source] = None,
    overrides: Mapping[str, Any] | None = None,
    local: Document | None = None,
    compare: bool = False,
    resume: bool = False,
    force: bool = False,
    quiet: bool = False,
) -> Result:
    """Play every party of a job on this machine, and write the run's folder and report.

    Args:
        job: The path of a job file, or a dict of what it would hold.
        out: The run's folder. Without one, a temporary folder lasts as long as the result.
        data: In place of the job's paths, each party's rows by its name; or one data set for
            `[simulate]` to deal out. Rows are a path, a data frame, or arrays `(inputs, labels)`.
        test: Each party's test rows by its name; or one test set for the coordinator to hold.
        overrides: Values for dotted keys, such as `{"training.rounds": 10}`.
        local: This machine's own settings, as a path or a dict.
        compare: Also train each party alone, and all data pooled.
        resume: Go on with the run in `out`.
        force: Replace the run in `out`.
        quiet: Show no progress or warnings. The summary still has the warnings.

    Raises:
        InputError: The job, the data or an argument is wrong.
        RunError: The run could not finish.
    """
    table, folder = _table(job, data)
    settings, defaults = _parse(table, overrides, resumed=out if resume else None)
    inputs = job_file.inputs(folder, local, _by_party(data), _by_party(test))
    inputs = replace(inputs, resumes=resume and _has_work(out))
    options = Options(_name(job), compare, resume, force, defaults=defaults, report=page.write)
    return _carry_out(partial(play, settings, inputs), out, local, quiet, options)


def audit(
    job: Document,
    *,
    out: Folder | None = None,
    attacks: Collection[str] = (),
    data: Source | Mapping[str, Source] = None,
    test: Source | Mapping[str, Source] = None,
    overrides: Mapping[str, Any] | None = None,
    local: Document | None = None,
    force: bool = False,
    quiet: bool = False,
) -> Result:
    """Play a job and its unprotected twin, attack what each role sees, and write a report.

    `attacks` are names, and are by default all that the kind of job has. The findings are in the
    result's `summary`. The other arguments and the errors are those of `run`.
    """
    from hanse.auditing.audit import audit

    settings, inputs = _load(job, data, test, overrides, local)
    work = partial(
        audit, settings, inputs, names=[attacks] if isinstance(attacks, str) else attacks
    )
    options = Options(_name(job), force=force, report=page.write_audit)
    return _carry_out(work, out, local, quiet, options)


def keygen(name: str, *, out: Folder = ".", days: int = certificates.DAYS) -> str:
    """Write `NAME.key` and `NAME.crt` to a folder, and give the certificate's fingerprint."""
    _, path = certificates.generate(name, Path(out), days)
    return certificates.Certificate.load(path, "the certificate").fingerprint


def join(
    job: Document,
    *,
    party: str,
    key: Folder,
    out: Folder,
    data: Source = None,
    test: Source = None,
    overrides: Mapping[str, Any] | None = None,
    local: Document | None = None,
    resume: bool = False,
    force: bool = False,
    quiet: bool = False,
) -> Result:
    """Play one party of a job over the network, with its key file and its own rows.

    The other arguments and the errors are those of `run`.
    """
    table, folder = job_file.read(job)
    settings, defaults = _parse(table, overrides, resumed=out if resume else None)
    inputs = job_file.inputs(folder, local, _own(party, data), _own(party, test), party)
    inputs = replace(inputs, resumes=resume and _has_work(out))
    backend = Networked(_endpoint(settings, inputs, key), resumes=resume)
    options = Options(
        _name(job),
        resume=resume,
        force=force,
        backend=backend,
        defaults=defaults,
        report=page.write,
    )
    return _carry_out(partial(play, settings, inputs), out, local, quiet, options)


def explain(
    job: Document,
    *,
    data: Source | Mapping[str, Source] = None,
    test: Source | Mapping[str, Source] = None,
    overrides: Mapping[str, Any] | None = None,
    local: Document | None = None,
) -> str:
    """Check a job, and say in plain words who learns what. The arguments are those of `run`."""
    settings, inputs = _load(job, data, test, overrides, local)
    kind = kinds.named(settings.kind)
    disclosure = kind.disclose(settings, inputs)
    columns = kind.columns(settings, inputs)
    network = endpoint.describe(settings, inputs.folder)
    return terminal.as_text(terminal.explanation(disclosure, columns, network))


def check(
    job: Document,
    *,
    party: str | None = None,
    data: Source | Mapping[str, Source] = None,
    test: Source | Mapping[str, Source] = None,
    overrides: Mapping[str, Any] | None = None,
    local: Document | None = None,
) -> Check:
    """Read a party's data as a run would, and find all that is wrong with it. Nothing connects.

    With no `party`, each party's data that is at hand is checked. The other arguments are those of
    `run`, or with a `party` those of `join`.
    """
    if party:
        data, test = (_own(party, rows) or None for rows in (data, test))
        table, folder = job_file.read(job)
    else:
        table, folder = _table(job, data)
    inputs = job_file.inputs(folder, local, _by_party(data), _by_party(test), party)
    return Check(checking.check(job_file.parse(table, overrides or {}), inputs))


def predict(
    run: Folder,
    data: Source | Mapping[str, Source] = None,
    *,
    local: Document | None = None,
    job: Document | None = None,
    party: str | None = None,
    key: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
    without: Collection[str] = (),
) -> dict[str, Array]:
    """Apply a run's model to new rows, and give the columns that `hanse predict` prints, by name.

    With `job`, `party` and `key`, this is one party's side of a joint prediction over the network.
    Only the label holder, or the target, gets any columns. `without` names feature holders that
    a vertical model is to do without.
    """
    absent = [without] if isinstance(without, str) else sorted(set(without))
    inputs, backend = _predicting(data, local, job, party, key, overrides, absent)
    with progress.shown(quiet=False) as listener, workers.on(job_file.machine(local)[0].cluster):
        return prediction.predict(Path(run), inputs, listener, backend)


def export(run: Folder, *, out: Folder) -> Path:
    """Write a run's model as ONNX, with its preprocessing, and give the file's path."""
    extras.require("onnx", "onnx", "Exporting a model")
    from hanse.exporting import export as exporting

    exporting.export(Path(run), Path(out))
    return Path(out)


@contextmanager
def serve(
    run: Folder,
    data: Source | Mapping[str, Source] = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    local: Document | None = None,
    job: Document | None = None,
    party: str | None = None,
    key: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Iterator["Server"]:
    """Answer requests over HTTP for as long as a `with` block lasts.

    It gives a server, which has a `url`, and a `wait()` that raises if it fails. `data` is the
    table of each feature holder that is played here. Port 0 is any free one. The other arguments
    are those of `predict`.
    """
    for module in ("starlette", "uvicorn", "prometheus_client"):
        extras.require(module, "serve", "Serving")
    from hanse.serving.server import running

    inputs, backend = _predicting(data, local, job, party, key, overrides)
    with progress.shown(quiet=False) as listener:
        service = prediction.service(Path(run), inputs, listener)
        with running(service, inputs, backend, host, port, listener) as server:
            yield server


def report(run: Folder) -> Path:
    """Rebuild a run's summary and report from its events, or an audit's report. Give its path."""
    succession.recover(Path(run))
    folder = RunFolder(Path(run))
    path = folder.path / REPORT
    if audited := folder.audit():
        page.write_audit(audited, path)
    else:
        page.write(summary.write(folder), path)
    return path


def menu(
    job: Document,
    *,
    out: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Work out a job's contracts with no training. `out` is a file, for a page with plots."""
    plan = {"name": _name(job)} | planning.plan(*_load(job, None, None, overrides, None))
    if out is not None:
        if Path(out).suffix != ".html" or not Path(out).parent.is_dir():
            raise InputError("--out must be a file that ends in .html, in a folder that is there.")
        page.write_menu(plan, Path(out))
    return plan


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
        RunError: It does not verify. The message names the first bad entry of each copy.
    """
    if job is None and overrides:
        raise InputError("--set changes a job. Give --job too.")
    verification = ledgers.Verification()
    places = [Path(place) for place in (run, *others)]
    for place in places:
        succession.recover(place)
    if job is not None:
        table, folder = job_file.read(job)
        settings, defaults = _parse(table, overrides)
        verification = ledgers.Verification.of(settings, defaults, folder, places)
    return verification.verify(places, chain, sender)


def statement(run: Folder, *, party: str | None = None) -> dict[str, Array]:
    """Give a ledger's lines as the columns that `hanse statement` prints. Amounts are decimals."""
    return ledgers.draw_statement(Path(run), party)


def anchor(run: Folder, *, chain: str, key: Folder, to: str | None = None) -> str:
    """Put a finished ledger's head on the chain of the node at `chain`, and say where it is.

    `key` is a file with the private key of the account that pays, and `to` is by default that one.
    """
    return ledgers.put_anchor(Path(run), chain, Path(key), to)


def demo(name: str = demos.DEFAULT, *, out: Folder | None = None, quiet: bool = False) -> Result:
    """Write an example's job and data to a new folder, and run it there with a comparison."""
    job = demos.write(name, None if out is None else Path(out))
    if demos.DEMOS[name].audits:
        return audit(job, out=job.parent / "audit", quiet=quiet)
    compare = demos.DEMOS[name].trains
    return run(job, out=job.parent / "run", compare=compare, quiet=quiet)


def _carry_out(
    work: Callable[..., Summary],
    out: Folder | None,
    local: Document | None,
    quiet: bool,
    options: Options,
) -> Result:
    """Do a run or an audit in its folder, with progress, trackers and workers set up for it."""
    folder = Path(tempfile.mkdtemp(prefix="hanse-") if out is None else out).absolute()
    result = Result(folder, {}, local)
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    own, home = job_file.machine(local)
    with (
        progress.shown(quiet) as shown,
        tracking.passed_on(own.track, home, options.name, shown) as listener,
        workers.on(own.cluster),
    ):
        options = replace(options, listener=listener)
        result.summary = work(Path(out or folder), options=options)
    return result


def _predicting(
    data: Source,
    local: Document | None,
    job: Document | None,
    party: str | None,
    key: Folder | None,
    overrides: Mapping[str, Any] | None,
    without: Collection[str] = (),
) -> tuple[Inputs, Backend]:
    """Give the inputs for using a model, and the backend that the arguments ask for."""
    if job is not None and party and key:
        table, folder = job_file.read(job)
        inputs = job_file.inputs(folder, local, {}, {}, party)
        own_rows: Mapping[str | None, Source] = {
            name or party: rows for name, rows in _by_party(data).items()
        }
        inputs = replace(inputs, data=own_rows, without=without)
        settings = job_file.parse(table, overrides or {}).predicting()
        return inputs, Networked(_endpoint(settings, inputs, key), without)
    if job is not None or party or key or overrides:
        raise InputError("To predict over the network, give --job, the party with --as, and --key.")
    inputs = job_file.inputs(Path(), local, {}, {})
    return replace(inputs, data=_by_party(data), without=without), Simulated()


def _endpoint(job: Job, inputs: Inputs, key: Folder) -> endpoint.Endpoint:
    assert inputs.party is not None
    return endpoint.for_party(job, inputs.folder, inputs.party, Path(key), inputs.bind)


def _name(job: Document) -> str:
    return "job" if isinstance(job, Mapping) else Path(job).stem


def _own(party: str, rows: Source) -> Mapping[str | None, Source]:
    return {} if rows is None else {party: rows}


def _load(
    job: Document,
    data: Source,
    test: Source,
    overrides: Mapping[str, Any] | None,
    local: Document | None,
) -> tuple[Job, Inputs]:
    """Give a job's settings and this machine's inputs, for work that resumes nothing."""
    table, folder = _table(job, data)
    settings = job_file.parse(table, overrides or {})
    return settings, job_file.inputs(folder, local, _by_party(data), _by_party(test))


def _has_work(out: Folder | None) -> bool:
    return out is not None and RunFolder(Path(out)).has_work()


def _table(job: Document, data: Source) -> tuple[job_file.Table, Path]:
    """Read a job, whose parties may be named by the data alone."""
    table, folder = job_file.read(job)
    if isinstance(data, Mapping):
        table.setdefault("parties", {name: {} for name in data})
    return table, folder


def _parse(
    table: job_file.Table, overrides: Mapping[str, Any] | None, resumed: Folder | None = None
) -> tuple[Job, list[str]]:
    """Give the job, with the defaults of any run that it resumes, and the keys that it left out."""
    job = job_file.parse(table, overrides or {})
    if resumed is not None:
        succession.recover(Path(resumed))
        job = stored_job.resuming(RunFolder(Path(resumed)).started(), table, job)
    return job, job_file.left_out(table, job)


def _by_party(rows: Source) -> Mapping[str | None, Source]:
    """Give rows by party. Rows that are of no party in particular are under `None`."""
    if isinstance(rows, Mapping):
        return {None if name is None else str(name): source for name, source in rows.items()}
    return {} if rows is None else {None: rows}
