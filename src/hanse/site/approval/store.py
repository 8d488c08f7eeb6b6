"""The SQLite database in which a site keeps its reviews, its decisions and what they cost.

Each change is one transaction that is on the disk before it returns. So a kill at any moment leaves
a decision whole or absent, and several processes can share the file.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hanse.core.errors import RunError
from hanse.site.folder import SiteFolder

FILE = "approvals.sqlite"
# The column `started` has one of these, for what has become of a case's cost.
WITHDRAWN = -1  # It is given back.
RESERVED = 0  # It is yet to be spent.
CHARGED = 1  # It is spent.
_FORMAT = 2
_BUSY_SECONDS = 60
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS cases (
    id TEXT PRIMARY KEY,
    review BLOB NOT NULL,
    verdict BLOB NOT NULL,
    approval INTEGER UNIQUE,  -- This counts the approvals in their order. Other cases have none.
    ranges BLOB,
    dataset TEXT,
    epsilon REAL,  -- This and delta are missing for a job that noise does not cover.
    delta REAL,
    started INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS precedents (
    id TEXT NOT NULL,
    digest BLOB NOT NULL,  -- This is equal for jobs of the same rows and members.
    precedent BLOB NOT NULL,
    PRIMARY KEY (digest, id)
);
CREATE TABLE IF NOT EXISTS origins (  -- Format 1 lacks this table, and differs in nothing else.
    id TEXT NOT NULL,
    dataset TEXT NOT NULL,
    place TEXT NOT NULL,
    part TEXT NOT NULL,
    PRIMARY KEY (id, dataset, place, part)
);
CREATE TABLE IF NOT EXISTS approved_code (digest TEXT PRIMARY KEY);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Store:
    """Opens the database anew for each transaction, so that any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        is_lost = not (self._path.exists() and self._path.stat().st_size)
        if is_lost and SiteFolder(folder).records.exists():
            raise RunError(
                f"{self._path}, which holds this site's approvals and spent budgets, is missing or "
                "empty. Put it back."
            )
        folder.mkdir(parents=True, exist_ok=True)
        self._path.touch(mode=0o600)
        with self._connection() as database:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                raise RunError(f"{self._path} was written by a later version of Hanse.")
            if found < _FORMAT:
                database.executescript(_SCHEMA)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock for a block, and commit unless it raises."""
        with self._connection() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        # With mode=rw, a file that has vanished is an error, and never a budget that starts anew.
        address = f"{self._path.absolute().as_uri()}?mode=rw"
        try:
            opened = sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)
            with closing(opened) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                yield database
        except sqlite3.DatabaseError as error:
            raise RunError(
                f"Cannot use {self._path}, which holds this site's approvals and spent budgets: "
                f"{error}."
            ) from None
