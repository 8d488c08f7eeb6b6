"""The run folder: what lies where, and the rule that no work in it is lost by accident."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from hanse import storage
from hanse.errors import InputError
from hanse.events import Began, Ended, Record, Spent, Started, Stepped, Trained
from hanse.kind import MODEL_FILE
from hanse.storage import Journal

EVENTS, SUMMARY, REPORT = "events.jsonl", "summary.json", "report.html"
_WORK = Stepped | Trained | Spent


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def journal(self, party: str | None = None) -> Journal[Record]:
        """A party's events, or those of the run as a whole."""
        return Journal(self.path / (party or "") / EVENTS, Record)

    def started(self) -> Started | None:
        """How the run here was last started or resumed, if there is one."""
        events = (record.event for record in reversed(self.journal().read()))
        return next((event for event in events if isinstance(event, Started)), None)

    def finished(self) -> bool:
        marks = [r.event for r in self.journal().read() if isinstance(r.event, Started | Ended)]
        return marks[-1:] == [Ended("finished")]

    def audit(self) -> dict[str, Any] | None:
        """The summary of the audit that is here in place of a run, if there is one."""
        with suppress(OSError, msgspec.DecodeError):
            found = msgspec.json.decode(raw := (self.path / SUMMARY).read_bytes(), type=dict)
            if "attacks" in found:
                storage.decode(raw, storage.Stored, self.path / SUMMARY)
                return found
        return None

    def models(self) -> dict[str, Path]:
        """By party. The path may also be one party's folder, or a model file itself."""
        if self.path.is_file():
            found = [self.path]
        else:
            found = [*self.path.glob(MODEL_FILE), *sorted(self.path.glob(f"*/{MODEL_FILE}"))]
        if not found and self.path.is_dir() and self.started() and not self.finished():
            raise InputError(f"The run in {self.path} has not finished. Go on with --resume.")
        if not found:
            raise InputError(
                f"{self.path} holds no trained model. Give the folder of a finished run "
                "whose job has a [model], or under paillier that of a member."
            )
        return {path.parent.name: path for path in found}

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock, new = self.path / ".lock", not self.path.exists()
        try:
            self.path.mkdir(storage.FOLDER_MODE, parents=True, exist_ok=True)
            held = FileLock(lock, mode=storage.FILE_MODE).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another run is writing to {self.path} right now.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            with held:
                yield
        finally:
            if new and set(self.path.iterdir()) <= {lock}:
                shutil.rmtree(self.path)

    def has_work(self) -> bool:
        """Whether starting afresh would lose something."""
        parties = started.parties if (started := self.started()) else []
        events = [record.event for party in parties for record in self.journal(party).read()]
        # Other parties count on one that has begun to train, even if it has made no step yet.
        begun = len(parties) == 1 and any(isinstance(e, Began) and e.steps for e in events)
        return self.finished() or begun or any(isinstance(e, _WORK) for e in events)

    def check_room(self, parties: Iterable[str], force: bool) -> None:
        if not force and self.finished():
            raise InputError(
                f"{self.path} holds a finished run. Use another --out, or --force to replace it."
            )
        if not force and self.has_work():
            raise InputError(
                f"{self.path} holds an unfinished run. Use --resume to go on with it, "
                "or --force to replace it."
            )
        old = self._old_entries()
        if strangers := [p for p in self._entries(parties) if p.exists() and p not in old]:
            raise InputError(
                f"{strangers[0]} is in the way, and is no part of a run. Use another --out."
            )

    @contextmanager
    def cleared(self, parties: Iterable[str]) -> Iterator[None]:
        """Make room for a new run. If that comes to nothing, put back what was there."""
        old, aside, valued = self._old_entries(), self.path / ".replaced", self.has_work()
        shutil.rmtree(aside, ignore_errors=True)
        storage.make_folder(aside)
        for path in filter(Path.exists, old):
            path.rename(aside / path.name)
        try:
            yield
        except BaseException as error:
            if (valued or isinstance(error, InputError)) and not self.has_work():
                for path in self._entries(parties):
                    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
                for path in old:
                    with suppress(FileNotFoundError):
                        (aside / path.name).rename(path)
            raise
        finally:
            shutil.rmtree(aside)

    def _old_entries(self) -> list[Path]:
        return self._entries(started.parties) if (started := self.started()) else []

    def _entries(self, parties: Iterable[str]) -> list[Path]:
        return [self.path / name for name in (EVENTS, SUMMARY, REPORT, *parties)]
