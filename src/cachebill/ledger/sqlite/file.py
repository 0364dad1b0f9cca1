"""Open a ledger's SQLite file, and say in plain words what is wrong with it."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock

import msgspec

from cachebill.core.errors import LedgerError, LedgerLocked
from cachebill.ledger.entry import FORMAT, INTEGER_COLUMNS, NEVER_WAITS, TEXT_COLUMNS
from cachebill.ledger.measures import MEASURES
from cachebill.ledger.private_files import create_private
from cachebill.ledger.store import newer_schema

_APPLICATION_ID = int.from_bytes(b"cbil")
_MEASURES = dict.fromkeys(MEASURES, "INTEGER DEFAULT 0")
_TABLES = {
    "calls": {"moment": "REAL", "tags": "TEXT"}
    | dict.fromkeys(INTEGER_COLUMNS, "INTEGER")
    | _MEASURES
    | dict.fromkeys(TEXT_COLUMNS, "TEXT"),
    "rollups": {"cube": "TEXT", "grain": "INTEGER", "start": "INTEGER", "cell": "TEXT"} | _MEASURES,
    "prompts": {"id": "INTEGER PRIMARY KEY", "day": "INTEGER", "body": "TEXT"},
    "anchors": {"anchor": "INTEGER", "moment": "REAL", "record": "INTEGER"},
    "notes": {"name": "TEXT", "value": "TEXT"},
    "journal": {"stamp": "INTEGER PRIMARY KEY", "message": "TEXT"},
}
_PRIMARY_KEYS = {"rollups": "cube, grain, start, cell", "anchors": "anchor, moment, record", "notes": "name"}
_INDEXES = (
    # With the tags in the index, a filter on them reads only the rows that it keeps.
    "INDEX IF NOT EXISTS calls_by_time ON calls (moment, serial, tags)",
    "UNIQUE INDEX IF NOT EXISTS calls_by_record ON calls (record)",
    "INDEX IF NOT EXISTS calls_by_response ON calls (response) WHERE response != 0",
    f"INDEX IF NOT EXISTS calls_by_engine ON calls (engine, moment, serial) WHERE engine < {NEVER_WAITS}",
)
MIGRATING = "migrating"  # a note, there while some rows have an older format
_POLL_SECONDS = 0.003
_PAGES_PER_STEP = 2000
_START_ANEW = "Restore it from a backup, or move it away and import your logs again"
_EXPLANATIONS = {
    sqlite3.SQLITE_BUSY: "is locked by another process. Try again when that has finished",
    sqlite3.SQLITE_CORRUPT: f"is damaged. {_START_ANEW}",
    sqlite3.SQLITE_NOTADB: f"is damaged or not a ledger. {_START_ANEW}",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. CACHEBILL_LEDGER must name a file that you may write",
}


class SqliteFile:
    def __init__(self, path: Path, timeout: float) -> None:
        self.name, self._timeout = str(path), timeout
        self._lock = RLock()
        with self._explained():
            create_private(path)
            self._db = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def _prepare(self) -> None:
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("PRAGMA cache_size = -32000")
        # Each page of a large import touches most of two indexes, so copying the log back every time is slow.
        self._db.execute("PRAGMA wal_autocheckpoint = 8000")
        if self._format() == FORMAT:
            return
        self._db.execute("PRAGMA page_size = 8192")  # a smaller one holds only two or three calls
        self._when_free("PRAGMA auto_vacuum = INCREMENTAL")
        self._when_free("PRAGMA journal_mode = WAL")
        with self.transaction(writing=True):
            if (stored := self._format()) < FORMAT:
                self._lay_out(is_new=not stored)

    def _lay_out(self, is_new: bool) -> None:
        """Make the tables of today's format. Old rows stay as they are until `migrate` reaches them."""
        run = self._db.execute
        run("DROP TABLE IF EXISTS rollups")  # migrated rows are added up anew
        run("DROP INDEX IF EXISTS calls_by_response")
        for table, columns in _TABLES.items():
            present = {name for (name,) in run("SELECT name FROM pragma_table_info(?)", [table])}
            missing = [f"{name} {kind}" for name, kind in columns.items() if name not in present]
            if present:
                for column in missing:
                    run(f"ALTER TABLE {table} ADD COLUMN {column}")
            elif key := _PRIMARY_KEYS.get(table):
                run(f"CREATE TABLE {table} ({', '.join(missing)}, PRIMARY KEY ({key})) WITHOUT ROWID")
            else:
                run(f"CREATE TABLE {table} ({', '.join(missing)})")
        for index in _INDEXES:
            run(f"CREATE {index}")
        if not is_new:
            run("INSERT OR IGNORE INTO notes VALUES (?, 'yes')", [MIGRATING])
        run(f"PRAGMA application_id = {_APPLICATION_ID}")
        run(f"PRAGMA user_version = {FORMAT}")

    def _format(self) -> int:
        """The file's format version, or zero if it is empty."""
        owner, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and owner != _APPLICATION_ID:
            raise LedgerError(f"{self.name} is another program's database. Point CACHEBILL_LEDGER elsewhere")
        if version > FORMAT:
            raise LedgerError(newer_schema(self.name, version))
        return int(version)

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
        """Poll for the lock. SQLite's busy handler retries too seldom to get it during a long import."""
        deadline = time.monotonic() + self._timeout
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
            self._db.execute(f"PRAGMA busy_timeout = {self._timeout * 1000:.0f}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            explanation = _EXPLANATIONS.get(_code(error), f"cannot be used: {error}")
            kind = LedgerLocked if _code(error) == sqlite3.SQLITE_BUSY else LedgerError
            raise kind(f"the ledger {self.name} {explanation}") from error
        except msgspec.DecodeError as error:
            raise LedgerError(f"the ledger {self.name} {_EXPLANATIONS[sqlite3.SQLITE_CORRUPT]}") from error

    def in_steps(self, step: Callable[[sqlite3.Connection], object]) -> None:
        """Repeat a short transaction until it returns nothing. Other writers get their turn in between."""
        while True:
            with self.transaction(writing=True) as db:
                if not step(db):
                    return
            time.sleep(4 * _POLL_SECONDS)

    def shrink(self) -> None:
        def free_some(db: sqlite3.Connection) -> int:
            (before,) = db.execute("PRAGMA freelist_count").fetchone()
            for _ in range(min(before, _PAGES_PER_STEP)):  # Python runs one step of it, which frees one page
                db.execute("PRAGMA incremental_vacuum(1)").fetchall()
            return int(before - db.execute("PRAGMA freelist_count").fetchone()[0])

        self.in_steps(free_some)

    def close(self) -> None:
        with self._lock:
            self._db.close()


def _code(error: Exception) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
