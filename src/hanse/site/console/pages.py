"""Renders the console's pages. Every name and message goes through the templates' escaping."""

import re
import threading
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from hanse.core.documents import SWEEP
from hanse.core.errors import InputError, as_toml
from hanse.site import wording
from hanse.site.approval import RequestDetails, changes, rules
from hanse.site.console import curves
from hanse.site.console.guard import Guard
from hanse.site.control import Site
from hanse.site.views import JobView

MOST_LISTED = 100
"""A page lists this many jobs or entries of the log, and links to the older ones."""
_MOST_ASKING = 10
_REPORT = "report.html"
# These would hide text or turn it round, and so make a job look like another.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]")
_COMPILING = threading.Lock()  # On Python 3.11.7, two threads that compile can crash each other.


def render(site: Site, name: str, guard: Guard, page: Sequence[str]) -> str:
    """Give the parts of one page, which the script puts in place of those that have changed."""
    jobs = site.jobs()
    members = site.members()
    asking = [job for job in jobs if job.needs_approval]
    values: dict[str, Any] = {"name": name, "members": members, "asking": asking}
    match page:
        case ["jobs"] | ["jobs", "older", _]:
            shown = [site.job(job.id) for job in asking[:_MOST_ASKING]]
            values["cases"] = [(job, case) for job in shown if (case := _case(job))]
            values |= {"budgets": site.budgets(), "all_jobs": jobs, **_listed(jobs, page)}
        case ["job", id]:
            values |= _of_job(site, site.job(id), name, guard)
        case ["members"]:
            pass
        case ["budgets"]:
            values["budgets"] = site.budgets()
        case ["log"] | ["log", "older", _]:
            values |= _listed(site.log(), page)
        case _:
            raise InputError("The console has no such page.")
    with _COMPILING:
        html = _environment().get_template(f"{page[0]}.html").render(values, page=page[0])
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], html)


def report(site: Site, id: str) -> bytes:
    """Give the report that a job has left at this site."""
    path = _report_path(site.job(id))
    if not path:
        raise InputError("This job has no report here.")
    return path.read_bytes()


def _of_job(site: Site, job: JobView, name: str, guard: Guard) -> dict[str, Any]:
    case = _case(job)
    run = curves.latest_run(Path(job.folder), name) if job.folder else None
    return {
        "job": job,
        "case": case,
        "numbers": rules.rangeable(case.review) if case else {},
        "curves": curves.of_run(run, name) if run else [],
        "noise": curves.noise_of(run, name) if run and job.status == "finished" else 0,
        "point": run.name if run and SWEEP in job.job else None,
        "ticket": guard.ticket(job.id) if _report_path(job) else None,
        "entries": site.log(job.id)[-MOST_LISTED:],
        "settings": sorted(wording.settings(job), key=itemgetter(0)),
    }


def _case(job: JobView) -> RequestDetails | None:
    return msgspec.convert(job.review, RequestDetails) if job.review else None


def _report_path(job: JobView) -> Path | None:
    path = Path(job.folder, _REPORT) if job.folder else None
    return path if path and path.is_file() else None


def _listed(items: Sequence[object], page: Sequence[str]) -> dict[str, Any]:
    """Give the newest of the first so many items, and how many are older than those."""
    count = page[2] if len(page) > 2 else ""
    end = min(int(count), len(items)) if re.fullmatch("[0-9]{1,9}", count) else len(items)
    start = max(end - MOST_LISTED, 0)
    return {"listed": items[start:end][::-1], "older": start}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hanse.site.console", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        when=lambda time: f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}",
        day=lambda time: f"{datetime.fromtimestamp(time):%Y-%m-%d}",
        setting=lambda value: "not set" if value is None else as_toml(value),
        figure="{:g}".format,
        count="{:,}".format,
    )
    environment.globals.update(plot=curves, swept=changes.swept)
    return environment
