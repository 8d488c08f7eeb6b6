"""Turns the arguments that the public functions share into settings and inputs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hanse.core.errors import InputError
from hanse.data.sources import Source
from hanse.kind import Inputs, Job
from hanse.runtime import job_file, stored_job, succession
from hanse.runtime.folder import RunFolder
from hanse.runtime.job_file import Document
from hanse.runtime.sweeps import grid
from hanse.runtime.sweeps.grid import Grid

Folder = str | os.PathLike[str]
Sweep = Mapping[str, Sequence[Any]]


def load(
    job: Document,
    data: Source,
    test: Source,
    overrides: Mapping[str, Any] | None,
    local: Document | None,
) -> tuple[Job, Inputs]:
    """Give a job's settings and this machine's inputs, for work that resumes nothing."""
    table, folder = read_job(job, data)
    if sweep_of(table, overrides):
        raise InputError("This takes one job, and not a sweep. Give each swept key with --set.")
    settings = job_file.parse(table, {})
    return settings, job_file.inputs(folder, local, by_party(data), by_party(test), job=settings)


class LoadedJob(NamedTuple):
    """A job with this machine's inputs. A sweep has a grid, and its first point's settings."""

    table: job_file.Table
    grid: Grid | None
    settings: Job
    inputs: Inputs


def opened(
    job: Document,
    data: Source,
    test: Source,
    overrides: Mapping[str, Any] | None,
    sweep: Sweep | None,
    local: Document | None,
    party: str | None = None,
) -> LoadedJob:
    """Read a job or a sweep. With a `party`, the data and test rows are that party's own."""
    if party is None:
        table, folder = read_job(job, data)
        rows = by_party(data), by_party(test)
    else:
        table, folder = job_file.read(job)
        rows = _own_rows(party, data), _own_rows(party, test)
    points = sweep_of(table, overrides, sweep)
    settings = first_job(table, points)
    return LoadedJob(
        table, points, settings, job_file.inputs(folder, local, *rows, party, settings)
    )


def read_job(job: Document, data: Source) -> tuple[job_file.Table, Path]:
    """Read a job, whose parties may be named by the data alone."""
    table, folder = job_file.read(job)
    if isinstance(data, Mapping):
        table.setdefault("parties", {name: {} for name in data})
    return table, folder


def parse(table: job_file.Table, resumed: Folder | None = None) -> tuple[Job, list[str]]:
    """Give the job, with the defaults of any run that it resumes, and the keys that it left out."""
    job = job_file.parse(table, {})
    if resumed is not None:
        succession.recover(Path(resumed))
        job = stored_job.resuming(RunFolder(Path(resumed)).started(), table, job)
    return job, job_file.left_out(table, job)


class NamedJob(dict[str, Any]):
    """A job's table, with the name that its file had."""

    def __init__(self, table: Mapping[str, Any], name: str) -> None:
        super().__init__(table)
        self.name = name


def sweep_of(
    table: job_file.Table, overrides: Mapping[str, Any] | None, sweep: Sweep | None = None
) -> Grid | None:
    """Put the overrides into a job's table, and give its grid if it is a sweep."""
    return grid.parse(table, {} if overrides is None else overrides, sweep)


def first_job(table: job_file.Table, sweep: Grid | None) -> Job:
    """Give the job, or a sweep's first point, whose parties and network all its points have."""
    return sweep.points[0].job if sweep else job_file.parse(table, {})


def page_path(out: Folder) -> Path:
    """Check the path that a page is to be written to."""
    if Path(out).suffix != ".html" or not Path(out).parent.is_dir():
        raise InputError("--out must be a file that ends in .html, in a folder that is there.")
    return Path(out)


def job_name(job: Document) -> str:
    if isinstance(job, NamedJob):
        return job.name
    return "job" if isinstance(job, Mapping) else Path(job).stem


def by_party(rows: Source) -> Mapping[str | None, Source]:
    """Give rows by party. Rows that are of no party in particular are under `None`."""
    if isinstance(rows, Mapping):
        return {None if name is None else str(name): source for name, source in rows.items()}
    return {} if rows is None else {None: rows}


def _own_rows(party: str, rows: Source) -> Mapping[str | None, Source]:
    return {} if rows is None else {party: rows}


def has_work(out: Folder | None) -> bool:
    return out is not None and RunFolder(Path(out)).has_work()
