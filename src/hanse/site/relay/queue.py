"""The coordinator's queue: it passes jobs on, and starts each when all its parties can play.

The queue decides only when a job runs. Whether it runs at a site is that site's decision.

There is one way to recover. When any party's process or site is lost, the job goes back to
waiting, and every party stops. Once all are back, the next attempt resumes them all from their
checkpoints. So a job never goes on without a party, and gives the model that it would have given.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from hanse.core.errors import InputError
from hanse.core.settings import COORDINATOR
from hanse.machine import Standing
from hanse.site.members import Members
from hanse.site.records import Records, State
from hanse.site.relay import messages
from hanse.site.relay.messages import MOST_DETAIL_LENGTH, Report
from hanse.site.submission import Signed, Submission
from hanse.site.views import Status

_MOST_NAMED = 8
_READY = "approved", "running", "interrupted", "finished"


@dataclass
class Attendance:
    """A site that is connected."""

    send: Callable[[object], None]
    capacity: int


@dataclass
class _Entry:
    """A job that has not ended."""

    signed: Signed
    submission: Submission
    state: State
    reports: dict[str, Report] = field(default_factory=dict)
    """Each party's last report, if it came over the link that the party has now."""
    told: State | None = None
    """The state that was last stored and sent to the sites."""

    @property
    def followers(self) -> set[str]:
        return _followers(self.submission)


class Queue:
    """Keeps the jobs of a federation, and tells each site of those that concern it."""

    def __init__(self, members: Members, records: Records, limits: Standing) -> None:
        self.present: dict[str, Attendance] = {}
        self.trouble: dict[str, str] = {}
        """This says why a site that is away was last turned away."""
        self._members = members
        self._records = records
        self._limits = limits
        self._is_due = False
        self._open = {
            id: _Entry(signed, signed.read(), replace(state, status="waiting"))
            for id, signed, state in records.queue.all(only_open=True)
        }
        self._advance()

    def arrive(self, name: str, attendance: Attendance, its_jobs: Collection[str]) -> None:
        """Bring a site that has connected up to date."""
        self.trouble.pop(name, None)
        self._advance()
        self.present[name] = attendance
        for id in set(its_jobs) - self._open.keys():
            ended = self._records.queue.get(id)
            if ended and name in _followers(ended[0].read()):
                attendance.send(_update(id, ended[1]))
        for id, entry in self._open.items():
            if name in entry.followers:
                attendance.send(messages.Offer(id, entry.signed))
                attendance.send(_update(id, entry.state))
        attendance.send(messages.UpToDate())
        self.reconsider()

    def leave(self, name: str) -> None:
        """Pause the jobs that need a site whose link is lost."""
        del self.present[name]
        for entry in self._open.values():
            report = entry.reports.pop(name, None)
            is_done = report and report.part == "finished" and report.attempt == entry.state.attempt
            if name in entry.submission.parties and not is_done:
                entry.state.status = "waiting"
        self.reconsider()

    def hear(self, name: str, message: messages.FromSite) -> None:
        """Act on a message from a site."""
        if isinstance(message, messages.Submit):
            self._take(name, message.signed)
        elif entry := self._open.get(message.id):
            if isinstance(message, Report) and name in entry.submission.parties:
                self._note_report(name, entry, message)
            elif isinstance(message, messages.Cancel) and name in entry.followers:
                self._end(entry, "cancelled", f"Cancelled by {name}.")
        self.reconsider()

    def connects(self, id: str, attempt: int, parties: Collection[str]) -> bool:
        """Say whether these are parties of a job that is running in this attempt."""
        entry = self._open.get(id)
        if not entry or (entry.state.status, entry.state.attempt) != ("running", attempt):
            return False
        return set(parties) <= set(entry.submission.parties)

    def reconsider(self) -> None:
        """Look over all jobs soon, once for all the news that has come meanwhile."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._advance)

    def _take(self, name: str, signed: Signed) -> None:
        try:
            submission = self._check(name, signed)
        except InputError as error:
            self._records.warn(f"Refused a job from {name}. {error}")
            self.present[name].send(messages.Refused(signed.id, str(error)[:MOST_DETAIL_LENGTH]))
            return
        entry = _Entry(
            signed, submission, State(parties=dict.fromkeys(submission.parties, "unseen"))
        )
        with self._records.changing():
            self._records.queue.add(signed, name, entry.state)
        self._open[signed.id] = entry
        self._tell(entry, messages.Offer(signed.id, signed))

    def _check(self, name: str, signed: Signed) -> Submission:
        accepted = self._members.accepted
        self._records.queue.check_room(name, self._limits)
        if signed.read().submitter != name:
            raise InputError("A site may submit only what it has signed itself.")
        submission = signed.verify(accepted[name], accepted[COORDINATOR])
        if self._records.queue.get(signed.id):
            raise InputError("This very submission was received before.")
        if strangers := set(submission.parties) - accepted.keys():
            raise InputError(f"The job names {_named(strangers)}, of no site in this federation.")
        return submission

    def _note_report(self, name: str, entry: _Entry, report: Report) -> None:
        state = entry.state
        entry.reports[name] = report
        is_outdated = report.part == "finished" and report.attempt != state.attempt
        state.parties = state.parties | {name: "approved" if is_outdated else report.part}
        if report.progress and not (state.progress and report.progress.is_behind(state.progress)):
            state.progress = report.progress
        if report.part == "rejected":
            self._end(entry, "rejected", f"Rejected by {name}. {report.note}")
        elif report.part == "failed":
            self._end(entry, "failed", report.note or f"{name} failed. Its own site says why.")
        elif report.attempt == state.attempt and report.part == "interrupted":
            state.status = "waiting"
        elif set(state.parties.values()) == {"finished"}:
            self._end(entry, "finished", "Finished.")

    def _advance(self) -> None:
        """Start the jobs that can start, the oldest first, and say what the others wait for."""
        self._is_due = False
        running = [one for one in self._open.values() if one.state.status == "running"]
        load = Counter(name for entry in running for name in entry.submission.parties)
        for entry in list(self._open.values()):
            state = entry.state
            if gone := {entry.submission.submitter, *state.parties} - self._members.accepted.keys():
                self._end(entry, "failed", f"No longer in the federation: {_named(gone)}.")
                continue
            if state.status == "waiting":
                state.detail = self._obstacles(entry, load)
                if not state.detail:
                    state.status = "running"
                    state.attempt += 1
                    state.parties = dict.fromkeys(state.parties, "running")
                    load.update(state.parties.keys())
            if state.status == "running":
                state.detail = f"Running, at {state.progress}." if state.progress else "Running."
            self._publish(entry)

    def _obstacles(self, entry: _Entry, load: Counter[str]) -> str:
        """Say what a job is waiting for, or give nothing if it can start."""
        waits: dict[str, list[str]] = {}
        for name, part in entry.state.parties.items():
            report = entry.reports.get(name)
            if name not in self.present:
                what = "to connect" if part in _READY else "to connect and approve"
                if name in self.trouble:
                    what += f" ({self.trouble[name]})"
            elif report and report.unaccepted:
                what = f"to accept the certificate of {_named(report.unaccepted)}"
            elif part == "asking":
                what = "to approve"
            elif not report or part not in _READY:
                what = "to check the job"
            elif load[name] >= self.present[name].capacity:
                what = "to finish another job"
            else:
                continue
            waits.setdefault(what, []).append(name)
        clauses = [f"for {_named(names)} {what}" for what, names in waits.items()]
        return f"Waiting {'; '.join(clauses)}."[:MOST_DETAIL_LENGTH] if clauses else ""

    def _end(self, entry: _Entry, status: Status, detail: str) -> None:
        entry.state.status = status
        entry.state.detail = detail.strip()
        self._publish(entry)
        del self._open[entry.signed.id]

    def _publish(self, entry: _Entry) -> None:
        """Store a job's state if it has changed, and then tell those whom the job concerns."""
        state, told = entry.state, entry.told
        if state == told:
            return
        # A change in only the detail or the progress is not worth a write to the disk.
        if not told or replace(state, detail=told.detail, progress=told.progress) != told:
            with self._records.changing():
                self._records.queue.save(entry.signed.id, state)
        entry.told = replace(state)
        self._tell(entry, _update(entry.signed.id, state))

    def _tell(self, entry: _Entry, message: object) -> None:
        for name in entry.followers & self.present.keys():
            self.present[name].send(message)


def _followers(submission: Submission) -> set[str]:
    """Give the sites that are told of a job. No other member learns that it exists."""
    return {COORDINATOR, submission.submitter, *submission.parties}


def _update(id: str, state: State) -> messages.Update:
    return messages.Update(
        id, state.status, state.detail, state.attempt, state.parties, state.progress
    )


def _named(names: Collection[str]) -> str:
    shown = sorted(names)[:_MOST_NAMED]
    if len(names) > _MOST_NAMED:
        shown.append(f"{len(names) - _MOST_NAMED} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
