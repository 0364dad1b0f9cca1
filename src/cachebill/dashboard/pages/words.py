"""The pages' names for things, and times as people say them."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from cachebill.cache.diagnose.conversations import Conversation
from cachebill.core.alert import AlertKind
from cachebill.core.miss import Cause
from cachebill.core.query import Selection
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
_PERIOD_FORMATS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "week": "Week %V of %G", "month": "%B %Y"}


def period(start: datetime, unit: str) -> str:
    return start.strftime(_PERIOD_FORMATS[unit])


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
