"""Turn incoming calls into changes of the stored entries, so that each call has one entry."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import zip_longest

from msgspec.structs import replace

from cachebill.core.call import Call
from cachebill.core.joining import Joined, join, merge
from cachebill.ledger.entry import Entry, facts_of, record_hash
from cachebill.ledger.prompts import PromptWriter

Stored = list[tuple[Entry, Call]]  # each entry, and its call with the prompt
# Without transactions, two writers can both find a call missing. The higher revision then wins.
_PROVISIONAL_LAG_NS = 60 * 10**9


def changed_calls(stored: Stored, calls: list[Call]) -> Iterator[Call]:
    """The records that are not stored yet, and the stored calls that they add something to."""
    known = [Joined(call, dict(entry.records)) for entry, call in stored]
    for one, before in zip_longest(join(calls, known, record_hash), [call for _, call in stored]):
        if one.call != before:
            yield one.call


def changed_entries(
    stored: Stored, calls: list[Call], prompts: PromptWriter, is_provisional: bool
) -> tuple[list[Entry], Stored]:
    """The entries to remove, and those to add. A changed entry is in both lists."""
    known = [Joined(call, dict(entry.records)) for entry, call in stored]
    joined = join(calls, known, record_hash, partial(_merged, is_provisional))
    pairs = zip_longest(joined, [entry for entry, _ in stored])
    removed, added = [], []
    for stamp, (one, old) in enumerate(pairs, time.time_ns()):
        if not one.is_dropped:
            outline = prompts.outline(one.call.prompt) if one.call.prompt else None
            revision = stamp - _PROVISIONAL_LAG_NS if is_provisional else stamp
            new = Entry(facts_of(one.call), one.records, stamp, revision, outline)
            if old:
                if (new.call, new.outline, new.records) == (old.call, old.outline, old.records):
                    continue
                new.serial, new.revision = old.serial, max(revision, old.revision + 1)
            added.append((new, one.call))
        if old:
            removed.append(old)
    return removed, added


def _merged(is_provisional: bool, stored: Call, new: Call) -> Call:
    """Of two equally full records in one format, keep the new one unless it is provisional."""
    call = merge(new, stored) if new.source == stored.source and not is_provisional else merge(stored, new)
    if call.prompt and stored.prompt and call.prompt.tip.id != stored.prompt.tip.id:
        return call  # fingerprinted again, under the ledger's real key
    diagnoses = filter(None, (new.diagnosis, stored.diagnosis))
    return replace(call, diagnosis=max(diagnoses, key=lambda one: (one.evidence, one.engine), default=None))
