"""Bring calls into the ledger, diagnosed as if its history and they had been read together."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import json

from cachebill.billing.price import price
from cachebill.cache.diagnosis import diagnose
from cachebill.catalog.prices import catalog_version
from cachebill.core.call import Call
from cachebill.core.identity import distinct, in_time_order, record_key
from cachebill.core.query import Selection
from cachebill.ledger.ledger import Added, Ledger
from cachebill.ledger.rollups import DAY, HOUR
from cachebill.sources.format import all_formats

# Any earlier prompt can matter to a new one. The widest of these margins that fits the budget is read.
_MARGINS = (30 * DAY, 2 * DAY, 2 * HOUR, 0)
_HISTORY_CALLS = 20_000


def import_calls(ledger: Ledger, calls: Sequence[Call]) -> Added:
    """Unpriced calls in time order, their prompts fingerprinted under `ledger.key`."""
    if not (news := list(ledger.news(calls))):
        return Added()
    for call in news:
        price(call)
    stored = (*_prompted_history(ledger, news), *_thread_history(ledger, news))
    history = {record_key(call): call for call in stored}
    for call in calls:
        if call.prompt and (copy := history.get(record_key(call))):
            copy.prompt = call.prompt  # with its text, which locates a change to the byte

    # A stored verdict may rest on text or on calls that are gone. It stands unless the news change it.
    diagnose(in_time_order(list(history.values())))
    verdicts = {id(call): _verdict(call) for call in history.values()}
    together = in_time_order(distinct([*history.values(), *news]))
    diagnose(together)
    return ledger.add(
        [call for call in together if _verdict(call) != verdicts.get(id(call))], catalog_version()
    )


def _verdict(call: Call) -> bytes:
    return json.encode((call.expected_read, call.miss))


def _thread_history(ledger: Ledger, news: list[Call]) -> list[Call]:
    """A call without a prompt is judged by its own thread alone, however long ago that began."""
    threads = Selection().narrowed(
        "thread", {call.thread for call in news if call.thread and not call.prompt}
    )
    if not threads.where or not (days := [day for (day,) in ledger.totals(threads, ["day"]) if day]):
        return []
    first, last = (datetime.fromisoformat(f"{day}T00:00Z").timestamp() for day in (min(days), max(days)))
    return list(ledger.calls(Selection(first, last + DAY, threads.where)))


def _prompted_history(ledger: Ledger, news: list[Call]) -> list[Call]:
    if not any(call.prompt for call in news):
        return []
    windows = [Selection()]
    if times := [call.started for call in news if call.prompt and call.started is not None]:
        windows += [Selection(min(times) - margin, max(times) + margin) for margin in _MARGINS]
    agents = {format.name for format in all_formats() if format.usual_places}
    for window in windows:
        totals = ledger.totals(window, ["source"])
        counts = {source or "": total.calls for (source,), total in totals.items() if source not in agents}
        if sum(counts.values()) <= max(_HISTORY_CALLS, len(news)):
            stored = ledger.calls(window.narrowed("source", counts)) if counts else ()
            return [call for call in stored if call.prompt]
    return []
