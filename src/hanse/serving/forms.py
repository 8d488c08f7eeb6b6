"""The JSON of requests and answers. The same types both check a request and document it."""

from collections.abc import Sequence
from datetime import datetime
from math import prod
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Meta

from hanse.core.words import name_key
from hanse.data import dates, ids, limits
from hanse.data.cells import Cells, classify
from hanse.data.exports import marks_of
from hanse.data.images import Shape, Undecodable, decoding
from hanse.data.rows import Rows
from hanse.data.schema import Category, Number
from hanse.data.text import spell
from hanse.kind import Predictor, Table
from hanse.machine import MOST_ID_LENGTH, MOST_ROWS
from hanse.preparation import labels

Row = dict[str, Any]
_RawRow = dict[str, msgspec.Raw]

PIXELS = "pixels"
IMAGE = "image"
MOST_PIXELS = 50_000_000
"""The image files of one request may have so many pixels in all, since they are packed tightly."""
_record: Any = TypedDict  # Unlike a struct, a TypedDict takes any column name.
_Number = Annotated[float, Meta(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)]
_Exposure = Annotated[float, Meta(gt=0, le=limits.MAGNITUDE)]
_Text = Annotated[str, Meta(max_length=1000)]
_Document = Annotated[str, Meta(max_length=100_000)]
_File = Annotated[bytes, Meta(description="A PNG or JPEG file of any size, in place of pixels.")]
_Date = Annotated[str, Meta(min_length=1, max_length=40, examples=["2024-01-31"])] | None
_Id = (
    Annotated[str, Meta(max_length=MOST_ID_LENGTH, pattern=r"\S")]
    | Annotated[int, Meta(ge=0, le=2**63 - 1)]
)


class _RawBatch(msgspec.Struct):
    rows: Annotated[list[_RawRow], Meta(min_length=1, max_length=MOST_ROWS)]


class Answer(TypedDict):
    prediction: str | float | None
    probability: NotRequired[float | None]
    second: NotRequired[str]
    third: NotRequired[str]
    points: NotRequired[float | None]
    parties: list[str]
    note: NotRequired[str]


class Answers(TypedDict):
    answers: list[Answer]


class Problem(TypedDict):
    error: str


class Form:
    """Reads requests for one model, whose columns decide what a row must hold."""

    def __init__(self, predictor: Predictor, by_id: bool) -> None:
        """Build the types of a row. With `by_id` its id is required, since others look it up."""
        self._schema = predictor.schema
        self._reading = predictor.reading
        self._ids = predictor.reading.id_columns
        self._decimal = predictor.reading.decimal
        self._text = predictor.reading.text
        self.positive = labels.positive(predictor.schema)
        self.reasons = predictor.reasons
        fields: dict[str, Any] = dict.fromkeys(self._ids, _Id)
        fields |= {column.name: _field(column) for column in predictor.schema.columns}
        exposure = predictor.schema.exposure
        self._columns = [*predictor.schema.columns, *([Number(exposure)] if exposure else [])]
        fields |= {exposure: _Exposure} if exposure else {}
        dated = set(map(name_key, predictor.reading.dates))
        self._dates = [name for name in fields if name_key(name) in dated]
        fields |= dict.fromkeys(self._dates, _Date)
        if text := predictor.reading.text:
            fields[text] = _Document if predictor.schema.takes_text else _Text
        if predictor.schema.image:
            shape = predictor.schema.shape
            size = prod(shape)
            description = f"Whole numbers divided by 255, as {shape}."
            bounds = Meta(min_length=size, max_length=size, description=description)
            fields[PIXELS] = Annotated[list[_Number], bounds]
        self._optional = [] if by_id else [*self._ids]
        self._takes_files = bool(predictor.schema.image) and predictor.reading.finds_images
        if self._takes_files:
            fields[IMAGE] = _File
            self._optional += IMAGE, PIXELS
        optional = {name: NotRequired[fields[name]] for name in self._optional}
        self.row = _record("Row", fields | optional)
        rows = Annotated[list[self.row], Meta(min_length=1, max_length=MOST_ROWS)]  # type: ignore[name-defined]
        self.batch = _record("Batch", {"rows": rows})
        self._names = {name_key(name): name for name in fields}
        self._decoders = {name: msgspec.json.Decoder(kind) for name, kind in fields.items()}

    def read_row(self, body: bytearray) -> list[Row]:
        """Return the one row of a request, or raise `msgspec.DecodeError`."""
        return self._read({"$": msgspec.json.decode(body, type=_RawRow)})

    def read_batch(self, body: bytearray) -> list[Row]:
        """Return the rows of a request, or raise `msgspec.DecodeError`."""
        rows = msgspec.json.decode(body, type=_RawBatch).rows
        return self._read({f"$.rows[{at}]": row for at, row in enumerate(rows)})

    def rows(self, given: Sequence[Row]) -> Rows:
        """Convert checked rows to the `Rows` that a model takes.

        No cell affects how another is read, since the rows may come from several requests.
        """
        columns = self._columns
        count = len(given)
        own_ids = images = None
        names = {name_key(column.name): column.name for column in columns}
        cells = {
            name_key(c.name): _cells(c, [row[c.name] for row in given], self._decimal).without(
                marks_of(c.name, self._reading.missing)
            )
            for c in columns
        }
        if self._ids:
            parts = [pa.array([str(row.get(name, "")) for row in given]) for name in self._ids]
            own_ids = ids.Ids.of_columns(parts, [()] * len(parts))
        if self._schema.image:
            pixels = np.array([row[PIXELS] for row in given], np.float32)
            images = pixels.reshape(count, *self._schema.shape)
        texts = np.array([row[self._text] for row in given], object) if self._text else None
        lines = np.arange(1, count + 1)
        return Rows("the request", names, cells, lines, ids=own_ids, images=images, texts=texts)

    def _read(self, given: dict[str, _RawRow]) -> list[Row]:
        """Check the rows of one request, which come by their paths in it."""
        rows = {path: self._checked(row, path) for path, row in given.items()}
        if self._takes_files:
            _decode_files(rows, self._reading.image_shape)
        return list(rows.values())

    def _checked(self, given: _RawRow, path: str) -> Row:
        """Decode each field by itself. msgspec cannot do a whole row, since its structs refuse
        names with quotes, and in a `TypedDict` it does not find names beyond ASCII."""
        if not given.keys() >= self._decoders.keys():
            given = self._match_keys(given, path)
        row = {}
        for name, decoder in self._decoders.items():
            if name in given:
                try:
                    row[name] = decoder.decode(given[name])
                except msgspec.ValidationError as error:
                    fault, _, within = str(error).partition(" - at `$")
                    within = within.removesuffix("`")
                    raise msgspec.ValidationError(f"{fault} - at `{path}.{name}{within}`") from None
            elif name not in self._optional:
                raise msgspec.ValidationError(
                    f"Object missing required field `{name}` - at `{path}`"
                )
        for name in self._dates:
            row[name] = row[name] and _day(row[name], f"{path}.{name}")
        return row

    def _match_keys(self, given: _RawRow, path: str) -> _RawRow:
        """Match keys to columns as a file's header is, whatever their case, spacing and accents'
        form."""
        found: _RawRow = {}
        for key, value in given.items():
            if name := self._names.get(name_key(key)):
                if name in found:
                    raise msgspec.ValidationError(f"Two keys name the field `{name}` - at `{path}`")
                found[name] = value
        return found


def answers(table: Table, parties: Sequence[str]) -> list[Row]:
    """Turn a table of predictions into one answer for each row, leaving out empty cells.

    Each answer is said to draw on all of `parties`, unless the table has a column of that name.
    """
    columns = {key: column.tolist() for key, column in table.items()}
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return [
        {key: cell for key, cell in row.items() if cell != ""}
        | {"parties": row["parties"].split() if "parties" in row else parties}
        for row in rows
    ]


def _decode_files(rows: dict[str, Row], shape: Shape) -> None:
    """Give pixels to each row that came with a file. A request names no path, so none is read."""
    pixels = 0
    for path, row in rows.items():
        if (IMAGE in row) == (PIXELS in row):
            raise msgspec.ValidationError(f"Expected either `{IMAGE}` or `{PIXELS}` - at `{path}`")
        if PIXELS in row:
            continue
        content = row.pop(IMAGE)
        try:
            # A value that is kept costs about as much as ten pixels that are only decoded.
            pixels += max(decoding.pixel_count(content), 10 * prod(shape))
            if pixels > MOST_PIXELS:
                raise Undecodable(
                    f"takes the request beyond {MOST_PIXELS:,} pixels. Send fewer or smaller images"
                )
            row[PIXELS] = decoding.decode(content, shape).ravel()
        except Undecodable as fault:
            raise msgspec.ValidationError(f"The file {fault} - at `{path}.{IMAGE}`") from None


def _day(text: str, path: str) -> float:
    try:
        return dates.day_number(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise msgspec.ValidationError(f"Expected a date such as 2024-01-31 - at `{path}`") from None


def _field(column: Number | Category) -> Any:
    """Return the type of a column's value in a request."""
    if isinstance(column, Number):
        return _Number | None
    return Annotated[_Text | _Number | bool | None, Meta(examples=column.values[:20])]


def _cells(column: Number | Category, values: list[Any], decimal: str | None) -> Cells:
    """Read one column's values. A text with a comma is kept away from the others, as a word."""
    if isinstance(column, Number):
        return Cells(np.array(values, float), np.full(len(values), -1))
    texts = [_text(value, decimal) for value in values]
    cells = _classified(["" if "," in text else text for text in texts], ".")
    words = [at for at, text in enumerate(texts) if "," in text]
    codes = cells.codes.copy()
    codes[words] = len(cells.words) + np.arange(len(words))
    return Cells(cells.numbers, codes, (*cells.words, *(texts[at].strip() for at in words)))


def _text(value: object, decimal: str | None) -> str:
    """Return a value as the text of a cell.

    A comma could change how other cells are read, so a cell that has one is classified alone.
    """
    if not isinstance(value, str):
        return "" if value is None else msgspec.json.encode(value).decode()
    number = _classified([value], decimal).numbers[0] if "," in value else np.nan
    return value if np.isnan(number) else spell(number)


def _classified(texts: list[str], decimal: str | None) -> Cells:
    return classify({"": pa.array(texts, pa.string())}, decimal)[""]
