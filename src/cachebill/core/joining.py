"""Join the records of one call. Files and ledgers both use `join`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from msgspec import Struct, structs

from cachebill.core.call import Call
from cachebill.core.identity import (
    ITEMISED_BY,
    METERED,
    NAMED_LIKE,
    REQUEST_MARK,
    SAME_CALL_SECONDS,
    SIDE_THREAD,
    STREAM,
    TRANSCRIPT,
    counted_input,
    counts_key,
    is_stand_in,
    may_be_replayed,
    record_key,
    response_key,
    session_key,
    unlogged_input,
)
from cachebill.core.usage import Estimate, Usage

# These sources miss some calls of a session. All others have rank 0.
_COMPLETENESS = {STREAM: -2, TRANSCRIPT: -1}
# Fields that one record of a call can fill in for another.
_BLANKS = (
    "response_id",
    "session",
    "thread",
    "project",
    "effort",
    "hint",
    "trigger",
    "upstream",
    "requested_model",
    "account",
    "started",
    "first_byte_ms",
    "labels",
    "prompt",
    "added",
    "called",
    "reported",
    "diagnosis",
    "autopilot_saving",
    "limits",
    "call_site",
    "function",
    "trace_id",
)
_blanks = attrgetter(*_BLANKS)


def merge(first: Call, second: Call) -> Call:
    """The record with the fullest usage, completed by the other. Neither is changed."""
    if first.source == second.source and (SIDE_THREAD in first.thread) != (SIDE_THREAD in second.thread):
        # A side thread only replays its parent's calls.
        return second if SIDE_THREAD in first.thread else first
    if first.source != second.source and (
        _has_share_of_total(first, second) or _has_share_of_total(second, first)
    ):
        # The more complete source has records of its own for the calls that the total stands for.
        kept, other = sorted((first, second), key=lambda call: -_COMPLETENESS.get(call.source, 0))
        other = structs.replace(other, reported=None)
    else:
        kept, other = (second, first) if _is_fuller(second, first) else (first, second)
    known = {}
    if (mine := _blanks(kept)) != (theirs := _blanks(other)):  # a shortcut: most copies agree
        pairs = zip(_BLANKS, mine, theirs, strict=True)
        known = {name: value for name, own, value in pairs if own is None or own == ""}
        if kept.trigger:
            known["trigger"] = kept.trigger.first_of(other.trigger)
    if kept.labels and other.labels:
        known["labels"] = other.labels | kept.labels
    return structs.replace(kept, **known)


def _has_share_of_total(call: Call, other: Call) -> bool:
    return other.tokens.prompt > 0 and (call.source == STREAM or bool(unlogged_input(call)))


def _is_fuller(call: Call, other: Call) -> bool:
    if call.usage != other.usage and (fullness := _fullness(call.usage)) != (rival := _fullness(other.usage)):
        return fullness > rival
    if call.usage is None:
        return False
    return (not call.estimated, call.prompt is not None) > (not other.estimated, other.prompt is not None)


def _fullness(usage: Usage | None) -> tuple[int, ...]:
    """What the provider counted outranks our estimates, and a final count outranks an early one."""
    if usage is None:
        return ()
    tokens = usage.tokens
    return (
        tokens.prompt > 0 and usage.estimate is not Estimate.ALL,
        0 if usage.estimate in (Estimate.ALL, Estimate.OUTPUT) else tokens.output + tokens.reasoning,
        not usage.lower_bound,
        tokens.prompt + tokens.output + tokens.reasoning,
        sum(map(bool, structs.astuple(tokens))),
        usage.stated is not None,
    )


class Joined(Struct, gc=False):
    """A call, and the records that were merged into it."""

    call: Call
    records: dict[str, Any]  # the key of its record in each format
    is_dropped: bool = False  # it turned out to be no call of its own

    def absorb(self, other: "Joined", merge: Callable[[Call, Call], Call]) -> None:
        self.call, other.is_dropped = merge(self.call, other.call), True
        self.records |= other.records


def distinct(calls: Iterable[Call]) -> list[Call]:
    """Each call once, in the order of its first record."""
    return [one.call for one in join(calls) if not one.is_dropped]


def join(
    calls: Iterable[Call],
    known: Iterable[Joined] = (),
    key_of: Callable[[Call], object] = record_key,
    merge: Callable[[Call, Call], Call] = merge,
) -> list[Joined]:
    """Merge records into each other and into the `known` calls, which are updated and come first.

    Pass all records of a call together. With three or more, joining in parts can give other values.
    """
    joined = list(known)
    by_record = {key: one for one in joined for key in one.records.values()}
    for call in calls:
        if call.record and call.source == TRANSCRIPT:
            # A later line has shown that a relay reuses this id. The call may be known by its bare id.
            bare = key_of(structs.replace(call, record=""))
            if (old := by_record.get(bare)) and old.call.started == call.started:
                call = structs.replace(call, usage=old.call.usage) if unlogged_input(old.call) else call
                by_record.pop(bare).is_dropped = True
        if one := by_record.get(key := key_of(call)):
            one.call = merge(one.call, call)
        else:
            one = by_record[key] = Joined(call, {call.source: key})
            joined.append(one)
    _drop_replays(joined)
    if len(sources := {source for one in joined for source in one.records}) > 1:
        _join_formats([one for one in joined if not one.is_dropped], merge)
        if not sources.isdisjoint(ITEMISED_BY):
            _drop_stand_ins(joined)
        if not sources.isdisjoint(METERED):
            _join_by_counts([one for one in joined if not one.is_dropped], merge)
    return joined


def _drop_replays(joined: list[Joined]) -> None:
    """A gateway's response cache repeats an answer with its id and counts. Only the first was billed."""
    answers: dict[tuple[str, str], list[Joined]] = defaultdict(list)
    for one in joined:
        if (call := one.call).record and may_be_replayed(call):
            answers[NAMED_LIKE.get(call.source, call.source), call.response_id].append(one)
    for same_id in answers.values():
        calls = [one.call for one in same_id]
        requests = {call.record.partition(REQUEST_MARK)[2] for call in calls}
        # An id that also came with another request or other counts is a fixed one, and proves nothing.
        if len(requests) == 1 and len({call.tokens for call in calls if counted_input(call)}) <= 1:
            first = min(call.started or 0 for call in calls)
            for one in same_id:
                one.is_dropped = (one.call.started or 0) > first


def _drop_stand_ins(joined: list[Joined]) -> None:
    logged = {
        session_key(source, one.call.session)
        for one in joined
        for source in one.records
        if source in ITEMISED_BY.values()
    }
    for one in joined:
        one.is_dropped |= is_stand_in(one.call) and session_key(one.call.source, one.call.session) in logged


def _join_formats(joined: list[Joined], merge: Callable[[Call, Call], Call]) -> None:
    """Response ids can repeat, so the nth record of an id and count pairs with the nth in another format."""
    keyed = [(key, counted_input(one.call), one) for one in joined if (key := response_key(one.call))]
    known_counts = {key: count for key, count, _ in reversed(keyed) if count is not None}
    groups: dict[object, list[Joined]] = defaultdict(list)
    for key, count, one in keyed:
        groups[key, known_counts.get(key) if count is None else count].append(one)
    for group in (group for group in groups.values() if len(group) > 1):
        firsts: list[Joined] = []
        next_place: dict[str, int] = defaultdict(int)  # in `firsts`, by format
        for one in group:
            place = max(next_place[source] for source in one.records)
            next_place |= dict.fromkeys(one.records, place + 1)
            if place == len(firsts):
                firsts.append(one)
            else:
                firsts[place].absorb(one, merge)


def _join_by_counts(joined: list[Joined], merge: Callable[[Call, Call], Call]) -> None:
    """Pair each logged call that has no response id with the nearest metered one of the same counts."""
    groups: dict[object, list[int]] = defaultdict(list)
    for place, one in enumerate(joined):
        if key := counts_key(one.call):
            groups[key].append(place)
    times = [one.call.started or 0 for one in joined]
    for group in groups.values():
        metered = {at for at in group if not joined[at].records.keys().isdisjoint(METERED)}
        logged = {at for at in group if not joined[at].call.response_id} - metered
        free = metered | logged
        for gap, a, b in sorted((abs(times[a] - times[b]), a, b) for a in metered for b in logged):
            # A metered call has a thread once it has been joined with a logged one.
            fits = gap <= SAME_CALL_SECONDS and joined[a].call.thread in ("", joined[b].call.thread)
            if fits and {a, b} <= free:
                free -= {a, b}
                joined[min(a, b)].absorb(joined[max(a, b)], merge)
