"""What a site keeps in its SQLite file: jobs, the certificates that it accepts, and its log.

Each change is on the disk before anyone is told of it, so a kill loses no approval. The names of
the tables and of the records' fields are stored, and must never change.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from hanse.core.errors import InputError
from hanse.machine import Standing
from hanse.site.folder import SiteFolder
from hanse.site.submission import Signed
from hanse.site.views import ENDED, Decision, JobView, LogEntry, PartState, Progress, Status

FORMAT = 1
_REPEAT_SECONDS = 3600
"""The same warning is not logged again within this time, so that nobody can fill the disk."""
_MOST_WARNINGS = 1000
"""No more warnings than this are logged within that time."""
_JOB_COLUMNS = """(
    id TEXT PRIMARY KEY, submitter TEXT, received REAL, is_open INTEGER,
    body BLOB, signature BLOB, state TEXT
)"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE owner (name TEXT);
CREATE TABLE jobs {_JOB_COLUMNS};
CREATE TABLE queue {_JOB_COLUMNS};
CREATE INDEX jobs_by_submitter ON jobs (submitter, received);
CREATE INDEX queue_by_submitter ON queue (submitter, received);
CREATE TABLE certificates (name TEXT PRIMARY KEY, pem BLOB, replaces TEXT);
CREATE TABLE log (time REAL, job TEXT, what TEXT, by TEXT, text TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class State(Struct, kw_only=True):
    """How a job stands as a whole, which the coordinator decides."""

    status: Status = "waiting"
    detail: str = ""
    attempt: int = 0
    """This goes up each time that the job is started or resumed."""
    parties: dict[str, PartState] = {}
    progress: Progress | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED


class OwnState(State, kw_only=True):
    """How a job stands at this site."""

    delivered: bool = True
    """This is false while a job of our own has not reached the coordinator."""
    part: PartState = "reviewing"
    played: int = 0
    """The last attempt in which this site has played."""
    setbacks: int = 0
    """This many attempts in a row were cut short here, with no step made."""
    note: str = ""
    """What the others are told of why this site has rejected the job, or why it failed."""
    error: str = ""
    decision: Decision | None = None

    def view(self, signed: Signed, name: str, folder: SiteFolder, lacking: str | None) -> JobView:
        """Show the job at the site `name`. If that is cut off, `lacking` is what it waits for."""
        submission = signed.read()
        is_party = name in submission.parties
        is_stalled = lacking and not self.has_ended
        run = folder.run(signed.id)
        return JobView(
            id=signed.id,
            status="waiting" if is_stalled else self.status,
            detail=f"Waiting for {lacking}." if is_stalled else self.detail,
            name=submission.name,
            submitter=submission.submitter,
            submitted=submission.time,
            fingerprint=signed.fingerprint,
            parties=self.parties | ({name: self.part} if is_party else {}),
            job=submission.job,
            predicts=submission.predicts,
            reasons=submission.asks.reasons,
            monitors=submission.asks.monitor,
            progress=self.progress,
            needs_approval=self.part == "asking" and not self.has_ended,
            decision=self.decision,
            error=self.error,
            folder=str(run) if run.exists() else None,
        )


S = TypeVar("S", bound=State)


class JobTable(Generic[S]):
    """A table of signed jobs, each with its state."""

    def __init__(self, database: sqlite3.Connection, name: str, state: type[S]) -> None:
        self._database = database
        self._name = name
        self._state = state

    def add(self, signed: Signed, submitter: str, state: S) -> None:
        self._database.execute(
            f"INSERT INTO {self._name} VALUES (?, ?, ?, 1, ?, ?, ?)",
            (signed.id, submitter, time.time(), signed.body, signed.signature, _as_json(state)),
        )

    def save(self, id: str, state: S) -> None:
        self._database.execute(
            f"UPDATE {self._name} SET is_open = ?, state = ? WHERE id = ?",
            (not state.has_ended, _as_json(state), id),
        )

    def get(self, id: str) -> tuple[Signed, S] | None:
        return next((job[1:] for job in self._select("id = ?", id)), None)

    def ids_starting(self, start: str) -> list[str]:
        query = f"SELECT id FROM {self._name} WHERE instr(id, ?) = 1 ORDER BY rowid"
        return [id for (id,) in self._database.execute(query, [start])]

    def all(self, only_open: bool = False) -> Iterator[tuple[str, Signed, S]]:
        """Give the jobs with their ids, the oldest first."""
        return self._select("is_open >= ?", only_open)

    def check_room(self, submitter: str, limits: Standing) -> None:
        """Refuse one more job from a submitter that has sent too many."""
        open_jobs, recent = self._database.execute(
            f"SELECT total(is_open), total(received > ?) FROM {self._name} WHERE submitter = ?",
            (time.time() - 3600, submitter),
        ).fetchone()
        if open_jobs >= limits.waiting:
            raise InputError(
                f"{submitter} has {open_jobs:.0f} jobs that have not ended, which is the limit "
                "(site.waiting). Let some end, or cancel them."
            )
        if recent >= limits.hourly:
            raise InputError(
                f"{submitter} has submitted {recent:.0f} jobs within an hour, which is the limit "
                "(site.hourly). Try again later."
            )

    def _select(self, condition: str, value: object) -> Iterator[tuple[str, Signed, S]]:
        query = f"SELECT id, body, signature, state FROM {self._name} WHERE {condition}"
        for id, body, signature, state in self._database.execute(
            f"{query} ORDER BY rowid", [value]
        ):
            yield id, Signed(body, signature), msgspec.json.decode(state, type=self._state)


class Records:
    """A site's database. `say` is shown each entry of the log as it is made."""

    def __init__(self, path: Path, say: Callable[[LogEntry], None] = lambda entry: None) -> None:
        self._say = say
        self._warned_at: dict[str, float] = {}
        self._database = sqlite3.connect(path)
        try:
            self._prepare(path)
        except BaseException:
            self.close()
            raise
        self.jobs = JobTable(self._database, "jobs", OwnState)
        self.queue = JobTable(self._database, "queue", State)
        """Only the coordinator uses this table."""

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Write all the changes of a block to the disk, or none of them."""
        with self._database:
            yield

    def claim(self, name: str) -> str:
        """Give the party whose records these are. New records become those of `name`."""
        with self.changing():
            self._database.execute(
                "INSERT INTO owner SELECT ? WHERE NOT EXISTS (SELECT * FROM owner)", [name]
            )
        return self.owner()

    def owner(self) -> str:
        return str(self._database.execute("SELECT max(name) FROM owner").fetchone()[0])

    def note(self, job: str | None, what: str, by: str, text: str = "") -> None:
        """Add to the log, as a part of the change that is under way."""
        entry = LogEntry(time.time(), job, what, by, text)
        values = msgspec.structs.astuple(entry)
        self._database.execute("INSERT INTO log VALUES (?, ?, ?, ?, ?)", values)
        self._say(entry)

    def warn(self, text: str) -> None:
        """Log a warning, unless it was logged a short while ago."""
        now = time.monotonic()
        recent = {said: at for said, at in self._warned_at.items() if now - at < _REPEAT_SECONDS}
        if text not in recent and len(recent) < _MOST_WARNINGS:
            self._warned_at = recent | {text: now}
            with self.changing():
                self.note(None, "warning", "", text)

    def log(self, job: str | None = None) -> list[LogEntry]:
        query = "SELECT * FROM log WHERE :job IS NULL OR job = :job ORDER BY rowid"
        return [LogEntry(*row) for row in self._database.execute(query, {"job": job})]

    def certificates(self) -> list[tuple[str, bytes | None, str]]:
        """Give each name, the certificate that was accepted for it, and the one that it replaces.

        A member that was removed has no certificate.
        """
        return self._database.execute("SELECT * FROM certificates").fetchall()

    def set_certificate(self, name: str, pem: bytes | None, replaces: str) -> None:
        self._database.execute("REPLACE INTO certificates VALUES (?, ?, ?)", (name, pem, replaces))

    def forget_certificate(self, name: str) -> None:
        self._database.execute("DELETE FROM certificates WHERE name = ?", [name])

    def _prepare(self, path: Path) -> None:
        try:
            (found,) = self._database.execute("PRAGMA user_version").fetchone()
            self._database.execute("PRAGMA synchronous = FULL")
            if found > FORMAT:
                raise InputError(f"{path} was written by a later release of Hanse. Upgrade.")
            if not found:
                self._database.execute("PRAGMA journal_mode = WAL")
                self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot use {path}: {error}. Put back a copy of it.") from None


def _as_json(state: State) -> str:
    return msgspec.json.encode(state).decode()
