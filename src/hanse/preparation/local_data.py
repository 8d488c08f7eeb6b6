"""Reading a party's own rows, and making the digest by which a change to them is noticed."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from hanse.core.errors import InputError, suggestion
from hanse.data import sources
from hanse.data.rows import Rows
from hanse.data.sheet import Reading
from hanse.kind import Inputs, Party


@dataclass(frozen=True)
class LocalData:
    """Holds a party's training rows, and its test rows if it has any."""

    train: Rows
    test: Rows | None = None
    left_out: int = 0
    """This many rows were taken out of `train`, since their ids are test ids."""

    @property
    def parts(self) -> list[Rows]:
        return [self.train, self.test] if self.test else [self.train]

    @property
    def test_rows(self) -> int:
        return len(self.test) if self.test else 0

    def digest(self) -> str:
        return digest(self.parts)


def digest(parts: Sequence[Rows]) -> str:
    """Hash all cells, images, ids and texts of the parts."""
    hashed = hashlib.sha256()
    for rows in parts:
        for key, cells in sorted(rows.cells.items()):
            hashed.update(ascii((key, cells.words)).encode())
            hashed.update(cells.numbers.tobytes() + cells.codes.tobytes())
        if rows.images is not None:
            hashed.update(np.ascontiguousarray(rows.images).data)
        for strings in (rows.ids, rows.texts):
            if strings is not None:
                hashed.update(ascii(strings.tolist()).encode())
    return hashed.hexdigest()


def read(name: str, files: Party, inputs: Inputs, reading: Reading) -> LocalData:
    """Read a party's rows from what the caller passed in, or else from the party's files."""
    source = inputs.data.get(name, inputs.path(files.data))
    if source is None:
        flag = ", or give --data" if inputs.party else ""
        raise InputError(
            f"parties.{name}.data must be set, in the job or in the --local file{flag}."
        )
    train, test = sources.read(source, reading, name)
    test_source = inputs.test.get(name, inputs.path(files.test))
    if test_source is not None:
        test = read_test(test_source, reading, name)
    return LocalData(train, test)


def read_test(source: sources.Source, reading: Reading, owner: str) -> Rows:
    """Read test rows. Of a source that brings its own test set, only that is taken."""
    rows, test = sources.read(source, reading, owner)
    return test or rows


def check_owners(given: Collection[str | None], parties: Collection[str]) -> None:
    """Refuse data that is passed in for no party of the job, so that none is dropped in silence."""
    for name in given:
        if name is None and parties:
            raise InputError("This job names its parties, so give data by name: {party: rows}.")
        if name is not None and name not in parties:
            advice = suggestion(name, parties) if parties else "Give one data set to deal."
            raise InputError(f"Data is given for {name!r}, but the job has no such party. {advice}")
