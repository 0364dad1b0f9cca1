"""Open a ledger's SQLite file, and say in plain words what is wrong with it."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock

import msgspec

from cachebill.core.errors import LedgerError
from cachebill.core.query import FIELDS
from cachebill.ledger.measures import MEASURES
from cachebill.ledger.private_files import create_private
from cachebill.ledger.store import SCHEMA_VERSION, newer_schema

_APPLICATION_ID = int.from_bytes(b"cbil")
_MEASURE_COLUMNS = ", ".join(f"{name} INTEGER" for name in MEASURES)
_SCHEMA = (
    f"""CREATE TABLE calls (
        moment REAL, serial INTEGER, record INTEGER, response INTEGER, tip INTEGER,
        {", ".join(f"{name} TEXT" for name in FIELDS)}, tags TEXT, {_MEASURE_COLUMNS}, entry TEXT)""",
    # With the tags in the index, a filter on them reads only the rows that it keeps.
    "CREATE INDEX calls_by_time ON calls (moment, serial, tags)",
    "CREATE UNIQUE INDEX calls_by_record ON calls (record)",
    "CREATE INDEX calls_by_response ON calls (response) WHERE response IS NOT NULL",
    f"""CREATE TABLE rollups (cube TEXT, grain INTEGER, start INTEGER, cell TEXT, {_MEASURE_COLUMNS},
        PRIMARY KEY (cube, grain, start, cell)) WITHOUT ROWID""",
    "CREATE TABLE parts (id INTEGER PRIMARY KEY, body TEXT)",
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
_POLL_SECONDS = 0.003
_START_ANEW = "Restore it from a backup, or move it away and import your logs again"
_EXPLANATIONS = {
    sqlite3.SQLITE_BUSY: "is locked by another process. Try again when that has finished",
    sqlite3.SQLITE_CORRUPT: f"is damaged. {_START_ANEW}",
    sqlite3.SQLITE_NOTADB: f"is damaged or not a ledger. {_START_ANEW}",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. CACHEBILL_LEDGER must name a file that you may write",
}


class SqliteFile:
    def __init__(self, path: Path, patience: float) -> None:
        self._path, self._patience = path, patience
        self._lock = RLock()
        with self._explained():
            create_private(path)
            self._db = sqlite3.connect(path, timeout=patience, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def _prepare(self) -> None:
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("PRAGMA cache_size = -32000")
        if self._has_schema():
            return
        self._when_free("PRAGMA auto_vacuum = INCREMENTAL")
        self._when_free("PRAGMA journal_mode = WAL")
        with self.transaction(writing=True):
            if not self._has_schema():
                for statement in _SCHEMA:
                    self._db.execute(statement)

    def _has_schema(self) -> bool:
        owner, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and owner != _APPLICATION_ID:
            raise LedgerError(f"{self._path} is another program's database. Point CACHEBILL_LEDGER elsewhere")
        if version > SCHEMA_VERSION:
            raise LedgerError(newer_schema(str(self._path), version))
        return bool(tables)

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """One consistent view, or one atomic change. Inside another transaction, it joins that."""
        with self._lock, self._explained():
            if self._db.in_transaction:
                yield self._db
                return
            if writing:
                self._when_free("BEGIN IMMEDIATE")
            else:
                self._db.execute("BEGIN")
            with self._db:
                yield self._db

    def _when_free(self, statement: str) -> None:
        """SQLite's own waiting looks too seldom to slip in between the transactions of a long import."""
        deadline = time.monotonic() + self._patience
        self._db.execute("PRAGMA busy_timeout = 0")
        try:
            while True:
                try:
                    self._db.execute(statement)
                    return
                except sqlite3.OperationalError as error:
                    if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                time.sleep(_POLL_SECONDS)
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {self._patience * 1000:.0f}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            explanation = _EXPLANATIONS.get(_code(error), f"cannot be used: {error}")
            raise LedgerError(f"the ledger {self._path} {explanation}") from error
        except msgspec.DecodeError as error:
            raise LedgerError(f"the ledger {self._path} {_EXPLANATIONS[sqlite3.SQLITE_CORRUPT]}") from error

    def shrink(self) -> None:
        with self._lock, self._explained():
            self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        with self._lock:
            self._db.close()


def _code(error: Exception) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
