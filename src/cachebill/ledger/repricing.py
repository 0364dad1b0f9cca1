"""Know which catalog priced each day's calls, so that a correction revisits only what it must."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from cachebill.core.call import Call
from cachebill.ledger.entry import Entry, decode_entry
from cachebill.ledger.rollups import DAY
from cachebill.ledger.store import Store

_PREFIX = "catalog:"  # then the version, a colon and the day's number
_UNDER_WAY = "repricing"


def note_catalog(store: Store, catalog: str, entries: Iterable[Entry]) -> None:
    prefix = f"{_PREFIX}{catalog}:"
    if days := {str(int(entry.moment // DAY)) for entry in entries} - store.notes(prefix).keys():
        store.write_notes({prefix + day: "used" for day in days})


def reprice(store: Store, catalog: str, price: Callable[[Call], None]) -> None:
    stale: dict[int, list[str]] = defaultdict(list)
    for name in store.notes(_PREFIX):
        version, _, number = name.rpartition(":")
        if version != catalog:
            stale[int(number)].append(version)
    for day, versions in stale.items():
        # The old notes go first, so that a writer with an old catalog leaves a new one meanwhile.
        _mark(store, day, {**dict.fromkeys(versions, ""), _UNDER_WAY: "used", catalog: "used"})
        for page in store.pages(day * DAY, (day + 1) * DAY, {}):
            if outdated := [entry for entry in page if _repriced(entry, price).call != entry.call]:
                _rewrite(store, outdated, price)
        _mark(store, day, {_UNDER_WAY: ""})


def _mark(store: Store, day: int, versions: dict[str, str]) -> None:
    store.write_notes({f"{_PREFIX}{version}:{day}": value for version, value in versions.items()})


def _rewrite(store: Store, entries: list[Entry], price: Callable[[Call], None]) -> None:
    with store.transaction(writing=True):
        # Read again, now that no other writer can come between.
        current = store.find([entry.identity for entry in entries], (), [entry.moment for entry in entries])
        store.write(current, [_repriced(entry, price) for entry in current])


def _repriced(entry: Entry, price: Callable[[Call], None]) -> Entry:
    copy = decode_entry(entry.encode())
    price(copy.call)
    copy.revision = max(time.time_ns(), entry.revision + 1)
    return copy
