"""Looking at a job and its data before anything is run."""

from collections.abc import Mapping, Sequence
from typing import Any

from hanse.api import arguments
from hanse.api.arguments import Folder, Sweep
from hanse.data.sources import Source
from hanse.jobs.horizontal.algorithms.fedavg.payments import planning
from hanse.reporting import check as check_text
from hanse.reporting import page, terminal
from hanse.runtime import checking, kinds
from hanse.runtime.job_file import Document
from hanse.runtime.networked import endpoint
from hanse.runtime.sweeps import reviewing


class Check:
    """What `check` has found. Printed, it is what `hanse check` prints."""

    def __init__(self, reports: Sequence[checking.PartyReport]) -> None:
        self._reports = reports
        self.problems = [str(problem) for report in reports for problem in report.problems]
        """The job could not use the data unless this is empty."""

    def __str__(self) -> str:
        return check_text.text(self._reports)


def explain(
    job: Document,
    *,
    data: Source | Mapping[str, Source] = None,
    test: Source | Mapping[str, Source] = None,
    overrides: Mapping[str, Any] | None = None,
    sweep: Sweep | None = None,
    local: Document | None = None,
) -> str:
    """Check a job, and say in plain words who learns what. The arguments are those of `run`."""
    _, grid, settings, inputs = arguments.opened(job, data, test, overrides, sweep, local)
    if grid:
        each = reviewing.disclose(grid, inputs), reviewing.columns(grid, inputs)
        network = endpoint.describe(settings, inputs.folder)
        return terminal.as_text(terminal.sweep(grid, *each, network))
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
    sweep: Sweep | None = None,
    local: Document | None = None,
) -> Check:
    """Read a party's data as a run would, and find all that is wrong with it. Nothing connects.

    With no `party`, each party's data that is at hand is checked. The other arguments are those of
    `run`, or with a `party` those of `join`.
    """
    _, grid, settings, inputs = arguments.opened(
        job, data, test, overrides, sweep, local, party or None
    )
    return Check(reviewing.check(grid, inputs) if grid else checking.check(settings, inputs))


def menu(
    job: Document,
    *,
    out: Folder | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Work out a job's contracts with no training. `out` is a file, for a page with plots."""
    plan = {"name": arguments.job_name(job)} | planning.plan(
        *arguments.load(job, None, None, overrides, None)
    )
    if out is not None:
        page.write_menu(plan, arguments.page_path(out))
    return plan
