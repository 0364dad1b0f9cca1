"""The ledger: each call once, over any store."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, starmap
from math import inf
from typing import NamedTuple, Self

from msgspec.structs import replace

from cachebill.core.agents import AGENT
from cachebill.core.call import Call
from cachebill.core.identity import ITEMISED_BY, METERED, SAME_CALL_SECONDS, counts_key, is_stand_in
from cachebill.core.miss import ENGINE
from cachebill.core.query import Group, Selection, Total
from cachebill.ledger.anchors import Posting, postings
from cachebill.ledger.entry import (
    Entry,
    decode_entry,
    facts_of,
    is_untimed,
    moment_of,
    moments_of,
    record_hash,
    response_hash,
    session_hash,
)
from cachebill.ledger.grouping import TotalsQuery
from cachebill.ledger.merging import Stored, changed_calls, changed_entries
from cachebill.ledger.prompts import PromptLoader, PromptWriter
from cachebill.ledger.repricing import note_catalog, reprice, stale_days
from cachebill.ledger.rollups import DAY
from cachebill.ledger.store import PAGE, Store

_PROMPTS_AT_ONCE = 1000  # a reader may stop early
_PRUNED = "pruned before"


class Added(NamedTuple):
    new: int = 0
    changed: int = 0  # known before, and now with fuller usage, another price or another diagnosis


class Ledger:
    """A stored `Traffic`. Threads may share it; a forked process opens its own."""

    def __init__(self, store: Store, key: bytes) -> None:
        self._store = store
        self.name = store.name
        self.key = key  # for `PromptTree`, so that fingerprints compare with the stored ones
        store.migrate(self._upgrade)

    def _upgrade(self, rows: list[tuple[int, str, str]]) -> None:
        from cachebill.ledger.format_1 import read_rows

        prompts = PromptWriter()
        old_parts = partial(self._store.fetch_parts, table="parts")
        old = read_rows([facts for format, facts, _ in rows if format == 1], old_parts)
        for entry in old:
            entry.outline = prompts.outline(entry.call.prompt) if entry.call.prompt else None
        newer = [decode_entry(*row[1:]) for row in rows if row[0] > 1]  # only their columns are out of date
        self._add_prompts(prompts, [(entry, entry.call) for entry in old])
        self._store.write([], [entry.revised(facts_of(entry.call)) for entry in old + newer])

    def add(self, calls: Iterable[Call], catalog: str = "unknown", is_provisional: bool = False) -> Added:
        """Store calls that were priced with this version of the catalog. Repeating it changes nothing.

        Provisional calls may be fingerprinted with a wrong key, so any other copy of them wins.
        """
        new = changed = 0
        for page in _pages(calls):
            added = self._add_page(page, catalog, is_provisional)
            new, changed = new + added.new, changed + added.changed
        return Added(new, changed)

    def _add_page(self, calls: list[Call], catalog: str, is_provisional: bool) -> Added:
        with self._store.transaction(writing=True):
            prompts = PromptWriter()
            removed, added = changed_entries(self._stored_copies(calls), calls, prompts, is_provisional)
            if not (removed or added):
                return Added()
            entries = [entry for entry, _ in added]
            note_catalog(self._store, catalog, entries)
            self._add_prompts(prompts, added)
            self._store.write(removed, entries)
        return Added(len({entry.key for entry in entries} - {entry.key for entry in removed}), len(removed))

    def _find(self, calls: list[Call]) -> list[Entry]:
        records, responses = set(map(record_hash, calls)), set(map(response_hash, calls)) - {0}
        logged = {(call.source, call.session) for call in calls if call.source in ITEMISED_BY.values()}
        responses.update(starmap(session_hash, logged))
        return self._store.find(records, responses, list(map(moment_of, calls)))

    def _stored_copies(self, calls: list[Call]) -> Stored:
        stored = self._find(calls)
        known = {entry.key for entry in stored}
        others = chain(self._with_same_counts(calls), self._replacing_stand_ins(calls))
        stored += {entry.key: entry for entry in others if entry.key not in known}.values()
        return list(zip(stored, self._restore(stored), strict=True))

    def _with_same_counts(self, calls: list[Call]) -> Iterator[Entry]:
        """Where an agent logs no response id, no index leads from its record to the proxy's, or back."""
        seeking = [
            call for call in calls if counts_key(call) and (call.source in METERED or not call.response_id)
        ]
        if not seeking:
            return
        keys, moments = set(map(counts_key, seeking)), list(map(moment_of, seeking))
        # A logged call has its agent as the source, so a busy proxy need not read its own calls.
        field = "source" if all(call.source in METERED for call in seeking) else AGENT
        agents = Selection().narrowed(field, {call.tags[AGENT] for call in seeking})
        for page in self._selected(
            agents, min(moments) - SAME_CALL_SECONDS, max(moments) + SAME_CALL_SECONDS
        ):
            yield from (entry for entry in page if counts_key(entry.call) in keys)

    def _replacing_stand_ins(self, calls: list[Call]) -> Iterable[Entry]:
        """One logged call for each session of which these calls hold only a sum."""
        if not (sessions := {call.session for call in calls if is_stand_in(call)}):
            return ()
        selection = Selection().narrowed("session", sessions)
        entries = chain.from_iterable(self._selected(selection, *moments_of(selection)))
        logs = set(ITEMISED_BY.values())
        return {entry.call.session: entry for entry in entries if logs & entry.records.keys()}.values()

    def _add_prompts(self, prompts: PromptWriter, calls: Stored) -> None:
        """Write prompts before their calls, so that no reader finds a call without its prompt."""
        if moments := [entry.moment for entry, _ in calls if entry.outline]:
            until = min(moments) if is_untimed(min(moments)) else max(moments)
            if missing := prompts.parts.keys() - self._store.known_parts(prompts.parts, until):
                self._store.write_parts({key: prompts.encode(key) for key in missing}, until)
            self._store.write_postings(postings((entry.key, call) for entry, call in calls if entry.engine))

    def waiting(self, count: int) -> Iterator[Call]:
        """The earliest calls that have not yet been diagnosed among all others, by today's engine."""
        return self._restore(self._store.waiting(ENGINE, count))

    def revise(self, calls: Iterable[Call], catalog: str) -> None:
        """Store the diagnoses of these stored calls, and new estimates of those that have no counts."""
        for page in _pages(calls):
            by_record = {record_hash(call): call for call in page}
            with self._store.transaction(writing=True):
                stored = [(old, by_record.get(record_hash(old.call))) for old in self._find(page)]
                found = [(old, call) for old, call in stored if call]
                revised = [old.revised(_with_diagnosis(old.call, call)) for old, call in found]
                note_catalog(self._store, catalog, [entry for entry in revised if entry.call.is_uncounted])
                self._store.write_postings(postings((old.key, call) for old, call in found if not old.engine))
                self._store.write([old for old, _ in found], revised)

    def postings(
        self, anchors: Collection[int], moment: float, count: int, later: bool, reach: float = inf
    ) -> list[Posting]:
        """For each anchor, the nearest diagnosed calls: from the moment on if `later`, else before it.

        They are at most `reach` seconds away.
        """
        first, end = moments_of(Selection())
        span = (moment, min(moment + reach, end)) if later else (max(moment - reach, first), moment)
        return self._store.postings(anchors, span, count, later)

    def calls_at(self, found: Sequence[Posting]) -> Iterator[Call]:
        """The calls that these postings point to, in the same order."""
        keys = dict.fromkeys(posting.key for posting in found)
        entries = self._store.find(keys, (), [posting.moment for posting in found]) if found else []
        by_key = {entry.key: entry for entry in entries}
        return self._restore([by_key[key] for key in keys if key in by_key])

    def new_or_changed(self, calls: Iterable[Call]) -> Iterator[Call]:
        """The calls that are new or add to a stored one, each merged with its stored copy."""
        for page in _pages(calls):
            yield from changed_calls(self._stored_copies(page), page)

    def stale_days(self, catalog: str) -> dict[int, list[str]]:
        """The days, by number, that hold calls priced with other catalogs, and those catalogs."""
        return stale_days(self._store, catalog)

    def reprice(self, catalog: str, days: dict[int, list[str]], price: Callable[[Call], Call]) -> None:
        """Store what `price` makes of the calls of some `stale_days`."""
        reprice(self._store, catalog, days, price)

    def calls(self, selection: Selection) -> Iterator[Call]:
        """In time order, after those without a time. Prompts come back without their text."""
        loader = PromptLoader(self._store.fetch_parts)
        for entries in self._selected(selection, *moments_of(selection)):
            for start in range(0, len(entries), _PROMPTS_AT_ONCE):
                yield from self._restore(entries[start : start + _PROMPTS_AT_ONCE], loader)

    def facts_on(self, days: Iterable[int], selection: Selection) -> Iterator[Call]:
        """The selected calls of some `stale_days`, without their prompts."""
        since, until = moments_of(selection)
        for day in days:
            for entries in self._selected(selection, max(since, day * DAY), min(until, (day + 1) * DAY)):
                yield from (entry.call for entry in entries)

    def _selected(self, selection: Selection, since: float, until: float) -> Iterator[list[Entry]]:
        query = TotalsQuery(selection)
        for page in self._store.pages(since, until, query.filters) if since < until else ():
            yield [entry for entry in page if query.in_period(entry.call)]

    def _restore(self, entries: list[Entry], loader: PromptLoader | None = None) -> Iterator[Call]:
        prompts = (loader or PromptLoader(self._store.fetch_parts)).load([entry.outline for entry in entries])
        for entry, prompt in zip(entries, prompts, strict=True):
            yield replace(entry.call, prompt=prompt) if prompt else entry.call

    def totals(self, selection: Selection, by: Sequence[str]) -> dict[Group, Total]:
        with self._store.transaction():
            return TotalsQuery(selection, by).totals(self._store)

    def tag_keys(self) -> list[str]:
        return self._store.tag_keys()

    def prune(self, before: float) -> int:
        """Drop the calls that started before this Unix time, and say how many they were."""
        if (horizon := min(before, time.time())) > (self.pruned_before() or 0):
            self.write_notes({_PRUNED: repr(horizon)})
        return self._store.prune(*moments_of(Selection(until=before)))

    def pruned_before(self) -> float | None:
        horizon = self.notes(_PRUNED).get("")
        return float(horizon) if horizon else None

    def notes(self, prefix: str) -> dict[str, str]:
        """The stored notes whose names have this prefix, keyed by the rest of the name."""
        return self._store.notes(prefix)

    def write_notes(self, notes: dict[str, str]) -> None:
        """An empty value removes a note."""
        if notes:
            with self._store.transaction(writing=True):
                self._store.write_notes(notes)

    def append_journal(self, message: str) -> None:
        """Tell the ledger's other processes something. Old messages are dropped."""
        self._store.append_journal(message)

    def journal(self, cursor: int, count: int) -> tuple[list[str], int]:
        """The latest `count` messages after a cursor (at first 0), oldest first, and the next cursor.

        A server may deliver a message more than once.
        """
        return self._store.journal(cursor, count)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _pages(calls: Iterable[Call]) -> Iterator[list[Call]]:
    remaining = iter(calls)
    while page := list(islice(remaining, PAGE)):
        yield page


def _with_diagnosis(stored: Call, call: Call) -> Call:
    """Copy only the diagnosis and the estimate, since the stored facts may be newer than `call`."""
    if stored.is_uncounted:
        stored = replace(stored, usage=call.usage, rates=call.rates, computed=call.computed)
    return replace(stored, diagnosis=call.diagnosis)
