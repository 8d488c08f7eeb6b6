"""Playing all parties of a job on this machine: a run, an audit or a demo."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hanse import demos
from hanse.api import arguments
from hanse.api.arguments import Folder, Sweep
from hanse.api.playing import carry_out, carry_out_sweep
from hanse.api.result import Result
from hanse.data.sources import Source
from hanse.reporting import page
from hanse.runtime.job_file import Document
from hanse.runtime.play import Options, play


def run(
    job: Document,
    *,
    out: Folder | None = None,
    data: Source | Mapping[str, Source] = None,
    test: Source | Mapping[str, Source] = None,
    overrides: Mapping[str, Any] | None = None,
    sweep: Sweep | None = None,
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
        sweep: Lists of values for dotted keys. The job is run for every combination, as it is
            for its own `[sweep]`, and the result's `points` are those runs.
        local: This machine's own settings, as a path or a dict.
        compare: Also train each party alone, and all data pooled.
        resume: Go on with the run in `out`.
        force: Replace the run in `out`.
        quiet: Show no progress or warnings. The summary still has the warnings.

    Raises:
        InputError: The job, the data or an argument is wrong.
        RunError: The run could not finish.
    """
    table, grid, _, inputs = arguments.opened(job, data, test, overrides, sweep, local)
    options = Options(arguments.job_name(job), compare, resume, force, report=page.write)
    if grid:
        return carry_out_sweep(grid, inputs, out, local, quiet, options)
    settings, defaults = arguments.parse(table, resumed=out if resume else None)
    inputs = replace(inputs, resumes=resume and arguments.has_work(out))
    options = replace(options, defaults=defaults)
    return carry_out(partial(play, settings, inputs), out, local, quiet, options)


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

    settings, inputs = arguments.load(job, data, test, overrides, local)
    work = partial(
        audit, settings, inputs, names=[attacks] if isinstance(attacks, str) else attacks
    )
    options = Options(arguments.job_name(job), force=force, report=page.write_audit)
    return carry_out(work, out, local, quiet, options)


def demo(name: str = demos.DEFAULT, *, out: Folder | None = None, quiet: bool = False) -> Result:
    """Write an example's job and data to a new folder, and run it there with a comparison."""
    job = demos.write(name, None if out is None else Path(out))
    if demos.DEMOS[name].audits:
        return audit(job, out=job.parent / "audit", quiet=quiet)
    compare = demos.DEMOS[name].trains
    return run(job, out=job.parent / "run", compare=compare, quiet=quiet)
