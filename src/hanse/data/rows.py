"""This holds a party's rows in memory. Whatever is wrong with a cell is told with its line."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers
from hanse.core.errors import InputError, listing
from hanse.core.words import name_key
from hanse.data import limits
from hanse.data.cells import Cells, as_ids, as_text, classify
from hanse.data.sheet import Reading, Sheet
from hanse.data.text import spell, value_key, value_order

_DATE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{1,4}([ T]\d.*)?")
_AMOUNT = re.compile(r"[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*( ?[%$€£¥]| [^\W\d]{1,6})")


@dataclass(frozen=True)
class Rows:
    """Holds a table's cells by column, with the ids, images or texts of its rows."""

    source: str
    names: Mapping[str, str]  # This has each column's spelling, by its `name_key`.
    cells: Mapping[str, Cells]  # These are by `name_key` too.
    lines: Integers
    unit: str = "row"
    ids: Array | None = None
    images: Array | None = None  # The shape is rows x channels x height x width.
    guesses: tuple[str, ...] = ()
    texts: Array | None = None

    @classmethod
    def from_sheet(cls, sheet: Sheet, reading: Reading) -> "Rows":
        named = [(n.strip(), c) for n, c in zip(sheet.names, sheet.cells, strict=True) if n.strip()]
        names = {name_key(name): name for name, _ in named}
        if len(names) < len(named):
            ((twice, _),) = Counter(name_key(name) for name, _ in named).most_common(1)
            raise InputError(f"{sheet.source} has two columns named {names[twice]!r}.")
        needs = dict.fromkeys(filter(None, (*reading.needs, reading.text)))
        if lacking := [name for name in needs if name_key(name) not in names]:
            raise InputError(
                f"{sheet.source} has no column {listing(lacking)}. "
                f"It has {listing(names.values(), 16)}."
            )
        if not len(sheet.lines):
            raise InputError(f"{sheet.source} has no rows.")
        columns = {name_key(name): column for name, column in named}
        ids = None
        if reading.id and (key := name_key(reading.id)) in columns:
            ids = as_ids(columns.pop(key))
            del names[key]
        texts = None
        if reading.text:
            key = name_key(reading.text)
            texts = as_text(columns.pop(key)).to_numpy(False)
            del names[key]
        cells = classify(columns, reading.decimal)
        return cls(
            sheet.source, names, cells, sheet.lines, sheet.unit, ids, None, sheet.guesses, texts
        )

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Array) -> "Rows":
        return replace(
            self,
            cells={key: cells.take(rows) for key, cells in self.cells.items()},
            lines=self.lines[rows],
            ids=None if self.ids is None else self.ids[rows],
            images=None if self.images is None else self.images[rows],
            texts=None if self.texts is None else self.texts[rows],
        )

    def without(self, names: Collection[str]) -> "Rows":
        gone = set(map(name_key, names))
        kept = {key: name for key, name in self.names.items() if key not in gone}
        return replace(self, names=kept, cells={key: self.cells[key] for key in kept})

    def fault(self, row: int, text: str) -> InputError:
        """Make an error that names the file and the line of a row."""
        return InputError(f"{self.source}, {self.unit} {self.lines[row]}: {text}")

    def unlabelled(self, label: str, missing: Array) -> InputError:
        """Make the error for rows whose label is missing."""
        return self.fault(
            int(missing.argmax()),
            f"the label {label!r} is missing. Fill it in, or remove the row "
            f"(rows with no label: {missing.sum()}).",
        )

    def numbers(self, name: str) -> Doubles:
        """Give a column of numbers, with NaN where one is missing."""
        cells = self._column(name)
        strays = np.flatnonzero(cells.codes >= 0)
        if len(strays):
            raise self.fault(
                strays[0],
                f"{listing([cells.words[cells.codes[strays[0]]]])} is not a number, and column "
                f"{name!r} holds numbers. Correct it, or leave the cell blank if it is missing.",
            )
        if cells.doubt:
            raise InputError(
                f"{self.source}: {cells.doubt!r} in column {name!r} can be read with a decimal "
                'point or a decimal comma. Set data.decimal to "." or ",".'
            )
        huge = np.flatnonzero(np.abs(cells.numbers) > limits.MAGNITUDE)
        if len(huge):
            raise self.fault(
                huge[0],
                f"{cells.numbers[huge[0]]:g} in column {name!r} is beyond "
                f"the limit of {limits.MAGNITUDE:g}.",
            )
        return cells.numbers

    def categories(self, name: str) -> tuple[Integers, list[str]]:
        """Give each row's index into the sorted values, or -1 if it is missing, and the values."""
        codes, spellings = self.spellings(name)
        counts = np.bincount(codes[codes >= 0], minlength=len(spellings))
        keys = {code: value_key(spellings[code]) for code in np.flatnonzero(counts)}
        usual: dict[str, str] = {}
        for code in sorted(keys, key=lambda code: (-counts[code], spellings[code])):
            usual.setdefault(keys[code], spellings[code])
        order = {key: index for index, key in enumerate(sorted(usual, key=value_order))}
        lookup = np.full(len(spellings) + 1, -1)
        lookup[list(keys)] = [order[key] for key in keys.values()]
        return lookup[codes], [usual[key] for key in order]

    def spellings(self, name: str) -> tuple[Integers, list[str]]:
        """Do as `categories`, but give each spelling its own index. Some may not occur."""
        cells = self._column(name)
        codes = cells.codes.astype(np.int64)
        is_number = ~np.isnan(cells.numbers)
        numbers, positions = np.unique(cells.numbers[is_number], return_inverse=True)
        codes[is_number] = len(cells.words) + positions
        return codes, [*cells.words, *map(spell, numbers)]

    def records(self) -> Array:
        """Give each row as a dict of the cells that it fills."""
        records: list[dict[str, float | str]] = [{} for _ in self.lines]
        for key, name in self.names.items():
            cells = self.cells[key]
            worded = cells.codes >= 0
            for at in np.flatnonzero(worded):
                records[at][name] = cells.words[cells.codes[at]]
            numbers = self.take(~worded).numbers(name)
            for at, number in zip(np.flatnonzero(~worded), numbers.tolist(), strict=True):
                if not np.isnan(number):
                    records[at][name] = number
        return np.array(records, object)

    def kind(self, name: str) -> Literal["empty", "numbers", "text"]:
        """Say what a column holds. Raise where taking it for categories would hide a mistake."""
        cells = self._column(name)
        codes = cells.codes[cells.codes >= 0]
        numbers = cells.numbers[~np.isnan(cells.numbers)]
        if not len(codes):
            return "numbers" if len(numbers) else "empty"
        way_out = "The column can also go in data.ignore, or in data.categorical as categories."
        words = [cells.words[code] for code in np.unique(codes)]
        if len(numbers) >= len(codes) or len(np.unique(numbers)) > len(words):
            try:
                self.numbers(name)
            except InputError as stray:
                raise InputError(f"{stray} {way_out}") from None
        where = f"{self.source}: column {name!r}"
        if all(map(_DATE.fullmatch, words)):
            raise InputError(
                f"{where} holds dates. Turn them into numbers, such as ages. {way_out}"
            )
        if len(words) > 2 and all(map(_AMOUNT.fullmatch, words)):
            raise InputError(
                f"{where} holds numbers with a unit, such as {words[0]!r}. Remove the unit. "
                f"{way_out}"
            )
        if len(words) >= 20 and len(words) > 0.9 * len(codes):
            raise InputError(
                f"{where} has another text in almost every row, as names and ids do, so a model "
                f"would give its values away. Name it as data.id, if it is that. {way_out}"
            )
        return "text"

    def _column(self, name: str) -> Cells:
        if (key := name_key(name)) not in self.cells:
            raise InputError(f"{self.source} has no column {name!r}.")
        return self.cells[key]
