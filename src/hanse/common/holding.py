"""A party's own rows: reading them, and noticing if they change under a run."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from hanse import storage
from hanse.data import sources
from hanse.data.rows import Rows
from hanse.data.sheet import Reading
from hanse.errors import InputError, suggestion
from hanse.kind import Inputs, Party

_HELD = "checkpoint.json"


@dataclass(frozen=True)
class Holding:
    train: Rows
    test: Rows | None = None
    left_out: int = 0
    """How many rows were taken out of `train`, since their ids are test ids."""

    @property
    def parts(self) -> list[Rows]:
        return [self.train, self.test] if self.test else [self.train]

    @property
    def test_rows(self) -> int:
        return len(self.test) if self.test else 0

    def digest(self) -> str:
        digest = hashlib.sha256()
        for rows in self.parts:
            for key, cells in sorted(rows.cells.items()):
                digest.update(ascii((key, cells.words)).encode())
                digest.update(cells.numbers.tobytes() + cells.codes.tobytes())
            if rows.images is not None:
                digest.update(np.ascontiguousarray(rows.images).data)
            for strings in (rows.ids, rows.texts):
                if strings is not None:
                    digest.update(ascii(strings.tolist()).encode())
        return digest.hexdigest()


def read(name: str, files: Party, inputs: Inputs, reading: Reading) -> Holding:
    if (source := inputs.data.get(name, inputs.path(files.data))) is None:
        flag = ", or give --data" if inputs.party else ""
        raise InputError(
            f"parties.{name}.data must be set, in the job or in the --local file{flag}."
        )
    train, test = sources.read(source, reading, name)
    if (source := inputs.test.get(name, inputs.path(files.test))) is not None:
        test = read_test(source, reading, name)
    return Holding(train, test)


def read_test(source: sources.Source, reading: Reading, owner: str) -> Rows:
    rows, test = sources.read(source, reading, owner)
    return test or rows


def check_owners(given: Collection[str | None], parties: Collection[str]) -> None:
    """Data that is passed in must have a use, so that none is dropped in silence."""
    for name in given:
        if name is None and parties:
            raise InputError("This job names its parties, so give data by name: {party: rows}.")
        if name is not None and name not in parties:
            advice = suggestion(name, parties) if parties else "Give one data set to deal."
            raise InputError(f"Data is given for {name!r}, but the job has no such party. {advice}")


class HeldRows(storage.Stored, frozen=True, kw_only=True):
    digest: str
    token: int = 0
    """Drawn when the folder is new. It stands for the rows, and tells nothing of them."""


def token(folder: Path) -> int:
    return storage.decode((folder / _HELD).read_bytes(), HeldRows, folder / _HELD).token


def check_unchanged(folder: Path, party: str, holding: Holding, resumed: bool) -> None:
    """With other rows, a resumed run would be wrong, and would show what had changed."""
    path, now = folder / _HELD, HeldRows(digest=holding.digest(), token=secrets.randbits(48))
    if not (resumed or path.exists()):
        storage.write(path, msgspec.json.encode(now))
    elif not path.exists():
        raise InputError(
            f"The run is under way, so {party} must go on from the folder that it began with: give "
            "that, and --resume. Or else every party must start afresh with --force."
        )
    elif storage.decode(path.read_bytes(), HeldRows, path).digest != now.digest:
        raise InputError(
            f"The data of {party} has changed since this run began. "
            "Put it back to resume, or have every party start afresh with --force."
        )
