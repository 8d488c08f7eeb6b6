"""A party's rows, by column. An error about a cell names the file and the line that it is on.

The columns of a large table that is read in pieces wait in a spill, and are fetched one at a time.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from hanse.core.arrays import Array, Doubles, Integers
from hanse.core.errors import Fix, Fixable, InputError, listing
from hanse.core.words import name_key
from hanse.data import dates, limits, on_demand
from hanse.data.cells import Cells, as_text, classify, with_other_spellings
from hanse.data.doubts import advice, lookalikes
from hanse.data.ids import Ids
from hanse.data.images.files import ImageFiles
from hanse.data.on_demand import ColumnMap
from hanse.data.reading import FILL_IN, PartyReading
from hanse.data.sheet import LINES_A_PART, Doubt, Sheet, renaming
from hanse.data.spill import Spill
from hanse.data.text import spell, value_key, value_order

_FEWEST_NAMES = 20  # Fewer different texts than this may well be categories.
_MOST_MARKS = 5  # More different words than this, among numbers, are not all marks of missing.
_WAY_OUT = "The column can also go in data.ignore, or in data.categorical as categories."


@dataclass(frozen=True)
class Rows:
    """Holds a table's cells by column, with the ids, images, texts or weights of its rows."""

    source: str
    names: Mapping[str, str]  # This has each column's spelling, by its `name_key`.
    cells: Mapping[str, Cells]  # These are by `name_key` too.
    lines: Integers
    unit: str = "row"
    ids: Ids | None = None
    images: Array | ImageFiles | None = None  # The shape is rows x channels x height x width.
    guesses: tuple[str, ...] = ()
    texts: Array | None = None
    weights: Doubles | None = None
    notices: tuple[str, ...] = ()
    reading: PartyReading = field(default_factory=PartyReading)
    parts: Sequence[str] = ()
    """These are the files of a folder, as `Sheet.parts` has them."""
    labelled_codes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """These are as `Sheet.labelled_codes` has them, by `name_key`."""
    doubts: Sequence[Doubt] = ()

    @classmethod
    def from_sheet(cls, sheet: Sheet, reading: PartyReading) -> "Rows":
        each = zip(map(str.strip, sheet.names), on_demand.fetchers(sheet.cells), strict=True)
        named = [(name, fetch) for name, fetch in each if name]
        _check_names(sheet, [name for name, _ in named], reading)
        named = [(name, fetch) for name, fetch in named if reading.wants(name)]
        names = {name_key(name): name for name, _ in named}
        columns = {name_key(name): fetch for name, fetch in named}
        own_ids = None
        texts = None
        id_keys = list(map(name_key, reading.id_columns))
        id_cells = [columns.pop(key) for key in id_keys if key in columns]
        if id_keys and len(id_cells) == len(id_keys):
            marks = list(map(reading.marks, id_keys))
            own_ids = Ids.of_columns([fetch() for fetch in id_cells], marks)
        if reading.text:
            texts = as_text(columns.pop(name_key(reading.text))()).to_numpy(False)
        spill = Spill(reading.in_pieces)
        cells = classify(ColumnMap(columns), reading.decimal, sheet.may_group_by_points, spill)
        rows = cls(
            sheet.source,
            {key: names[key] for key in cells},
            on_demand.changed(cells, lambda key, column: column.without(reading.marks(key))),
            sheet.lines,
            sheet.unit,
            ids=own_ids,
            guesses=sheet.guesses,
            notices=sheet.notices,
            texts=texts,
            reading=reading,
            parts=sheet.parts,
            labelled_codes={name_key(name): some for name, some in sheet.labelled_codes.items()},
            doubts=sheet.doubts,
        )
        if reading.weight and name_key(reading.weight) in cells:
            return replace(rows.without([reading.weight]), weights=rows.numbers(reading.weight))
        return rows

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Array) -> "Rows":
        images = self.images
        if images is not None:
            images = images.take(rows) if isinstance(images, ImageFiles) else images[rows]
        return replace(
            self,
            cells=on_demand.changed(self.cells, lambda _, cells: cells.take(rows)),
            lines=self.lines[rows],
            ids=None if self.ids is None else self.ids[rows],
            images=images,
            texts=None if self.texts is None else self.texts[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def without(self, names: Collection[str]) -> "Rows":
        gone = set(map(name_key, names))
        kept = {key: name for key, name in self.names.items() if key not in gone}
        return replace(self, names=kept, cells=on_demand.only(self.cells, kept))

    def relative_weights(self, mean_weight: float) -> Doubles:
        """Give each row's weight over the mean. Rows that have no weights each count as one."""
        return np.ones(len(self)) if self.weights is None else self.weights / mean_weight

    def place(self, row: int) -> str:
        """Name the file and the line that a row is on."""
        part, line = divmod(int(self.lines[row]), LINES_A_PART)
        return f"{self.parts[part] if self.parts else self.source}, {self.unit} {line}"

    def fault(self, row: int, text: str, *fixes: Fix) -> InputError:
        """Make an error that names the file and the line of a row."""
        return Fixable(f"{self.place(row)}: {text}", *fixes)

    def unlabelled(self, label: str, missing: Array) -> InputError:
        """Make the error for rows whose label is missing."""
        return self.fault(
            int(missing.argmax()),
            f"the label {label!r} is missing. Fill it in, or remove the row "
            f"(rows with no label: {missing.sum()}).",
        )

    def holds_dates(self, name: str) -> bool:
        """Say whether the job reads a column as dates."""
        return name_key(name) in map(name_key, self.reading.dates)

    def numbers(self, name: str) -> Doubles:
        """Give a column of numbers, with NaN where one is missing. A date is days since 1970."""
        if self.holds_dates(name):
            return self.days(name)
        cells = with_other_spellings(self._column(name))
        if cells.words and (cells.codes >= 0).any():
            raise self._stray_word(name, cells)
        if cells.doubt:
            mark = Fix(self.reading.key("decimal"), FILL_IN)
            if_whole = "," if "." in cells.doubt else "."
            raise Fixable(
                f"{self.source}: {cells.doubt!r} in column {name!r} can be read with a decimal "
                f"point or a decimal comma. If it is a whole number, set "
                f"{Fix(mark.key, if_whole)}, and otherwise set the other mark.",
                mark,
            )
        if _largest_size(cells.numbers) > limits.MAGNITUDE:
            huge = np.flatnonzero(np.abs(cells.numbers) > limits.MAGNITUDE)
            raise self.fault(
                huge[0],
                f"{cells.numbers[huge[0]]:g} in column {name!r} is beyond "
                f"the limit of {limits.MAGNITUDE:g}.",
            )
        return cells.numbers

    def days(self, name: str) -> Doubles:
        """Give a column of dates as days since 1970, with NaN where one is missing."""
        codes, spellings = self.spellings(name)
        used = np.unique(codes[codes >= 0])
        of_codes = np.full(len(spellings) + 1, np.nan)
        try:
            words = [spellings[code] for code in used]
            of_codes[used] = dates.days(words, self.reading.options.date_order)
        except dates.NoDate as error:
            row = int(np.argmax(codes == used[error.place]))
            word = words[error.place]
            text, fixes = advice.for_no_date(self.reading, name, word, error)
            raise self.fault(row, f"{listing([word])} in column {name!r} {text}", *fixes) from None
        return of_codes[codes]

    def categories(self, name: str) -> tuple[Integers, list[str]]:
        """Give each row's index into the sorted values, or -1 if it is missing, and the values."""
        codes, spellings = self.spellings(name)
        counts = np.bincount(codes + 1, minlength=len(spellings) + 1)[1:]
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
        if not is_number.any():
            return codes, list(cells.words)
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
        if self.holds_dates(name):
            return "empty" if np.isnan(self.days(name)).all() else "numbers"
        cells = with_other_spellings(self._column(name))
        used, counts = cells.used_words()
        if not len(used):
            return "empty" if np.isnan(cells.numbers).all() else "numbers"
        if cells.is_mostly_numbers():
            raise self._stray_word(name, cells)
        self._refuse_lookalikes(name)
        if len(used) >= _FEWEST_NAMES and len(used) > 0.9 * counts.sum():
            ignore = Fix("data.ignore", [name])
            raise Fixable(
                f"{self.source}: column {name!r} has another text in almost every row, as names "
                f"and ids do, so a model would give its values away. Add it to data.ignore, or "
                "name it as data.id. If its values are categories, put it in data.categorical.",
                ignore,
            )
        return "text"

    def lookalike(self, name: str) -> tuple[lookalikes.Lookalike, str] | None:
        """Say what a column's words look like, if that is not categories, and give one of them."""
        cells = self._column(name)
        used, counts = cells.used_words()
        return lookalikes.judge([cells.words[code] for code in used], counts) if len(used) else None

    def _refuse_lookalikes(self, name: str) -> None:
        kind, example = self.lookalike(name) or ("codes", "")
        where = f"{self.source}: column {name!r}"
        if kind == "dates":
            text, fixes = advice.for_dates(self.reading, name, example)
            raise Fixable(f"{where} holds dates. {text} {_WAY_OUT}", *fixes)
        if kind == "amounts":
            text, fixes = advice.for_amounts(self.reading, name, self._column(name))
            raise Fixable(
                f"{where} holds numbers with a unit, such as {listing([example])}. "
                f"{text} {_WAY_OUT}",
                *fixes,
            )
        if kind == "figures":
            fix = Fix("data.ignore", [name])
            raise Fixable(
                f"{where} holds digits with marks, such as {listing([example])}. Make numbers of "
                f"them in {self.reading.key('query')}, or add the column to data.ignore. If they "
                "are categories, put it in data.categorical.",
                fix,
            )

    def _stray_word(self, name: str, cells: Cells) -> InputError:
        used, _ = cells.used_words()
        words = [cells.words[code] for code in used]
        row = int(np.argmax(cells.codes >= 0))
        fixes = [self.reading.marking(name, words)]
        way_out = f"If it marks a missing value, set {fixes[0]}. Otherwise correct it."
        if len(words) > _MOST_MARKS or any(map(str.isdigit, "".join(words))):
            fixes = [] if self.reading.is_before_query else [Fix("data.ignore", [name])]
            way_out = f"Correct such cells, in the file or in {self.reading.key('query')}."
        if not self.reading.is_before_query:
            way_out += f" {_WAY_OUT}"
        return self.fault(
            row,
            f"{listing([cells.words[cells.codes[row]]])} is not a number, and column {name!r} "
            f"holds numbers. {way_out}",
            *fixes,
        )

    def _column(self, name: str) -> Cells:
        if (key := name_key(name)) not in self.cells:
            raise InputError(f"{self.source} has no column {name!r}.")
        return self.cells[key]


def _largest_size(numbers: Doubles) -> float:
    """Give the largest absolute value, without making a copy of the column."""
    return float(max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0)))


def _check_names(sheet: Sheet, names: Sequence[str], reading: PartyReading) -> None:
    """Refuse a sheet that has a column twice, lacks one that is needed, or has no rows."""
    keys = Counter(map(name_key, names))
    if twice := [name for name in names if keys[name_key(name)] > 1]:
        raise InputError(f"{sheet.source} has two columns named {twice[-1]!r}.")
    needs = dict.fromkeys(filter(None, (*reading.needs, reading.text)))
    if lacking := [name for name in needs if name_key(name) not in keys]:
        rename = renaming(reading, lacking)
        raise Fixable(
            f"{sheet.source} has no column {listing(lacking)}. It has {listing(names, 16)}. "
            f"If it has another name for the column, set {rename}.",
            rename,
        )
    if not len(sheet.lines):
        raise InputError(f"{sheet.source} has no rows.")
