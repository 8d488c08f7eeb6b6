"""Reads a submitted job and the site's data. This is heavy, and so runs in a child process."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from hanse.core.errors import InputError, ProblemList, listing
from hanse.kind import Inputs
from hanse.reporting import check as check_text
from hanse.reporting import terminal
from hanse.runtime import checking, job_file, kinds
from hanse.runtime.job_file import Table
from hanse.runtime.sweeps import grid
from hanse.runtime.sweeps import reviewing as sweeps
from hanse.runtime.sweeps.grid import Grid
from hanse.site.approval import code, keys, terms, usage
from hanse.site.approval.approvals import Approvals
from hanse.site.approval.review import JobRefused, Request, Review, Usage


def review(request: Request, local: Path | None) -> Review:
    """Find out all that the site's rules and its people need to know of a request.

    What is wrong with the job itself is a `refusal`. What is wrong with the site's data is among
    the `problems`. Those make the job wait for a person, and no other site is told what they are.
    """
    try:
        return _explained(_Reviewer(request, local))
    except JobRefused as error:
        return Review(request=request, refusal=str(error), advice=error.advice)


def admit(request: Request, local: Path | None, folder: Path) -> None:
    """Check that a job is still what the site approved, and charge it. Call this before it plays.

    `folder` is that of the site's `Approvals`. The job must be played from the local file's folder.

    Raises:
        Refused: The job may not start. Other sites may read why.
        InputError: The site's data cannot be used. That message is for this site alone.
    """
    reviewer = _Reviewer(request, local)
    current = reviewer.review()
    reviewer.problems.raise_any()
    Approvals(folder, reviewer.local, reviewer.local_folder).start(current)


class _Reviewer:
    """Holds a request whose settings are sound, and what the site would bring to it."""

    def __init__(self, request: Request, local: Path | None) -> None:
        self.request = request
        self.local, self.local_folder = job_file.machine(local)
        self.problems = ProblemList()
        self.points, self.grid = _points(request)
        self.inputs = [
            job_file.inputs(self.local_folder, local, {}, {}, request.party, job)
            for job, _ in self.points
        ]
        self.dataset = self._dataset()

    def review(self) -> Review:
        """Give the review, less the texts that only a person reads."""
        request = self.request
        found = []
        points = []
        for (job, table), inputs in zip(self.points, self.inputs, strict=True):
            found += code.named_by(job.model, inputs, job.trains_at(request.party))
            point = terms.of(job, table, request)
            points.append(replace(point, usage=self._usage(job, inputs)))
        named = list(dict.fromkeys(found))
        bound = [
            [job_file.fingerprint(point.settings) for point in points],
            [(one.name, one.digest) for one in named],
            [request.submitter, request.party, request.model],
        ]
        fingerprint = hashlib.sha256(msgspec.json.encode(bound, order="sorted")).hexdigest()
        return Review(
            request=request,
            fingerprint=fingerprint,
            dataset=self.dataset,
            points=points,
            code=named,
        )

    def _dataset(self) -> str | None:
        """Give the one data set that the job asks of this site."""
        party = self.request.party
        names = {job.datasets().get(party) for job, _ in self.points}
        if len(names) > 1:
            raise JobRefused("All points of a sweep must name the same data sets.")
        (name,) = names
        if name is not None and name not in self.local.datasets:
            raise JobRefused(f"This site has no data set {listing([name])}.")
        is_vote = self.points[0][0].kind == "vote" and not self.request.model
        if name is None and is_vote and party in self.inputs[0].models:
            raise JobRefused(
                "This site votes with a model of its own. Name the dataset that it is of."
            )
        return str(name) if name else None

    def _usage(self, job: Any, inputs: Inputs) -> Usage | None:
        if not self.dataset or getattr(job, "has_script", False):
            return None
        read = usage.in_prediction if self.request.model else usage.in_training
        with self.problems.gathering():
            return read(job, inputs, self.request.party)
        return None


class Parsed(NamedTuple):
    """A submitted table's jobs, each with its own table. Only a sweep has several, and a grid."""

    points: list[tuple[Any, Table]]
    grid: Grid | None


def parsed(submitted: Table, is_prediction: bool) -> Parsed:
    """Check a table as one that comes from outside. No refusal depends on anything at the site."""
    table, _ = job_file.read(submitted)
    keys.screen(table)
    found = grid.parse(table, {})
    if not found:
        return Parsed([(job_file.parse(table, {}), table)], None)
    if is_prediction:
        raise InputError("To predict with a point of a sweep, give each swept key with --set.")
    for point in found.points:
        keys.screen(point.table)
    found.check_for_network()
    return Parsed([(point.job, point.table) for point in found.points], found)


def _points(request: Request) -> Parsed:
    try:
        found = parsed(request.job, bool(request.model))
    except InputError as error:
        raise JobRefused(str(error)) from None
    if request.party not in found.points[0][0].contacts():
        raise JobRefused(f"The job has no party {request.party!r}.")
    return found


def _explained(reviewer: _Reviewer) -> Review:
    """Add what `hanse explain` and `hanse check` say at this site."""
    review = reviewer.review()
    job, inputs = reviewer.points[0][0], reviewer.inputs[0]
    kind = kinds.named(job.kind)
    swept = reviewer.grid
    problems = reviewer.problems
    is_prediction = bool(review.request.model)
    if is_prediction:  # Its rows are new ones, which need be of no use for training.
        inputs = dataclasses.replace(inputs, data={}, test={})
    with problems.gathering():
        if swept:
            disclosure = sweeps.disclose(swept, inputs)
            explanation = terminal.sweep(swept, disclosure, sweeps.columns(swept, inputs), [])
        else:
            disclosure = kind.disclose(job, inputs)
            if is_prediction:
                disclosure = replace(disclosure, cost="")
            columns = [] if is_prediction else kind.columns(job, inputs)
            explanation = terminal.explanation(disclosure, columns, [])
        review = replace(review, disclosure=disclosure, statement=terminal.as_text(explanation))
    if review.dataset and not is_prediction:
        with problems.gathering():
            reports = sweeps.check(swept, inputs) if swept else checking.check(job, inputs)
            review = replace(review, check=check_text.text(reports))
            problems += [problem for report in reports for problem in report.problems]
    return replace(review, problems=list(dict.fromkeys(map(str, problems))))
