"""Decide when two records are one call, and join them. Files and ledgers both use `join`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec import Raw, Struct, json, structs
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from cachebill.core.agents import AGENT, WITHOUT_RESPONSE_IDS
from cachebill.core.call import Call, Exchange
from cachebill.core.usage import Estimate, Usage

LIVE = "live"  # the source of calls that the hook or the proxy saw
# The proxy names each call in its answer, so that a wrapped client behind it records the same call.
CALL_HEADER = "x-cachebill-call"
CALL_NAME_PREFIX = "cachebill-call-"
PING_TAGS = {"cachebill": "keep-warm"}
# Joins a thread to its side threads, such as subagents: `main/side`.
SIDE_THREAD = "/"
TRANSCRIPT, STREAM = "claude-code", "claude-stream"  # Claude Code's log, and its printed output
BARE_REQUEST = "request"  # the source of a body that was never sent
# A tracer or a gateway writes requests in the form of Chat Completions, whatever API the host was called in.
WITHOUT_ADDRESS = ("otlp", "litellm", "langfuse", BARE_REQUEST)
UNLOGGED = "unlogged"  # the kind of a pass that holds what an agent's total has beyond its logged calls
# Each key is a source whose calls have the same record keys as those of its value.
_NAMED_LIKE = {LIVE: "exchange", STREAM: TRANSCRIPT}
METERED = (LIVE, "exchange")
# Some agents log no response id. Their time for a call is this near to the proxy's, in seconds.
SAME_CALL_SECONDS = 600
# These sources miss some calls of a session. All others have rank 0.
_COMPLETENESS = {STREAM: -2, TRANSCRIPT: -1}
# Printed output that can hold only the sum of a run, and the agent's own log of the same calls.
ITEMISED_BY = {STREAM: TRANSCRIPT, "codex-exec": "codex"}
_GATEWAY_CACHE_HEADERS = (
    "cf-aig-cache-status",
    "helicone-cache",
    "x-portkey-cache-status",
    "x-openrouter-cache-status",
    "x-cache-status",  # Kong
    "x-ai-cache-status",  # APISIX
)
_REQUEST_MARK = "#request="
_RANDOM_PART = re.compile(r"[A-Za-z0-9]{12,}")
_FEWEST_SYMBOLS = 6
_PLACEHOLDER = re.compile(r"redact|scrub|filter|placeholder|example|dummy|mock|fake|12345678")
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


def call_name_of(exchange: Exchange) -> str:
    """The proxy's name for the call, else its id. A recording has no headers, so there the name is the id."""
    return (exchange.response_headers or {}).get(CALL_HEADER) or exchange.id


def exchange_record(exchange: Exchange, response_id: str = "", position: int = 0) -> str:
    """The `Call.record` of an exchange: two are one call when id, time and URL agree.

    Without an id, the content must agree. So must the file position, unless the response id proves a copy.
    """
    if (name := call_name_of(exchange)).startswith(CALL_NAME_PREFIX):
        return name
    identity: list[object] = [exchange.id, exchange.started, exchange.url]
    if not exchange.id:
        is_proof = response_id and (exchange.started is not None or exchange.request is None)
        identity += [exchange.request, exchange.response, exchange.stream, 0 if is_proof else position]
    return xxh3_128_hexdigest(json.encode(identity))


def is_from_gateway_cache(exchange: Exchange) -> bool:
    """Whether a gateway says that it answered from its response cache, which no provider bills."""
    headers = exchange.response_headers or {}
    return any("hit" in headers.get(name, "").lower() for name in _GATEWAY_CACHE_HEADERS)


@lru_cache(maxsize=8192)
def _looks_unique(response_id: str) -> bool:
    """Redacted ids, and those of some relays and local servers, are the same for many answers."""
    symbols = max(map(len, map(set, _RANDOM_PART.findall(response_id))), default=0)
    return symbols >= _FEWEST_SYMBOLS and not _PLACEHOLDER.search(response_id.lower())


def with_request_mark(record: str, exchange: Exchange, response_id: str) -> str:
    """Add a hash of the request, which tells a replayed answer from a relay's fixed response id.

    The hash is too short to reveal the request.
    """
    if exchange.started is None or not _looks_unique(response_id):
        return record
    request = exchange.request
    body = request if isinstance(request, bytes | Raw) else json.encode(request)
    return f"{record}{_REQUEST_MARK}{xxh3_64_hexdigest(memoryview(body))[:4]}"


def may_be_replayed(call: Call) -> bool:
    return _REQUEST_MARK in call.record


def record_key(call: Call) -> str:
    """Equal for two records of one call in the same format. A live call is its recorded exchange."""
    record = call.record and call.record.partition(_REQUEST_MARK)[0]
    return f"{_NAMED_LIKE.get(call.source, call.source)}:{record or call.id}"


def response_key(call: Call) -> str | None:
    """Equal for records of one answer, in any format. Calls that share it may still be different ones."""
    if _looks_unique(call.response_id):
        return f"{call.provider}:{call.response_id}"
    if call.response_id and call.usage:
        return f"{call.provider}:{call.response_id}:{_counted_input(call)}"
    return None


def counts_key(call: Call) -> tuple[str, int, int] | None:
    """Equal for a coding agent's own record of a call and the proxy's. Their times must also be near."""
    if (agent := call.tags.get(AGENT, "")) in WITHOUT_RESPONSE_IDS and call.started and call.tokens.prompt:
        return agent, call.tokens.prompt, call.tokens.cache_read
    return None


def is_stand_in(call: Call) -> bool:
    """Whether it stands for a whole run, of which only the sum was printed."""
    return call.source in ITEMISED_BY and not call.thread


def session_key(source: str, session: str) -> str:
    """Equal for a stand-in and the logged calls that replace it."""
    return f"{ITEMISED_BY.get(source, source)} session {session}"


def _counted_input(call: Call) -> int | None:
    """The input tokens as the provider counted them, or None if it did not."""
    if (usage := call.usage) is None or usage.estimate is Estimate.ALL:
        return None
    return usage.tokens.prompt - sum(_unlogged(call)) if usage.passes else usage.tokens.prompt


def _unlogged(call: Call) -> list[int]:
    passes = call.usage.passes if call.usage else ()
    return [each.tokens.prompt for each in passes if each.kind == UNLOGGED]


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
    return other.tokens.prompt > 0 and (call.source == STREAM or bool(_unlogged(call)))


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
                call = structs.replace(call, usage=old.call.usage) if _unlogged(old.call) else call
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
            answers[_NAMED_LIKE.get(call.source, call.source), call.response_id].append(one)
    for same_id in answers.values():
        calls = [one.call for one in same_id]
        requests = {call.record.partition(_REQUEST_MARK)[2] for call in calls}
        # An id that also came with another request or other counts is a fixed one, and proves nothing.
        if len(requests) == 1 and len({call.tokens for call in calls if _counted_input(call)}) <= 1:
            first = min(call.started or 0 for call in calls)
            for one in same_id:
                one.is_dropped = (one.call.started or 0) > first


def _drop_stand_ins(joined: list[Joined]) -> None:
    logged = {
        session_key(source, one.call.session)
        for one in joined
        for source in one.records
        if source not in ITEMISED_BY
    }
    for one in joined:
        one.is_dropped |= is_stand_in(one.call) and session_key(one.call.source, one.call.session) in logged


def _join_formats(joined: list[Joined], merge: Callable[[Call, Call], Call]) -> None:
    """Response ids can repeat, so the nth record of an id and count pairs with the nth in another format."""
    keyed = [(key, _counted_input(one.call), one) for one in joined if (key := response_key(one.call))]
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


def in_time_order(calls: list[Call]) -> list[Call]:
    """Sort by time. A call without a time stays directly after the call that preceded it."""
    moment = 0.0
    moments = iter([moment := call.started or moment for call in calls])
    return sorted(calls, key=lambda _: next(moments))
