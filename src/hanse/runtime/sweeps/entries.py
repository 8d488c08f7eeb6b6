"""One run of a comparison, as its folder shows it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from hanse.core import storage
from hanse.jobs import enrolment
from hanse.results.figures import Summary
from hanse.runtime.folder import RunFolder
from hanse.runtime.job_file import Table

UNPLAYED = "not run"
ALL_MEMBERS = "the members"
"""An inline run has one hash of all members' rows, which goes by this name."""


@dataclass(frozen=True)
class ComparedRun:
    """A run's summary, with what else tells whether it can be compared with another."""

    name: str
    folder: Path
    summary: Summary
    given: Collection[str] = ()
    """These are the keys that its job has set."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """These are the hashes of the rows of each party that was played here, and that has any."""
    sweep: str = ""
    """This is the token of its sweep, if it is a point of one."""

    @classmethod
    def of_run(cls, name: str, folder: RunFolder, summary: Summary) -> Self:
        started = folder.started()
        assert started
        digests = {ALL_MEMBERS: started.inline} if started.inline else {}
        for party, counts in summary["parties"].items():
            enrolled = storage.read_record(
                folder.path / party / enrolment.FILE, enrolment.Enrolment
            )
            if enrolled and (counts["rows"] or counts.get("test_rows")):
                digests[party] = enrolled.digest
        given = started.settings.keys() - set(started.defaults or ())
        return cls(name, folder.path, summary, given, digests, started.sweep)

    @classmethod
    def of_unplayed(
        cls, name: str, folder: Path, settings: Table, given: Collection[str], failure: str | None
    ) -> Self:
        """Stand in for a point that has no run, since its turn has not come or it was refused."""
        summary: Summary = {
            "status": "failed" if failure else UNPLAYED,
            "reason": failure,
            "kind": settings["kind"],
            "settings": settings,
            "metrics": {},
            "history": [],
            "parties": {},
            "seconds": 0.0,
        }
        return cls(name, folder, summary, given)
