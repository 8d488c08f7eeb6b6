"""Running a party's own SQL over its tables, in DuckDB.

DuckDB is given no access to files, extensions or the network. Every table that a query names is
read by our own readers, and handed over. So a file reads the same with a query as without one.

A CSV file has no types. A column that the query computes with is given the type that its cells
have, and any other passes through as it was written.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hanse.core import extras
from hanse.core.errors import InputError, listing
from hanse.core.words import name_key, quoted
from hanse.data import limits
from hanse.data.cells import as_text, is_numeric
from hanse.data.formats import frames
from hanse.data.reading import PartyReading
from hanse.data.rows import Rows
from hanse.data.sheet import Sheet

MAIN_TABLE = "data"

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",  # Rows never spill to the disk.
    "threads": 1,  # Joins and groups then give their rows in the same order each time.
}
_TEXT_FUNCTION = re.compile(
    r"(try_)?strptime|sha\d+|md5|lower|upper|[lr]?trim|[lr]pad|replace|translate|regexp_\w+"
    r"|substr(ing)?|left|right|len(gth)?|concat(_ws)?|\|\||!?~~\*?|split_part|string_split"
    r"|(starts|ends)_with|contains"
)
_MICROSECONDS_A_DAY = 86_400_000_000


@dataclass(frozen=True)
class _Outline:
    """Holds what a query refers to. Columns are by their `name_key`."""

    tables: set[tuple[str, str]]
    """Each is a schema, which may be blank, and a name."""
    columns: set[str] | None
    """This is `None` if the query picks columns by a pattern."""
    as_text: set[str]
    """The query passes these to functions of text, so they stay as they were written."""


def run(source: str, reading: PartyReading, read_table: Callable[[str], Sheet]) -> Sheet:
    """Run the party's query. `read_table` gives a table by the name that the query has for it."""
    sql = reading.options.query or ""
    key = reading.key("query")
    extras.require("duckdb", "sql", key)
    import duckdb

    sheets: list[Sheet] = []
    try:
        with closing(duckdb.connect(config=dict(_SEALED))) as session:
            session.execute("set TimeZone = 'UTC'; set lock_configuration = true").fetchall()
            outline = _outline(session, sql, key)
            for number, (schema, name) in enumerate(sorted(outline.tables)):
                sheets.append(read_table(f"{schema}.{name}" if schema else name))
                session.register(f"table {number}", _typed(sheets[-1], reading, outline))
                _name(session, f"table {number}", schema, name)
            result = _fetch(session.sql(sql), f"The result of {key}")
    except duckdb.PermissionException:
        raise InputError(
            f"{key} cannot open files or addresses by itself. Call the party's table {MAIN_TABLE}, "
            "and name another file in quotes, as in: join 'codes.csv' using (code)."
        ) from None
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        names = listing((name for sheet in sheets for name in sheet.names), 30)
        columns = f"\nIts tables have the columns {names}, after any rename." if sheets else ""
        raise InputError(f"{key} failed. {str(error).strip()}{columns}") from None
    return replace(
        frames.from_arrow(f"{source} after {key}", result),
        guesses=tuple(guess for sheet in sheets for guess in sheet.guesses),
        notices=tuple(notice for sheet in sheets for notice in sheet.notices),
        may_group_by_points=any(sheet.may_group_by_points for sheet in sheets),
    )


def _outline(session: Any, sql: str, key: str) -> _Outline:
    """Parse the query, which must be one SELECT."""
    statements = session.extract_statements(sql)
    ((parsed,),) = session.execute("select json_serialize_sql(?)", [sql]).fetchall()
    tree = json.loads(parsed)
    if len(statements) != 1 or tree["error"]:
        raise InputError(f"{key} must be one SELECT, as in: select * from {MAIN_TABLE}.")
    nodes = list(_nodes(tree))
    own = {name_key(one["key"]) for node in nodes for one in node.get("cte_map", {}).get("map", ())}
    tables = {
        (node["schema_name"], node["table_name"])
        for node in nodes
        if node.get("type") == "BASE_TABLE"
    }
    # A query may call its first step `data` too, and read the party's table in it.
    own.discard(MAIN_TABLE)
    tables = {(schema, name) for schema, name in tables if schema or name_key(name) not in own}

    columns = {name_key(name) for node in nodes for name in node.get("using_columns", ())}
    columns |= _columns_among(nodes)
    texts = set()
    for node in nodes:
        if _TEXT_FUNCTION.fullmatch(node.get("function_name", "")):
            texts |= _columns_among(_arguments(node))
    by_pattern = any(node.get("class") == "STAR" and node["columns"] for node in nodes)
    return _Outline(tables, None if by_pattern else columns, texts)


def _nodes(tree: object) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _nodes(branch)


def _arguments(call: dict[str, Any]) -> list[dict[str, Any]]:
    """Give a function's arguments, each without any cast around it."""
    arguments = [one["expression"] for one in call["arguments"]]
    return [one["child"] if one["class"] == "CAST" else one for one in arguments]


def _columns_among(nodes: list[dict[str, Any]]) -> set[str]:
    references = (node for node in nodes if node.get("class") == "COLUMN_REF")
    return {name_key(node["column_names"][-1]) for node in references}


def _name(session: Any, registered: str, schema: str, name: str) -> None:
    """Give a registered table the name that the query has for it."""
    in_full = ".".join(quoted(part) for part in (schema, name) if part)
    if schema:
        session.execute(f"create schema if not exists {quoted(schema)}").fetchall()
    session.execute(f"create or replace view {in_full} as from {quoted(registered)}").fetchall()


def _fetch(relation: Any, called: str) -> pa.Table:
    """Fetch the result, and stop as soon as it is past the limit on size."""
    stream = relation.to_arrow_reader()
    batches = []
    size = 0
    for batch in stream:
        size += batch.nbytes
        limits.check_size(called, size)
        batches.append(batch)
    return pa.Table.from_batches(batches, stream.schema)


def _typed(sheet: Sheet, reading: PartyReading, outline: _Outline) -> pa.Table:
    """Give a sheet as the query sees it, with a null for each missing value that it can meet."""
    named = {n.strip(): c for n, c in zip(sheet.names, sheet.cells, strict=True) if n.strip()}
    if not len(sheet.lines):
        return pa.table(named)
    plain = replace(reading, needs=(), id=None, text=None, features=None, dates=(), weight=None)
    rows = Rows.from_sheet(sheet, plain)
    as_written = outline.as_text | set(map(name_key, reading.id_columns))
    for name, column in named.items():
        key = name_key(name)
        if outline.columns is not None and key not in outline.columns:
            continue
        cells = rows.cells[key]
        is_missing = np.isnan(cells.numbers) & (cells.codes < 0)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if key in map(name_key, reading.id_columns):
            is_missing &= pc.utf8_length(as_text(column)).to_numpy() == 0
        if is_numeric(column.type) or _is_text(column.type):
            column = pc.if_else(
                is_missing, None, as_text(column) if _is_text(column.type) else column
            )
        if _is_text(column.type) and key not in as_written:
            may_be_numbers = not sheet.is_typed or name in sheet.untyped
            column = _of_its_own_type(rows, name, column, may_be_numbers)
        named[name] = column
    return pa.table(named)


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _of_its_own_type(rows: Rows, name: str, text: pa.Array, may_be_numbers: bool) -> pa.Array:
    """Give a column of text as numbers or dates, if all of its cells are."""
    cells = rows.cells[name_key(name)].with_other_spellings()
    if (cells.codes >= 0).any():
        kind, _ = rows.lookalike(name) or (None, "")
        return _as_dates(rows.days(name)) if kind == "dates" else text
    is_code = pc.any(pc.match_substring_regex(text, r"^0\d")).as_py()  # Its zeros would be lost.
    if is_code or not may_be_numbers:
        return text
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.int64())
    numbers = rows.numbers(name)
    is_long_id = pc.any(pc.match_substring_regex(text, r"^\d{16,}$")).as_py()
    return text if is_long_id else pa.array(numbers, from_pandas=True)


def _as_dates(days: np.ndarray) -> pa.Array:
    is_missing = np.isnan(days)
    known = np.nan_to_num(days)
    if not (known % 1).any():
        return pa.array(known.astype(np.int32), pa.date32(), mask=is_missing)
    microseconds = np.rint(known * _MICROSECONDS_A_DAY).astype(np.int64)
    return pa.array(microseconds, pa.timestamp("us"), mask=is_missing)
