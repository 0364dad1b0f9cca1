"""The keys by which two records are known to be one call."""

import re
from functools import lru_cache

from msgspec import Raw, json
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from cachebill.core.agents import AGENT, WITHOUT_RESPONSE_IDS
from cachebill.core.call import Call, Exchange
from cachebill.core.usage import Estimate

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
NAMED_LIKE = {LIVE: "exchange", STREAM: TRANSCRIPT}
METERED = (LIVE, "exchange")
# Some agents log no response id. Their time for a call is this near to the proxy's, in seconds.
SAME_CALL_SECONDS = 600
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
REQUEST_MARK = "#request="
_RANDOM_PART = re.compile(r"[A-Za-z0-9]{12,}")
_FEWEST_SYMBOLS = 6
_PLACEHOLDER = re.compile(r"redact|scrub|filter|placeholder|example|dummy|mock|fake|12345678")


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
    return f"{record}{REQUEST_MARK}{xxh3_64_hexdigest(memoryview(body))[:4]}"


def may_be_replayed(call: Call) -> bool:
    return REQUEST_MARK in call.record


def record_key(call: Call) -> str:
    """Equal for two records of one call in the same format. A live call is its recorded exchange."""
    record = call.record and call.record.partition(REQUEST_MARK)[0]
    return f"{NAMED_LIKE.get(call.source, call.source)}:{record or call.id}"


def response_key(call: Call) -> str | None:
    """Equal for records of one answer, in any format. Calls that share it may still be different ones."""
    if _looks_unique(call.response_id):
        return f"{call.provider}:{call.response_id}"
    if call.response_id and call.usage:
        return f"{call.provider}:{call.response_id}:{counted_input(call)}"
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


def counted_input(call: Call) -> int | None:
    """The input tokens as the provider counted them, or None if it did not."""
    if (usage := call.usage) is None or usage.estimate is Estimate.ALL:
        return None
    return usage.tokens.prompt - sum(unlogged_input(call)) if usage.passes else usage.tokens.prompt


def unlogged_input(call: Call) -> list[int]:
    passes = call.usage.passes if call.usage else ()
    return [each.tokens.prompt for each in passes if each.kind == UNLOGGED]


def in_time_order(calls: list[Call]) -> list[Call]:
    """Sort by time. A call without a time stays directly after the call that preceded it."""
    moment = 0.0
    moments = iter([moment := call.started or moment for call in calls])
    return sorted(calls, key=lambda _: next(moments))
