"""Reads a submission's job, for the site that submits it and for each that is asked to run it."""

from pathlib import Path

from msgspec.structs import replace

from hanse.core.documents import Table
from hanse.core.errors import InputError
from hanse.runtime import job_file, kinds, prediction
from hanse.site.approval import Approvals, Verdict, reviewing
from hanse.site.tasks import messages


def submitted(task: messages.Parse) -> list[str]:
    """Check a job of this site's own, with all that it asks for, and name its parties."""
    parties = parties_of(task.job, task.predicts)
    if task.predicts:
        job, _ = reviewing.parsed(task.job, is_prediction=True).points[0]
        prediction.check_reasons(job.kind, task.asks.reasons)
        if task.asks.monitor and not kinds.named(job.kind).monitor:
            raise InputError("--monitor is for vertical models.")
    return parties


def parties_of(table: Table, predicts: bool) -> list[str]:
    """Check a job as one that comes from outside, and name those who play a part in it."""
    job, _ = reviewing.parsed(table, predicts).points[0]
    if not predicts:
        return list(job.contacts())
    parties = list(job.predicting().contacts())
    if not any(map(job.brings_rows_to_predict, parties)):
        raise InputError(f"Each party has all of a {job.kind} model, and uses hanse predict alone.")
    return parties


def consider(task: messages.Review) -> Verdict:
    """Review a job against the site's data, and record what the site's rules make of it."""
    request = task.request
    local = Path(task.local) if task.local else None
    review = reviewing.review(request, local)
    if not review.refusal and parties_of(request.job, bool(request.model)) != task.parties:
        review = replace(review, refusal="The submission lists other parties than its job has.")
    return Approvals(Path(task.folder), *job_file.machine(local)).consider(review)
