"""The SQLite databases of OpenCode, Kilo Code and OpenClaw. Only the tables of conversations are read."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import json

from cachebill.core.call import Call
from cachebill.core.errors import InputError
from cachebill.sources.agents import opencode, pi
from cachebill.sources.agents.cline import KILO
from cachebill.sources.format import Format
from cachebill.sources.io import limits
from cachebill.sources.io.log import Log
from cachebill.wire.json.repair import decode, valid_utf8

if TYPE_CHECKING:
    from sqlite3 import Connection

_SIGNATURE = b"SQLite format 3\0"
_WAL_MODE = slice(18, 20), b"\2\2"
_LATE_MS = 60_000  # a row may be committed this long after its time was taken
_PARTS = "SELECT message_id, CAST(data AS BLOB) FROM part WHERE session_id = ? ORDER BY id"
_LARGEST_EVENT = 4 * limits.MIB  # that OpenClaw compresses
_ENTRY = json.Decoder(pi.Entry).decode


def _read(log: Log) -> Iterator[Call]:
    import sqlite3

    marks = log.state(dict[str, list[int]]())
    try:
        with ExitStack() as stack:
            database = stack.enter_context(closing(sqlite3.connect(_address(log, stack), uri=True)))
            database.text_factory = partial(str, encoding="utf-8", errors="replace")
            columns = _columns(database, "message") | _columns(database, "session_message")
            if {"session_id", "time_updated", "data"} <= columns:
                yield from _opencode(log, database, marks)
            elif "event_json" in _columns(database, "transcript_events"):
                yield from _openclaw(log, database, marks)
            else:
                log.reject()
    except sqlite3.Error as error:
        raise InputError(f"the database cannot be read: {error}") from None
    log.save_state()


def _address(log: Log, stack: ExitStack) -> str:
    """The file itself, read-only, so that what its agent has just written is seen. Else an unpacked copy."""
    path = Path(log.name)
    if not (log.is_plain and path.is_file()):
        from tempfile import TemporaryDirectory

        path = Path(stack.enter_context(TemporaryDirectory()), "copy")
        path.write_bytes(log.content())
    path, (place, wal_mode) = path.resolve(), _WAL_MODE
    # Without `immutable`, SQLite would create its helper files beside a database that nobody has open.
    is_closed = log.head[place] == wal_mode and not Path(f"{path}-wal").exists()
    return f"{path.as_uri()}?mode=ro{'&immutable=1' if is_closed else ''}"


def _columns(database: "Connection", table: str) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])}


def _changed_sessions(
    database: "Connection", table: str, time: str, marks: dict[str, list[int]]
) -> list[str]:
    """The sessions with rows that are newer than the table's mark, oldest first. This moves the mark."""
    row, moment = marks.get(table, (-1, 0))
    newest = f"SELECT ifnull(max(rowid), 0), ifnull(max(CAST({time} AS INTEGER)), 0) FROM {table}"
    marks[table] = list(database.execute(newest).fetchone())
    query = f"SELECT session_id FROM {table} WHERE rowid > ? OR {time} >= ? GROUP BY 1 ORDER BY min(rowid)"
    return [str(name) for (name,) in database.execute(query, (row, max(moment, 0) - _LATE_MS))]


def _opencode(log: Log, database: "Connection", marks: dict[str, list[int]]) -> Iterator[Call]:
    agent = KILO if Path(log.name).name.startswith("kilo") else opencode.OPENCODE
    headers = {}
    if {"parent_id", "directory"} <= _columns(database, "session"):
        query = "SELECT id, CAST(parent_id AS TEXT), CAST(directory AS TEXT) FROM session"
        headers = {name: header for name, *header in database.execute(query)}
    has_parts = bool(_columns(database, "part"))
    for table, kind in {"message": "''", "session_message": "type"}.items():
        if not _columns(database, table):
            continue
        messages = f"SELECT rowid, id, {kind}, CAST(data AS BLOB) FROM {table} WHERE session_id = ?"
        for name in _changed_sessions(database, table, "time_updated", marks):
            parts = defaultdict(list)
            for message, text in database.execute(_PARTS, [name]) if has_parts else ():
                parts[message].append(text)
            session = opencode.Session.of(agent, name, *headers.get(name, (None, None)))
            found = database.execute(f"{messages} ORDER BY time_created, id", [name])
            rows = ((row, rest) for row, *rest in found)
            yield from chain.from_iterable(log.each(rows, partial(_message, log, session, parts)))


def _message(
    log: Log, session: opencode.Session, parts: dict[str, list[bytes]], row: list[Any]
) -> list[Call]:
    name, kind, text = row
    message = decode(opencode.decode_message, valid_utf8(text or b""))
    message.id, message.type = str(name), str(kind)
    texts = ((log.line, valid_utf8(text or b"")) for text in parts[name])
    return session.read(log, message, list(log.each(texts, partial(decode, opencode.decode_part))))


def _openclaw(log: Log, database: "Connection", marks: dict[str, list[int]]) -> Iterator[Call]:
    packed = "event_zstd" if "event_zstd" in _columns(database, "transcript_events") else "NULL"
    query = (
        f"SELECT rowid, CAST(event_json AS BLOB), CAST({packed} AS BLOB) FROM transcript_events "
        "WHERE session_id = ? ORDER BY seq"
    )
    for name in _changed_sessions(database, "transcript_events", "created_at", marks):
        rows = ((row, rest) for row, *rest in database.execute(query, [name]))
        yield from log.each(rows, partial(_event, log, pi.Session(pi.OPENCLAW, name)))


def _event(log: Log, session: pi.Session, row: list[Any]) -> Call | None:
    text, packed = row
    if text is None:
        import zstandard

        try:
            text = zstandard.ZstdDecompressor().stream_reader(packed or b"").read(_LARGEST_EVENT)
        except zstandard.ZstdError as error:
            raise InputError(str(error)) from None
    return session.read(log, decode(_ENTRY, valid_utf8(text)))


FORMAT = Format(
    name="agent-database",
    title="the databases of OpenCode, Kilo Code and OpenClaw",
    recognises=lambda sample: sample.head.startswith(_SIGNATURE),
    read=_read,
)
