"""A ledger in ClickHouse. Writers check for copies first, and ReplacingMergeTree merges any that race."""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from math import ceil
from typing import Any

from cachebill.core.errors import LedgerError
from cachebill.ledger.anchors import Posting
from cachebill.ledger.clickhouse.client import Client, SchemaDiffers, literal, one_of
from cachebill.ledger.clickhouse.hours import SUMS, between, hours_with_calls, rolled_up_hours, runs_of
from cachebill.ledger.clickhouse.schema import (
    About,
    check_hosts,
    column,
    ensure_schema,
    finish_migration,
    lay_out,
    month_of,
    stored_in,
    table_with_columns,
)
from cachebill.ledger.entry import FORMAT, NEVER_WAITS, TEXT_COLUMNS, Entry, decode_entry, is_untimed
from cachebill.ledger.measures import MEASURES, measures_of
from cachebill.ledger.rollups import DAY, HOUR, QUARTER, Cube, TimeSpan
from cachebill.ledger.store import FIRST_PAGE, Filters, Periods, Span, Sums, Upgrade

_ROWS_PER_READ = 20_000
_MIGRATION_ATTEMPTS = 10
_TAG_NOTE = "tag:"
_CURSOR_NOTE = "diagnosed:"  # then the engine. No call with a lower revision waits for it
_JOURNAL_OVERLAP_NS = 5 * 10**9  # a message can arrive after a later one
_CLOCK_SKEW_NS = HOUR * 10**9  # revisions are the writers' times


class ClickHouseStore:
    def __init__(self, client: Client, keep_key: bool) -> None:
        self.name = client.address.name
        self._client = client
        self.about = ensure_schema(client, keep_key)

    def migrate(self, upgrade: Upgrade) -> None:
        """A row is replaced by its next revision, so hosts that migrate at once write the same rows."""
        for attempts_left in reversed(range(_MIGRATION_ATTEMPTS)):
            try:
                if self.about.version < FORMAT:
                    self._migrate(upgrade, self.about)
                return
            except SchemaDiffers:  # another host was a step ahead
                if not attempts_left:
                    raise
                self.about = ensure_schema(self._client, keep_key=bool(self.about.key))

    def _migrate(self, upgrade: Upgrade, about: About) -> None:
        client = self._client
        lay_out(client, about.cluster)
        for run in runs_of(hours_with_calls(client, -(2.0**60), 2.0**60), _ROWS_PER_READ // 2):
            old = f"""FINAL WHERE hour >= {run[0].number} AND hour <= {run[-1].number}
                AND entry != '' AND format < {FORMAT} LIMIT {_ROWS_PER_READ}"""
            while rows := self._select("greatest(format, 1), entry, diagnosis", "calls", old):
                upgrade([tuple(row) for row in rows])
        finish_migration(client, about)
        self.about = about._replace(version=FORMAT)

    def transaction(self, writing: bool = False) -> AbstractContextManager[object]:
        return nullcontext()

    def _select(self, columns: str, table: str, rest: str) -> list[list[Any]]:
        return self._client.rows(f"SELECT {columns} FROM {self._client.table(table)} {rest}")

    def _entries(self, condition: str) -> list[Entry]:
        rows = self._select("entry, diagnosis", "calls", f"FINAL WHERE entry != '' AND {condition}")
        return [decode_entry(*row) for row in rows]

    def _entries_at(self, places: list[list[Any]]) -> list[Entry]:
        """FINAL reads every column before it filters, so callers first find the hours and the records."""
        if not places:
            return []
        hours, records = map(set, zip(*places, strict=True))
        return self._entries(f"{one_of('hour', hours)} AND {one_of('record', records)} ORDER BY serial")

    def find(
        self, records: Collection[int], responses: Collection[int], moments: Collection[float]
    ) -> list[Entry]:
        # Records of one call lie within a day of each other, unless one has no time.
        near = (
            "1"
            if is_untimed(min(moments))
            else f"hour < 0 OR {between(min(moments) - DAY, max(moments) + DAY)}"
        )
        wanted = f"{one_of('record', records)} OR {one_of('response', responses)}"
        return self._entries_at(
            self._select("DISTINCT hour, record", "calls", f"WHERE ({near}) AND ({wanted})")
        )

    def write(self, removed: Sequence[Entry], added: Sequence[Entry]) -> None:
        keys = {key for entry in added for key in entry.tags}
        if keys and (new := keys.difference(self.tag_keys())):
            self.write_notes({_TAG_NOTE + key: "used" for key in new})
        replaced = set(map(_sort_key, added))
        # In this order, a failure between the two cannot leave a call in both places.
        gone = [_tombstone(entry) for entry in removed if _sort_key(entry) not in replaced]
        self._client.insert(table_with_columns("calls"), gone)
        self._client.insert(table_with_columns("calls"), map(_row, added))

    def pages(self, since: float, until: float, filters: Filters) -> Iterator[list[Entry]]:
        size = FIRST_PAGE
        for run in runs_of(hours_with_calls(self._client, since, until), _ROWS_PER_READ // 2):
            chosen = f"""hour >= {run[0].number} AND hour <= {run[-1].number} AND micros < {_micros(until)}
                {_filter(None, filters)}"""
            micros, serial, is_full = _micros(since), 0, True
            while is_full:
                later = f"(micros > {micros} OR (micros = {micros} AND serial > {serial}))"
                page = self._entries(f"{chosen} AND {later} ORDER BY micros, serial LIMIT {size}")
                is_full, size = len(page) == size, _ROWS_PER_READ
                if is_full:
                    micros, serial = _micros(page[-1].moment), page[-1].serial
                yield page

    def waiting(self, engine: int, count: int) -> list[Entry]:
        cursor = int(self.notes(_CURSOR_NOTE).get(str(engine), -(2**63)))
        began = time.time_ns()
        recent = self._select("DISTINCT hour", "calls", f"WHERE engine < {engine} AND revision > {cursor}")
        undiagnosed = f"""WHERE {one_of("hour", [hour for (hour,) in recent])} GROUP BY hour, record
            HAVING argMax(engine, revision) < {engine} ORDER BY min(micros) LIMIT {count}"""
        entries = self._entries_at(self._select("hour, record", "calls", undiagnosed) if recent else [])
        if not entries and cursor < began - 2 * _CLOCK_SKEW_NS:
            self.write_notes({f"{_CURSOR_NOTE}{engine}": str(began - _CLOCK_SKEW_NS)})
        return sorted(entries, key=lambda entry: entry.moment)

    def write_postings(self, postings: Sequence[Posting]) -> None:
        rows = [(month_of(moment), anchor, _micros(moment), key) for anchor, moment, key in postings]
        self._client.insert("anchors", rows)

    def postings(self, anchors: Collection[int], span: Span, count: int, earliest: bool) -> list[Posting]:
        side = f"micros >= {_micros(span[0])} AND micros < {_micros(span[1])}"
        nearest = f"ORDER BY micros {'ASC' if earliest else 'DESC'} LIMIT {count} BY anchor"
        rows = self._lookup("anchor, micros, record", "anchors", "anchor", anchors, f"AND {side} {nearest}")
        return [Posting(anchor, micros / 1_000_000, key) for anchor, micros, key in rows]

    def grains(self, cube: Cube) -> Collection[int]:
        return {HOUR}.intersection(cube.grains)

    def buckets(self, since: float, until: float) -> list[TimeSpan]:
        return rolled_up_hours(self._client, since, until)

    def sums(self, cube: Cube | None, periods: Periods, keys: Sequence[str], filters: Filters) -> Sums:
        if not (spans := [(span, number) for number, own in enumerate(periods.values(), 1) for span in own]):
            return []
        slot, size = ("hour", HOUR) if cube else ("quarter", QUARTER)
        numbers = {
            start: number
            for span, number in spans
            for start in range(int(span.start // size), ceil(span.end / size))
        }
        period = f"transform({slot}, {literal(list(numbers))}, {literal(list(numbers.values()))}, 0)"
        since, until = min(span.start for span, _ in spans), max(span.end for span, _ in spans)
        if cube:
            builds = ",".join(f"({int(span.start // HOUR)},{span.rollup})" for span, _ in spans)
            source = f"""WHERE cube_name = {literal(cube.name)} AND {between(since, until)}
                AND (hour, build) IN ({builds})"""
        else:
            hours = one_of("hour", {int(span.start // HOUR) for span, _ in spans})
            source = f"FINAL WHERE {hours} AND micros >= {_micros(since)} AND micros < {_micros(until)}"
        columns = [period, *(_column(cube, key) for key in keys)]
        rows = self._select(
            ", ".join([*(f"{sql} AS key{index}" for index, sql in enumerate(columns)), SUMS]),
            "rollups" if cube else "calls",
            f"{source} {_filter(cube, filters)} GROUP BY {', '.join(f'key{n}' for n in range(len(columns)))}",
        )
        labels = list(periods)
        return [(labels[row[0] - 1], row[1 : len(columns)], row[len(columns) :]) for row in rows if row[0]]

    def tag_keys(self) -> list[str]:
        return sorted(self.notes(_TAG_NOTE))

    def known_parts(self, ids: Collection[int], until: float) -> Collection[int]:
        # A part is filed under the last month that needs it, so pruning can drop whole months.
        return [key for (key,) in self._lookup("id", "prompts", "id", ids, f"AND month >= {month_of(until)}")]

    def write_parts(self, parts: dict[int, str], until: float) -> None:
        self._client.insert("prompts", [(month_of(until), key, body) for key, body in parts.items()])

    def fetch_parts(self, ids: Collection[int], table: str = "prompts") -> Iterable[tuple[int, str]]:
        return [(key, body) for key, body in self._lookup("id, body", table, "id", ids, "")]

    def _lookup(
        self, columns: str, table: str, key: str, ids: Collection[int], rest: str
    ) -> Iterator[list[Any]]:
        remaining = iter(sorted(ids))
        while some := list(islice(remaining, _ROWS_PER_READ)):
            yield from self._select(columns, table, f"WHERE {one_of(key, some)} {rest}")

    def notes(self, prefix: str) -> dict[str, str]:
        named = f"name >= {literal(prefix)} AND name <= {literal(prefix + chr(0x10FFFF))}"
        rows = self._select("name, argMax(value, revision)", "notes", f"WHERE {named} GROUP BY name")
        return {name.removeprefix(prefix): value for name, value in rows if value}

    def write_notes(self, notes: dict[str, str]) -> None:
        self._client.insert("notes", [(name, value, time.time_ns()) for name, value in notes.items()])

    def append_journal(self, message: str) -> None:
        client, today = self._client, int(time.time() // DAY)
        client.insert("journal", [(today, time.time_ns(), message)])
        if not os.urandom(1)[0]:  # now and then, even where each process writes only once
            table = client.table(stored_in("journal", self.about.cluster))
            for (day,) in self._select("DISTINCT day", "journal", f"WHERE day < {today - 1}"):
                for host in client.address.hosts:
                    client.run(f"ALTER TABLE {table} DROP PARTITION {day}", host)

    def journal(self, cursor: int, count: int) -> tuple[list[str], int]:
        following = time.time_ns() - _JOURNAL_OVERLAP_NS
        latest = f"WHERE stamp > {cursor} ORDER BY stamp DESC LIMIT {count}"
        return [message for (message,) in reversed(self._select("message", "journal", latest))], following

    def prune(self, since: float, until: float) -> int:
        check_hosts(self._client, self.about.cluster)
        hours = between(since, until)
        old = f"{hours} AND micros < {_micros(until)}"
        [[dropped]] = self._select("sum(calls)", "calls", f"FINAL WHERE {old}")
        conditions = {
            "calls": old,
            "builds": hours,
            "rollups": hours,
            "prompts": f"month < {month_of(until)}",
        }
        conditions["anchors"] = f"micros >= {_micros(since)} AND micros < {_micros(until)}"
        conditions["journal"] = f"stamp < {_micros(until) * 1000}"
        for table, condition in conditions.items() if dropped else ():
            self._delete(stored_in(table, self.about.cluster), condition)
        used = {key for (key,) in self._select("DISTINCT arrayJoin(tag_keys)", "calls", "")}
        self.write_notes({_TAG_NOTE + key: "" for key in self.tag_keys() if key not in used})
        return int(dropped)

    def _delete(self, table: str, condition: str) -> None:
        client = self._client
        for host in client.address.hosts:
            client.run(f"ALTER TABLE {client.table(table)} DELETE WHERE {condition}", host)
        pending = f"""SELECT count() FROM system.mutations
            WHERE database = {literal(client.address.database)} AND table = '{table}' AND NOT is_done"""
        deadline = time.monotonic() + HOUR
        while any(client.rows(pending, host) != [[0]] for host in client.address.hosts):
            if time.monotonic() > deadline:
                raise LedgerError(f"{self.name} is still deleting after an hour; see its system.mutations")
            time.sleep(0.05)

    def close(self) -> None:
        """Each statement has a connection of its own."""


def _micros(moment: float) -> int:
    return round(moment * 1_000_000)


def _sort_key(entry: Entry) -> tuple[int, int]:
    return int(entry.moment // HOUR), entry.key


def _place(moment: float) -> list[object]:
    return [month_of(moment), int(moment // HOUR), int(moment // QUARTER), _micros(moment)]


def _row(entry: Entry) -> list[object]:
    tags = [list(entry.tags), list(entry.tags.values())]
    return [*_place(entry.moment), entry.revision, *entry.columns(), *tags, *measures_of(entry.call)]


def _tombstone(entry: Entry) -> list[object]:
    """An empty row that replaces a call which has moved to another hour, or into another's entry."""
    keys = [entry.revision + 1, FORMAT, entry.serial, entry.key, 0, NEVER_WAITS]
    return [*_place(entry.moment), *keys, *[""] * len(TEXT_COLUMNS), [], [], *[0] * len(MEASURES)]


def _column(cube: Cube | None, key: str) -> str:
    return f"cell[{cube.keys.index(key) + 1}]" if cube else column(key)


def _filter(cube: Cube | None, filters: Filters) -> str:
    return " ".join(f"AND {one_of(_column(cube, key), values)}" for key, values in filters.items())
