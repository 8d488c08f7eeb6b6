"""What a site is asked, what it finds out about that, and what it decides, all as plain data."""

from typing import Any, Literal

import msgspec

from hanse.attestation.settings import Attestation
from hanse.core.errors import InputError
from hanse.disclosure import Disclosure

Ranges = dict[str, tuple[float, float]]
"""The lowest and the highest value that an approval covers, for each of some dotted keys."""

NO_MODEL = "none"
"""In `policy.models`, this stands for a job that trains nothing."""


class JobRefused(InputError):
    """A site will not run a job. The message tells nothing of its data, so others may read it."""

    def __init__(self, message: str, advice: str | None = None) -> None:
        super().__init__(message)
        self.advice = advice
        """This tells the site's own people more, and may name its columns."""


class Withdrawn(JobRefused):
    """A job has ended elsewhere before it could start at this site."""


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """A submitted job, as one site is asked to run it."""

    id: str
    submitter: str
    party: str
    """This is the name of the site that is asked."""
    job: dict[str, Any]
    """This is the job's table as it was submitted, with no certificates and no addresses."""
    model: str | None = None
    """In a joint prediction, this is the id of the run whose model is applied."""


class Cost(msgspec.Struct, frozen=True):
    """The differential privacy that a job spends of each row of a site's data set."""

    epsilon: float
    delta: float


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """The part of the site's data that a job would use."""

    columns: list[str]
    rows: int
    """This counts the rows that are trained on, or at a party that only tests its test rows."""
    all_rows: int
    sketches: list[bytes]
    """Each stands for one set of rows that the job would open sums over."""


class ReviewedTerms(msgspec.Struct, frozen=True, kw_only=True):
    """What the rules need to know of one job. A sweep has these for each of its points."""

    settings: dict[str, Any]
    """This has every setting by its dotted key, with its default if the job gives none."""
    kind: str
    model: str
    protection: str
    members: dict[str, str | None]
    """This has the data set of each party that trains."""
    fewest_parties: int
    """A result may be made of the data of as few parties as this."""
    weakened: dict[str, str] = {}
    """This says, for each key by which the job weakens a safeguard, what that does."""
    attestations: dict[str, Attestation | None] = {}
    """This has what each party that the site connects to must prove of its hardware."""
    cost: Cost | None = None
    uncovered: str | None = None
    """This says why noise does not cover the site's rows, unless it does or there are none."""
    usage: Usage | None = None
    """This is missing if the site brings no rows, or they cannot be read."""


class Code(msgspec.Struct, frozen=True):
    """Code of this site's own that a job would run."""

    name: str
    digest: str
    is_pinned: bool
    """Whether the local file allows this very digest."""


class Review(msgspec.Struct, frozen=True, kw_only=True):
    """All that a site knows of a request. It tells of the site's data, and never leaves."""

    request: Request
    fingerprint: str = ""
    """An approval is bound to this hash of the submitter, every setting and the code."""
    refusal: str | None = None
    """This says why the job can never run here, in words that others may read."""
    advice: str | None = None
    """This tells the site's own people more about the refusal."""
    dataset: str | None = None
    points: list[ReviewedTerms] = []
    code: list[Code] = []
    disclosure: Disclosure | None = None
    statement: str = ""
    """This is what `hanse explain` prints."""
    check: str = ""
    """This is what `hanse check` prints."""
    problems: list[str] = []


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """Where a request stands at this site."""

    status: Literal["waiting", "approved", "rejected"]
    by: str | None = None
    """This names the person or the rule that decided."""
    reasons: list[str] = []
    """These say why a person is asked, or why the job was refused. They stay at the site."""
    told: str = ""
    """This is all that other sites may be told of why the job was rejected."""
