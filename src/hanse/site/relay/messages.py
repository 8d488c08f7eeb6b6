"""What sites say to each other. All of it passes through the coordinator, so none of it is data."""

from importlib.metadata import version
from typing import Annotated

from msgspec import Meta, Struct

from hanse.core.settings import PartyName
from hanse.net.remote.packets import PROTOCOL
from hanse.site.submission import MOST_PARTIES, JobId, Signed
from hanse.site.views import PartState, Progress, Status

RELEASE = f"Hanse {version('hanse')} (protocol {PROTOCOL})"
"""All sites must have the same, since a job's defaults and messages differ between releases."""
MOST_NOTE_LENGTH = 500
MOST_DETAIL_LENGTH = 2000

Names = Annotated[list[PartyName], Meta(max_length=MOST_PARTIES)]
Detail = Annotated[str, Meta(max_length=MOST_DETAIL_LENGTH)]
Attempt = Annotated[int, Meta(ge=0, le=10**9)]


class Release(Struct, frozen=True):
    """Each side of a new connection sends this first. It has the same form in every release."""

    release: Annotated[str, Meta(max_length=80)] = RELEASE


class _Message(Struct, frozen=True, tag=True):
    """Every later message derives from this, and is tagged with its class's name."""


# A connection to the coordinator goes on with one of these three, which says what it is for.


class Attend(_Message, frozen=True):
    """Opens a site's standing link."""

    capacity: Annotated[int, Meta(ge=1)]
    """The most jobs that the site runs at once."""
    open_jobs: list[JobId]
    """The site wants news of these, which may have ended while it was away."""


class Dial(_Message, frozen=True):
    """Opens a tunnel to another party of a running job."""

    id: JobId
    attempt: Attempt
    peer: PartyName


class Answer(_Message, frozen=True):
    """Opens the other end of the tunnel that a `Ring` announced."""

    token: bytes


Purpose = Attend | Dial | Answer

# A site sends these on its standing link.


class Submit(_Message, frozen=True):
    """Puts a job in the queue."""

    signed: Signed


class Report(_Message, frozen=True):
    """Says how the sender's own part in a job stands."""

    id: JobId
    part: PartState
    attempt: Attempt = 0
    """The last attempt in which the sender has played."""
    note: Annotated[str, Meta(max_length=MOST_NOTE_LENGTH)] = ""
    unaccepted: Names = []
    """The sender cannot go on until its owner accepts the certificates of these."""
    progress: Progress | None = None


class Cancel(_Message, frozen=True):
    """Ends a job."""

    id: JobId


FromSite = Submit | Report | Cancel

# The coordinator sends these on a standing link.


class Occupied(_Message, frozen=True):
    """Says that another site with the same key is connected, and keeps its place."""


class Roster(_Message, frozen=True):
    """Gives each member's certificate."""

    certificates: Annotated[dict[PartyName, bytes], Meta(max_length=MOST_PARTIES)]


class Presence(_Message, frozen=True):
    """Names the sites that are connected."""

    present: Names


class Offer(_Message, frozen=True):
    """Passes on a job. It comes before any other news of that job on a link."""

    id: JobId
    signed: Signed


class Update(_Message, frozen=True):
    """Says how a job stands as a whole."""

    id: JobId
    status: Status
    detail: Detail
    attempt: Attempt
    parties: Annotated[dict[PartyName, PartState], Meta(max_length=MOST_PARTIES)]
    progress: Progress | None


class UpToDate(_Message, frozen=True):
    """Says that the site has now been told of all its jobs."""


class Refused(_Message, frozen=True):
    """Says why a submission was not put in the queue."""

    id: JobId
    reason: Detail


class Ring(_Message, frozen=True):
    """Asks the site to answer a tunnel that another party of a job has opened."""

    id: JobId
    attempt: Attempt
    token: Annotated[bytes, Meta(max_length=32)]


FromCoordinator = Occupied | Roster | Presence | Offer | Update | UpToDate | Refused | Ring
