"""Running a party's own SQL over its tables, in DuckDB.

DuckDB is given no access to files, extensions or the network. Every table that a query names is
read by our own readers, and handed over. So a file reads the same with a query as without one.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from hanse.core import extras
from hanse.core.errors import InputError, listing
from hanse.core.words import name_key, quoted
from hanse.data import limits
from hanse.data.formats import frames
from hanse.data.query import slips
from hanse.data.query.outline import MAIN_TABLE, Outline, Use, columns_in, parse
from hanse.data.query.tables import Table
from hanse.data.reading import FILL_IN, PartyReading
from hanse.data.sheet import Sheet

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",  # Rows never spill to the disk.
    "threads": 1,  # Joins and groups then give their rows in the same order each time.
}
_CANDIDATES = re.compile(r"\n\s*Candidate functions:.*?(\n\n|\Z)", re.DOTALL)


def run(
    source: str, reading: PartyReading, read_table: Callable[[str], Sheet]
) -> tuple[Sheet, list[Sheet]]:
    """Run the party's query, and give its result and the tables that it has read.

    `read_table` gives a table by the name that the query has for it.
    """
    key = reading.key("query")
    extras.require("duckdb", "sql", key)
    import duckdb

    sheets: list[Sheet] = []
    try:
        with closing(duckdb.connect(config=dict(_SEALED))) as session:
            session.execute("set TimeZone = 'UTC'; set lock_configuration = true").fetchall()
            query = _Query(session, reading)
            for schema, name in sorted(query.outline.tables):
                sheets.append(read_table(f"{schema}.{name}" if schema else name))
                query.add(schema, name, sheets[-1])
            result = query.result(f"{source} after {key}")
    except duckdb.PermissionException:
        raise InputError(
            f"{key} cannot open files or addresses by itself. Call the party's table {MAIN_TABLE}, "
            "and name another file in quotes, as in: join 'codes.csv' using (code)."
        ) from None
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        reason = _CANDIDATES.sub("\n", str(error)).strip()
        names = listing((name for sheet in sheets for name in sheet.names), 30)
        columns = f"\nIts tables have the columns {names}, after any rename." if sheets else ""
        raise InputError(f"{key} failed. {reason}{columns}") from None
    return result, sheets


class _Query:
    """A party's query in an open session, with the tables that it has been handed."""

    def __init__(self, session: Any, reading: PartyReading) -> None:
        self._session = session
        self._reading = reading
        self._key = reading.key("query")
        self._sql = reading.options.query or ""
        self._tables: dict[tuple[str, str], Table] = {}
        self.outline = parse(session, self._sql, self._key)
        if name_key(FILL_IN) in self.outline.uses:
            raise InputError(f"{self._key} still has {FILL_IN}. Write your own value in its place.")

    def add(self, schema: str, name: str, sheet: Sheet) -> None:
        table = Table.of(sheet, self._reading, self.outline)
        slips.refuse_stray_words(table, self.outline, Use.RANKED)
        slips.refuse_misspelt_values(table, self.outline, self._key)
        self._tables[schema, name] = table
        self._hand_over((schema, name), table.columns)

    def result(self, called: str) -> Sheet:
        """Run the query, and give its result with all that is known of its tables."""
        tables = list(self._tables.values())
        result, unmade = self._first_result()
        doubts = list(slips.emptied(result, tables, self.outline, self._key))
        for name, table in self._tables.items():
            doubts += slips.hidden_codes(result, table, self.outline, partial(self._rerun, name))
        kept = [at for at, name in enumerate(result.column_names) if name_key(name) not in unmade]
        return replace(
            frames.from_arrow(called, result.select(kept)),
            guesses=tuple(guess for table in tables for guess in table.sheet.guesses),
            notices=tuple(notice for table in tables for notice in table.sheet.notices),
            may_group_by_points=any(map(_may_group_by_points, tables)),
            labelled_codes={name: self._labelled_codes(name) for name in result.column_names},
            doubts=doubts,
        )

    def _first_result(self) -> tuple[pa.Table, set[str]]:
        """Give the result, and the names of any columns in it that could not be made."""
        import duckdb

        try:
            return self._fetch(), set()
        except (duckdb.BinderException, duckdb.ConversionException):
            for table in self._tables.values():
                slips.refuse_stray_words(table, self.outline, Use.ARITHMETIC)
            if not (lacking := self._dispensable()):
                raise
        name, table = next(iter(self._tables.items()))
        blanks = dict.fromkeys(lacking, pa.nulls(len(table.sheet.lines)))
        self._tables[name] = replace(table, columns=table.columns | blanks)
        self._hand_over(name, table.columns | blanks)
        return self._fetch(), {made for one in lacking for made in self.outline.made_from(one)}

    def _dispensable(self) -> list[str]:
        """Name the columns, such as the label, that rows to predict for lack and do not need."""
        reading = self._reading
        if not (reading.is_to_predict and self._tables):
            return []
        needs = *reading.needs, *reading.id_columns, reading.text or ""
        needed = self.outline.choosing_rows | set(map(name_key, filter(None, needs)))
        present = {name_key(name) for table in self._tables.values() for name in table.columns}
        lacking = sorted(self.outline.uses.keys() - present - _aliases(self.outline))
        return [name for name in lacking if not self.outline.made_from(name) & needed]

    def _labelled_codes(self, name: str) -> list[float]:
        """Give the labelled codes of the columns that have passed into one of the result."""
        behind = self.outline.behind([name_key(name)])
        coded = (pair for one in self._tables.values() for pair in one.sheet.labelled_codes.items())
        return [code for column, codes in coded if name_key(column) in behind for code in codes]

    def _rerun(self, name: tuple[str, str], changed: Mapping[str, pa.Array]) -> pa.Table | None:
        import duckdb

        columns = self._tables[name].columns
        self._hand_over(name, {**columns, **changed})
        try:
            return self._fetch()
        except (duckdb.Error, OSError):
            return None
        finally:
            self._hand_over(name, columns)

    def _hand_over(self, name: tuple[str, str], columns: Mapping[str, pa.Array]) -> None:
        """Give DuckDB a table, under the schema and the name that the query has for it."""
        registered = f"table {list(self._tables).index(name)}"
        self._session.register(registered, pa.table(columns))
        schema, _ = name
        if schema:
            self._session.execute(f"create schema if not exists {quoted(schema)}").fetchall()
        in_full = ".".join(map(quoted, filter(None, name)))
        view = f"create or replace view {in_full} as from {quoted(registered)}"
        self._session.execute(view).fetchall()

    def _fetch(self) -> pa.Table:
        """Fetch the result, and stop as soon as it is past the limit on size."""
        stream = self._session.sql(self._sql).to_arrow_reader()
        batches = []
        size = 0
        for batch in stream:
            size += batch.nbytes
            limits.check_size(f"The result of {self._key}", size)
            batches.append(batch)
        return pa.Table.from_batches(batches, stream.schema)


def _aliases(outline: Outline) -> set[str]:
    """Give the names that the query itself brings in."""
    return {item.name for item in outline.items if item.name not in columns_in(item.expression)}


def _may_group_by_points(table: Table) -> bool:
    """Say whether 1.000 may be a thousand. The query may drop the column that shows it."""
    cells = table.rows.cells.values() if table.rows else ()
    return table.sheet.may_group_by_points or any(one.decimal == "," for one in cells)
