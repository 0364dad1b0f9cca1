"""The ledger: each call once, over any store."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

from msgspec.structs import replace

from cachebill.core.call import Call
from cachebill.core.identity import merge
from cachebill.core.query import Group, Selection, Total
from cachebill.ledger.entry import Entry, moment_of, moments_of, record_hash, response_hash
from cachebill.ledger.grouping import Question
from cachebill.ledger.merging import Merger
from cachebill.ledger.prompts import PromptLoader, encode_part, parts_of
from cachebill.ledger.repricing import note_catalog, reprice
from cachebill.ledger.store import PAGE, Store

_PRUNED = "pruned before"


class Added(NamedTuple):
    new: int = 0
    changed: int = 0  # known before, and now with fuller usage, another price or another diagnosis


class Ledger:
    """A `Traffic` that lasts. Threads may share it; a forked process opens its own."""

    def __init__(self, store: Store, key: bytes) -> None:
        self._store = store
        self.name = store.name
        self.key = key  # for `PromptTree`, so that fingerprints compare with the stored ones

    def add(self, calls: Iterable[Call], catalog: str = "unknown") -> Added:
        """Store calls that were priced with this version of the catalog. Repeating it changes nothing."""
        new = changed = 0
        for page in _pages(calls):
            added = self._add_page(page, catalog)
            new, changed = new + added.new, changed + added.changed
        return Added(new, changed)

    def hand_over(self, receive: Callable[[list[Call]], object]) -> None:
        """Move all calls elsewhere. One that changes on the way stays, for the next time."""
        store, revisions = self._store, {}
        for page in store.pages(*moments_of(Selection()), {}):
            receive(_restore(page, PromptLoader(store.fetch_parts)))
            revisions = {entry.identity: entry.revision for entry in page}
            with store.transaction(writing=True):
                current = store.find(revisions, (), [entry.moment for entry in page])
                store.write([entry for entry in current if entry.revision == revisions[entry.identity]], [])
        if revisions:
            store.sweep()

    def _add_page(self, calls: list[Call], catalog: str) -> Added:
        with self._store.transaction(writing=True):
            merger = Merger(self._stored_copies(calls))
            for call in calls:
                merger.take(call)
            if not (changes := merger.changes()):
                return Added()
            removed = [draft.stored for draft, _ in changes if draft.stored]
            added = [entry for _, entry in changes if entry]
            note_catalog(self._store, catalog, added)
            self._add_prompts([draft.call for draft, entry in changes if entry and entry.outline])
            self._store.write(removed, added)
        return Added(len(changes) - len(removed), len(removed))

    def _stored_copies(self, calls: list[Call]) -> list[tuple[Entry, Call]]:
        records, responses = set(map(record_hash, calls)), set(map(response_hash, calls)) - {0}
        stored = self._store.find(records, responses, list(map(moment_of, calls)))
        return list(zip(stored, _restore(stored, PromptLoader(self._store.fetch_parts)), strict=True))

    def _add_prompts(self, calls: list[Call]) -> None:
        if parts := parts_of(call.prompt for call in calls if call.prompt):
            moments = list(map(moment_of, calls))
            if missing := parts.keys() - self._store.known_parts(parts, moments):
                self._store.write_parts({key: encode_part(parts[key]) for key in missing}, moments)

    def news(self, calls: Iterable[Call]) -> Iterator[Call]:
        """Those that would add something, each completed by its stored copy."""
        for page in _pages(calls):
            known = {key: call for entry, call in self._stored_copies(page) for key in entry.records.values()}
            for call in page:
                if (stored := known.get(record_hash(call))) is None:
                    yield call
                elif (merged := merge(stored, call)) != stored:
                    yield merged

    def reprice(self, catalog: str, price: Callable[[Call], None]) -> None:
        """Run `price` over the calls that were added under any other version of the catalog."""
        reprice(self._store, catalog, price)

    def calls(self, selection: Selection) -> Iterator[Call]:
        """In time order, after those without a time. Prompts come back without their text."""
        question = Question(selection)
        loader = PromptLoader(self._store.fetch_parts)
        for page in self._store.pages(*moments_of(selection), question.filters):
            yield from _restore([entry for entry in page if question.in_period(entry.call)], loader)

    def totals(self, selection: Selection, by: Sequence[str]) -> dict[Group, Total]:
        with self._store.transaction():
            return Question(selection, by).totals(self._store)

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
        """What was remembered beside the calls, by the rest of its name."""
        return self._store.notes(prefix)

    def write_notes(self, notes: dict[str, str]) -> None:
        """An empty value removes a note."""
        if notes:
            with self._store.transaction(writing=True):
                self._store.write_notes(notes)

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


def _restore(entries: list[Entry], loader: PromptLoader) -> list[Call]:
    prompts = loader.load([entry.outline for entry in entries])
    return [
        replace(entry.call, prompt=prompt) if prompt else entry.call
        for entry, prompt in zip(entries, prompts, strict=True)
    ]
