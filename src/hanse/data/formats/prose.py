"""Reading running text: a text file becomes rows, and a long row becomes several."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from hanse.core.errors import InputError, listing
from hanse.core.words import WORD
from hanse.data.formats import delimited
from hanse.data.reading import PartyReading
from hanse.data.rows import Rows
from hanse.data.sheet import Sheet


def read(path: Path, reading: PartyReading) -> Sheet:
    """Read a row for each line.

    If the job asks for one more column, the file is a transcript, and that column says who speaks.
    """
    assert reading.text
    with delimited.open_text(path, reading) as text:
        lines = [(number, line.strip()) for number, line in enumerate(text, 1)]
    others = [name for name in reading.needs if name not in (reading.text, *reading.id_columns)]
    if others:
        rows = list(_speeches(path, lines, others[0]))
    else:
        rows = [(number, line, "") for number, line in lines if line]
    numbers, texts, speakers = zip(*rows, strict=True) if rows else ((), (), ())
    cells = [pa.array(column, pa.string()) for column in (texts, speakers)]
    names = [reading.text, *others[:1]]
    sheet = Sheet(str(path), names, cells[: len(names)], np.array(numbers, np.int64), "line")
    if not (reading.is_for_training or others) and numbers and numbers[-1] > len(numbers):
        shifted = f"{path} has blank lines, which get no answer, so later answers move up."
        return replace(sheet, notices=(shifted,))
    return sheet


def _speeches(
    path: Path, lines: Iterable[tuple[int, str]], column: str
) -> Iterator[tuple[int, str, str]]:
    """Give the number, the text and the speaker of each spoken line."""
    for filled, paragraph in groupby(lines, lambda line: bool(line[1])):
        (at, heading), *spoken = paragraph
        if filled and not heading.endswith(":"):
            raise InputError(
                f"{path}, line {at}: {listing([heading])} does not name a speaker. For the column "
                f"{column!r}, each speech follows an empty line and a line such as 'ROMEO:'."
            )
        yield from ((number, line, heading[:-1]) for number, line in spoken if line)


def cut(rows: Rows, length: int) -> Rows:
    """Cut each row of more than `length` words into several, and leave out a row with none."""
    assert rows.texts is not None
    pieces = [list(_pieces(text, length)) for text in rows.texts]
    if not any(pieces):
        raise InputError(f"{rows.source} has no words.")
    repeated = rows.take(np.repeat(np.arange(len(rows)), list(map(len, pieces))))
    return replace(repeated, texts=np.array([piece for some in pieces for piece in some], object))


def _pieces(text: str, length: int) -> Iterator[str]:
    starts = [word.start() for word in WORD.finditer(text)][::length]
    edges = [0, *starts[1:], len(text)]
    return (text[edges[at] : edges[at + 1]].strip() for at in range(len(starts)))
