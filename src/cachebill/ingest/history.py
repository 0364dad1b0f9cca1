"""Find the stored calls that affect the diagnosis of new calls, or whose diagnosis they affect."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, pairwise
from math import inf

from cachebill.cache.model.request import context_tokens
from cachebill.catalog.cache_rules import rules_for
from cachebill.core.call import Call
from cachebill.core.identity import in_time_order, record_key
from cachebill.core.joining import distinct
from cachebill.core.miss import Cause
from cachebill.core.query import Selection
from cachebill.ledger.anchors import ANY_PROMPT, NEAREST, anchors_to_find
from cachebill.ledger.entry import moment_of
from cachebill.ledger.ledger import Ledger
from cachebill.ledger.rollups import DAY, HOUR

# One step of diagnosing takes this many calls, or as many as have this many blocks. That bounds its memory.
STEP_CALLS = 10_000
STEP_BLOCKS = 500_000
# The calls just before the new ones are read whatever they hold, since some causes are patterns.
_RECENT_CALLS = 1000
# A late call can change the diagnosis of those that started after it. This is how far that is followed.
_REWIND_SECONDS = HOUR
_REWIND_CALLS = 10_000
_REWIND_PER_NEW_CALL = 4
_THREAD_END_SECONDS = 1800
_BLOCKS_PER_CALL = 100  # fewer calls are read where they have more blocks than this on average


def history_of(ledger: Ledger, new_calls: list[Call]) -> dict[str, Call]:
    """The related stored calls by record key. Their number does not grow with the ledger."""
    timed = [call for call in new_calls if call.prompt and call.started is not None]
    untimed = [call for call in new_calls if call.prompt and call.started is None]
    found = chain(_near(ledger, untimed), _near(ledger, timed), _thread_ends(ledger, new_calls))
    return {record_key(call): call for call in found}


def earlier_calls(ledger: Ledger, calls: list[Call], reach: float = inf) -> Iterator[Call]:
    """The stored calls whose cache entries these calls can read.

    Those from more than `reach` seconds before are found only for the misses that name one.
    """
    if calls:
        first = min(map(moment_of, calls))
        late = [
            call for call in calls if call.miss and moment_of(call) - (call.miss.pause or 0) < first - reach
        ]
        found = ledger.postings(anchors_to_find(calls), first, NEAREST, later=False, reach=reach)
        yield from ledger.calls_at(
            found + ledger.postings(anchors_to_find(late), first, NEAREST, later=False)
        )
        last = max(map(moment_of, calls))
        yield from (call for call in _same_threads(ledger, calls) if moment_of(call) < last)


def _near(ledger: Ledger, new_calls: list[Call]) -> Iterator[Call]:
    if not new_calls:
        return
    first, last = min(map(moment_of, new_calls)), max(map(moment_of, new_calls))
    anchors = anchors_to_find(new_calls)
    yield from ledger.calls_at(ledger.postings(anchors, first, NEAREST, later=False))
    recent = ledger.postings([ANY_PROMPT], first, _RECENT_CALLS, later=False)
    yield from within_budget(ledger.calls_at(recent), _RECENT_CALLS * _BLOCKS_PER_CALL)
    most = _REWIND_CALLS + _REWIND_PER_NEW_CALL * len(new_calls)
    if later := ledger.postings([ANY_PROMPT], first, most, later=True):
        soon = [posting for posting in later if posting.moment <= last + _REWIND_SECONDS]
        yield from within_budget(ledger.calls_at(soon), most * _BLOCKS_PER_CALL)
        yield from ledger.calls_at(ledger.postings(anchors, last, NEAREST, later=True))


def _thread_ends(ledger: Ledger, new_calls: list[Call]) -> Iterator[Call]:
    """The latest calls of the new ones' threads, or the whole of a thread where older calls can matter."""
    new_calls = [call for call in new_calls if call.thread and not call.prompt]
    unsettled: dict[str, list[Call]] = defaultdict(list)
    for call in new_calls:
        unsettled[call.thread].append(call)
    ends: dict[str, list[Call]] = defaultdict(list)
    since = min(map(moment_of, new_calls), default=0) - _THREAD_END_SECONDS
    for call in _same_threads(ledger, new_calls, since):
        ends[call.thread].append(call)
    for name, end in ends.items():
        if _is_enough(end, unsettled[name]):
            yield from end
            del unsettled[name]
    yield from _same_threads(ledger, [call for call in new_calls if call.thread in unsettled])


def _is_enough(end: list[Call], new_calls: list[Call]) -> bool:
    """Whether the last stored calls of a thread are enough to diagnose its new calls.

    Older calls give the TTL of the last write, and the size of the opening once a prompt is cut short.
    """
    first = min(map(moment_of, new_calls))
    counted = [call for call in in_time_order(distinct([*end, *new_calls])) if call.tokens.prompt]
    earlier = [call for call in counted if moment_of(call) < first]
    has_one_ttl = not any(rules_for(call.provider, call.model, call.started).long_seconds for call in counted)
    if not earlier or not (has_one_ttl or any(context_tokens(call).written for call in earlier)):
        return False
    return all(
        call.hint is not Cause.COMPACTED and context_tokens(call).prompt >= context_tokens(before).prompt
        for before, call in pairwise(counted[len(earlier) - 1 :])
    )


def _same_threads(ledger: Ledger, new_calls: list[Call], since: float = 0) -> Iterable[Call]:
    """A call without a prompt is judged by its own thread alone, however long ago that began."""
    names = {call.thread for call in new_calls if call.thread and not call.prompt}
    threads = Selection().narrowed("thread", names)
    if not names or not (days := [day for (day,) in ledger.totals(threads, ["day"]) if day]):
        return ()
    first, last = (datetime.fromisoformat(f"{day}T00:00Z").timestamp() for day in (min(days), max(days)))
    return ledger.calls(Selection(max(first, since), last + DAY, threads.where))


def within_budget(calls: Iterable[Call], blocks: int) -> list[Call]:
    """The first calls, up to the one with which their prompts reach this many blocks."""
    taken = []
    for call in calls:
        taken.append(call)
        if (blocks := blocks - (call.prompt.tip.depth if call.prompt else 0)) <= 0:
            break
    return taken
