"""For each cause: what happened, the change to make, and the repair that replays it."""

from collections.abc import Callable
from dataclasses import replace

from cachebill.cache.advise.agents import agent_fixes
from cachebill.cache.advise.content import order_fixes, system_fixes, value_fixes
from cachebill.cache.advise.history import history_fixes, side_request_fixes
from cachebill.cache.advise.lifetime import describe_expiry, expiry_fixes
from cachebill.cache.advise.markers import lookback_fixes, marker_fixes, unread_fixes
from cachebill.cache.advise.misses import Fix, Misses, repaired
from cachebill.cache.advise.routing import observed_fixes, provider_fixes, setting_fixes, upstream_fixes
from cachebill.cache.advise.shared_text import shared_text_fixes
from cachebill.cache.advise.tools import tool_fixes
from cachebill.cache.simulate import repairs
from cachebill.core.miss import Cause, Variant


def describe(misses: Misses) -> str:
    miss, worst = misses.miss, misses.worst
    where = f" at {miss.at}" if miss.at else ""
    earlier = misses.earlier.get(id(worst), worst)
    value = {"": "value", "text": "span of text", "uuid": "UUID"}.get(miss.value_kind, miss.value_kind)
    return {
        Cause.COMPACTED: "The conversation was summarised, so its cache was built anew.",
        Cause.MODEL_CHANGED: f"Conversations changed model, such as {earlier.model} to {worst.model}.",
        Cause.UPSTREAM_CHANGED: f"The upstream changed, such as {earlier.upstream} to {worst.upstream}.",
        Cause.EXPIRED: describe_expiry(misses),
        Cause.EFFORT_CHANGED: f"The effort changed, and the cache of {worst.model} depends on it.",
        Cause.SETTING_CHANGED: f"The cache depends on {miss.at or 'a setting'}, which changed.",
        Cause.TOOL_ORDER: "The same tools came in another order.",
        Cause.KEY_ORDER: f"The same JSON came with its keys in another order{where}.",
        Cause.VOLATILE_VALUE: f"A {value} keeps changing{where}.",
        Cause.TOOLS_CHANGED: "Tools were added, removed or edited.",
        Cause.SYSTEM_CHANGED: f"The system prompt changed{where}.",
        Cause.HISTORY_EDITED: f"An earlier message was changed or dropped{where}.",
        Cause.SHARED_TEXT_LATE: f"Calls share long text{where}, but it stands behind text that changes.",
        Cause.BELOW_MINIMUM: f"{worst.model} caches no prefix under {misses.rules.minimum:,} tokens.",
        Cause.NO_MARKER: "Repeated content was sent without asking for caching.",
        Cause.MARKER_MISPLACED: f"No entry was written where the shared part ends{where}.",
        Cause.LOOKBACK: f"The entry lay more than {misses.rules.lookback} positions before the next marker.",
        Cause.PARALLEL_START: "Calls started before the first one's entry was readable.",
        Cause.UNREAD_WRITE: f"Cache writes{where} were never read.",
        Cause.PROVIDER_MISS: "The request was right, yet the provider read nothing or too little.",
        Cause.UNKNOWN: "The log does not show why these calls missed.",
    }[misses.cause]


def fixes_for(misses: Misses) -> list[Fix]:
    """The alternatives, gentlest first. The finding names the first that saves nearly the most."""
    if misses.agent:
        return agent_fixes(misses)
    if misses.rules.max_markers or not misses.rules.marked:
        return _fixes(misses)
    move = repaired("Call the Messages API, as this one ignores cache markers.", lambda: repairs.best_rules)
    further = [
        replace(
            fix,
            text=f"{move.text} Then: {fix.text}",
            scenario=fix.scenario
            and replace(fix.scenario, repairs=(lambda: repairs.best_rules, *fix.scenario.repairs)),
        )
        for fix in _fixes(misses)
    ]
    if misses.cause is not Cause.NO_MARKER or misses.lack_markers:
        return further
    detail = "These calls have cache markers, but went to an API that ignores them."
    return [replace(move, detail=detail, enough_percent=90), *further]


def _fixes(misses: Misses) -> list[Fix]:
    if misses.miss.variant in (Variant.OBSERVED, Variant.DEFERRED):
        return observed_fixes(misses)
    if misses.cause in _ADVICE:
        return [Fix(_ADVICE[misses.cause])]
    is_one_off = not any(mine.id in misses.continued for mine, _ in misses.pairs)
    if misses.miss.variant == Variant.SIDE_REQUEST and is_one_off:
        return side_request_fixes(misses)
    return _FIXES[misses.cause](misses)


def _more_evidence(misses: Misses) -> list[Fix]:
    call = misses.worst
    if not call.prompt:
        return [Fix("Meter full requests (cachebill proxy), or turn on the host's cache diagnostics.")]
    if call.started is None:
        return [Fix("Log when each call started, so that an expiry can be told from other causes.")]
    return [Fix("Turn on the host's cache diagnostics, if it has them.")]


_ADVICE = {
    Cause.COMPACTED: "Nothing to fix: only the tools and the system prompt can survive a compaction.",
    Cause.MODEL_CHANGED: "Switch models between conversations, not within one.",
}
_FIXES: dict[Cause, Callable[[Misses], list[Fix]]] = {
    Cause.UPSTREAM_CHANGED: upstream_fixes,
    Cause.EXPIRED: expiry_fixes,
    Cause.EFFORT_CHANGED: setting_fixes,
    Cause.SETTING_CHANGED: setting_fixes,
    Cause.TOOL_ORDER: lambda _: [
        repaired("Sort the tools before sending them (--stable-tools).", repairs.stable_tools)
    ],
    Cause.KEY_ORDER: order_fixes,
    Cause.VOLATILE_VALUE: value_fixes,
    Cause.TOOLS_CHANGED: tool_fixes,
    Cause.SYSTEM_CHANGED: system_fixes,
    Cause.HISTORY_EDITED: history_fixes,
    Cause.SHARED_TEXT_LATE: shared_text_fixes,
    Cause.BELOW_MINIMUM: marker_fixes,
    Cause.NO_MARKER: marker_fixes,
    Cause.MARKER_MISPLACED: marker_fixes,
    Cause.LOOKBACK: lookback_fixes,
    Cause.PARALLEL_START: lambda _: [
        repaired(
            "Send one call first, and the others once its answer has begun.", lambda: repairs.wait_for_first
        )
    ],
    Cause.UNREAD_WRITE: unread_fixes,
    Cause.PROVIDER_MISS: provider_fixes,
    Cause.UNKNOWN: _more_evidence,
}
