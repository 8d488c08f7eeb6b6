"""Follows a site's job in the terminal until it ends."""

import sys
from time import monotonic

import hanse
from hanse.core.words import printable

_STEP_SECONDS = 5
"""While a job runs, its step is printed no more often than this."""


def follow(own: "hanse.Site", id: str) -> None:
    """Print what becomes of a job, and raise unless it finishes."""
    from hanse.site import wording

    told = ""
    quiet_until = 0.0
    is_prompted = False
    try:
        for job in own.follow(id):
            is_step = job.status == "running" and job.progress is not None
            is_news = job.status in ("waiting", "running", "finished") and job.detail != told
            if is_news and not (is_step and monotonic() < quiet_until):
                told = job.detail
                quiet_until = monotonic() + _STEP_SECONDS if is_step else 0.0
                _say(job.detail)
            if job.needs_approval and not is_prompted:
                is_prompted = True
                _say(f"It waits for you too. See {wording.how_to_see(id, own.folder)}")
                for problem in own.job(id).problems:
                    _say(f"Warning: The job cannot run here as it is. {problem}")
    except KeyboardInterrupt:
        raise hanse.RunError(f"Interrupted. Job {id} goes on, unless you cancel it.") from None
    if job.status != "finished":
        is_new = job.error and job.error not in job.detail
        raise hanse.RunError(printable(f"{job.detail} Here: {job.error}" if is_new else job.detail))
    if job.folder:
        for line in f"Folder: {job.folder}", *wording.next_steps(job, own.folder):
            _say(line)


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
