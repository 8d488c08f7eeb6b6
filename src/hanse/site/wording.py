"""A site's jobs, members and log as text for a terminal. Other sites wrote some of the words."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from shlex import quote
from typing import Any

import msgspec

from hanse.core.documents import SWEEP
from hanse.core.errors import as_toml
from hanse.core.words import printable
from hanse.site.approval import Budget, RequestDetails
from hanse.site.folder import SiteFolder
from hanse.site.views import JobView, LogEntry, MemberView


def jobs(views: Sequence[JobView]) -> str:
    """List jobs, one on each line."""
    rows = [(job.id, job.status, job.title, job.submitter, job.detail) for job in views]
    return _table(("ID", "Status", "Name", "From", "Detail"), rows) if rows else "No jobs yet."


def members(views: Sequence[MemberView]) -> str:
    """List members, one on each line."""
    rows = [
        (
            member.name,
            "present" if member.present else "away",
            _moment(member.expires)[:10] if member.expires else "",
            member.fingerprint or "not accepted",
        )
        for member in views
    ]
    return _table(("Member", "Site", "Expires", "Certificate"), rows)


def budgets(found: Sequence[Budget]) -> str:
    """List what each data set has spent of its epsilon, one on each line."""
    rows = [
        (
            f"{one.dataset} (also {', '.join(one.shared_with)})"
            if one.shared_with
            else one.dataset,
            f"{one.limit.epsilon:g}" if one.limit else "none",
            f"{one.spent.epsilon:g}",
            f"{one.reserved.epsilon:g}",
            f"{one.jobs:,}",
            f"{one.jobs_without_noise:,}",
        )
        for one in found
    ]
    headings = "Data set", "Budget", "Spent", "Reserved", "Jobs with noise", "Jobs without"
    return _table(headings, rows) if rows else "This site has no data set."


def entry(one: LogEntry) -> str:
    """Put an entry of the log on one line."""
    by = f" ({one.by})" if one.by else ""
    text = f": {one.text}" if one.text else ""
    job = f"{one.job} " if one.job else ""
    return printable(f"{_moment(one.time)} {job}{one.what}{by}{text}")


def job(view: JobView) -> str:
    """Give all that a person needs to decide on a job, or to see what became of it."""
    lines = [
        f"Job {view.id}, {view.title}, from {view.submitter} at {_moment(view.submitted)}",
        f"Fingerprint: {view.fingerprint}",
        view.detail,
    ]
    if view.predicts:
        lines.append(view.purpose)
    if decision := view.decision:
        lines.append(f"{'Approved' if decision.approved else 'Rejected'} here by {decision.by}.")
    if view.folder:
        lines.append(f"Folder: {view.folder}")
    if view.error:
        lines += _section("Why it failed here", view.error.splitlines())
    lines += _section("The job", [f"{key} = {_value(value)}" for key, value in settings(view)])
    if view.review:
        lines += _review(msgspec.convert(view.review, RequestDetails))
    return "\n".join(map(printable, lines))


def settings(view: JobView) -> list[tuple[str, Any]]:
    """Give all that was signed of a job, by dotted keys. An empty table counts too."""
    return list(_dotted(view.job, ""))


def _dotted(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def how_to_see(id: str, site: SiteFolder) -> str:
    """Give the command that shows a job."""
    return f"hanse jobs show {id} --site {quote(str(site.path))}"


def next_steps(view: JobView, site: SiteFolder) -> list[str]:
    """Give the commands that a person may want after seeing a job."""
    folder = quote(str(site.path))
    if view.needs_approval:
        lead, verb = ("Once that is mended", "check") if view.problems else ("To run it", "approve")
        return [
            f"{lead}: hanse jobs {verb} {view.id} --site {folder}",
            f"To refuse it: hanse jobs reject {view.id} --site {folder} --reason TEXT",
        ]
    run, job = site.run(view.id), site.job(view.id)
    if view.status == "finished" and job.exists() and not view.predicts:
        played = run / "point-1" if SWEEP in view.job else run
        return [
            f"Report: {run / 'report.html'}",
            f"To verify it: hanse verify {quote(str(played))} --job {quote(str(job))}",
        ]
    return []


def _review(case: RequestDetails) -> list[str]:
    review = case.review
    changes = [f"{one.key}: {_value(one.before)} -> {_value(one.after)}" for one in case.changes]
    further = [problem for problem in review.problems if problem not in review.check]
    told = (
        "Who learns what, in training and in prediction"
        if review.request.model
        else "Who learns what"
    )
    lines = [
        *_section(told, review.statement.splitlines()),
        *_section("This site's data", review.check.splitlines()),
        *_section("Problems with it", "\n".join(further).splitlines()),
        *_section("Code that it runs", [f"{one.name} {one.digest}" for one in review.code]),
    ]
    if case.cost:
        lines += _section("Cost", [f"epsilon {case.cost.epsilon:g}, delta {case.cost.delta:g}"])
    if case.compared_with:
        title = f"Changes since job {case.compared_with}, the last that was approved"
        lines += _section(title, changes or ["None."])
    is_waiting = case.verdict.status == "waiting"
    return lines + _section("Why you are asked" if is_waiting else "Why", case.verdict.reasons)


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", f"{title}:", *(f"  {line}" for line in lines)] if lines else []


def _value(value: Any) -> str:
    return "unset" if value is None else as_toml(msgspec.to_builtins(value))


def _moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
