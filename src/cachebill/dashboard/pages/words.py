"""The pages' names for things, and times as people say them."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from cachebill.cache.diagnose.conversations import Conversation
from cachebill.catalog.clients import client_named
from cachebill.core.alert import AlertKind
from cachebill.core.content import Part
from cachebill.core.identity import SIDE_THREAD
from cachebill.core.miss import Cause
from cachebill.core.query import Selection
from cachebill.core.recommendation import Kind
from cachebill.dashboard.queries.overview import Period
from cachebill.sources.io.problems import tells_of_skipped
from cachebill.views.figures import TOKEN_LABELS, percent

KINDS = TOKEN_LABELS | {"other": "fees and other"}
CAUSES = {
    Cause.COMPACTED: "The conversation was compacted",
    Cause.MODEL_CHANGED: "The model changed",
    Cause.UPSTREAM_CHANGED: "The router changed upstream",
    Cause.EXPIRED: "The cache expired",
    Cause.EFFORT_CHANGED: "The effort level changed",
    Cause.SETTING_CHANGED: "A setting changed",
    Cause.TOOL_ORDER: "The tools changed order",
    Cause.KEY_ORDER: "JSON keys changed order",
    Cause.VOLATILE_VALUE: "A value keeps changing",
    Cause.TOOLS_CHANGED: "The tools changed",
    Cause.SYSTEM_CHANGED: "The system prompt changed",
    Cause.HISTORY_EDITED: "The history was edited",
    Cause.SHARED_TEXT_LATE: "Shared text comes too late",
    Cause.BELOW_MINIMUM: "Too short to be cached",
    Cause.NO_MARKER: "Caching was not asked for",
    Cause.MARKER_MISPLACED: "The marker is misplaced",
    Cause.LOOKBACK: "The entry lay too far back",
    Cause.PARALLEL_START: "Calls started in parallel",
    Cause.UNREAD_WRITE: "Written, but never read",
    Cause.PROVIDER_MISS: "The provider missed",
    Cause.UNKNOWN: "The log shows no reason",
}
ALERTS = {
    AlertKind.TTL_CHANGED: "Cache lifetime changed",
    AlertKind.HIT_RATE_FELL: "Hit rate fell",
    AlertKind.BILLED_ABOVE_LIST: "Billed above list price",
    AlertKind.MODEL_SUBSTITUTED: "Another model answered",
    AlertKind.BUDGET: "Budget",
    AlertKind.BUDGET_FORECAST: "Budget will be passed",
    AlertKind.SPEND_SPIKE: "Spend jumped",
}
PARTS = {
    Part.INSTRUCTIONS: "Instructions",
    Part.TOOL_DEFINITION: "Tool definitions",
    Part.OPENING: "Opening context",
    Part.USER: "User messages",
    Part.ASSISTANT: "Earlier answers",
    Part.TOOL_CALL: "Tool arguments",
    Part.TOOL_RESULT: "Tool results",
    Part.SUMMARY: "Summaries",
    Part.UNKNOWN: "Not shown by the log",
    Part.OUTPUT: "Output",
    Part.REASONING: "Reasoning",
    Part.FEES: "Fees",
}
CHANGES = {
    Kind.CACHE_FIX: "Fix a cache miss",
    Kind.LIFETIME: "Change the cache lifetime",
    Kind.KEEP_WARM: "Keep the cache warm",
    Kind.HOST: "Use a cheaper host",
    Kind.COMPACT: "Compact sooner",
    Kind.CLEAR_TOOL_RESULTS: "Clear old tool results",
    Kind.RESTART: "Start afresh after a break",
    Kind.UNUSED_TOOLS: "Leave out unused tools",
}
_RECIPES = {
    "top-level": "A marker on the last block",
    "system": "A marker on the system prompt",
    "both": "Markers on the system prompt and the last block",
}
POLICIES = {
    "as-sent": "Your requests, unchanged",
    "no-cache": "All input fresh",
    **_RECIPES,
    **{f"{name}-long": f"{text}, long lifetime" for name, text in _RECIPES.items()},
    "short-lifetime": "Your markers, all with the short lifetime",
    "long-lifetime": "Your markers, all with the long lifetime",
    "keep-warm": "Your markers, kept alive through pauses",
    "autopilot": "Markers and lifetimes learned from the traffic",
    "floor": "The best that markers could do, in hindsight",
}
_PERIOD_FORMATS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "week": "%Y-%m-%d", "month": "%B %Y"}
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_BOUND = re.compile(r"\b(since|until)(?= \()")


def period(one: Period, unit: str) -> str:
    name = one.start.strftime(_PERIOD_FORMATS[unit])
    return f"{name} to {one.end - timedelta(days=1):%m-%d}" if unit == "week" else name


def input_type(when: str) -> str:
    """A date picker cannot hold `7d` or a time."""
    return "date" if not when or _DAY.fullmatch(when) else "text"


def by_labels(message: str) -> str:
    """An error about the filters, in the words of their bar."""
    return _BOUND.sub(lambda found: {"since": "From", "until": "Through"}[found[1]], message)


def names_models(where: Sequence[str]) -> bool:
    return any(text.startswith("model=") for text in where)


def on_savings(notes: Sequence[str]) -> list[str]:
    """Those of an audit's notes that say how far its savings are estimates."""
    return [note for note in notes if note.startswith("Savings ")]


def skipped(warnings: Sequence[str]) -> list[str]:
    return list(filter(tells_of_skipped, warnings))


def sender(client: str, app: str) -> str:
    return client_named(client).name if client else app


def conversation_id(conversation: Conversation) -> str:
    first = conversation.calls[0]
    if conversation.is_series:
        return ""
    if SIDE_THREAD in first.thread:  # a subagent shares its session with the main conversation
        return first.thread
    return first.session or first.thread or first.id


def duration(seconds: float) -> str:
    for least, size, unit in ((172_800, 86_400, "days"), (3600, 3600, "h"), (120, 60, "min")):
        if seconds >= least:
            return f"{seconds / size:,.{int(seconds < 10 * size)}f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.0f} s"


def share(part: float) -> str:
    """A percentage. A share above zero is never shown as zero."""
    return "0%" if not part else "<0.1%" if part < 0.001 else percent(part)


def sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:].rstrip('.')}."


def title(conversation: Conversation) -> str:
    first = conversation.calls[0]
    if conversation.is_series:
        return f"Single calls {f'of {first.project}' if first.project else f'to {first.model}'}"
    return (
        first.project or " · ".join(list(first.tags.values())[:3]) or first.session or first.id or "Unnamed"
    )


def limits(selection: Selection) -> list[str]:
    bounds = {"from": selection.since, "before": selection.until}
    return [
        *(
            f"{word} {datetime.fromtimestamp(moment, selection.zone):%Y-%m-%d %H:%M}"
            for word, moment in bounds.items()
            if moment is not None
        ),
        *(f"with {key}={value}" for key, value in selection.where),
    ]


def zone(selection: Selection) -> str:
    return getattr(selection.zone, "key", None) or datetime.now(selection.zone).strftime("%Z")


def source_name(paths: Sequence[str], example: bool) -> str:
    """A name for the traffic. Parent folders are left out, since the report may be shared."""
    if example:
        return "Synthetic example: the calls are made up"
    if len(paths) > 2:
        return f"{len(paths):,} files or folders"
    names = ("Standard input" if path == "-" else Path(path).absolute().name for path in paths)
    return ", ".join(names) or "Ledger"
