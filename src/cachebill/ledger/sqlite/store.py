"""A ledger in one SQLite file. Rollups change in the same transaction as the calls."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER, Connection
from typing import Any
from urllib.parse import quote

from msgspec import json

from cachebill.core.query import FIELDS
from cachebill.core.tally import value_reader
from cachebill.ledger.anchors import Posting
from cachebill.ledger.entry import COLUMNS, FORMAT, NEVER_WAITS, Entry, decode_entry, is_untimed
from cachebill.ledger.measures import MEASURES, Measures, add_up, measures_of, negated
from cachebill.ledger.rollups import DAY, GRAINS, HOUR, MAIN, TAG_PREFIX, Cube, TimeSpan, cubes_with
from cachebill.ledger.sqlite.file import MIGRATING, SqliteFile
from cachebill.ledger.store import FIRST_PAGE, PAGE, Filters, Periods, Span, Sums, Upgrade

_JOURNAL_ROWS = 2000
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_SUMS = ", ".join(f"sum({name})" for name in MEASURES)
_CALL_COLUMNS = ("moment", "tags", *COLUMNS, *MEASURES)
_INSERT_CALL = f"INSERT INTO calls ({', '.join(_CALL_COLUMNS)})"
_ADD_TO_ROLLUP = f"""ON CONFLICT (cube, grain, start, cell)
    DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in MEASURES)}"""
_DROP_EMPTY_ROLLUP = "DELETE FROM rollups WHERE (cube, grain, start, cell, calls) = (?, ?, ?, ?, 0)"
_START, _END = "json_extract(span.value, '$[0]')", "json_extract(span.value, '$[1]')"
_CALLS_IN_SPANS = f"json_each(?) AS span CROSS JOIN calls WHERE moment >= {_START} AND moment < {_END}"
_ROLLUPS_OF_SPANS = f"""json_each(?) AS span CROSS JOIN rollups
    WHERE cube = ? AND grain = {_END} - {_START} AND start = {_START}"""
_fields = attrgetter(*FIELDS)
_LAST_CHARACTER = "\U0010ffff"
_ROWS_PER_STEP = 1000  # of a long job, so that no writer waits long for it
_ROWS_PER_INSERT = 64
_FOREVER = 10**9  # the day until which the prompt of a call without a time is kept


class SqliteStore(SqliteFile):
    def migrate(self, upgrade: Upgrade) -> None:
        def upgrade_some(db: Connection) -> bool:
            # Upgraded rows go to the end of the table, so the next old ones are always at its start.
            old = f"FROM calls WHERE ifnull(format, 1) < {FORMAT} ORDER BY rowid LIMIT {_ROWS_PER_STEP}"
            if rows := db.execute(f"SELECT rowid, ifnull(format, 1), entry, diagnosis {old}").fetchall():
                db.execute(f"DELETE FROM calls WHERE rowid {_IN_LIST}", [_json([row[0] for row in rows])])
                upgrade([row[1:] for row in rows])
                return True
            db.execute("DROP TABLE IF EXISTS parts")
            self.write_notes({MIGRATING: ""})
            return False

        if self.notes(MIGRATING):
            self.in_steps(upgrade_some)
            self.shrink()

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        with self.transaction() as db:
            return db.execute(sql, parameters).fetchall()

    def _insert(self, statement: str, rows: Sequence[Sequence[object]], on_conflict: str = "") -> None:
        """Many rows at a time, since each statement takes the GIL from the application and gives it back."""
        with self.transaction(writing=True) as db:
            done, most = 0, db.getlimit(SQLITE_LIMIT_VARIABLE_NUMBER) // len(_CALL_COLUMNS)
            while done < len(rows):
                # Powers of two, so that few statements have to be prepared.
                count = 1 << min(len(rows) - done, most, _ROWS_PER_INSERT).bit_length() - 1
                marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
                values = list(chain.from_iterable(rows[done : (done := done + count)]))
                db.execute(f"{statement} VALUES {marks} {on_conflict}", values)

    def _entries(self, condition: str, *parameters: object) -> list[Entry]:
        with self.transaction() as db:
            rows = db.execute(f"SELECT entry, diagnosis FROM calls WHERE {condition}", parameters)
            return [decode_entry(*row) for row in rows]

    def find(
        self, records: Collection[int], responses: Collection[int], moments: Collection[float]
    ) -> list[Entry]:
        condition = f"record {_IN_LIST} OR (response != 0 AND response {_IN_LIST}) ORDER BY +serial"
        return self._entries(condition, _json(list(records)), _json(list(responses)))

    def write(self, removed: Sequence[Entry], added: Sequence[Entry]) -> None:
        gone = [(entry, negated(measures_of(entry.call))) for entry in removed]
        come = [(entry, measures_of(entry.call)) for entry in added]
        rollups = list(_roll_up(_pooled(gone + come)))
        with self.transaction(writing=True) as db:
            db.executemany("DELETE FROM calls WHERE record = ?", [(entry.key,) for entry in removed])
            self._insert(_INSERT_CALL, [_row(entry, measures) for entry, measures in come])
            self._insert("INSERT INTO rollups", rollups, _ADD_TO_ROLLUP)
            if removed:
                db.executemany(_DROP_EMPTY_ROLLUP, [rollup[:4] for rollup in rollups])

    def pages(self, since: float, until: float, filters: Filters) -> Iterator[list[Entry]]:
        chosen, values = _filter(None, filters)
        condition = f"(moment, serial) > (?, ?) AND moment < ? {chosen} ORDER BY moment, serial LIMIT ?"
        size = FIRST_PAGE
        for start, end in self._spans_with(since, until, filters):
            after = start, 0
            while page := self._entries(condition, *after, end, *values, size):
                after, size = (page[-1].moment, page[-1].serial), min(2 * size, PAGE)
                yield page

    def _spans_with(self, since: float, until: float, filters: Filters) -> list[Span]:
        """Threads and sessions have no index, but their sums tell which hours to search."""
        if not (key := next((key for key in ("thread", "session") if all(filters.get(key, [""]))), None)):
            return [(since, until)]
        sql = f"""SELECT DISTINCT start FROM rollups WHERE cube = ? AND grain = {HOUR}
            AND start > ? AND start < ? AND cell {_IN_LIST} ORDER BY start"""
        hours = self._query(sql, key, since - HOUR, until, _json(filters[key]))
        return [(max(start, since), min(start + HOUR, until)) for (start,) in hours]

    def waiting(self, engine: int, count: int) -> list[Entry]:
        condition = f"engine < {NEVER_WAITS} AND engine < ? ORDER BY engine, moment, serial LIMIT ?"
        return self._entries(condition, engine, count)

    def write_postings(self, postings: Sequence[Posting]) -> None:
        self._insert("INSERT OR IGNORE INTO anchors", sorted(postings))

    def postings(self, anchors: Collection[int], span: Span, count: int, earliest: bool) -> list[Posting]:
        rows = "FROM anchors WHERE moment >= ?1 AND moment < ?2 AND anchor ="
        nearest = f"SELECT * {rows} ?3 ORDER BY moment {'ASC' if earliest else 'DESC'} LIMIT {count}"
        present = f"SELECT value FROM json_each(?3) WHERE EXISTS (SELECT 1 {rows} value)"
        with self.transaction() as db:
            found = db.execute(present, (*span, _json(sorted(anchors)))).fetchall()
            return [Posting(*row) for (one,) in found for row in db.execute(nearest, (*span, one))]

    def grains(self, cube: Cube) -> Collection[int]:
        return cube.grains

    def buckets(self, since: float, until: float) -> list[TimeSpan]:
        sql = "SELECT DISTINCT start FROM rollups WHERE cube = ? AND grain = ? AND start > ? AND start < ?"
        starts = self._query(sql, MAIN.name, GRAINS[0], since - GRAINS[0], until)
        return [TimeSpan(start, start + GRAINS[0], rollup=1) for (start,) in starts]

    def sums(self, cube: Cube | None, periods: Periods, keys: Sequence[str], filters: Filters) -> Sums:
        columns = [_column(cube, key) for key in keys]
        chosen, values = _filter(cube, filters)
        source, name = (_ROLLUPS_OF_SPANS, [cube.name]) if cube else (_CALLS_IN_SPANS, [])
        grouping = f"GROUP BY {', '.join(columns)}" if columns else ""
        sql = f"SELECT {', '.join([*columns, _SUMS])} FROM {source} {chosen} {grouping}"
        return [
            (period, row[: len(keys)], row[len(keys) :])
            for period, spans in periods.items()
            for row in self._query(sql, _json(spans), *name, *values)
            if row[-1] is not None
        ]

    def tag_keys(self) -> list[str]:
        keys: list[str] = []
        # One seek for each key; DISTINCT would read every rollup.
        sql = "SELECT cube FROM rollups WHERE cube > ? ORDER BY cube LIMIT 1"
        cube = TAG_PREFIX
        while (rows := self._query(sql, cube)) and (cube := rows[0][0]).startswith(TAG_PREFIX):
            keys.append(cube.removeprefix(TAG_PREFIX))
        return keys

    def known_parts(self, ids: Collection[int], until: float) -> Collection[int]:
        sql = f"SELECT id FROM prompts WHERE id {_IN_LIST} AND day >= ?"
        return [key for (key,) in self._query(sql, _json(list(ids)), _day_of(until))]

    def write_parts(self, parts: dict[int, str], until: float) -> None:
        # A part is filed under the last day that needs it, so pruning need not look for its users.
        day = _day_of(until)
        self._insert(
            "INSERT OR REPLACE INTO prompts", [(key, day, body) for key, body in sorted(parts.items())]
        )

    def fetch_parts(self, ids: Collection[int], table: str = "prompts") -> Iterable[tuple[int, str]]:
        return self._query(f"SELECT id, body FROM {table} WHERE id {_IN_LIST}", _json(list(ids)))

    def notes(self, prefix: str) -> dict[str, str]:
        sql = "SELECT name, value FROM notes WHERE name BETWEEN ? AND ?"
        return {
            name[len(prefix) :]: text for name, text in self._query(sql, prefix, prefix + _LAST_CHARACTER)
        }

    def write_notes(self, notes: dict[str, str]) -> None:
        with self.transaction(writing=True) as db:
            db.executemany("DELETE FROM notes WHERE name = ?", [(name,) for name in notes])
            db.executemany("INSERT INTO notes VALUES (?, ?)", [note for note in notes.items() if note[1]])

    def append_journal(self, message: str) -> None:
        with self.transaction(writing=True) as db:
            # Nanoseconds, which keep rising if the clock is set back.
            stamp = "SELECT max(coalesce(max(stamp), 0) + 1, ?), ? FROM journal"
            db.execute(f"INSERT INTO journal {stamp}", [time.time_ns(), message])
            if not os.urandom(1)[0]:  # now and then, even where each process writes only once
                oldest = f"SELECT stamp FROM journal ORDER BY stamp DESC LIMIT 1 OFFSET {_JOURNAL_ROWS}"
                db.execute(f"DELETE FROM journal WHERE stamp <= ({oldest})")

    def journal(self, cursor: int, count: int) -> tuple[list[str], int]:
        sql = "SELECT stamp, message FROM journal WHERE stamp > ? ORDER BY stamp DESC LIMIT ?"
        rows = self._query(sql, cursor, count)
        return [message for _, message in reversed(rows)], rows[0][0] if rows else cursor

    def prune(self, since: float, until: float) -> int:
        dropped = 0

        def drop_some(db: Connection) -> int:
            nonlocal dropped
            page = self._entries(f"moment >= ? AND moment < ? LIMIT {_ROWS_PER_STEP}", since, until)
            self.write(page, [])
            dropped += len(page)
            return len(page)

        self.in_steps(drop_some)
        self._drop("prompts", "id", "day < ?", _day_of(until))
        self._drop("anchors", "anchor, moment, record", "moment >= ? AND moment < ?", since, until)
        self._drop("journal", "stamp", "stamp < ?", until * 1e9)
        self.shrink()
        return dropped

    def _drop(self, table: str, key: str, condition: str, *values: float) -> None:
        """The search for the rows is long, so it takes place outside the transactions that delete them."""
        marks = ", ".join("?" * len(key.split()))
        search = f"SELECT {key} FROM {table} WHERE ({key}) > ({marks}) AND {condition} ORDER BY {key} LIMIT ?"
        after = [-1] * len(key.split())
        while rows := self._query(search, *after, *values, _ROWS_PER_STEP):
            with self.transaction(writing=True) as db:
                delete = f"DELETE FROM {table} WHERE ({key}) = ({marks}) AND {condition}"
                db.executemany(delete, [(*row, *values) for row in rows])
            after = rows[-1]


def _json(value: object) -> str:
    return json.encode(value).decode()


@lru_cache(1024)
def _tag_name(key: str) -> str:
    """Percent-encoded, since a JSON path has no way to escape a quote."""
    return quote(key, safe="", errors="replace")


def _column(cube: Cube | None, key: str) -> str:
    if cube:
        return "cell" if len(cube.keys) == 1 else f"json_extract(cell, '$[{cube.keys.index(key)}]')"
    return key if key in FIELDS else f"""ifnull(json_extract(tags, '$."{_tag_name(key)}"'), '')"""


def _filter(cube: Cube | None, filters: Filters) -> tuple[str, list[str]]:
    conditions = [_condition(cube, key, values) for key, values in filters.items()]
    return " ".join(f"AND {sql}" for sql, _ in conditions), [parameter for _, parameter in conditions]


def _condition(cube: Cube | None, key: str, values: list[str]) -> tuple[str, str]:
    if cube or key in FIELDS or len(values) > 1 or not values[0]:
        return f"{_column(cube, key)} {_IN_LIST}", _json(values)
    # Far quicker than parsing each call's tags, and exact, since quotes within them are escaped.
    return "instr(tags, ?)", f'"{_tag_name(key)}":{_json(values[0])}'


def _day_of(moment: float) -> int:
    return _FOREVER if is_untimed(moment) else int(moment // DAY)


def _row(entry: Entry, measures: Measures) -> tuple[object, ...]:
    tags = _json({_tag_name(key): value for key, value in entry.tags.items()}) if entry.call.labels else "{}"
    return entry.moment, tags, *entry.columns(), *measures


def _pooled(changes: list[tuple[Entry, Measures]]) -> list[tuple[Entry, Measures]]:
    """Add up the calls that fall into the same row of every rollup, with one entry to represent them."""
    pools: dict[object, tuple[Entry, list[Measures]]] = {}
    for entry, measures in changes:
        key = (entry.moment // GRAINS[-1], _fields(entry.call), *entry.call.tags.items())
        pools.setdefault(key, (entry, []))[1].append(measures)
    return [(entry, add_up(members)) for entry, members in pools.values()]


def _roll_up(changes: list[tuple[Entry, Measures]]) -> Iterator[tuple[object, ...]]:
    """What to add to each rollup row. Each grain is summed from the next finer one."""
    for cube in cubes_with(key for entry, _ in changes for key in entry.tags):
        readers = [value_reader(key, UTC) for key in cube.keys]
        rows = []
        for entry, measures in changes:
            values = [read(entry.call) or "" for read in readers]
            if values[0] or not cube.sparse:
                rows.append((entry.moment, values[0] if len(values) == 1 else _json(values), measures))
        for grain in reversed(cube.grains):
            buckets: dict[tuple[int, str], list[Measures]] = defaultdict(list)
            for moment, cell, measures in rows:
                buckets[int(moment // grain) * grain, cell].append(measures)
            rows = [(start, cell, add_up(members)) for (start, cell), members in buckets.items()]
            yield from ((cube.name, grain, start, cell, *sums) for start, cell, sums in rows if any(sums))
