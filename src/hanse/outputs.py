"""A party's outputs are its model files and sheets, as against the state that it resumes from.

Each is written in a staging folder. One that has no predecessor takes its place at once. One that
has a predecessor waits there until the parties have closed the ledger, so a run that fails leaves
the last model that all agreed on. A journal lists each file that has taken its place with its hash,
which tells Hanse's files from the user's, and shows any that is damaged or lost.
"""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hanse.core import storage
from hanse.core.errors import InputError
from hanse.data import spreadsheet
from hanse.kind import EVENTS, MODEL_FILE

JOURNAL = "outputs.jsonl"
STAGING = ".next"
_SHEET = ".csv"
_MODELS = [
    name
    for model in ("model", "personal")
    for name in (
        f"{model}.safetensors",
        f"{model}_adapter/adapter_config.json",
        f"{model}_adapter/adapter_model.safetensors",
    )
]


class _Written(storage.Stored, frozen=True, kw_only=True):
    """A line of the journal, for a file that has taken its place."""

    name: str
    sha256: str
    """The hash is empty for a file that is gone, and that the run has finished without."""


class _ReleasedRecord(storage.Stored, frozen=True, kw_only=True):
    """A line of `events.jsonl` as version 0.1 wrote it, with its event as plain data."""

    event: dict[str, Any]


class Outputs:
    """The outputs in one party's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._staging = folder / STAGING
        self._journal = storage.Journal(folder / JOURNAL, _Written)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Give the folder to write outputs in."""
        if not self._folder.exists():  # An inline member has none until it needs one.
            storage.make_folder(self._folder)
        storage.make_folder(self._staging)
        yield self._staging
        names = self._staged()
        self._refuse_users_files(names)
        self._place([name for name in names if not (self._folder / name).exists()])

    def write(self, name: str, content: bytes) -> None:
        with self.writing() as staging:
            storage.write(staging / name, content)

    def write_sheet(
        self, name: str, rows: Sequence[Mapping[str, object]], if_empty: Sequence[str] = ()
    ) -> None:
        self.write(name + _SHEET, spreadsheet.of_rows(rows, if_empty))

    def write_model(self, record: storage.Stored, tensors: storage.Tensors) -> None:
        with self.writing() as staging:
            storage.write_tensors(staging / MODEL_FILE, record, tensors)

    @property
    def waiting(self) -> bool:
        """Whether any output is still in staging."""
        return self._staging.exists()

    def model(self) -> str | None:
        """Give the checksum of the newest model file, whether or not it has taken its place."""
        return self.staged_model() or storage.checksum(self._folder / MODEL_FILE)

    def model_path(self) -> Path:
        """Give the path of the newest model file, whether or not it has taken its place."""
        staged = self._staging / MODEL_FILE
        return staged if staged.exists() else self._folder / MODEL_FILE

    def staged_model(self) -> str | None:
        return storage.checksum(self._staging / MODEL_FILE)

    def publish(self) -> None:
        """Replace the predecessors, now that their successors are complete and agreed."""
        names = self._staged()
        self._refuse_users_files(names)
        self._place(names)
        for name, hashes in self._listed().items():
            if hashes[-1] and not (self._folder / name).exists():
                self._journal.append(_Written(name=name, sha256=""))

    def discard(self) -> None:
        """Delete the outputs that are still in staging."""
        shutil.rmtree(self._staging, ignore_errors=True)

    def files(self) -> list[Path]:
        """Give the outputs that Hanse wrote. A sheet that has been changed since is the user's."""
        listed = self._listed()
        names = [name for name in sorted({*_MODELS, *listed}) if (self._folder / name).is_file()]
        return [self._folder / name for name in names if self._is_ours(name, listed)]

    def spoiled(self) -> list[Path]:
        """Give the outputs that are lost, or are not as they were last written."""
        last = {self._folder / name: hashes[-1] for name, hashes in self._listed().items()}
        return [path for path in last if (_hash(path) if path.is_file() else "") != last[path]]

    def check_sheets(self) -> None:
        """Refuse to go on with a run that would write over the user's changes."""
        self._refuse_users_files(list(self._listed()))

    def _refuse_users_files(self, names: list[str]) -> None:
        listed = self._listed()
        for name in names:
            path = self._folder / name
            if path.exists() and not self._is_ours(name, listed):
                (self._staging / name).unlink(missing_ok=True)
                raise InputError(
                    f"{path} is not as Hanse wrote it, and the run would replace it. "
                    "Move it elsewhere, and give the command again with --resume."
                )

    def _is_ours(self, name: str, listed: dict[str, list[str]]) -> bool:
        path = self._folder / name
        return name in _MODELS or (path.is_file() and _hash(path) in listed.get(name, ()))

    def _staged(self) -> list[str]:
        """Give the names of the staged files. The model comes last, since a recovery goes by it."""
        paths = (path for path in self._staging.rglob("[!.]*") if path.is_file())
        names = (path.relative_to(self._staging).as_posix() for path in paths)
        return sorted(names, key=lambda name: name == MODEL_FILE)

    def _place(self, names: list[str]) -> None:
        """List staged files in the journal, and then move them to their places."""
        if names:
            earlier = [] if self._journal.path.exists() else self._of_release()
            written = (_Written(name=name, sha256=_hash(self._staging / name)) for name in names)
            self._journal.append(*earlier, *written)
        for name in names:
            path = self._folder / name
            storage.make_folder(path.parent)
            with storage.writing(path):
                (self._staging / name).replace(path)
        if not self._staged():
            self.discard()

    def _listed(self) -> dict[str, list[str]]:
        """Give the hashes that each file has had, by name. No name leads out of the folder."""
        listed = defaultdict(list)
        written = self._journal.read() if self._journal.path.exists() else self._of_release()
        for one in written:
            if one.name in _MODELS or one.name.removesuffix(_SHEET).isidentifier():
                listed[one.name].append(one.sha256)
        return listed

    def _of_release(self) -> list[_Written]:
        """Give the sheets of version 0.1, which kept no journal of outputs, from its events."""
        sheets = set[str]()
        for record in storage.Journal(self._folder / EVENTS, _ReleasedRecord).read():
            match record.event:
                case {"type": "aligned"}:
                    sheets.add("matched_ids")
                    if record.event.get("test_rows"):
                        sheets.add("matched_test_ids")
                case {"type": "screened"}:
                    sheets |= {"features", "bins"}
                case {"type": "correlated"}:
                    sheets.add("correlations")
                case {"type": "tabulated", "name": "coefficients" | "scorecard" as name}:
                    sheets.add(name)
                case {"type": "began", "activity": "Voting"}:
                    sheets.add("predictions")
        paths = (self._folder / (name + _SHEET) for name in sorted(sheets))
        return [_Written(name=path.name, sha256=_hash(path)) for path in paths if path.is_file()]


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
