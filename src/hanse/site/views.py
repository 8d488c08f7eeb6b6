"""What a site shows its owner: jobs, members, and the log of what it has done."""

from typing import Any, Literal

from msgspec import Struct

from hanse.core.documents import SWEEP

Status = Literal["waiting", "running", "finished", "failed", "rejected", "cancelled"]
ENDED: tuple[Status, ...] = "finished", "failed", "rejected", "cancelled"

PartState = Literal[
    "unseen",
    "reviewing",
    "asking",
    "approved",
    "rejected",
    "running",
    "interrupted",
    "finished",
    "failed",
]
"""How far one party's site has come with a job. While it is `asking`, a person must decide."""


class Progress(Struct, frozen=True):
    """How far a job has come. It holds no figure that was worked out from data."""

    step: int
    steps: int | None = None
    point: tuple[int, int] | None = None
    """In a sweep, the number of the point that the steps are of, and how many points there are."""
    may_end_sooner: bool = False
    """Whether `steps` is only a cap."""

    def is_behind(self, other: "Progress") -> bool:
        """Compare two reports of one job. In a sweep, each point counts its steps anew."""
        return (self.point or (), self.step) < (other.point or (), other.step)

    def __str__(self) -> str:
        step = f"step {self.step}"
        if self.steps:
            step += f" of at most {self.steps}" if self.may_end_sooner else f" of {self.steps}"
        return f"point {self.point[0]} of {self.point[1]}, {step}" if self.point else step


class Decision(Struct, frozen=True):
    """This site's answer to a job."""

    approved: bool
    by: str
    """The person or the rule that decided."""
    time: float
    reason: str = ""


class JobView(Struct, frozen=True, kw_only=True):
    """One job, as a site knows it."""

    id: str
    status: Status
    detail: str
    """Who or what the job waits for, how far it has come, or why it ended."""
    name: str
    submitter: str
    submitted: float
    fingerprint: str
    """The hash of all that the submitter signed. An approval is bound to it."""
    parties: dict[str, PartState]
    job: dict[str, Any]
    """The job's table, as it was signed."""
    predicts: str | None = None
    """For a joint prediction, the id of the job that trained the model."""
    reasons: int = 0
    """A joint prediction gives each row so many reasons."""
    monitors: bool = False
    """A joint prediction gives each party a report on the new rows, in place of their scores."""
    progress: Progress | None = None
    needs_approval: bool = False
    """Whether a person at this site must decide."""
    review: dict[str, Any] | None = None
    """What this site found out about the job. No other site sees it, and no list has it."""
    decision: Decision | None = None
    error: str = ""
    """Why this site's own part failed. No other site sees it."""
    folder: str | None = None
    """This site's run folder, once it has one."""

    @property
    def standing(self) -> tuple[str, bool]:
        """Give what a person who follows the job is told of, when it changes."""
        return self.detail, self.needs_approval

    @property
    def title(self) -> str:
        """Give the job's name, marked if the job only applies a model."""
        if not self.predicts:
            return self.name
        return f"{self.name} ({'monitoring' if self.monitors else 'prediction'})"

    @property
    def purpose(self) -> str:
        """Say what a joint prediction gives. Its job's settings would suggest that it trains."""
        gives = "a score for each row"
        if self.monitors:
            gives = "the metrics of new rows, and to each party the drift of its own columns"
        elif self.reasons:
            gives = f"a score for each row, with up to {self.reasons} of its reasons"
        return f"It trains nothing. It applies the model of job {self.predicts}, and gives {gives}."

    @property
    def problems(self) -> list[str]:
        """Give what this site has found wrong with its own data. That needs the `review`."""
        return list(self.review["review"]["problems"]) if self.review else []

    @property
    def has_models(self) -> bool:
        """Whether it has finished, or is a sweep of which some points may have."""
        return self.status == "finished" or (self.status == "failed" and SWEEP in self.job)


class MemberView(Struct, frozen=True, kw_only=True):
    """One organisation of the federation, as a site knows it."""

    name: str
    present: bool
    fingerprint: str | None
    """That of the certificate which this site accepts, or `None` for a newcomer."""
    expires: float | None
    offered: str | None = None
    """The fingerprint of a new certificate, which this site has yet to accept."""
    warning: str = ""


class LogEntry(Struct, frozen=True):
    """One thing that happened at a site."""

    time: float
    job: str | None
    what: str
    """One word, such as `received`, `approved`, `started` or `finished`."""
    by: str
    text: str
