"""Reading whole tables of SQLite and PostgreSQL. A database is opened only to be read."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa

from hanse.core import extras
from hanse.core.errors import Fix, Fixable, InputError, listing
from hanse.core.words import name_key, quoted
from hanse.data import limits
from hanse.data.exports import Postgres
from hanse.data.formats import frames
from hanse.data.reading import PartyReading
from hanse.data.sheet import Sheet

SQLITE_SUFFIXES = ".sqlite", ".sqlite3", ".db"

_CONNECT_SECONDS = 20
_SQLITE_ROWS_AT_ONCE = 10_000
_POSTGRES_SESSION = (
    "set default_transaction_read_only = on",
    # Rows then come in the same order each time, which a resumed run needs.
    "set synchronize_seqscans = off",
    "set max_parallel_workers_per_gather = 0",
)
_POSTGRES_TABLES = """
    select table_schema::text, table_name::text, table_schema = any (current_schemas(false))
    from (
        select table_schema, table_name from information_schema.tables
        union select schemaname::name, matviewname::name from pg_matviews
    ) as tables
    where table_schema not in ('pg_catalog', 'information_schema')
    order by 1, 2
"""
_POSTGRES_TYPES = """
    select attname::text, atttypid::regtype::text from pg_attribute
    where attrelid = $1::text::regclass and attnum > 0 and not attisdropped order by attnum
"""
_DATE_TYPES = "date", "timestamp without time zone", "timestamp with time zone"
_TYPES_OF_ARROW = {
    *("smallint", "integer", "bigint", "real", "double precision", "boolean", "bytea", "interval"),
    *_DATE_TYPES,
}
"""A column of any other type is fetched as text."""


class Database(ABC):
    """An open database, whose tables and views are looked up by name in any letter case."""

    def __init__(self, source: str, tables: dict[str, str]) -> None:
        """`tables` has the SQL that stands for each table, by the name that a user knows it by."""
        self._source = source
        self._tables = tables

    def main_table(self, reading: PartyReading) -> Sheet:
        """Read the table that the party names, or the only one."""
        if reading.options.table:
            return self.table(reading.options.table)
        if not self._tables:
            raise InputError(f"{self._source} has no table that this user may read.")
        if len(self._tables) > 1:
            fix = Fix(reading.key("table"), next(iter(self._tables)))
            raise Fixable(
                f"{self._source} has the tables {listing(self._tables, 16)}. Choose one, as in "
                f"{fix}, or name them in {reading.key('query')}.",
                fix,
            )
        return self.table(next(iter(self._tables)))

    def table(self, name: str) -> Sheet:
        sql = self._look_up(name)
        if not sql:
            raise InputError(
                f"{self._source} has no table {name!r}. It has {listing(self._tables, 16)}."
            )
        source = f"{self._source}, table {name}"
        return frames.from_arrow(source, self._fetch(source, sql))

    def _look_up(self, name: str) -> str | None:
        alike = (sql for known, sql in self._tables.items() if name_key(known) == name_key(name))
        return self._tables.get(name) or next(alike, None)

    @abstractmethod
    def _fetch(self, source: str, table: str) -> pa.Table:
        """Fetch all rows, and stop as soon as they are past the limit on size."""


class _Sqlite(Database):
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._connection = connection
        names = connection.execute(
            "select name from sqlite_master where type in ('table', 'view') "
            "and name not like 'sqlite!_%' escape '!' order by name"
        )
        super().__init__(str(path), {name: quoted(name) for (name,) in names})

    def _fetch(self, source: str, table: str) -> pa.Table:
        """SQLite lets each cell have its own type, so a column's follows from its cells."""
        cursor = self._connection.execute(f"select * from {table}")
        names = [name for name, *_ in cursor.description]
        columns: list[list[Any]] = [[] for _ in names]
        size = 0
        while rows := cursor.fetchmany(_SQLITE_ROWS_AT_ONCE):
            for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
                column += cells
                size += frames.from_values(cells).nbytes
            limits.check_size(source, size)
        return pa.table(list(map(frames.from_values, columns)), names=names)


class _Postgres(Database):
    def __init__(self, source: str, cursor: Any) -> None:
        self._cursor = cursor
        for statement in _POSTGRES_SESSION:
            cursor.execute(statement)
        tables: dict[str, str] = {}
        self._in_full = {}
        for schema, name, is_on_path in cursor.execute(_POSTGRES_TABLES).fetchall():
            in_full = f"{quoted(schema)}.{quoted(name)}"
            self._in_full[name_key(f"{schema}.{name}")] = in_full
            tables |= {name: quoted(name)} if is_on_path else {f"{schema}.{name}": in_full}
        super().__init__(source, tables)

    def _look_up(self, name: str) -> str | None:
        return super()._look_up(name) or self._in_full.get(name_key(name))

    def _fetch(self, source: str, table: str) -> pa.Table:
        types = dict(self._cursor.execute(_POSTGRES_TYPES, [table]).fetchall())
        selected = ", ".join(_selected(quoted(name), kind) for name, kind in types.items())
        stream = self._cursor.execute(f"select {selected} from {table}").fetch_record_batch()
        fetched = pa.Table.from_batches(_within_limit(source, stream), stream.schema)
        columns = [
            _numeric(column) if kind == "numeric" else column
            for column, kind in zip(fetched.columns, types.values(), strict=True)
        ]
        return pa.table(columns, names=list(types))


@contextmanager
def opened(place: Path | Postgres) -> Iterator[Database]:
    """Open a database. No error message shows its password."""
    if isinstance(place, Path):
        place.stat()  # SQLite would only say that it cannot open the file.
        try:
            address = f"{place.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True)) as connection:
                yield _Sqlite(place, connection)
        except sqlite3.Error as error:
            raise InputError(f"{place} cannot be read as an SQLite database: {error}.") from None
        return

    extras.require("adbc_driver_postgresql", "postgres", "Reading PostgreSQL")
    from adbc_driver_postgresql import dbapi

    url = place.with_default("connect_timeout", _CONNECT_SECONDS)
    try:
        with dbapi.connect(url, autocommit=True) as session, session.cursor() as cursor:
            yield _Postgres(str(place), cursor)
    except (dbapi.Error, pa.ArrowException) as error:
        reason = " ".join(place.hiding_password(str(error)).split())
        raise InputError(f"Cannot read {place}: {reason}") from None


def _selected(column: str, kind: str) -> str:
    """Give the SQL that fetches a column. An infinite date becomes one in the year 1 or 9999."""
    if kind in _DATE_TYPES:
        return (
            f"case {column} when 'infinity' then '9999-12-31 00:00+00' "
            f"when '-infinity' then '0001-01-01 00:00+00' else {column} end"
        )
    return column if kind in _TYPES_OF_ARROW else f"{column}::text"


def _within_limit(source: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    size = 0
    for batch in batches:
        size += batch.nbytes
        limits.check_size(source, size)
        yield batch


def _numeric(text: pa.ChunkedArray) -> pa.Array:
    """Read PostgreSQL's decimals. Whole ones stay exact, since they may be long ids."""
    values = [None if cell is None else Decimal(cell) for cell in text.to_pylist()]
    known = [value for value in values if value is not None]
    if all(value.is_finite() and value == int(value) and abs(value) < 10**38 for value in known):
        return pa.array([value and int(value) for value in values], pa.decimal128(38))
    return text.cast(pa.float64())
