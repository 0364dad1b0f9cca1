"""Bring calls into a ledger, diagnosed as if its history and they had been read together."""

import logging
import time
from collections.abc import Sequence
from itertools import chain

from cachebill.cache.diagnose.diagnoser import diagnose
from cachebill.catalog.prices import catalog_version
from cachebill.core.call import Call
from cachebill.core.identity import in_time_order, record_key
from cachebill.core.joining import distinct
from cachebill.core.query import Selection
from cachebill.ingest.history import STEP_BLOCKS, STEP_CALLS, history_of, within_budget
from cachebill.ingest.rules import under_stored_rules
from cachebill.ingest.steps import apply, outcome, price_all
from cachebill.ledger.ledger import Added, Ledger
from cachebill.ledger.store import PAGE

_NOTICEABLE_CALLS = 2000  # catching up on this many takes more than about a second
_NOTICE_SECONDS = 10
_log = logging.getLogger("cachebill")


def store(ledger: Ledger, calls: Sequence[Call]) -> Added:
    """The calls must be distinct, unpriced, in time order, and fingerprinted with `ledger.key`."""
    # Only a call with a prompt, its own or a stored copy's, is compared with calls outside its thread.
    with_copies = chain(calls, ledger.new_or_changed(calls))
    if next(ledger.waiting(1), None) and any(call.prompt for call in with_copies):
        catch_up(ledger)
    is_first_import = len(calls) > PAGE and not ledger.totals(Selection(), ())  # nothing to look up
    if not (new_calls := list(calls if is_first_import else ledger.new_or_changed(calls))):
        return Added()
    price_all(new_calls)
    with under_stored_rules(ledger):
        history = history_of(ledger, new_calls)
        for call in calls:
            if call.prompt and (copy := history.get(record_key(call))):
                copy.prompt = call.prompt  # with its text, which locates a change to the byte
        new_calls, revised = _diagnose_among(history, new_calls)
    # In this order, an interruption leaves the new calls to be found again.
    ledger.revise(revised, catalog_version())
    return ledger.add(new_calls, catalog_version())


def catch_up(ledger: Ledger) -> None:
    """Diagnose the waiting calls among all others. Each metering process saw only its own calls."""
    done: set[str] = set()
    count, notice_due = 0, 0.0
    while waiting := within_budget(ledger.waiting(STEP_CALLS), STEP_BLOCKS):
        if done == (done := set(map(record_key, waiting))):
            return  # a writer keeps changing them, so they are left for the next time
        blocks = sum(call.prompt.tip.depth for call in waiting if call.prompt)
        has_more = len(waiting) >= STEP_CALLS or blocks >= STEP_BLOCKS
        if (has_more or len(waiting) >= _NOTICEABLE_CALLS) and time.monotonic() >= notice_due:
            notice_due = time.monotonic() + _NOTICE_SECONDS
            so_far = f" ({count:,} so far)" if count else ""
            _log.warning("cachebill: diagnosing new calls%s. Later commands reuse the results.", so_far)
        count += len(waiting)
        with under_stored_rules(ledger):
            # A call that waits again is in the index already. It is still news to its neighbours.
            history = {key: call for key, call in history_of(ledger, waiting).items() if key not in done}
            waiting, revised = _diagnose_among(history, waiting)
        ledger.revise([*revised, *waiting], catalog_version())
        if not has_more:
            return  # calls that came meanwhile must wait, or a busy ledger would never answer


def _diagnose_among(history: dict[str, Call], new_calls: list[Call]) -> tuple[list[Call], list[Call]]:
    """Returns the new calls, and the stored ones whose diagnosis they change."""
    # A stored diagnosis may rest on calls outside this history. Keep it unless the new calls change it.
    stored = in_time_order(list(history.values()))
    before = {id(revision.call): outcome(revision) for revision in diagnose(stored)}
    revisions = diagnose(in_time_order(distinct([*stored, *new_calls]) if stored else new_calls))
    new = [revision for revision in revisions if id(revision.call) not in before]
    changed = [one for one in revisions if id(one.call) in before and outcome(one) != before[id(one.call)]]
    apply([*new, *changed])
    return [revision.call for revision in new], [revision.call for revision in changed]
